"""What a prompt costs.

`models.py` knows each model's context window, prices and kind of prompt cache. `cache_lookup.py` works out how much of
a prompt that cache finds, and `price.py` turns tokens into a price.
"""
