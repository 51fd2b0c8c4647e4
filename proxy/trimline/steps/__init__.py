"""The steps of a rewrite, one module each. `state` holds what they may read, and `rewrite.pipeline` lists them.

Each is a pure function of history and terms, does no I/O, and knows no API. `Work` only ever saves time.
"""
