"""The refusals that concern signed thinking, which is bound to the prompt before it, and the cure for one of them."""

import contextlib

from trimline.wire.body import BadRequest, UnknownShape, joined
from trimline.wire.dialects import Dialect
from trimline.wire.dialects.messages import BINDING_BETA

_STALE = b"bound to a different conversation"
_UNKNOWN_BETA = (b"block_binding", BINDING_BETA, b"invalid beta flag")  # the last is Bedrock's


def refuses_blocks(refusal: bytes) -> bool:
    return _STALE in refusal


def refuses_beta(refusal: bytes) -> bool:
    """A refusal of the blocks may name the field and the beta too, as advice."""
    return not refuses_blocks(refusal) and any(words in refusal for words in _UNKNOWN_BETA)


def without_thinking(data: bytes, dialect: Dialect) -> bytes:
    """A refusal does not say which blocks are stale, and leaving out all is always allowed.

    `data` itself if it has no signed blocks, cannot be read, or asks for the refusal.
    """
    with contextlib.suppress(BadRequest, UnknownShape):
        body = dialect.split(data)
        if dialect.stale_thinking(body.fields, "") == "refuse":
            return data
        raws = list(map(joined, dialect.group(body.items)))
        signed = [place for place, raw in enumerate(raws) if dialect.parse(raw).signed]
        for place in signed:
            raws[place] = dialect.without_thinking(raws[place])
        if signed:
            return body.with_history(raws)
    return data
