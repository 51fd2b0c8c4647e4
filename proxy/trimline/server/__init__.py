"""The HTTP side. `proxy` is the request handler; `app` puts it in a Starlette app, and `run` puts that in uvicorn.

A request comes from a `client`, is addressed for its upstream by `outgoing`, travels over one of the `transports`,
and its answer goes back through `relay`. `watch` holds what observes it: metrics, the log and recordings.
"""
