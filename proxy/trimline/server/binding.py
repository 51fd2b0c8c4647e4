"""Recovery from the refusals that concern signed thinking, which is bound to the prefix before it."""

import contextlib
import time
from collections.abc import Callable

from trimline.engine import fallback
from trimline.wire.body import BadRequest, UnknownShape, split
from trimline.wire.dialects import MESSAGES, Dialect
from trimline.wire.dialects.messages import BINDING_BETA, Messages

WITHOUT_THINKING, WITHOUT_BETA = "retried_without_thinking", "retried_without_beta"
LACKING_BETA = Messages(has_binding_beta=False)

_STALE = b"bound to a different conversation"
_UNKNOWN_BETA = (b"block_binding", BINDING_BETA, b"invalid beta flag")  # the last is Bedrock's
_LIFETIME = 3600.0  # seconds. Use does not renew it, so an upstream that has gained the beta is found


def refuses_blocks(refusal: bytes) -> bool:
    return _STALE in refusal


def refuses_beta(refusal: bytes) -> bool:
    """A refusal of the blocks may name the field and the beta too, as advice."""
    return not refuses_blocks(refusal) and any(words in refusal for words in _UNKNOWN_BETA)


def without_thinking(data: bytes, dialect: Dialect) -> bytes:
    """`data` itself if it has no signed blocks, cannot be read, or asks for the refusal."""
    with contextlib.suppress(BadRequest, UnknownShape):
        if dialect.stale_thinking(split(data, dialect.history_field).fields, "") != "refuse":
            return fallback.without_thinking(data, dialect)
    return data


class LackingBeta:
    """The upstreams that refused the beta, by URL."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._until: dict[str, float] = {}

    def remember(self, upstream: str) -> None:
        self._until[upstream] = self._clock() + _LIFETIME

    def dialect_for(self, upstream: str, dialect: Dialect) -> Dialect:
        lacks = upstream in self._until and self._until[upstream] > self._clock()
        return LACKING_BETA if lacks and dialect is MESSAGES else dialect
