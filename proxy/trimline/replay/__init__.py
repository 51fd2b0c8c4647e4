"""Runs recorded conversations through policies, with no network.

`reading` yields conversations, `comparison` replays them and keeps the tallies (`bill`, `prices`, `used_values`),
and `page` draws the result.
"""
