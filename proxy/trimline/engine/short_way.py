"""The short way through: a small request that no step of its policy can touch is only counted."""

from collections.abc import Sequence

from trimline.engine.reading import Reading
from trimline.engine.report import Report, outcome_of
from trimline.engine.rollout import ALL
from trimline.fold.premises import Premises
from trimline.steps.documents.chunks import SHORTEST
from trimline.wire.body import joined
from trimline.wire.message import Message

_SMALL = 4096  # bytes of history after the opening. Counting more on every turn would cost more than remembering it


def report_for(reading: Reading, mode: str) -> Report | None:
    """None if the request must take the long way. A rollout needs that, to tell what its user first typed."""
    if _is_large(reading) or reading.policy.rollout < ALL or reading.envelope.rests_on_provider:
        return None
    rest = [reading.work.read(joined(items)) for items in reading.dialect.group(reading.items)]
    messages = [*reading.envelope.opening, *rest]
    premises = reading.premises([mark for message in rest for mark in message.marks])
    if _may_be_touched(messages, premises) or _may_be_cut(rest, premises):
        return None
    report = reading.report(messages, sum([message.tokens for message in rest]), premises)
    report.outcome = outcome_of(mode, changed=False)
    return report


def _is_large(reading: Reading) -> bool:
    opening = sum([len(message.raw) for message in reading.envelope.opening])
    return reading.body.end - reading.body.start - opening >= _SMALL


def _may_be_touched(messages: Sequence[Message], premises: Premises) -> bool:
    """By a rule for tool results, a check of their calls, the selection of documents, or the window."""
    if any(message.calls or message.results for message in messages):
        return True
    if premises.policy.select.keep_documents and any(message.tokens > SHORTEST for message in messages):
        return True
    tokens = premises.fixed + sum([message.tokens for message in messages])
    return premises.most_tokens is not None and tokens > premises.most_tokens


def _may_be_cut(messages: Sequence[Message], premises: Premises) -> bool:
    """Not while there is less than one of the amounts that must be kept. A turn or a step is at least one message."""
    tokens, kept = sum([message.tokens for message in messages]), premises.policy.always_kept
    return bool(kept) and all((tokens if keep.unit == "tokens" else len(messages)) >= keep.size for keep in kept)
