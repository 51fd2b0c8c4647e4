"""Reads a request body, and folds the messages that are new in it."""

from collections.abc import Mapping
from typing import NamedTuple

from trimline.cache import ByteCache
from trimline.policy.schema import Policy
from trimline.rewrite import memo, pipeline
from trimline.rewrite.terms import Window, terms_for, window_for
from trimline.steps.state import View
from trimline.steps.work import Sized, Work
from trimline.text import exact_json
from trimline.text.tokens import TokenCounter, Tokenizers
from trimline.wire import body as wire
from trimline.wire.dialects.base import Dialect

_REPLY_TOKENS = 3
_SMALL_FIELD = 200


class Request(NamedTuple):
    body: wire.Body
    dialect: Dialect
    model: str
    counter: TokenCounter
    window: Window | None
    view: View
    known: int  # messages that were folded before


def read_request(
    data: bytes,
    policy: Policy,
    dialect: Dialect,
    learnt: Mapping[str, int],
    tokenizers: Tokenizers,
    cache: ByteCache,
    allowance: float,
) -> Request:
    scope, field = (policy.digest, dialect.name), dialect.history_field
    start = wire.probable_start(data, field)
    earlier, known = memo.recall_prefix(data, start, scope, cache) or (None, 0)
    body = earlier and wire.split_after(data, field, start, start + earlier.ends[known - 1])
    if not body:
        earlier, body = None, wire.split(data, field)

    model = wire.peek(body.fields["model"], 1) if "model" in body.fields else ""
    model = model if isinstance(model, str) else ""
    counter = tokenizers.for_model(model)
    work = Work(cache, counter, dialect, allowance)
    fixed = _REPLY_TOKENS
    for name, raw in body.fields.items():
        if name in dialect.tool_fields:
            fixed += work.cached(_count_field, raw)
        elif len(raw) > _SMALL_FIELD or not raw.isascii():
            wire.peek(raw, 1)  # splitting has checked its syntax, but neither its depth nor its encoding

    window = window_for(policy, model, body, dialect, learnt)
    terms = terms_for(policy, model, data, fixed, window)
    history, ends = (list(earlier.history[:known]), earlier.ends[:known]) if earlier else ([], [])
    raws = body.items
    if earlier and earlier.conditions != (terms, counter):
        history, raws = [], [*(entry.original.raw for entry in history), *raws]
    known = len(history)
    for raw in raws:
        history.append(pipeline.advance(history, work.read(raw), terms, work))
    for raw in body.items:
        ends.append(data.index(b"{", body.start + (ends[-1] if ends else 0)) + len(raw) - body.start)
    folded = memo.Folded(memoryview(data)[body.start : body.end], ends, history, (terms, counter))
    memo.remember(folded, earlier, scope, cache)
    return Request(body, dialect, model, counter, window, pipeline.open_view(history, terms), known)


def _count_field(work: Work, raw: bytes) -> Sized[int]:
    return work.count(exact_json.dumps(wire.parse(raw, 1))), len(raw)
