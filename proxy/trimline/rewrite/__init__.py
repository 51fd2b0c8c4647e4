"""The steps of a rewrite, one module each, run in order by `pipeline`. Nothing here does I/O.

Each step is a pure function of history and policy. `Work` remembers results, and only ever saves time.
"""
