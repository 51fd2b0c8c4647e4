"""What a team should do, and why, in the words that both the terminal and the page open with."""

from typing import NamedTuple

from trimline.replay.recommendation import (
    STRONG_CONVERSATIONS,
    STRONG_VALUES,
    WORTHWHILE,
    Recommendation,
    is_proven,
)
from trimline.replay.report.details import largest_miss
from trimline.replay.tally import Row
from trimline.text.figures import counted, dollars, percent


class Step(NamedTuple):
    title: str
    facts: dict[str, str]  # each under its label


def verdict(advice: Recommendation) -> str:
    chosen, current = advice.chosen, advice.current
    words = [_choice(advice, chosen), _sentences(chosen) if chosen and chosen.sentences_gone else ""]
    if current and current is not chosen:
        words.append(f"The team now has {current.policy}, which {_effect(advice, current)} where it is enforced.")
    if advice.rows[0].warm_dollars is None:
        words.append("A model here has no known price, so its cache may be a guess too: state both under models.")
    return " ".join(filter(None, [*words, largest_miss(advice)]))


def _choice(advice: Recommendation, chosen: Row | None) -> str:
    if chosen is None:
        return "Send everything, with mode: off. No policy saves money here within the tolerance."
    if advice.starts_in_shadow:
        return f"Try {chosen.policy} in shadow mode. It would save {_saving(advice, chosen)}, but is not yet proven."
    verb = "Keep" if chosen is advice.current else "Take"
    if chosen.warm_bill > 1 - WORTHWHILE:
        return f"{verb} {chosen.policy}, which does no harm. Nothing that was tried safely saves money here."
    unproven = "" if is_proven(chosen) else ", but is not yet proven"
    return f"{verb} {chosen.policy}. It saves {_saving(advice, chosen)}{unproven}."


def steps(advice: Recommendation) -> list[Step]:
    lossless, cutting = advice.lossless, advice.cutting
    first = Step(f"Step 1, {lossless.policy}: {_first_advice(advice)}", _facts(advice, lossless))
    if cutting is None:
        return [first, Step("Step 2: none. No policy that cuts saves more than that", {})]
    facts = _facts(advice, cutting) | _cheaper(advice, cutting)
    return [first, Step(f"Step 2, {cutting.policy}: {_second_advice(advice, cutting)}", facts)]


def _first_advice(advice: Recommendation) -> str:
    if advice.lossless.warm_bill > 1 - WORTHWHILE:
        return "safe, with nothing to gain"
    if advice.chosen is not advice.lossless:
        return "take this if no text may go"
    return "keep this" if advice.current is advice.lossless else "take this now"


def _second_advice(advice: Recommendation, cutting: Row) -> str:
    if not advice.tolerates(cutting):
        return f"not advised, as it loses over {percent(advice.tolerance)} of values (--tolerance)"
    if is_proven(cutting):
        return f"{'keep' if cutting is advice.current else 'take'} this, if you accept its losses"
    how = "on more traffic or with trimline trial" if cutting.values_tested else "with trimline trial"
    return f"not yet proven. Prove it {how}"


def _facts(advice: Recommendation, row: Row) -> dict[str, str]:
    facts = {"Bill": f"It {_effect(advice, row)}."}
    if not row.requests_cut:
        return facts | {"Loses": "Nothing: it removes no text."}
    return facts | {"Loses": f"{_values(advice, row)} {_sentences(row)}", "Evidence": _evidence(advice, row)}


def _cheaper(advice: Recommendation, cutting: Row) -> dict[str, str]:
    """Why the cheapest row of the table was passed over."""
    cheapest = min([row for row in advice.rows if not row.baseline], key=lambda row: row.warm_bill)
    if cheapest is cutting or cheapest.kept is None or advice.tolerates(cheapest):
        return {}
    saves, loses = percent(1 - cheapest.warm_bill), percent(1 - cheapest.kept)
    over = f"over the {percent(advice.tolerance)} allowed (--tolerance)"
    return {"Cheaper": f"{cheapest.policy} saves {saves}, but loses {loses} of values, which is {over}."}


def _saving(advice: Recommendation, row: Row) -> str:
    """Or the loss, without its sign."""
    share, saved = percent(abs(1 - row.warm_bill)), advice.saved_dollars(row)
    if saved is None:
        return f"{share} of the prompt bill"
    return f"{dollars(abs(saved))} of {dollars(advice.rows[0].warm_dollars)} ({share})"


def _effect(advice: Recommendation, row: Row) -> str:
    if abs(1 - row.warm_bill) < WORTHWHILE / 10:
        return "saves nothing"
    if row.warm_bill < 1:
        return f"saves {_saving(advice, row)}"
    saved = advice.saved_dollars(row)
    amount = "" if saved is None else f" ({dollars(-saved)})"
    return f"costs {percent(row.warm_bill - 1)}{amount} MORE than sending everything"


def _values(advice: Recommendation, row: Row) -> str:
    removes = f"It removes text from {row.requests_cut:,} of {counted(advice.comparison.requests, 'request')}."
    uses = advice.comparison.evidence.uses
    if not row.values_tested:
        return f"{removes} Whether an answer needed that text is unknown."
    if not row.lost:
        return f"{removes} Every value that a later answer used, such as an id or a name, was still in view."
    return (
        f"{removes} Later answers used {counted(uses, 'value')}, such as ids and names, "
        f"and {row.lost:,} ({percent(row.lost / uses)}) were out of view."
    )


def _sentences(row: Row) -> str:
    if not row.sentences_gone:
        return "Every sentence that users typed themselves stays."
    return f"Of the {counted(row.sentences, 'sentence')} that users typed, {row.sentences_gone:,} left the view."


def _evidence(advice: Recommendation, row: Row) -> str:
    if not row.values_tested:
        return "None: the log holds no answer that used a value after text was removed."
    tested = (
        f"{counted(row.values_tested, 'distinct value')} tested, in {counted(row.conversations_tested, 'conversation')}"
    )
    if is_proven(row):
        unseen = " No conversation's last answer was tested." if advice.comparison.single else ""
        return f"Strong: {tested}.{unseen} That shows what text survives: trimline trial asks the model."
    return f"Weak: {tested}. Strong takes {STRONG_VALUES} values in {STRONG_CONVERSATIONS} conversations."
