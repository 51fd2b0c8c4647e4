"""Puts a replay's result into words. The terminal and the page both show these sentences and tables.

Each team's advice comes first (`verdict` and `steps`), and the details behind it follow.
"""

from collections.abc import Iterator

from trimline.config.schema import CachePrices
from trimline.pricing.models import cache_in_words
from trimline.replay import cache_misses, spending
from trimline.replay.comparison import Comparison, PolicyResult
from trimline.replay.recommendation import (
    AGENT,
    STRONG_CONVERSATIONS,
    STRONG_VALUES,
    WITH_SUMMARIES,
    Recommendation,
    is_proven,
    on_one_line,
)
from trimline.replay.repairs import CUMULATIVE, DROP_TOOLS, MIN_SAVING, WITH_REPAIRS, Repair
from trimline.text.display import counted, dollars, percent

TABLE_LEGEND = (
    "In the table, tokens and bills are shares of sending everything, so a bill of 0.700 saves 30%. The warm bill is "
    "with the provider's prompt cache, and the cold bill is without it. docs/replay.md explains each column."
)
ABOUT_SESSION_FILES = (
    "An agent's session file lacks the tools and some or all of the system prompt. At least one file here also has no "
    "usage from which to work out their size. Its real bill is therefore higher, and the share saved is lower."
)
_COLUMNS = "policy,tokens/request,tokens,warm bill,cold bill,values kept,at least,sentences gone,warm $,cold $"
_PARTS = {
    spending.SYSTEM: "system prompt",
    spending.TOOLS: "tool definitions",
    spending.UNSEEN: "system prompt and tools, which are not in the log",
    spending.REST: "messages and tool calls",
}
_CAUSES = {
    cache_misses.NO_BREAKPOINTS: "Repeated text had no cache breakpoint",
    cache_misses.PAUSE: "The cache expired during a pause",
    cache_misses.CHANGED: "The beginning of the prompt changed",
    cache_misses.UNEXPLAINED: "The provider reported a miss that nothing in the log explains",
}
_REPAIRS = {
    "sort_tools": "The tools come in a changing order.",
    "move_to_end": (
        "A line of the system prompt keeps changing. "
        "It would be sent as the user's text, so check that it holds no instruction."
    ),
    "cache_lifetime": "The cache often expires between two requests.",
}
_MAX_TOOL_RESULTS, _MAX_TOOL_NAMES, _MAX_CAUSES = 8, 12, 5
_MIN_LARGE_MISS_SHARE = 0.2  # of the bill


def headline(recommendations: list[Recommendation]) -> str:
    comparisons = [advice.comparison for advice in recommendations]
    noun = "record" if any(each.single_requests for each in comparisons) else "conversation"
    records = counted(sum(each.conversations for each in comparisons), noun)
    return f"Replayed {counted(sum(each.requests for each in comparisons), 'request')} from {records}."


def verdict(advice: Recommendation) -> str:
    """Return the paragraph that tells a team what to do."""
    chosen, current = advice.chosen, advice.current
    sentences = [_choice(advice)]
    if chosen and chosen.requests_cut and not advice.runs_in_shadow:
        sentences.append(_split_of_saving(chosen))
    if chosen and chosen.sentences_gone:
        sentences.append(sentences_gone(chosen))
    if current and current is not chosen:
        sentences.append(_about_the_current_policy(advice, current))
    if advice.logged_name != advice.traffic.team:
        team = advice.traffic.team
        sentences.append(
            f'The log calls this team "{advice.logged_name}", which is no valid name, so the YAML calls it {team}.'
        )
    if advice.everything.warm_dollars is None:
        sentences.append("A model in this log has no known price, and its cache may be a guess. Set both under models.")
    guessed = {name: model.like for (name, _), model in advice.comparison.everything.bill.models.items() if model.like}
    sentences += [f"The price of {name} is a guess, taken from {like}." for name, like in guessed.items()]
    return " ".join([*sentences, *_fixes_for_the_app(advice)[:1]])


