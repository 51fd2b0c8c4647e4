"""Trimline shrinks chat context by policy: as a proxy (`create_app`), or on a list of messages (`trim`)."""

from typing import TYPE_CHECKING, Any

from trimline.config.load import ConfigError
from trimline.library import Trimmed, trim

if TYPE_CHECKING:
    from trimline.server.app import create_app

__all__ = ["ConfigError", "Trimmed", "create_app", "trim"]


def __getattr__(name: str) -> Any:
    """Import the server's libraries only for those who ask for `create_app`."""
    if name != "create_app":
        raise AttributeError(f"module 'trimline' has no attribute {name!r}")
    from trimline.server.app import create_app

    return create_app
