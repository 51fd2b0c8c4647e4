"""Turns a request body into the body to forward.

`Engine` (`engine.py`) is the way in. It runs a `Rewrite` (`rewrite.py`) on the event loop or on a thread
(`executors.py`). A rewrite uses these files, in this order:

- `parsing.py` splits the body and reads its parameters. `window.py` finds the context window that it must fit.
- `prefix_repairs.py` edits the tools and the system prompt, if the policy asks for that.
- `small_requests.py` only counts a request that is too small for its policy to change, which skips the steps.
- `pipeline.py` runs the steps of `trimline.transforms`, which produce the *view*: the messages to forward.
- `output.py` adds cache breakpoints, and writes the new body.

`request.py` defines what goes in, and `report.py` the frozen result that comes out.
"""

from trimline.engine.engine import Engine
from trimline.engine.report import Rewritten
from trimline.engine.request import Destination, RewriteRequest

__all__ = ["Destination", "Engine", "RewriteRequest", "Rewritten"]