def _choice(advice: Recommendation) -> str:
    chosen = advice.chosen
    if chosen is None:
        return "Send everything, with mode: off. None of the policies tried can safely save money here."
    if advice.runs_in_shadow:
        return (
            f"{'Keep' if chosen is advice.current else 'Try'} {chosen.policy} in shadow mode, where it "
            f"{_effect_of(advice, chosen.shadow_bill)}. Enforced, it {_effect(advice, chosen)}, but it is not yet "
            f"proven. Enforce it {_when_proven(chosen)}."
        )
    if chosen is advice.current is not advice.current_for_everyone and chosen.requests_cut:
        assert advice.in_force and advice.current_for_everyone
        return (
            f"Keep {chosen.policy} at {advice.in_force.rollout:g}% of the conversations, where it "
            f"{_effect(advice, chosen)}. For everyone, it {_effect(advice, advice.current_for_everyone)}, but it is "
            f"not yet proven. Raise the share {_when_proven(chosen)}."
        )
    verb = _verb(advice, chosen)
    if chosen.warm_bill > 1 - MIN_SAVING:
        return f"{verb} {chosen.policy}, which does no harm. None of the policies tried can safely save money here."
    doubt = "" if advice.trusts(chosen) else ", but it is not yet proven"
    return f"{verb} {chosen.policy}. It {_effect(advice, chosen)}{doubt}."


def _verb(advice: Recommendation, result: PolicyResult) -> str:
    if result is not advice.current:
        return "Use"
    return "Enforce" if advice.is_in_shadow else "Keep"


def _when_proven(result: PolicyResult) -> str:
    return (
        f"once trimline trial says no_harm, or replay has tested {STRONG_VALUES} values in {STRONG_CONVERSATIONS} "
        f"conversations. So far it has tested {result.values_tested:,} in {result.conversations_tested:,}"
    )


def _about_the_current_policy(advice: Recommendation, current: PolicyResult) -> str:
    opening = f"The current policy is {current.policy}, which"
    if advice.is_in_shadow:
        now = _effect_of(advice, current.shadow_bill)
        return f"{opening} {now} in shadow mode. Enforced, it {_effect(advice, current)}."
    if advice.in_force and current is not advice.current_for_everyone:
        return f"{opening} {_effect(advice, current)} at its share of {advice.in_force.rollout:g}%."
    return f"{opening} {_effect(advice, current)}."


def _fixes_for_the_app(advice: Recommendation) -> list[str]:
    """Describe the cache misses that are a large part of the bill, and that no policy which was tried prevents."""
    fixes = []
    for miss in advice.comparison.cache_misses.causes():
        if miss.share < _MIN_LARGE_MISS_SHARE:
            break
        cost = f"The cache misses cost {amount(advice, miss.share)}."
        is_repaired = any(each.pays and each.key in CUMULATIVE for each in advice.repairs)
        if miss.cause == cache_misses.CHANGED and not is_repaired:
            fixes.append(f"Also fix the app: {miss.place} changes between requests. {cost}")
        elif miss.cause == cache_misses.NO_BREAKPOINTS and advice.lossless.warm_bill > 1 - miss.share / 2:
            fixes.append(
                f"Also fix the app: repeated text has no cache breakpoint. {cost} "
                "Put that text in a content part of its own, and set a breakpoint on that part."
            )
    return fixes


