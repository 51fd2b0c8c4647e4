"""The steps of a rewrite, a module or a folder each. `engine.pipeline` lists them.

Each is a pure function of what it is handed, does no I/O, and knows no API.
"""
