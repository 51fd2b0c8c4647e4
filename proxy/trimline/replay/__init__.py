"""Runs recorded conversations through policies, with no network.

`reading` yields conversations, `comparison` replays them and keeps the tallies (`bill`, `prompt_cache`, `used_values`,
`mentions`, `evidence`, `user_sentences`), and `page` draws the result.
"""