def steps(advice: Recommendation) -> dict[str, dict[str, str]]:
    """Return the title of each of the two steps, with its labelled facts."""
    lossless, trimming = advice.lossless, advice.trimming
    repairs = {each.key: _about_repair(each, advice.repairs[0]) for each in advice.repairs}
    first = {f"Step 1, {lossless.policy}: {_about_lossless(advice)}": _facts(advice, lossless) | repairs}
    if trimming is None:
        return first | {"There is no step 2, because no policy saves more by removing text.": {}}
    facts = _facts(advice, trimming)
    cheapest = min(advice.candidates.values(), key=lambda result: result.warm_bill)
    if cheapest is not trimming and cheapest.kept is not None and not advice.tolerates(cheapest):
        facts["Cheaper"] = (
            f"{cheapest.policy} saves {percent(1 - cheapest.warm_bill)}, but it loses {percent(1 - cheapest.kept)} of "
            f"the values, and --tolerance allows only {percent(advice.tolerance)}."
        )
    for name in (AGENT + WITH_SUMMARIES + WITH_REPAIRS, AGENT + WITH_SUMMARIES) if advice.agents else ():
        more = advice.candidates.get(name)
        if more and more.warm_bill <= trimming.warm_bill - MIN_SAVING:
            facts["Cheaper"] = (
                f"{name} {_effect(advice, more)}, but it retells old steps, and loses {counted(more.lost, 'value')}. "
                f"Its configuration is: {on_one_line(advice.settings(more))}"
            )
            break
    return first | {f"Step 2, {trimming.policy}: {_about_trimming(advice, trimming)}": facts}


def _about_repair(repair: Repair, first: Repair) -> str:
    worth = f"{percent(abs(repair.saved))} of the bill"
    if repair.saved_dollars is not None:
        worth = f"{dollars(abs(repair.saved_dollars))} ({percent(abs(repair.saved))})"
    if not repair.pays:
        return f"It does not pay here. It would {'add' if repair.saved < 0 else 'save only'} {worth}."
    if repair.key == DROP_TOOLS:
        remark = "This log never calls these tools. If the app can do without them, add this to the policy"
    else:
        remark = f"{_REPAIRS[repair.key]} The setting is"
    against = (
        "against caching alone" if repair is first or first.key not in CUMULATIVE else "on top of the repairs above"
    )
    return f"It saves {worth} {against}. {remark}: {on_one_line(repair.settings)}"


def _split_of_saving(result: PolicyResult) -> str:
    caching, trimming = percent(abs(result.saved_by_caching)), percent(abs(result.saved_by_trimming))
    if result.saved_by_caching_usd is not None and result.saved_by_trimming_usd is not None:
        caching, trimming = dollars(abs(result.saved_by_caching_usd)), dollars(abs(result.saved_by_trimming_usd))
    if abs(result.saved_by_caching) < MIN_SAVING / 10:
        return "Caching alone would change nothing."
    verb = "saves" if result.saved_by_caching > 0 else "adds"
    effect = f"saves {trimming} more" if result.saved_by_trimming >= 0 else f"costs {trimming} MORE than that"
    return f"Caching alone {verb} {caching}, and trimming {effect}."


def _about_lossless(advice: Recommendation) -> str:
    if advice.lossless.warm_bill >= 1 + MIN_SAVING:
        return "It removes no text, but its cache writes are not read often enough in this log."
    if advice.lossless.warm_bill > 1 - MIN_SAVING:
        return "It is safe, but there is little or nothing to gain."
    if advice.chosen is not advice.lossless:
        return "Use it if no text may be removed."
    return "Keep it." if _verb(advice, advice.lossless) == "Keep" else "Use it now."


def _about_trimming(advice: Recommendation, trimming: PolicyResult) -> str:
    if not advice.tolerates(trimming):
        return f"Do not use it. It loses more than the {percent(advice.tolerance)} of values that --tolerance allows."
    if advice.trusts(trimming):
        return f"{_verb(advice, trimming)} it if you accept its losses."
    if trimming.values_tested:
        return "It is not yet proven. Replay more traffic, or test it with trimline trial."
    return "It is not yet proven. Test it with trimline trial."


