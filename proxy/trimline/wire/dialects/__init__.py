"""One module for each API. `base.Dialect` says what each must know; nothing outside this package knows any of it."""

from trimline.wire.dialects.base import Dialect
from trimline.wire.dialects.chat import Chat

CHAT = Chat()
DIALECTS: tuple[Dialect, ...] = (CHAT,)


def dialect_at(path: str) -> Dialect | None:
    """By the path's ending, since vendors and gateways put roots of their own before it."""
    path = path.rstrip("/")
    return next((dialect for dialect in DIALECTS if path.endswith(dialect.route)), None)


__all__ = ["CHAT", "DIALECTS", "Dialect", "dialect_at"]
