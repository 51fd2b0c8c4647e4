"""The tables and remarks behind the answer, which both the terminal and the page show."""

from trimline.policy.schema import CachePrices
from trimline.pricing.models import cache_in_words
from trimline.replay import misses, spending
from trimline.replay.comparison import Comparison
from trimline.replay.misses import Miss
from trimline.replay.recommendation import WORTHWHILE, Recommendation
from trimline.replay.tally import Row
from trimline.text.figures import counted, dollars, percent

KEY = (
    "Shares are of sending everything. Warm is with the provider's prompt cache, and cold with none. "
    "docs/replay.md explains each column and the method."
)
ABOUT_HISTORIES = (
    "An agent's history lacks the tools and all or part of the system prompt. One here states no usage from which to "
    "tell their size, so its real bill is higher, and the share saved lower."
)
_PARTS = {
    spending.SYSTEM: "system prompt",
    spending.TOOLS: "tool definitions",
    spending.UNSEEN: "system prompt and tools, which the log lacks",
    spending.REST: "the rest: what users and the model wrote, and calls",
}
_CAUSES = {
    misses.NO_MARKS: "no cache mark covers the text that comes again",
    misses.PAUSE: "a pause outlasted the cache",
    misses.CHANGED: "the opening changed",
    misses.UNEXPLAINED: "the provider states a miss that nothing in the log explains",
}
_MOST_TOOLS, _MOST_NAMES, _MOST_MISSES = 8, 12, 5
_LARGE_MISS = 0.2  # of the bill


def headline(comparisons: list[Comparison]) -> str:
    noun = "record" if any(each.single for each in comparisons) else "conversation"
    records = counted(sum(each.conversations for each in comparisons), noun)
    return f"{records}, {counted(sum(each.requests for each in comparisons), 'request')}"


def table(rows: list[Row]) -> list[list[str]]:
    """With its header first."""
    header = [
        "policy",
        "tokens/request",
        "tokens",
        "warm bill",
        "cold bill",
        "values kept",
        "at least",
        "sentences gone",
    ]
    is_priced = any(row.warm_dollars is not None for row in rows)
    lines = [[*header, "warm $", "cold $"] if is_priced else header]
    for row in rows:
        shares = [f"{share:.3f}" for share in (row.tokens, row.warm_bill, row.cold_bill)]
        is_untested = row.requests_cut and not row.values_tested
        kept = ["untested", "-"] if is_untested else [_share(row.kept), _share(row.kept_at_least)]
        money = [dollars(row.warm_dollars), dollars(row.cold_dollars)] if is_priced else []
        lines.append([row.policy, f"{row.mean_tokens:,}", *shares, *kept, _share(row.sentences_gone_share), *money])
    return lines


def evidence(comparison: Comparison) -> str:
    found = comparison.evidence
    return (
        f"Values kept rests on {counted(found.values, 'distinct value')} ({counted(found.uses, 'use')}) "
        f"from {counted(found.conversations, 'conversation')}."
    )


def of_interest(advice: Recommendation) -> list[Row]:
    """The policies whose losses are listed: the second step, and those asked for."""
    asked = advice.rows[: len(advice.comparison.compared)]
    rows = [row for row in (advice.cutting, *asked) if row and not row.baseline]
    return list({row.policy: row for row in rows}.values())


def findings(advice: Recommendation) -> list[str]:
    found = []
    for row in of_interest(advice):
        if row.warm_bill > 1 + WORTHWHILE / 20:
            found.append(f"{row.policy} costs {row.warm_bill - 1:.1%} MORE than sending everything (warm bill).")
        if row.summary_calls:
            calls = counted(row.summary_calls, "summary call")
            found.append(f"{row.policy}: the bills include {calls} and room for the recap, which is not scored.")
        found += [f"{row.policy}: {reason} on {counted(n, 'request')}." for reason, n in row.reasons.items()]
    return found


def sentences_gone(row: Row) -> str:
    return f"{row.policy}: {row.sentences_gone:,} of the user's {counted(row.sentences, 'sentence')} left the view"


