"""What a prompt costs: the facts of `models`, what a `prompt_cache` finds, and the `price` of the rest.

A model's facts come from the file, from the price `table` and from its `makers`' documents.
"""
