"""Applies the policy's first matching rule to each tool result. A result is trimmed the same way on every turn."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from trimline.fold.entry import Admitted, History
from trimline.fold.work import Work
from trimline.policy.schema import Policy, ToolRule
from trimline.steps.questions import latest_questions
from trimline.steps.tool_results.calls import is_among, query_of
from trimline.steps.tool_results.fields import strip_fields
from trimline.steps.tool_results.tables import tabulate
from trimline.steps.tool_results.truncate import within_tokens
from trimline.text import exact_json
from trimline.text.structured import parsed, text_parts
from trimline.wire.message import Call, Result

_WORTH_A_REASON = 200  # characters: "OK" or "not found" is no sign of a rule that does not fit
_NO_RULE = ToolRule()


class Edit(NamedTuple):
    texts: Sequence[str | None] = ()  # in place of a result's own; none if it stays
    rule: str = ""
    reason: str = ""


def edit_results(admitted: Admitted, edit: Callable[[tuple[str, ...], Call, Result], Edit], work: Work) -> Admitted:
    """The message changes only if that makes it smaller."""
    message = admitted.message
    texts: list[str | None] = list(message.texts)
    rules = dict.fromkeys(filter(None, admitted.rule.split(", ")))
    for result, call in zip(message.results, admitted.calls, strict=False):
        own = message.texts[result.start : result.end]
        done = edit(own, call, result)
        if done.texts and tuple(done.texts) != own:
            texts[result.start : result.end] = done.texts
            rules[done.rule] = None
        admitted = replace(admitted, reason=done.reason) if done.reason else admitted
    if tuple(texts) == message.texts or (edited := work.with_texts(message, texts)).tokens >= message.tokens:
        return admitted
    return replace(admitted, message=edited, rule=", ".join(rules))


def trim_results(admitted: Admitted, history: History, work: Work) -> Admitted:
    """`keep`, `drop` and `compact`."""

    def edit(own: tuple[str, ...], call: Call, result: Result) -> Edit:
        name, rule = _rule_for(call.name, work.policy)
        if not (rule.strips_fields or rule.compact):
            return Edit()
        return _trim(own, rule, result.failed, work)._replace(rule=name)

    return edit_results(admitted, edit, work) if admitted.calls and work.policy.tool_results else admitted


def cap_results(admitted: Admitted, history: History, work: Work) -> Admitted:
    """`max_tokens`."""

    def edit(own: tuple[str, ...], call: Call, result: Result) -> Edit:
        name, rule = _rule_for(call.name, work.policy)
        if not rule.max_tokens or admitted.message.tokens <= rule.max_tokens:
            return Edit()
        request = latest_questions(history)[:1] if work.policy.select.applies_to("tool") else ()
        return Edit(_cap(own, rule.max_tokens, " ".join([query_of(call), *request]), work), name)

    return edit_results(admitted, edit, work) if admitted.calls and work.policy.tool_results else admitted


def note_pins(admitted: Admitted, history: History, work: Work) -> Admitted:
    """Note whether the message holds a result whose rule has `pin: true`."""
    if any(is_pinned(call, work.policy) for call in admitted.calls):
        return replace(admitted, has_pinned_result=True)
    return admitted


def is_pinned(call: Call, policy: Policy) -> bool:
    return _rule_for(call.name, policy)[1].pin


def _rule_for(tool: str, policy: Policy) -> tuple[str, ToolRule]:
    """With its name."""
    for number, rule in enumerate(policy.tool_results):
        if rule.tools is None or is_among(tool, rule.tools):
            return f"tool_results[{number}]", rule
    return "", _NO_RULE


def _cap(own: tuple[str, ...], max_tokens: int, query: str, work: Work) -> Sequence[str | None]:
    work.spend(3 * sum(map(len, own)))
    value = parsed(text := "".join(own))
    text = "\n".join(own) if value is None else text
    capped = within_tokens(text, value, max_tokens, work.counter, query)
    return own if capped == text else [*[None] * (len(own) - 1), capped]


def _trim(own: tuple[str, ...], rule: ToolRule, failed: bool, work: Work) -> Edit:
    size = sum(map(len, own))
    work.spend(size)
    parts = ["".join(own)] if len(own) > 1 and parsed("".join(own)) is not None else own
    trimmed = [_trim_text(text, rule, failed) for text in parts]
    if any(text is not None for text in trimmed):
        texts = [new or old for old, new in zip(parts, trimmed, strict=True)]
        return Edit([*[None] * (len(own) - len(parts)), *texts])
    return Edit(reason="rule_not_applied" if rule.strips_fields and size >= _WORTH_A_REASON else "")


def _trim_text(text: str, rule: ToolRule, failed: bool) -> str | None:
    """None if the rule has nothing to work on."""
    if (value := parsed(text)) is None:
        return None
    trimmed = _trim_envelope(value, rule, failed) if text_parts(value) else _trim_value(value, rule, failed)
    if trimmed is None:
        return None
    return exact_json.dumps(trimmed) if rule.compact or trimmed != value else text


def _trim_envelope(envelope: Any, rule: ToolRule, failed: bool) -> Any:
    """The rule is for the data inside. Of the envelope's own fields, only those that `drop` names go."""
    failed = failed or (isinstance(envelope, dict) and envelope.get("isError") is True)
    inside = {id(part): _trim_text(part["text"], rule, failed) for part in text_parts(envelope)}
    parts = envelope["content"] if isinstance(envelope, dict) else envelope
    trimmed: Any = [{**part, "text": text} if (text := inside.get(id(part))) else part for part in parts]
    applied = any(inside.values())
    if isinstance(envelope, dict):
        trimmed = {**envelope, "content": trimmed}
        if isinstance(data := envelope.get("structuredContent"), dict) and (left := _trim_value(data, rule, failed)):
            trimmed["structuredContent"], applied = left, True
    trimmed = _trim_value(trimmed, dataclasses.replace(rule, keep=None, compact=False), failed)
    return trimmed if applied or trimmed != envelope or not rule.strips_fields else None


def _trim_value(value: Any, rule: ToolRule, failed: bool) -> Any:
    note = ""
    if rule.strips_fields:
        if (stripped := strip_fields(value, rule, failed=failed)) is None:
            return None
        value, note = stripped
    value = tabulate(value) if rule.compact else value
    if not note:
        return value
    return [*value, f"[{note}]"] if isinstance(value, list) else {**value, "…": note}  # some gateways parse the JSON
