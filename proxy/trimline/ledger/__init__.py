"""The ledger: what each team's prompts cost, and what Trimline saved.

- `history.py` remembers when this worker last sent each conversation and each long prefix.
- `baseline.py` uses that, and the reported usage, to estimate the *baseline cost*: the price of the version of a
  prompt that was not sent. What it cannot know about the provider's cache becomes the saving's *error bounds*.
- `cost.py` turns one request into dollars.
- `ledger.py` sums those in memory by team, policy, model and hour (`rows.py`), and adds the sums to a store
  (`sqlite.py` or `redis.py`).
- `savings.py` reads the store for `/trimline/savings`, and `losses.py` warns of policies that lost money.
"""
