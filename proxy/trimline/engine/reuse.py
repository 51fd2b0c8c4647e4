"""How much of a request a warm prompt cache would find, had everything been sent and as it is sent.

It is worked out from the history alone, so it is the same on every worker: the previous request is the history up to
the model's last turn.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from trimline.engine import pipeline
from trimline.engine.report import Placed, Reuse
from trimline.pricing.models import Pricing
from trimline.steps.cut.by_price import price_of_recap
from trimline.steps.state import OPENER, View, recall_stays, totals_before
from trimline.steps.work import Work
from trimline.wire.message import Count, Message


class Piece(NamedTuple):
    """A part of a prompt at whose end a cached prefix can stop."""

    content: Hashable
    tokens: int
    marked: bool = False


def pieces_in(view: View | None, index: int | None, message: Message, count: Count) -> Iterator[Piece]:
    """Of one forwarded message: the blocks that were added to it, and its own content."""
    place = OPENER if index is None and message.role == "user" else index
    if not (view and place is not None and (blocks := view.blocks.get(place))):
        yield Piece(message.digest, message.tokens, bool(message.markers))
        return
    added = [(block.follows, Piece(hash(block.text), count(block.text), bool(block.marker))) for block in blocks]
    own = b"" if index is None else view.history[index].admitted.message.digest
    tokens = message.tokens - sum([piece.tokens for _, piece in added])
    yield from (piece for follows, piece in added if not follows)
    yield Piece(own, tokens, message.markers > sum([piece.marked for _, piece in added]))
    yield from (piece for follows, piece in added if follows)


def reuse_of(view: View, placed: Sequence[Placed], fixed: int, work: Work) -> Reuse:
    history, terms, pricing = view.history, view.terms, view.terms.pricing
    point = next((i for i in range(len(history) - 1, 0, -1) if history[i].original.role == "assistant"), 0)
    if not point:
        return Reuse(pricing)
    untrimmed = fixed + totals_before(history, point).received
    if not placed:
        return Reuse(pricing, untrimmed, untrimmed)
    select, earlier = terms.policy.select, history[point].standing
    has_moved = view.cut is not earlier.cut
    is_passing = select.applies_to("system") or (select.recall and not recall_stays(history, terms))
    if not (has_moved or is_passing):
        old = [message.tokens for index, message in placed if index is None or index < point]
        return Reuse(pricing, untrimmed, fixed + sum(old))
    previous = View(history[:point], terms, earlier, recap="" if has_moved else view.recap)
    before = pipeline.render(previous, work) or [(i, entry.original) for i, entry in enumerate(previous.history)]
    found = _found(_pieces(previous, before, fixed, work), _pieces(view, placed, fixed, work), pricing)
    return Reuse(pricing, untrimmed, found, price_of_recap(earlier.cut, view.cut, terms) if has_moved else 0)


def _pieces(view: View, placed: Sequence[Placed], fixed: int, work: Work) -> list[Piece]:
    pieces = [piece for index, message in placed for piece in pieces_in(view, index, message, work.count)]
    return [Piece("", fixed, view.terms.fixed_marked), *pieces]


def _found(previous: list[Piece], current: list[Piece], pricing: Pricing) -> int:
    found = tokens = 0
    for place, (old, new) in enumerate(zip(previous, current, strict=False), 1):
        if old.content != new.content:
            break
        tokens += new.tokens
        found = tokens if pricing.cache != "marks" or old.marked or place == len(previous) else found
    return found
