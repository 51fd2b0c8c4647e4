"""Applies `tool_results` rules: `rules` picks one, and `fields`, `tables` and `truncate` carry it out.

`hits` selects among the documents in a result, after its fields are stripped and before it is capped. `shorten`
makes results fit the window, and `pointers` brings back one that a later result only points to.
"""
