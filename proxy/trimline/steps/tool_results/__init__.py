"""Applies `tool_results` rules: `rules` picks one, and `fields`, `tables` and `truncate` carry it out."""
