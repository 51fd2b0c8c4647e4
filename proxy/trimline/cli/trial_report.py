"""What `trimline trial` prints, as text or as JSON."""

import json
from typing import Any

from trimline.cli.terminal import one_line, say, say_json, say_labelled, say_wrapped
from trimline.text.figures import counted
from trimline.trial import wording
from trimline.trial.findings import Findings
from trimline.trial.outcome import Difference, Outcome

_SHOWN, _MOST_IN_JSON = 3, 20  # pairs of each policy
_LONGEST_QUOTE = 150  # characters


def print_text(outcome: Outcome) -> None:
    for findings in outcome.findings:
        say_wrapped(f"Policy {findings.policy.name}: {wording.verdict(outcome, findings)}")
        say_labelled(wording.facts(findings), "  ")
        for difference in outcome.differences(findings, _SHOWN):
            _print_difference(difference)
        say()
    for line in wording.about_the_run(outcome):
        say_wrapped(line)
    say()
    say_wrapped(wording.CAUTION)


def _print_difference(difference: Difference) -> None:
    pair = difference.pair
    say(f"\n  {pair.source}, after {counted(pair.sample.end, 'message')}")
    facts = {
        "Original": one_line(pair.originals[0].shown, _LONGEST_QUOTE),
        "View": one_line(pair.on_view.shown, _LONGEST_QUOTE),
    }
    for lack, keys in difference.lacks[:1]:
        facts["Lacked"] = f"{lack.value}, from message {lack.message}. {wording.kept_by(keys)}"
    say_labelled(facts, "    ")


def print_json(outcome: Outcome) -> None:
    policies = [_findings_as_json(outcome, findings) for findings in outcome.findings]
    result = {
        **(policies[0] if len(policies) == 1 else {}),
        "verdict": outcome.verdict,
        "spent_usd": round(outcome.budget.spent, 8),
        "spent_earlier_usd": round(outcome.budget.earlier, 8),
        "estimated_usd": round(sum(outcome.estimates), 8),
        "calls": outcome.calls,
        "stopped_by": outcome.run.stopped_by or None,
        "skipped": dict(outcome.skipped),
        "errors": dict(outcome.run.errors),
        "policies": policies,
    }
    say_json(json.dumps(result, ensure_ascii=False, indent=2))


def _findings_as_json(outcome: Outcome, findings: Findings) -> dict[str, Any]:
    more = outcome.more(findings)
    return {
        "policy": findings.policy.name,
        "verdict": findings.verdict,
        "why": wording.verdict(outcome, findings),
        "loss": findings.loss,
        "interval": [round(bound, 4) for bound in findings.values.bounds()] if findings.pairs else None,
        "margin": findings.margin,
        "agreement_with_itself": findings.with_itself,
        "pairs": len(findings.pairs),
        "conversations": findings.conversations,
        "requests_changed": findings.changed,
        "asked_again": sum(pair.asked_again for pair in findings.pairs),
        "more": more and more._asdict(),
        "differences": list(map(_difference_as_json, outcome.differences(findings, _MOST_IN_JSON))),
    }


def _difference_as_json(difference: Difference) -> dict[str, Any]:
    pair = difference.pair
    return {
        "source": pair.source,
        "messages": pair.sample.end,
        "original": [action.shown for action in pair.originals],
        "view": pair.on_view.shown,
        "asked_again": pair.asked_again,
        "lacked": [lack._asdict() | {"kept_by": keys} for lack, keys in difference.lacks],
    }
