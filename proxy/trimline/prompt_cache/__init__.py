"""Adds cache breakpoints, and estimates what the provider's prompt cache finds.

Breakpoints change no text. So, unlike the rest of a rewrite, they may depend on what this worker has recently sent.

- `tracker.py` remembers the prefixes that the worker has sent, and `forecast.py` predicts which will be read again.
- `breakpoints.py` gives those prefixes, and the summary, the breakpoints that the client has left free.
- `reuse.py` works out how much of a request a warm cache finds, both untrimmed and as it is sent.
- `baseline.py` estimates the usage of the version of a prompt that was not sent.
- `prompt.py` describes a request for all of them.
"""
