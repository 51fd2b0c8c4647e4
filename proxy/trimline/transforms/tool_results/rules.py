"""Applies the policy's first matching rule to each tool result. A result is trimmed the same way on every turn."""

import dataclasses
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from trimline.config.schema import Policy, ToolRule
from trimline.conversation.context import StepContext
from trimline.conversation.entry import History, ProcessedMessage
from trimline.formats.message import Call, Result
from trimline.text import exact_json
from trimline.text.structured import joined, parsed, text_parts
from trimline.transforms import notices
from trimline.transforms.questions import latest_questions
from trimline.transforms.tool_results.calls import matches_tool, query_of
from trimline.transforms.tool_results.fields import strip_fields
from trimline.transforms.tool_results.shorten import within_tokens
from trimline.transforms.tool_results.tables import tabulate

_MIN_REPORTED_CHARS = 200  # A shorter result, such as "OK", never gets the reason code `rule_not_applied`.
_NO_RULE = ToolRule()


class Edit(NamedTuple):
    """A change to one result."""

    texts: Sequence[str | None] = ()  # Each replaces one of the result's texts, and None removes it. () keeps them all.
    rule: str = ""
    reason: str = ""


def edit_results(
    processed: ProcessedMessage, edit: Callable[[tuple[str, ...], Call, Result], Edit], context: StepContext
) -> ProcessedMessage:
    """Call `edit` on the texts of each result. Keep the edits only if the whole message then has fewer tokens."""
    message = processed.message
    texts: list[str | None] = list(message.texts)
    rules = dict.fromkeys(processed.rules)
    for result, call in zip(message.results, processed.calls, strict=False):
        own = message.texts[result.start : result.end]
        change = edit(own, call, result)
        if change.texts and tuple(change.texts) != own:
            texts[result.start : result.end] = change.texts
            rules[change.rule] = None
        if change.reason:
            processed = replace(processed, reason=change.reason)
    if tuple(texts) != message.texts and (edited := context.if_shorter(message, texts)):
        return replace(processed, message=edited, rule=", ".join(rules))
    return processed


def trim_results(processed: ProcessedMessage, history: History, context: StepContext) -> ProcessedMessage:
    """Apply `keep`, `drop` and `compact`."""

    def edit(own: tuple[str, ...], call: Call, result: Result) -> Edit:
        name, rule = rule_for(call.name, context.policy)
        if not (rule.strips_fields or rule.compact):
            return Edit()
        return _trim(own, rule, result.failed, context)._replace(rule=name)

    if not (processed.calls and context.policy.tool_results):
        return processed
    if context.policy.may_shorten_results or any(map(exact_json.looks_like_container, processed.message.texts)):
        return edit_results(processed, edit, context)
    return processed  # `compact` changes only data.


def cap_results(processed: ProcessedMessage, history: History, context: StepContext) -> ProcessedMessage:
    """Apply `max_tokens`."""

    def edit(own: tuple[str, ...], call: Call, result: Result) -> Edit:
        name, rule = rule_for(call.name, context.policy)
        if not rule.max_tokens or processed.message.tokens <= rule.max_tokens:
            return Edit()
        request = latest_questions(history)[:1] if context.policy.select.applies_to("tool") else ()
        return Edit(_cap(own, rule.max_tokens, " ".join([query_of(call), *request]), context), name)

    if processed.calls and context.policy.may_shorten_results:
        return edit_results(processed, edit, context)
    return processed


def note_pins(processed: ProcessedMessage, history: History, context: StepContext) -> ProcessedMessage:
    """Note whether the message holds a result whose rule has `pin: true`."""
    for call in processed.calls:
        if is_pinned(call, context.policy):
            return replace(processed, has_pinned_result=True)
    return processed


def is_pinned(call: Call, policy: Policy) -> bool:
    some_rule_pins = any(map(attrgetter("pin"), policy.tool_results))  # This is much quicker than matching a name.
    return some_rule_pins and rule_for(call.name, policy)[1].pin


def rule_for(tool: str, policy: Policy) -> tuple[str, ToolRule]:
    """Return the name and the settings of the first rule that matches a tool."""
    for number, rule in enumerate(policy.tool_results):
        if rule.tools is None or matches_tool(tool, rule.tools):
            return _name_of(number), rule
    return "", _NO_RULE


def lossless_rules(policy: Policy) -> set[str]:
    """Return the names of the rules that can only make JSON more compact."""
    return {_name_of(number) for number, rule in enumerate(policy.tool_results) if not rule.may_remove_text}


def _name_of(number: int) -> str:
    return f"tool_results[{number}]"


def _cap(own: tuple[str, ...], max_tokens: int, query: str, context: StepContext) -> Sequence[str | None]:
    """Return a result's texts within `max_tokens`. If they are shortened, they become one text."""
    context.spend(3 * sum(map(len, own)))
    text = "".join(own)
    if len(own) > 1 and parsed(text) is None:
        text = joined(own)
    capped = within_tokens(text, max_tokens, context.counter, query)
    return own if capped == text else [*[None] * (len(own) - 1), capped]


def _trim(own: tuple[str, ...], rule: ToolRule, failed: bool, context: StepContext) -> Edit:
    """Trim each of a result's texts, or all of them as one if together they spell one JSON value."""
    size = sum(map(len, own))
    context.spend(size)
    parts = ["".join(own)] if len(own) > 1 and parsed("".join(own)) is not None else own
    trimmed = [_trim_text(text, rule, failed) for text in parts]
    if any(text is not None for text in trimmed):
        texts = [new or old for old, new in zip(parts, trimmed, strict=True)]
        return Edit([*[None] * (len(own) - len(parts)), *texts])
    return Edit(reason="rule_not_applied" if rule.strips_fields and size >= _MIN_REPORTED_CHARS else "")


def _trim_text(text: str, rule: ToolRule, failed: bool) -> str | None:
    """Return the trimmed text, or None if the rule has nothing to work on."""
    value = parsed(text)
    if value is None:
        return None
    trim = _trim_mcp_wrapper if text_parts(value) else _trim_value
    trimmed = trim(value, rule, failed)
    if trimmed is None:
        return None
    return exact_json.dumps(trimmed) if rule.compact or trimmed != value else text


def _trim_mcp_wrapper(value: Any, rule: ToolRule, failed: bool) -> Any:
    """Apply the rule to the data inside an MCP wrapper. The wrapper's own fields go only if `drop` names them."""
    fields = value if isinstance(value, dict) else {"content": value}
    failed = failed or fields.get("isError") is True
    texts = {id(part): _trim_text(part["text"], rule, failed) for part in text_parts(value)}
    applied = any(texts.values())
    content = []
    for part in fields["content"]:
        text = texts.get(id(part))
        content.append({**part, "text": text} if text else part)
    trimmed: Any = {**fields, "content": content} if fields is value else content
    data = fields.get("structuredContent")
    left = isinstance(data, dict) and _trim_value(data, rule, failed)
    if left:
        trimmed["structuredContent"] = left
        applied = True
    trimmed = _trim_value(trimmed, dataclasses.replace(rule, keep=None, compact=False), failed)
    return trimmed if applied or trimmed != value or not rule.strips_fields else None


def _trim_value(value: Any, rule: ToolRule, failed: bool) -> Any:
    """Return the trimmed value, or None if the rule was not meant for it."""
    note = ""
    if rule.strips_fields:
        stripped = strip_fields(value, rule, failed=failed)
        if stripped is None:
            return None
        value, note = stripped
    if rule.compact:
        value = tabulate(value)
    return notices.inside(value, note) if note else value
