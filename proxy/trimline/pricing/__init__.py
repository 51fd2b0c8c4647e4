"""What a prompt costs: the facts of `models`, what a `prompt_cache` finds, and the `price` of the rest.

A model's facts come from the file, from `model_table` and from its `makers`' documents. `long_texts` finds a prefix
inside a message, and `otherwise` says what the version of a prompt that was not sent would have used.
"""
