"""Turns a request body into the body to forward.

The `engine` starts a `rewrite` for each request, on one of its `lanes`. That reads the `request`, and takes the
`short_way` or else the `pipeline` of steps, under the request's `premises` and within its `window`. A `report` says
what was done, and `sending` makes the body of it.
"""

from trimline.engine.engine import Engine
from trimline.engine.request import Destination
from trimline.engine.sending import Rewritten

__all__ = ["Destination", "Engine", "Rewritten"]
