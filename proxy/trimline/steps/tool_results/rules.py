"""Applies the policy's first matching rule to each tool result. A result is trimmed the same way on every turn."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import msgspec

from trimline.policy.schema import Policy, ToolRule
from trimline.steps.state import Admitted, History, Terms
from trimline.steps.tool_results.fields import strip_fields
from trimline.steps.tool_results.tables import tabulate
from trimline.steps.tool_results.truncate import within_tokens
from trimline.steps.work import Sized, Work
from trimline.text import exact_json
from trimline.text.tokens import TokenCounter


def trim_results(admitted: Admitted, history: History, terms: Terms, work: Work) -> Admitted:
    message, policy = admitted.message, terms.policy
    if not (policy.tool_results and admitted.calls):
        return admitted
    texts: list[str | None] = list(message.texts)
    rule = ""
    for result, call in zip(message.results, admitted.calls, strict=False):
        if (number := work.cached(_rule_number, policy, call.name)) is not None:
            own = message.texts[result.start : result.end]
            texts[result.start : result.end] = work.cached(_trim, own, policy.tool_results[number])
            rule = f"tool_results[{number}]"
    if tuple(texts) == message.texts or (trimmed := work.with_texts(message, texts)).tokens >= message.tokens:
        return admitted
    return msgspec.structs.replace(admitted, message=trimmed, rule=rule)


def _rule_number(work: Work, policy: Policy, tool: str) -> Sized[int | None]:
    """None if no rule matches, or the one that does changes nothing."""
    for number, rule in enumerate(policy.tool_results):
        if rule.tools is None or any(fnmatchcase(tool.lower(), pattern.lower()) for pattern in rule.tools):
            acts = rule.keep is not None or rule.drop or rule.compact or rule.max_tokens
            return number if acts else None, len(tool)
    return None, len(tool)


def _trim(work: Work, own: tuple[str, ...], rule: ToolRule) -> Sized[Sequence[str | None]]:
    size, counter = sum(map(len, own)), work.counter
    work.spend(size)
    others: list[str | None] = [None] * (len(own) - 1)
    if others and exact_json.container_in(joined := "".join(own)) is not None:
        return [*others, _trim_text(joined, rule, counter)], size
    parts = [_trim_text(text, rule, counter) for text in own]
    if others and rule.max_tokens and sum(map(counter.count, parts)) > rule.max_tokens:
        return [*others, within_tokens("\n".join(parts), None, rule.max_tokens, counter)], size
    return parts, size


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
