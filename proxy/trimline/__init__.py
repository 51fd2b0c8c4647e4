"""Trimline shrinks chat context by policy: as a proxy (`create_app`), or on a list of messages (`trim`)."""

from typing import TYPE_CHECKING, Any

from trimline.library import Trimmed, trim
from trimline.policy.load import ConfigError

if TYPE_CHECKING:
    from trimline.server.app import create_app

__all__ = ["ConfigError", "Trimmed", "create_app", "trim"]


def __getattr__(name: str) -> Any:
    """The server's libraries load only for those who ask for it."""
    if name != "create_app":
        raise AttributeError(f"module 'trimline' has no attribute {name!r}")
    from trimline.server.app import create_app

    return create_app
