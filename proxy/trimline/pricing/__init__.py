"""What a prompt costs: the facts of `models`, what a `prompt_cache` finds, and the `price` of the rest."""
