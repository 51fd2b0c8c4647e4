"""Select by search, for history: `bring_back` asks `search` for the `passages` that match the question."""
