"""Requests as frameworks and loggers spell them, turned into what an API takes.

`messages` respells a history as chat completions, with `parts` for messages made of typed parts and `pairing` for the
ids of tool calls. `tools` respells tool definitions for any API. What an API already takes stays as it is.
"""
