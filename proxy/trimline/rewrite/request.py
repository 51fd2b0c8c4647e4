"""A request as a whole: reading its body, and making the body and the report of its rewrite."""

import functools
from typing import NamedTuple

from trimline.cache import ByteCache
from trimline.rewrite import pipeline
from trimline.rewrite.pipeline import InvalidRewrite, Plan
from trimline.rewrite.report import Report, outcome_of
from trimline.steps.work import Sized, Work
from trimline.text import exact_json
from trimline.text.tokens import TokenCounter, Tokenizers
from trimline.wire import body as wire
from trimline.wire.message import Message

_REPLY_TOKENS = 3
_SMALL_FIELD = 200


class Request(NamedTuple):
    envelope: wire.Envelope
    model: str
    counter: TokenCounter
    fixed_tokens: int  # what no rewrite changes: tool definitions and the reply's framing
    messages: list[Message]


def read_request(data: bytes, tokenizers: Tokenizers, cache: ByteCache, allowance: float) -> tuple[Request, Work]:
    body = wire.split(data)
    model = wire.parse(body.fields["model"], 1) if "model" in body.fields else ""
    model = model if isinstance(model, str) else ""
    work = Work(cache, tokenizers.for_model(model), allowance)
    fixed = _REPLY_TOKENS
    for name, raw in body.fields.items():
        # Splitting has checked a field's syntax, but neither its depth nor its encoding.
        if name in wire.TOOL_FIELDS or len(raw) > _SMALL_FIELD or not raw.isascii():
            fixed += work.remember((name, raw), len(raw), functools.partial(_read_field, name, raw, work.counter))
    return Request(body.envelope, model, work.counter, fixed, work.read(body.messages)), work


def _read_field(name: str, raw: bytes, counter: TokenCounter) -> Sized[int]:
    value = wire.parse(raw, 1)
    return counter.count(exact_json.dumps(value)) if name in wire.TOOL_FIELDS else 0, len(raw)


def report_of(request: Request, plan: Plan, mode: str, prose: str, work: Work) -> Report:
    """Applies the plan."""
    policy = plan.policy
    tokens = request.fixed_tokens + sum([message.tokens for message in request.messages])
    outcome = outcome_of(mode, changed=False)
    reasons = [plan.skipped] if plan.skipped else []
    report = Report(policy.name, outcome, reasons, work.counter.name, request.model, tokens, tokens, request.messages)
    try:
        rewritten = pipeline.apply(plan, prose, work)
    except InvalidRewrite as error:
        report.outcome, rewritten = "fallback", None
        reasons.append(f"check_failed:{error}")
    if rewritten:
        report.outcome = outcome_of(mode, changed=True)
        report.after, report.rules, report.summary = rewritten.placed, rewritten.rules, rewritten.summary
        report.tokens_after = request.fixed_tokens + sum([entry.message.tokens for entry in rewritten.placed])
        report.cut_rule = (
            "summarize_beyond" if policy.summarize_beyond else "drop_beyond" if policy.beyond else "keep_last"
        )
        if rewritten.summary and rewritten.summary.conditions_left_out:
            reasons.append("conditions_left_out")
    return report


def body_to_forward(request: Request, report: Report) -> bytes:
    if report.outcome != "rewritten":
        return request.envelope.data
    return request.envelope.with_messages([entry.message.raw for entry in report.after])
