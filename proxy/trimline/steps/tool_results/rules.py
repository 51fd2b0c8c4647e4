"""Applies the policy's first matching rule to each tool result. A result is trimmed the same way on every turn."""

import functools
from collections.abc import Sequence
from fnmatch import fnmatchcase

from trimline.policy.schema import Policy, ToolRule
from trimline.steps.tool_results.fields import strip_fields
from trimline.steps.tool_results.tables import tabulate
from trimline.steps.tool_results.truncate import within_tokens
from trimline.steps.work import Sized, Work
from trimline.text import exact_json
from trimline.text.tokens import TokenCounter
from trimline.wire.message import Call, Message, with_texts


def trim_results(
    messages: Sequence[Message], calls: dict[int, Call], policy: Policy, work: Work
) -> dict[int, tuple[Message, str]]:
    """The results that changed, by index, each with the name of its rule."""
    if not policy.tool_results:
        return {}
    numbers = {
        name: work.remember((policy.fingerprint, name), 0, functools.partial(_rule_number, name, policy))
        for name in {call.name for call in calls.values()}
    }
    changed = {}
    for index, call in calls.items():
        if (number := numbers[call.name]) >= 0:
            message = messages[index]
            compute = functools.partial(_trim, message, policy.tool_results[number], work.counter)
            if trimmed := work.remember((policy.fingerprint, number, message.fingerprint), len(message.raw), compute):
                changed[index] = (trimmed[0], f"tool_results[{number}]")
    return changed


def _rule_number(tool: str, policy: Policy) -> Sized[int]:
    """-1 if no rule matches, or the one that does changes nothing."""
    for number, rule in enumerate(policy.tool_results):
        if rule.tools is None or any(fnmatchcase(tool.lower(), pattern.lower()) for pattern in rule.tools):
            acts = rule.keep is not None or rule.drop or rule.compact or rule.max_tokens
            return number if acts else -1, len(tool)
    return -1, len(tool)


def _trim(message: Message, rule: ToolRule, counter: TokenCounter) -> Sized[tuple[Message, ...]]:
    others: list[str | None] = [None] * (len(message.texts) - 1)
    if others and exact_json.container_in(joined := "".join(message.texts)) is not None:
        texts = [*others, _trim_text(joined, rule, counter)]
    else:
        texts = list(parts := [_trim_text(text, rule, counter) for text in message.texts])
        if others and rule.max_tokens and sum(map(counter.count, parts)) > rule.max_tokens:
            texts = [*others, within_tokens("\n".join(parts), None, rule.max_tokens, counter)]
    if tuple(texts) != message.texts and (trimmed := with_texts(message, texts, counter)).tokens < message.tokens:
        return (trimmed,), trimmed.size
    return (), 0


def _trim_text(text: str, rule: ToolRule, counter: TokenCounter) -> str:
    value = exact_json.container_in(text)
    if value is not None:
        note = ""
        if rule.keep is not None or rule.drop:
            value, note = strip_fields(value, rule)
        if rule.compact:
            value = tabulate(value)
        if note:  # inside the JSON, which some gateways parse
            value = [*value, f"[{note}]"] if isinstance(value, list) else {**value, "…": note}
        if note or rule.compact:
            text = exact_json.dumps(value)
    return within_tokens(text, value, rule.max_tokens, counter) if rule.max_tokens else text
