"""The HTTP server. `handler.py` is the place to start reading: it follows one request from top to bottom.

Starting up
- `run.py` runs uvicorn and its workers, `app.py` builds the ASGI application, and `reload.py` follows the config files.

On the way in
- `client.py` reads the caller's request, and `encodings.py` decompresses it.
- `auth.py` finds the caller's team. `owners.py` keeps apart the teams that share a provider key.

On the way out
- `outgoing.py` builds the request to the upstream, and `connections.py` sends it. `echo.py` is the mock upstream.
- `retries.py` sends it again after an error that Trimline can repair. `capabilities.py` remembers what worked.
- `summary_calls.py` makes the calls for a model summary.

On the way back
- `relay.py` streams the answer to the caller, and `errors.py` writes Trimline's own errors.
- `bookkeeping.py` then prices the request, and passes its record to the log, the metrics and the ledger.
"""
