"""Reads a request body, and folds the messages that are new in it."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from trimline.cache import ByteCache
from trimline.engine import memo, pipeline
from trimline.engine.terms import Window, terms_for, window_for
from trimline.policy.schema import Policy
from trimline.steps.state import Standing, View
from trimline.steps.work import Sized, Work
from trimline.text import exact_json
from trimline.text.tokens import TokenCounter, Tokenizers
from trimline.wire import body as wire
from trimline.wire.dialects.base import Dialect
from trimline.wire.dialects.parts import tokens_in

_REPLY_TOKENS = 3
_SMALL_FIELD = 200


class Request(NamedTuple):
    body: wire.Body
    dialect: Dialect
    model: str
    counter: TokenCounter
    fixed_tokens: int  # what no rewrite changes: the other fields of the prompt, and the reply's framing
    window: Window | None
    view: View
    known: int  # messages that were folded before
    cache: ByteCache  # for the rest of its work

    @property
    def was_answered(self) -> bool:
        history = self.view.history
        return memo.is_long(self.body.end - self.body.start) and history[-1].totals.steps > 1


def read_request(
    data: bytes,
    policy: Policy,
    dialect: Dialect,
    learnt: Mapping[str, int],
    tokenizers: Tokenizers,
    cache: ByteCache,
    allowance: float,
) -> Request:
    if dialect.system_follows_user and policy.summary.placement == "system":
        policy = dataclasses.replace(policy, summary=dataclasses.replace(policy.summary, placement="user"))
    scope = (policy.digest, dialect.name)
    body, earlier, known = _split(data, dialect, scope, cache)
    cache = cache if earlier else memo.cache_for_newcomer(cache, body.end - body.start)
    model = wire.peek(body.fields["model"], 1) if "model" in body.fields else ""
    model = model if isinstance(model, str) else ""
    counter = tokenizers.for_model(model)
    work = Work(cache, counter, dialect, allowance)
    fixed = _fixed_tokens(body, dialect, work)
    window = window_for(policy, model, body, dialect, learnt)
    terms = terms_for(policy, model, body, dialect, fixed, window)
    if earlier and earlier.conditions != (terms, counter):
        body, known = wire.split(data, dialect.history_field), 0

    history, ends = (list(earlier.history[:known]), earlier.ends[:known]) if earlier else ([], [])
    position = body.start + (ends[-1] if ends else 0)
    try:
        for items in dialect.group(body.items):
            decided = earlier.decided_for(history) if earlier and known else None
            history.append(pipeline.advance(history, work.read(b",".join(items)), terms, work, decided))
            for item in items:
                position = data.index(b"{", position) + len(item)
            ends.append(position - body.start)
    except wire.UnknownShape as error:
        error.model = model
        raise
    if dialect.rests_on_provider(body.fields):
        view = View(history, terms, Standing(), "provider_state")
    else:
        view = pipeline.open_view(history, terms, resumes=dialect.resumes(body.fields))
    is_plain = not (view.skipped or view.reasons or dialect.resumes(body.fields) or len(history) == 1)
    folded = memo.Folded(
        memoryview(data)[body.start : body.end], ends, history, (terms, counter), view.standing if is_plain else None
    )
    memo.remember(folded, earlier, scope, cache)
    return Request(body, dialect, model, counter, fixed, window, view, known, cache)


def _split(
    data: bytes, dialect: Dialect, scope: Hashable, cache: ByteCache
) -> tuple[wire.Body, memo.Folded | None, int]:
    """The body, less the messages with which an earlier history began; that history; and how many they are."""
    field = dialect.history_field
    start = wire.probable_start(data, field)
    if found := memo.recall_prefix(data, start, scope, cache):
        earlier, known = found
        if dialect.joins_items and earlier.history[known - 1].original.role == "assistant":
            known -= 1  # further items may have joined its turn
        if known and (body := wire.split_after(data, field, start, start + earlier.ends[known - 1])):
            return body, earlier, known
    try:
        return wire.split(data, field), None, 0
    except wire.UnknownShape:
        if dialect.needs_history:
            raise
    return wire.without_history(data), None, 0


def _fixed_tokens(body: wire.Body, dialect: Dialect, work: Work) -> int:
    tokens = _REPLY_TOKENS
    for name, raw in body.fields.items():
        if name in dialect.fixed_fields or name == dialect.history_field:
            tokens += work.cached(_count_field, name in ("tools", "functions"), raw)
        elif len(raw) > _SMALL_FIELD or not raw.isascii():
            wire.peek(raw, 1)  # splitting has checked its syntax, but neither its depth nor its encoding
    return tokens


def _count_field(work: Work, is_schema: bool, raw: bytes) -> Sized[int]:
    value = wire.parse(raw, 1)
    if not is_schema:
        return tokens_in(value, work.count), len(raw)
    if isinstance(value, list):  # a deferred tool is not in the prompt until it is loaded
        value = [tool for tool in value if not (isinstance(tool, dict) and tool.get("defer_loading"))]
    return work.count(exact_json.dumps(value)), len(raw)
