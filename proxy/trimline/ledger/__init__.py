"""The ledger: what each team's prompts cost, and what Trimline saved.

- `versions.py` looks up three versions of each prompt in the simulated cache: as it came, with caching alone, and as
  the policy makes it. `sharing.py` adds what other workers have sent.
- `cost.py` turns those and the reported usage into dollars. What it cannot know about the provider's cache becomes a
  saving's *error bounds*.
- `ledger.py` sums the dollars in memory by team, policy, model and hour (`rows.py`), and adds the sums to a store
  (`sqlite.py` or `redis.py`).
- `misses.py` finds out why a request missed the prompt cache, and `hints.py` shares what is needed to repair that.
- `savings.py` sums the rows of a `period.py` for `/trimline/savings`. `losses.py` warns of policies that lost money,
  `rollout.py` judges rollouts, and `remedies.py` says what to do.
"""
