"""Warnings about a configuration that is valid but unlikely to do what its author wants, each with its remedy."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from trimline.config.kinds import OFF, Amount
from trimline.config.load import load_config
from trimline.config.schema import Config, Policy, SummarySettings, ToolRule, model_matches
from trimline.pricing.models import model_from, model_named
from trimline.pricing.price import USUAL_READ, USUAL_WRITE

_OTHER_PATH_SYNTAX = re.compile(r"^\$\.|\[[*\d]*\]|,")  # JSONPath, jq, or several names in one string
_REGEX_SYNTAX = re.compile(r"\.[*+]|^\^|\$$|[|\\]")

_TYPICAL_TOKENS = {"tokens": 1, "messages": 100, "turns": 200, "steps": 200}
_MIN_GROWTH = 2  # times keep_last. The history would reach a lower limit again within a few requests.
_SUGGESTED_GROWTH = 4
_MIN_RECALL_RATIO = 5  # With fewer tokens of history for each recalled one, recall may cost more than it saves.


def _tokens(length: Amount) -> float:
    """Return a length in tokens, roughly, so that lengths in different units can be compared."""
    return length.size * _TYPICAL_TOKENS[length.unit]


def _cut_warnings(policy: Policy) -> Iterator[str]:
    keep = max(policy.keep_last, key=_tokens, default=None)
    if policy.is_sliding_window:
        yield (
            "keep_last alone moves the cut on every request, which defeats prompt caching and can raise the bill. "
            'Add "summarize_beyond: auto" or "drop_beyond: auto".'
        )
    for subject, limit in (("the cut moves", policy.beyond), ("results are cleared", policy.clear_beyond)):
        if keep and limit and not limit.is_auto and _tokens(limit) < _MIN_GROWTH * _tokens(keep):
            suggested = Amount(keep.size * _SUGGESTED_GROWTH, keep.unit)
            yield (
                f"{subject} on almost every request ({limit} back to {keep}), which defeats prompt caching. "
                f'Raise the limit to "{suggested}", or write "auto".'
            )
    for each in policy.keep_last:
        if each.unit == policy.window.unit and each.size >= policy.window.size:
            yield f"keep_last ({each}) cannot fit the window ({policy.window}), which wins. Lower keep_last."


def _recall_warnings(policy: Policy) -> Iterator[str]:
    select = policy.select
    if not select.recall:
        if select.recall_stays:
            yield "select.recall_stays has no effect. Add select.recall."
        if select.keep_documents:
            yield "later questions cannot reach the chunks that keep_documents left out. Add select.recall."
    elif not (policy.beyond or policy.is_sliding_window or policy.window != OFF or select.keep_documents):
        yield "select.recall has nothing to bring back. Add a cut or select.keep_documents."
    elif not policy.recall_stays:
        yield from _one_turn_recall_warnings(policy, select.recall)


def _one_turn_recall_warnings(policy: Policy, recall: Amount) -> Iterator[str]:
    """Warn of recalled text that lasts for only one turn, which works against the prompt cache."""
    if _may_cache_by_breakpoints(policy):
        yield (
            "recalled text is gone on the next turn. A cache that works by breakpoints (Claude, gpt-5.6 and later) "
            f"then finds nothing, so the whole prompt costs about {USUAL_WRITE:g} of the input price in place of "
            f'{USUAL_READ:g}. Add "recall_stays: true" under select.'
        )
    elif not policy.cuts_by_price and policy.beyond and _tokens(policy.beyond) < _MIN_RECALL_RATIO * recall.size:
        yield (
            f"recalled text (up to {recall}) is new on each turn and never served from the prompt cache, so short "
            "conversations can cost more than without it. Compare with trimline replay; lower select.recall if so."
        )


def _may_cache_by_breakpoints(policy: Policy) -> bool:
    """Return whether a model may cache by breakpoints. Only an entry in `models` for every name rules that out."""
    models = [model_named("", policy.models), *(model_from(each.name, each) for each in policy.models)]
    return any(model.pricing.cache == "marks" for model in models)


def _summary_warnings(policy: Policy) -> Iterator[str]:
    if not policy.summarizes and not policy.extends and policy.summary != SummarySettings():
        yield "summary has no effect. Add summarize_beyond."
    if policy.summarizes and policy.summary.placement == "system":
        yield 'some providers refuse or ignore a second system message. "placement: user" works everywhere.'


def _tool_result_warnings(policy: Policy) -> Iterator[str]:
    rules = policy.tool_results
    for number, rule in enumerate(rules):
        if cause := _why_useless(rule, rules[:number], rules[number + 1 :]):
            yield f"tool_results[{number}] does nothing: {cause}"
        for field in filter(_OTHER_PATH_SYNTAX.search, [*(rule.keep or ()), *rule.drop]):
            yield f'tool_results[{number}]: "{field}" is unlikely to match. Write fields as in [name, items.*.url].'


def _why_useless(rule: ToolRule, earlier: Sequence[ToolRule], later: Sequence[ToolRule]) -> str:
    """Return why a rule can change no result, with the remedy. Return an empty string if it can."""
    if rule.tools == ():
        return "its list of tools is empty. Remove tools to match every tool."
    if all(any(_matches(each, tool) for each in earlier) for tool in _tools_of(rule)):
        return "an earlier rule matches all its tools, and the first match wins. Move it up, or merge the two."
    if _has_effect(rule):
        return ""
    if rule.keep_numbers is not None:
        return 'keep_numbers only says what keep and drop spare. To strip everything except numbers, write "keep: []".'
    if any(_has_effect(each) and _overlap(rule, each) for each in later):
        return ""  # It exempts its tools from that later rule.
    if rule.keep:
        return 'keep has "*", which keeps every field. Name the fields to keep.'
    return "add keep, drop, compact, max_tokens or pin."


def _has_effect(rule: ToolRule) -> bool:
    """Return whether a rule sets a key that can change a result. `tools`, `keep_numbers` and keeping "*" cannot."""
    keep = None if rule.keep and "*" in rule.keep else rule.keep
    return dataclasses.replace(rule, tools=None, keep_numbers=None, keep=keep) != ToolRule()


def _tools_of(rule: ToolRule) -> tuple[str, ...]:
    return ("*",) if rule.tools is None else rule.tools


def _matches(rule: ToolRule, pattern: str) -> bool:
    """Return whether the rule matches every tool that the pattern does."""
    return any(fnmatchcase(pattern.lower(), own.lower()) for own in _tools_of(rule))


def _overlap(first: ToolRule, second: ToolRule) -> bool:
    """Return whether some tool may match both rules. Any two patterns with a star are taken to."""
    if all("*" in "".join(_tools_of(rule)) for rule in (first, second)):
        return True
    pairs = ((first, second), (second, first))
    return any(_matches(rule, tool) for rule, other in pairs for tool in _tools_of(other))


def _repair_warnings(policy: Policy) -> Iterator[str]:
    if policy.move_to_end and not policy.add_cache_marks:
        yield (
            "move_to_end needs a cache breakpoint before the moved lines. Without one, gpt-5.6 and later find nothing "
            "in their cache. Remove add_cache_marks: false."
        )
    if policy.repairs_prefix and policy.is_partly_enforced:
        yield (
            f"sort_tools, move_to_end and drop_tools apply to only {policy.rollout:g}% of the conversations. "
            "If all had them before, the others now miss the prompt cache again. Price that with trimline replay."
        )
    for name in policy.drop_tools:
        if _REGEX_SYNTAX.search(name):
            yield f'drop_tools: "{name}" looks like a regular expression. Write a name with * and ?, as in legacy_*.'
    for pattern in policy.move_to_end:
        if "\n" in pattern or "\\n" in pattern.replace("[^\\n", ""):
            yield "move_to_end: a pattern with a line break never matches. Write one pattern for each line."


def policy_warnings(policy: Policy) -> list[str]:
    return [
        *_cut_warnings(policy),
        *_recall_warnings(policy),
        *_summary_warnings(policy),
        *_tool_result_warnings(policy),
        *_repair_warnings(policy),
    ]


def _own_policy_warnings(config: Config) -> Iterator[str]:
    """Yield the warnings of every policy but the unchanged presets."""
    presets = load_config(None).policies
    for name, policy in config.policies.items():
        if dataclasses.replace(policy, models=()) != presets.get(policy.name):
            for warning in policy_warnings(policy):
                yield f"policy {name}: {warning}"


def _model_warnings(config: Config) -> Iterator[str]:
    for name, entry in config.models.items():
        has_cache_prices = entry.cache_read is not None or entry.cache_write is not None
        if has_cache_prices and not model_from(name, entry).rates:
            yield f"model {name}: its cache prices count as shares of an input price, and none is known. Add input."


def _by_model_warnings(config: Config) -> Iterator[str]:
    for name, team in config.teams.items():
        for earlier, later in itertools.combinations(team.by_model, 2):
            if model_matches(later, earlier):
                yield f'team {name}: by_model never reaches "{later}", since "{earlier}" matches first. Move it up.'


def _key_warnings(config: Config) -> Iterator[str]:
    for name, team in config.teams.items():
        if config.upstream_of(team).has_provider_key and not team.keys:
            yield f"team {name}: its upstream has a credential, which serves only callers with a team key. Add keys."
    if config.teams:
        if not config.admin_key:
            yield "/metrics is closed, because there are teams. Set admin_key."
        return
    if config.upstream.has_provider_key:
        yield "the upstream has a credential, which serves only callers with a team key. Add a team with keys."
    if config.summary_upstream and config.summary_upstream.has_provider_key:
        yield "summary_upstream has a credential, which serves only callers with a team key. Add a team."


def policy_file_warnings(config: Config) -> Iterator[str]:
    """Yield each error in `policies_dir`, with its effect on a program that is just starting."""
    for name, errors in config.refused.items():
        effect = f'lossless stands in for the policy "{name}"' if name in config.policies else "a file is ignored"
        for error in errors:
            yield f"{effect}: {error}"


def config_warnings(config: Config) -> list[str]:
    return [
        *_own_policy_warnings(config),
        *_model_warnings(config),
        *_by_model_warnings(config),
        *_key_warnings(config),
    ]
