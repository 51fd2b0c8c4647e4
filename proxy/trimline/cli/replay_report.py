"""What `trimline replay` prints, as text or as JSON."""

import json
from collections.abc import Sequence
from typing import Any

from trimline.cli.terminal import aligned, one_line, say, say_json, say_labelled, say_wrapped
from trimline.replay.comparison import Comparison
from trimline.replay.recommendation import Recommendation, as_yaml, is_proven, merged_yaml
from trimline.replay.report import answer, details
from trimline.replay.tally import Row

LONGEST_NAME = 80  # characters shown of a team's or a tool's name, which comes from a log
_LONGEST_QUOTE = 150  # characters shown of a message
_EXAMPLES_SHOWN = 5


def print_text(advice: list[Recommendation], skipped: int, notes: Sequence[str]) -> None:
    headline = details.headline([each.comparison for each in advice])
    say(f"{headline}; {skipped:,} skipped" if skipped else headline)
    for note in notes:
        say_wrapped(note)
    for each in advice:
        _print_answer(each)
    say(f"\nTo follow this advice, merge these lines into the configuration:\n\n{merged_yaml(advice)}".rstrip())
    for each in advice:
        _print_details(each)
    say()
    say_wrapped(details.KEY)


def _for_team(advice: Recommendation) -> str:
    return f" for {one_line(str(advice.traffic), LONGEST_NAME)}" if advice.traffic.team else ""


def _print_answer(advice: Recommendation) -> None:
    say()
    say_wrapped(f"Recommended{_for_team(advice)}: {answer.verdict(advice)}")
    for step in answer.steps(advice):
        say_wrapped(f"{step.title}.", "  ")
        say_labelled(step.facts, "    ")


def _print_details(advice: Recommendation) -> None:
    say(f"\n\nEvery policy tried{_for_team(advice)}\n")
    say("\n".join(aligned(details.table(advice.rows), left=(0,))) + "\n")
    for line in (details.evidence(advice.comparison), *details.findings(advice)):
        say_wrapped(line)

    say("\nWhere the money goes")
    parts = [
        [details.amount(advice, share), one_line(name, LONGEST_NAME)]
        for name, share in details.where_the_money_goes(advice)
    ]
    say("\n".join(f"  {line}".rstrip() for line in aligned(parts, left=(1,))))
    if never_called := details.never_called(advice):
        say_wrapped(never_called, "  ")
    say("\nWhy the cache missed")
    for line in details.why_the_cache_missed(advice):
        say_wrapped(line, "  - ")
    for row in details.of_interest(advice):
        _print_losses(row)
    say("\nWhat the figures rest on")
    for note in details.basis(advice.comparison):
        say_wrapped(note, "  - ")


def _print_losses(row: Row) -> None:
    if row.lost:
        say(f"\nLost by {row.policy}: {row.lost:,}, such as")
        for loss in row.examples[:_EXAMPLES_SHOWN]:
            quote = one_line(loss.stated, _LONGEST_QUOTE)
            say(f"  {loss.value}, used by message {loss.used_in} of {loss.source}\n    {quote}")
    if row.sentences_gone:
        say(f"\n{details.sentences_gone(row)}, such as")
        for sentence in row.sentence_examples[:_EXAMPLES_SHOWN]:
            quote = one_line(sentence.text, _LONGEST_QUOTE)
            say(f"  message {sentence.said_in} of {sentence.source}\n    {quote}")


def print_json(whole: Comparison, advice: list[Recommendation], skipped: int, notes: Sequence[str]) -> None:
    result = {
        "conversations": whole.conversations,
        "requests": whole.requests,
        "skipped": skipped,
        "values_used": whole.evidence.uses,
        "distinct_values": whole.evidence.values,
        "conversations_with_values": whole.evidence.conversations,
        "tokenizers": sorted(whole.tokenizers),
        "single_requests": whole.single,
        "timed_requests": whole.timed,
        "requests_with_usage": whole.stated,
        "cache_lifetime": max([pricing.lifetime for _, pricing in whole.assumed]) if whole.timed else None,
        "notes": [*notes, *([details.ABOUT_HISTORIES] if whole.lacks_prompts else [])],
        "recommendations": list(map(_advice_as_json, advice)),
        "models": [
            {"model": name, "source": model.source, **pricing._asdict()}
            for (name, pricing), model in whole.assumed.items()
        ],
        "policies": list(map(_row_as_json, whole.rows())),
    }
    say_json(json.dumps(result, ensure_ascii=False, indent=2))


def _advice_as_json(advice: Recommendation) -> dict[str, Any]:
    comparison, chosen = advice.comparison, advice.chosen
    bill = comparison.everything.bill
    return {
        "team": advice.traffic.team,
        "by_model": advice.traffic.pattern,
        **_step_as_json(advice, chosen or advice.rows[0]),
        "policy": chosen.policy if chosen else None,
        "yaml": merged_yaml([advice]),
        "why": answer.verdict(advice),
        "requests": comparison.requests,
        "distinct_values": comparison.evidence.values,
        "conversations_with_values": comparison.evidence.conversations,
        "steps": [_step_as_json(advice, row) for row in (advice.lossless, advice.cutting) if row],
        "policies": list(map(_row_as_json, advice.rows)),
        "spending": [part._asdict() for part in comparison.spending.parts(bill)],
        "tools_never_called": list(comparison.spending.never_called()),
        "cache_misses": [miss._asdict() for miss in comparison.misses.causes(bill)],
    }


def _step_as_json(advice: Recommendation, row: Row) -> dict[str, Any]:
    return {
        "policy": row.policy,
        "saved": 1 - row.warm_bill,
        "saved_dollars": advice.saved_dollars(row),
        "lost": row.lost,
        "within_tolerance": advice.tolerates(row),
        "evidence": "strong" if is_proven(row) else "weak",
        "yaml": as_yaml(advice.settings(row)),
    }


def _row_as_json(row: Row) -> dict[str, Any]:
    return row._asdict() | {
        "examples": [loss._asdict() for loss in row.examples],
        "sentence_examples": [sentence._asdict() for sentence in row.sentence_examples],
    }
