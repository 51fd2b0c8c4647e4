"""The ledger: what each team's prompts cost, and what Trimline saved.

- `versions.py` looks up three versions of each prompt in the simulated cache: as it came, with caching alone, and as
  the policy makes it. `sharing.py` adds what other workers have sent.
- `cost.py` turns those and the reported usage into dollars. What it cannot know about the provider's cache becomes a
  saving's *error bounds*.
- `ledger.py` sums the dollars in memory by team, policy, model and hour (`rows.py`), and adds the sums to a store
  (`sqlite.py` or `redis.py`).
- `savings.py` reads the store for `/trimline/savings`, and `losses.py` warns of policies that lost money.
"""
