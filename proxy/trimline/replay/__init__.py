"""Runs recorded conversations through policies, with no network.

`reading` yields conversations, `comparison` replays them and keeps the tallies (`bill`, `prompt_cache`, `used_values`),
and `page` draws the result.
"""
