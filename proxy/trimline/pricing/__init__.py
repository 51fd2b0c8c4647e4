"""What a prompt costs.

`models.py` knows each model's context window, prices and kind of prompt cache. `price.py` has the cache's prices as
shares of an ordinary token's, which is all that the cut needs. `tariff.py` turns the usage of a call into dollars.
"""
