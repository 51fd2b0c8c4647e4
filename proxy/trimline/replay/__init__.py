"""Runs recorded conversations through policies, with no network.

`reading` yields conversations (`scanning`, `finding`, `spellings`, `agent_history`), and `ordering` sorts them.
`comparison` replays them and keeps the tallies (`bill`, `prompt_cache`, `used_values`,
`mentions`, `evidence`, `user_sentences`), `recommendation` chooses, and `page` draws the result.
"""
