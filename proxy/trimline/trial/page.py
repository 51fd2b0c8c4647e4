"""A trial as one page: the verdicts, and then the pairs that differ, side by side."""

from trimline.replay.report.markup import Html, labelled, page, tag
from trimline.text.figures import counted
from trimline.text.spans import clip
from trimline.trial import wording
from trimline.trial.actions import Action
from trimline.trial.findings import Findings
from trimline.trial.outcome import Difference, Outcome

_MOST_SHOWN = 40  # pairs of each policy
_LONGEST_ANSWER = 4000  # characters


def render(outcome: Outcome) -> str:
    return page(
        "Trimline trial",
        tag(
            "p.quiet",
            "Each request went to the model three times: twice as it was logged (the original), and once as the policy "
            "would forward it (the view). This page quotes them: share it as you would share them.",
        ),
        [_verdict(outcome, findings) for findings in outcome.findings],
        tag("p.finding", wording.CAUTION),
        tag("ul", [tag("li", line) for line in wording.about_the_run(outcome)]),
        [part for findings in outcome.findings for part in _differences(outcome, findings)],
    )


def _verdict(outcome: Outcome, findings: Findings) -> Html:
    words = tag("p.verdict", wording.verdict(outcome, findings))
    return tag("section.answer", tag("h3", findings.policy.name), words, labelled(wording.facts(findings)))


def _differences(outcome: Outcome, findings: Findings) -> list[Html]:
    if not (worse := sum(pair.loss > 0 for pair in findings.pairs)):
        return []
    better = sum(pair.loss < 0 for pair in findings.pairs)
    about = (
        f"In {counted(worse, 'pair')} the view agreed less than the original did with itself. It agreed better "
        f"in {better:,}. A model that varies gives some of each by chance. "
        f"Here are {min(worse, _MOST_SHOWN):,} of the first kind."
    )
    title = tag("h2", f"Where the view of {findings.policy.name} differed")
    return [title, tag("p", about), *map(_pair, outcome.differences(findings, _MOST_SHOWN))]


def _pair(difference: Difference) -> Html:
    pair = difference.pair
    first, second = pair.originals
    originals = [_answer("stays", "On the original, both times", first)]
    if first.shown != second.shown:
        originals = [_answer("stays", "On the original", first), _answer("stays", "On the original again", second)]
    on_view = _answer("goes", "On the view, where it asks again" if pair.asked_again else "On the view", pair.on_view)
    lacks = [
        tag(
            "div",
            tag(
                "p",
                "The view lacked ",
                tag("code", lack.value),
                f", from message {lack.message}. {wording.kept_by(keys)}",
            ),
            tag("pre.quiet", lack.quote),
        )
        for lack, keys in difference.lacks
    ]
    return tag(
        "section.answer",
        tag("small", f"{pair.source}, after {counted(pair.sample.end, 'message')}, the last of which ends:"),
        tag("pre", pair.request),
        tag("div.pair", tag("div", originals), on_view),
        lacks or tag("p", wording.no_value_lacked(difference)),
    )


def _answer(kind: str, label: str, action: Action) -> Html:
    return tag(f"div.{kind}", tag("small", label), tag("pre", clip(action.shown, _LONGEST_ANSWER) or "(a refusal)"))
