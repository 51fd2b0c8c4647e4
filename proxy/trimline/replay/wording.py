"""The table and the remarks that both the terminal and the page show."""

from trimline.policy.schema import CachePrices
from trimline.pricing.models import cache_in_words
from trimline.replay.comparison import Comparison, Row


def headline(comparison: Comparison) -> str:
    noun = "record" if comparison.single else "conversation"
    return f"{_counted(comparison.conversations, noun)}, {_counted(comparison.requests, 'request')}"


def evidence(comparison: Comparison) -> str:
    found = comparison.evidence
    return (
        f"Values kept rests on {_counted(found.values, 'distinct value')} ({_counted(found.uses, 'use')}) "
        f"from {_counted(found.conversations, 'conversation')}."
    )


def sentences_gone(row: Row) -> str:
    return f"{row.policy}: {row.sentences_gone:,} of the user's {_counted(row.sentences, 'sentence')} left the view"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _dollars(amount: float | None) -> str:
    return "unknown" if amount is None else f"${amount:,.{2 if amount >= 1 else 4}f}"


def table(rows: list[Row]) -> list[list[str]]:
    """With its header first."""
    priced = any(row.warm_dollars is not None for row in rows)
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
    return [[*header, "warm", "cold"] if priced else header] + [
        [
            row.policy,
            f"{row.mean_tokens:,}",
            *(f"{share:.3f}" for share in (row.tokens, row.warm_bill, row.cold_bill)),
            *("-" if x is None else f"{x:.3f}" for x in (row.kept, row.kept_at_least, row.sentences_gone_share)),
            *([_dollars(row.warm_dollars), _dollars(row.cold_dollars)] if priced else []),
        ]
        for row in rows
    ]


def findings(comparison: Comparison, rows: list[Row]) -> list[str]:
    found = []
    for row in rows:
        if not row.baseline:
            if row.warm_bill > 1.0005:
                found.append(f"{row.policy} costs {row.warm_bill - 1:.1%} MORE than sending everything (warm bill).")
            if row.summary_calls:
                calls = _counted(row.summary_calls, "summary call")
                found.append(f"{row.policy}: the bills include {calls} and room for the recap, which is not scored.")
            found += [f"{row.policy}: {reason} on {_counted(n, 'request')}." for reason, n in row.reasons.items()]
    return found


def _expiry(comparison: Comparison) -> str:
    if not comparison.timed:
        return "No request has a time, so the cache is assumed never to expire."
    return (
        "The cache is assumed to expire as below, counted from its last use (--cache-lifetime), "
        f"for the {_counted(comparison.timed, 'request')} with a time."
    )


def method(comparison: Comparison, rows: list[Row]) -> list[str]:
    flags = "" if comparison.prices == CachePrices() else ", with your cache flags"
    notes = [
        *comparison.notes,
        "Shares are of sending everything. Cold: no prompt cache. Warm: each model's own.",
        _expiry(comparison),
        *(
            f"Assumed for {name or 'an unnamed model'} ({model.source_in_words}{flags}): "
            f"{cache_in_words(model, pricing)}."
            for (name, pricing), model in comparison.assumed.items()
        ),
        "Values kept: of the ids, amounts, names and rare phrases that a recorded answer took from its history, the "
        "share still in the prompt. That measures surviving text, not a model's answers. At least: its 95% lower "
        "bound, if values are lost independently.",
        "Sentences gone: of those that the user typed, the share that a conversation's last request holds in neither "
        "its messages, its summary nor recall.",
    ]
    if comparison.single:
        notes.append(
            f"Billed as one request each: {_counted(comparison.single, 'record')}. If they are whole conversations, "
            "give --as conversations."
        )
    if any(row.warm_dollars is not None for row in rows):
        notes.append("Money is for prompts and summary calls only, at the same prices as the shares.")
    else:
        notes.append("No money is shown: a model's price is unknown. Give --model, or state it under models.")
    if "estimate" in comparison.tokenizers:
        notes.append("Token counts are estimates: tiktoken's vocabulary is not on this machine.")
    return notes