def where_the_money_goes(advice: Recommendation) -> list[tuple[str, float]]:
    """Each part with its share of the bill, the largest first."""
    parts = advice.comparison.spending.parts(advice.comparison.everything.bill)
    results = [part for part in parts if part.tool is not None]
    shown = [(_PARTS[part.part], part.share) for part in parts if part.tool is None]
    shown += [(f"results of {part.tool}", part.share) for part in results[:_MOST_TOOLS]]
    if others := results[_MOST_TOOLS:]:
        shown.append((f"results of {counted(len(others), 'other tool')}", sum(part.share for part in others)))
    return sorted(shown, key=lambda each: -each[1])


def never_called(advice: Recommendation) -> str:
    spent = advice.comparison.spending
    if not (tools := spent.never_called()):
        return ""
    of_tools = sum(part.share for part in spent.parts(advice.comparison.everything.bill) if part.part == spending.TOOLS)
    more = f" and {len(tools) - _MOST_NAMES:,} more" if len(tools) > _MOST_NAMES else ""
    cost = amount(advice, of_tools * sum(tools.values()))
    return (
        f"Never called in these histories: {', '.join(list(tools)[:_MOST_NAMES])}{more}. Their definitions cost {cost}."
    )


def why_the_cache_missed(advice: Recommendation) -> list[str]:
    if all(
        pricing.cache == "none" and not model.needs_marks for (_, pricing), model in advice.comparison.assumed.items()
    ):
        return ["The model has no prompt cache."]
    lines = []
    for miss in _misses(advice)[:_MOST_MISSES]:
        lines.append(f"{amount(advice, miss.share)}, on {counted(miss.requests, 'request')}: {_cause(miss)}.")
    return lines or ["It missed nothing that had been sent before and was long enough to cache."]


def largest_miss(advice: Recommendation) -> str:
    """Only where it is a large part of the bill, and something can be done about it."""
    for miss in _misses(advice):
        if miss.share >= _LARGE_MISS and miss.cause == misses.CHANGED:
            return (
                f"Also mend the app: {miss.place} changes between requests, which spoils the cache and costs "
                f"{amount(advice, miss.share)}. No policy mends that."
            )
        if (
            miss.share >= _LARGE_MISS
            and miss.cause == misses.NO_MARKS
            and advice.lossless.warm_bill > 1 - miss.share / 2
        ):
            return (
                f"Also mend the app: text that comes again has no cache mark, which costs "
                f"{amount(advice, miss.share)}. Put it in a part of its own, and mark that."
            )
    return ""


def amount(advice: Recommendation, share: float) -> str:
    """Of sending everything."""
    whole = advice.rows[0].warm_dollars
    return f"{percent(share)} of the bill" if whole is None else f"{dollars(share * whole)} ({percent(share)})"


def basis(comparison: Comparison) -> list[str]:
    """What the figures rest on, as far as that differs from log to log."""
    flags = "" if comparison.prices == CachePrices() else ", with your cache flags"
    notes = []
    if comparison.stated:
        stated = f"{comparison.stated:,} of {counted(comparison.requests, 'request')}"
        notes.append(f"Sending everything is priced by the provider's recorded usage for {stated}, at API prices.")
    if comparison.lacks_prompts:
        notes.append(ABOUT_HISTORIES)
    if not comparison.timed:
        notes.append("No request has a time, so the cache is assumed never to expire.")
    if comparison.single and not comparison.timed:
        notes.append("Each record is billed as one request. If they are whole conversations, give --as conversations.")
    for (name, pricing), model in comparison.assumed.items():
        facts = f"{name or 'An unnamed model'} ({model.source_in_words}{flags}): {cache_in_words(model, pricing)}."
        notes.append(facts if model.rates else f"{facts} It has no price: give --model, or state one under models.")
    if "estimate" in comparison.tokenizers:
        notes.append("Token counts are estimates: tiktoken's vocabulary is not on this machine.")
    return notes


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.3f}"


def _misses(advice: Recommendation) -> list[Miss]:
    return advice.comparison.misses.causes(advice.comparison.everything.bill)


def _cause(miss: Miss) -> str:
    if miss.place is None:
        return _CAUSES[miss.cause]
    was = "is now" if miss.before is None else f"was “{miss.before}” and is now"
    return f"{_CAUSES[miss.cause]}, first in {miss.place}. In {miss.source} it {was} “{miss.after}”"
