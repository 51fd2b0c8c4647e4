"""The data that a rewrite works on. Nothing here does I/O, or knows which steps exist.

- A *history* is a request's list of messages. Each message is preprocessed once (`preprocess.py`) and becomes an
  *entry* (`entry.py`), which also holds running totals of the history so far.
- A *request point* is a place in the history at which the client once sent a request, that is, just before each of
  the model's replies. At each one, the position of the *cut* is decided (`decisions.py`).
- A *conversation* (`conversation.py`) holds the entries and the decisions. A worker keeps recent conversations in a
  cache (`cache.py`), so that a request costs only what is new in it.
- A step gets the policy, a token counter and ways to edit a message from its *context* (`context.py`).

No entry or decision depends on a later message. So a worker that starts from nothing and one that continues a cached
conversation run the same code, and reach the same result.
"""