def _facts(advice: Recommendation, result: PolicyResult) -> dict[str, str]:
    facts = {"Bill": f"It {_effect(advice, result)}.", "Losses": "It removes no text."}
    if not result.requests_cut:
        return facts
    facts["Bill"] += f" {_split_of_saving(result)}"
    uses = advice.comparison.evidence.uses
    if not result.values_tested:
        values = "It is unknown whether any answer needed that text."
    elif not result.lost:
        values = "Every value that a later answer used, such as an id or a name, was still in view."
    else:
        values = (
            f"Later answers used {counted(uses, 'value')}, such as ids and names. "
            f"It loses {result.lost:,} of them ({percent(result.lost / uses)})."
        )
    removes = f"It removes text from {result.requests_cut:,} of {counted(advice.comparison.requests, 'request')}."
    return facts | {"Losses": f"{removes} {values} {sentences_gone(result)}", "Evidence": _strength(advice, result)}


def _effect(advice: Recommendation, result: PolicyResult) -> str:
    return _effect_of(advice, result.warm_bill)


def _effect_of(advice: Recommendation, bill: float) -> str:
    """Return what a warm bill means, as the rest of a sentence that begins with "It"."""
    if abs(1 - bill) < MIN_SAVING / 10:
        return "saves nothing"
    share, total = abs(1 - bill), advice.everything.warm_dollars
    money = "" if total is None else f" ({dollars(share * total)} of {dollars(total)})"
    if bill < 1:
        return f"saves {percent(share)} of the prompt bill{money}"
    return f"ADDS {percent(share)} to the prompt bill{money}"


def sentences_gone(result: PolicyResult) -> str:
    if not result.sentences_gone:
        return "Every sentence that users typed stays in view."
    return f"It removes {result.sentences_gone:,} of the {counted(result.sentences, 'sentence')} that users typed."


def _strength(advice: Recommendation, result: PolicyResult) -> str:
    if not result.values_tested:
        return "None. No logged answer used a value after text had been removed."
    values = counted(result.values_tested, "distinct value")
    tested = f"Replay tested {values} in {counted(result.conversations_tested, 'conversation')}."
    if not is_proven(result):
        return f"Weak. {tested} Strong evidence needs {STRONG_VALUES} values in {STRONG_CONVERSATIONS} conversations."
    if advice.comparison.single_requests:
        tested += " It could not test the last answer of any conversation."
    return f"Strong. {tested} This shows which text reaches the model. To test the answers, run trimline trial."


def table(results: list[PolicyResult]) -> list[list[str]]:
    """Return the table of policies, with its header first. The dollars are left out if they are unknown."""
    rows = [_COLUMNS.split(",")]
    for each in results:
        kept = [_share(each.kept), _share(each.kept_at_least)]
        if each.requests_cut and not each.values_tested:
            kept = ["untested", "-"]
        sizes = map(_share, (each.tokens, each.warm_bill, each.cold_bill))
        money = map(dollars, (each.warm_dollars, each.cold_dollars))
        rows.append([each.policy, f"{each.mean_tokens:,}", *sizes, *kept, _share(each.sentences_gone_share), *money])
    if all(each.warm_dollars is None for each in results):
        return [row[:-2] for row in rows]
    return rows


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.3f}"


def evidence(comparison: Comparison) -> str:
    found = comparison.evidence
    return (
        f'The column "values kept" is based on {counted(found.values, "distinct value")} '
        f"({counted(found.uses, 'use')}) from {counted(found.conversations, 'conversation')}."
    )


def detailed_policies(advice: Recommendation) -> list[PolicyResult]:
    """Return the policies whose losses are listed: that of step 2, and those that the user asked for."""
    asked_for = advice.results[: len(advice.comparison.asked_for)]
    others = [each for each in asked_for if not each.baseline and each is not advice.trimming]
    return [advice.trimming, *others] if advice.trimming else others


