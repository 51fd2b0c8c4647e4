"""Runs recorded conversations through policies, with no network.

`reading` yields each `transcript` of the `logs`, and `ordering` sorts them. A `comparison` replays their `requests`,
and keeps a `tally` for each policy: its `bill`, and what it lost (`used_values`, `user_sentences`, `evidence`).
`spending` and `misses` explain the bill of sending everything. `recommendation` chooses, and `report` says it all.
"""
