"""Turns a request body into the body to forward."""

from trimline.engine.engine import Engine, Rewritten

__all__ = ["Engine", "Rewritten"]
