"""The one model of the provider's prompt cache. Breakpoints, the ledger, replay and trial all use it.

A *prompt* is a list of *segments*: the tools, the system prompt, and each message. A *stop* is a place at which a
cached prefix can end. A *fork* is a stop up to which different conversations are the same.

- `prompt.py` turns a request into segments and stops.
- `tracker.py` remembers which prefixes a worker has seen, and finds the forks. `payoff.py` remembers whether cache
  writes get read.
- `growth.py` says whether a view extends the one before it.
- `forecast.py` uses those to choose the stops that will be read again, and `breakpoints.py` fits those among the
  client's breakpoints and the summary's.
- `cache.py` simulates what the provider's cache holds, and `baseline.py` corrects that by the reported usage.
- `changes.py` finds what keeps changing in the tools and the system prompt, which makes the cache miss.

Breakpoints change no text. So, unlike the rest of a rewrite, they may depend on what a worker has recently sent.
"""