def warnings(advice: Recommendation) -> Iterator[str]:
    for each in detailed_policies(advice):
        if each.warm_bill > 1 + MIN_SAVING / 20:
            yield f"With the prompt cache, {each.policy} costs {each.warm_bill - 1:.1%} MORE than sending everything."
        elif each.saved_by_trimming < -MIN_SAVING:
            yield f"{each.policy} costs more than caching alone, by {amount(advice, -each.saved_by_trimming)}."
        if each.summary_calls:
            yield (
                f"The bills for {each.policy} include {counted(each.summary_calls, 'summary call')} and the length of "
                "the model summary. Replay does not write that summary, so it cannot check what the summary keeps."
            )
        for reason, count in each.reasons.items():
            yield f"Under {each.policy}, {counted(count, 'request')} had the reason code {reason}."


def amount(advice: Recommendation, share: float) -> str:
    """Describe a share of the bill for sending everything, in dollars if they are known."""
    total = advice.everything.warm_dollars
    if total is None:
        return f"{percent(share)} of the bill"
    return f"{dollars(share * total)} ({percent(share)})"


def where_the_money_goes(advice: Recommendation) -> list[tuple[str, float]]:
    """Return each part of the prompt with its share of the bill, the largest first."""
    parts = advice.comparison.spending.parts()
    results = [part for part in parts if part.tool is not None]
    shown = [(_PARTS[part.part], part.share) for part in parts if part.tool is None]
    shown += [(f"results of {part.tool}", part.share) for part in results[:_MAX_TOOL_RESULTS]]
    if others := results[_MAX_TOOL_RESULTS:]:
        shown.append((f"results of {counted(len(others), 'other tool')}", sum(part.share for part in others)))
    return sorted(shown, key=lambda each: -each[1])


def tools_never_called(advice: Recommendation) -> str:
    tools = advice.comparison.spending.never_called()
    if not tools:
        return ""
    names = ", ".join(list(tools)[:_MAX_TOOL_NAMES])
    if len(tools) > _MAX_TOOL_NAMES:
        names += f" and {len(tools) - _MAX_TOOL_NAMES:,} more"
    definitions = sum(part.share for part in advice.comparison.spending.parts() if part.part == spending.TOOLS)
    cost = amount(advice, definitions * sum(tools.values()))
    return f"These tools are never called in this log: {names}. Their definitions cost {cost}."


def why_the_cache_missed(advice: Recommendation) -> list[str]:
    models = advice.comparison.everything.bill.models.items()
    if all(pricing.cache == "none" and not model.needs_breakpoints for (_, pricing), model in models):
        return ["The model has no prompt cache."]
    lines = []
    for miss in advice.comparison.cache_misses.causes()[:_MAX_CAUSES]:
        line = f"{_CAUSES[miss.cause]}. This cost {amount(advice, miss.share)} on {counted(miss.requests, 'request')}."
        if miss.place:
            was = "" if miss.before is None else f" was “{miss.before}” and"
            line += f" For example, in {miss.source}, {miss.place}{was} is now “{miss.after}”."
        lines.append(line)
    return lines or ["The cache found all the repeated text that was long enough to cache."]


def assumptions(comparison: Comparison) -> Iterator[str]:
    """Yield what the figures assume, as far as that differs from log to log."""
    if comparison.requests_with_usage:
        yield (
            f"For {comparison.requests_with_usage:,} of {counted(comparison.requests, 'request')}, the bill for "
            "sending everything comes from the provider's reported usage, at API prices."
        )
    if comparison.lacks_prompts:
        yield ABOUT_SESSION_FILES
    if not comparison.timed_requests:
        yield "No request has a time, so replay assumes that the cache never expires."
        if comparison.single_requests:
            yield "Each record is billed as one request. If they are whole conversations, pass --as conversations."
    flags = "" if comparison.prices == CachePrices() else ", with your cache flags"
    for (name, pricing), model in comparison.everything.bill.models.items():
        note = f"{name or 'An unnamed model'} ({model.source_in_words}{flags}) has {cache_in_words(model, pricing)}."
        if not model.rates:
            note += " Its price is unknown. Pass --model, or set the price under models."
        yield note
    if "estimate" in comparison.tokenizers:
        yield "Token counts are estimates, because tiktoken's vocabulary is not on this machine."
