"""What `trimline replay` prints, as text or as JSON."""

import json
from typing import Any

from trimline.cli.terminal import aligned, one_line, say, say_json
from trimline.replay import wording
from trimline.replay.comparison import Comparison, Row
from trimline.replay.recommendation import Recommendation, merged_yaml

LONGEST_TEAM = 80  # characters shown of a team's name, which comes from a log
_LONGEST_QUOTE = 150  # characters shown of a message
_EXAMPLES_SHOWN = 5


def print_text(comparison: Comparison, rows: list[Row], skipped: int, advice: list[Recommendation]) -> None:
    headline = wording.headline(comparison)
    if skipped:
        headline += f"; {skipped:,} skipped"
    say(headline + "\n")
    say("\n".join(aligned(wording.table(rows), left=(0,))))
    say("\n" + wording.evidence(comparison))
    if findings := wording.findings(comparison, rows):
        say("\n" + "\n".join(findings))
    for row in rows:
        if not row.baseline:
            _print_losses(row)
    say("\n" + "\n".join(wording.method(comparison, rows)))
    for each in advice:
        for_team = f" for {one_line(each.team, LONGEST_TEAM)}" if each.team else ""
        say(f"\nRecommended{for_team}: {each.why}")
    say(f"\n{merged_yaml(advice)}".rstrip())


def _print_losses(row: Row) -> None:
    if row.lost:
        say(f"\nLost by {row.policy}: {row.lost:,}, such as")
        for loss in row.examples[:_EXAMPLES_SHOWN]:
            quote = one_line(loss.stated, _LONGEST_QUOTE)
            say(f"  {loss.value}, used by message {loss.used_in} of {loss.source}\n    {quote}")
    if row.sentences_gone:
        say(f"\n{wording.sentences_gone(row)}, such as")
        for sentence in row.sentence_examples[:_EXAMPLES_SHOWN]:
            quote = one_line(sentence.text, _LONGEST_QUOTE)
            say(f"  message {sentence.said_in} of {sentence.source}\n    {quote}")


def print_json(comparison: Comparison, rows: list[Row], skipped: int, advice: list[Recommendation]) -> None:
    result = {
        "conversations": comparison.conversations,
        "requests": comparison.requests,
        "skipped": skipped,
        "values_used": comparison.evidence.uses,
        "distinct_values": comparison.evidence.values,
        "conversations_with_values": comparison.evidence.conversations,
        "tokenizers": sorted(comparison.tokenizers),
        "single_requests": comparison.single,
        "timed_requests": comparison.timed,
        "cache_lifetime": comparison.lifetime if comparison.timed else None,
        "notes": comparison.notes,
        "recommendations": [each._asdict() for each in advice],
        "models": [
            {"model": name, "source": model.source, **pricing._asdict()}
            for (name, pricing), model in comparison.assumed.items()
        ],
        "policies": [_row_as_json(row) for row in rows],
    }
    say_json(json.dumps(result, ensure_ascii=False, indent=2))


def _row_as_json(row: Row) -> dict[str, Any]:
    return row._asdict() | {
        "examples": [loss._asdict() for loss in row.examples],
        "sentence_examples": [sentence._asdict() for sentence in row.sentence_examples],
    }
