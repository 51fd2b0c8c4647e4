"""The replay as one page: the answer for each team, and then what stands behind it."""

from collections.abc import Sequence

from trimline.replay.prompts import recap_room
from trimline.replay.recommendation import Recommendation, merged_yaml
from trimline.replay.report import answer, charts, details
from trimline.replay.report.changes import before_and_after
from trimline.replay.report.markup import Html, folded, labelled, page, table, tag
from trimline.replay.tally import Row

_MOST_POINTS = 400


def render(advice: list[Recommendation], notes: Sequence[str]) -> str:
    headline = details.headline([each.comparison for each in advice])
    return page(
        "Trimline replay",
        tag("p.quiet", f"{headline}. This page quotes them: share it as you would share them."),
        [tag("p.finding", note) for note in notes],
        tag("h2", "What to do"),
        map(_answer, advice),
        tag("p", "To follow this advice, merge these lines into the configuration:"),
        tag("pre.yaml", merged_yaml(advice)),
        [part for each in advice for part in _details(each)],
    )


def _answer(advice: Recommendation) -> Html:
    steps = [tag("div", tag("h4", step.title), labelled(step.facts)) for step in answer.steps(advice)]
    title = tag("h3", str(advice.traffic) or "Requests that name no team")
    return tag("section.answer", title, tag("p.verdict", answer.verdict(advice)), tag("div.pair", steps))


def _details(advice: Recommendation) -> list[Html]:
    comparison, of_interest = advice.comparison, details.of_interest(advice)
    bills = [(row.policy, row.warm_bill, f"{row.warm_bill:.1%}") for row in advice.rows]
    parts = [(name, share, details.amount(advice, share)) for name, share in details.where_the_money_goes(advice)]
    return [
        tag("h2", f"Behind the advice for {advice.traffic}" if advice.traffic.team else "Behind the advice"),
        tag("div.charts", charts.bars("The bill under each policy", bills), charts.bars("Where the money goes", parts)),
        tag("p", details.never_called(advice)),
        tag("h3", "Why the cache missed"),
        tag("ul", [tag("li", line) for line in details.why_the_cache_missed(advice)]),
        tag("h3", "Every policy tried"),
        table(details.table(advice.rows)),
        tag("p.quiet", f"{details.evidence(comparison)} {details.KEY}"),
        *[tag("p.finding", finding) for finding in details.findings(advice)],
        *[_losses(row, is_open=row is advice.cutting) for row in of_interest if row.lost],
        *[_sentences(row, is_open=row is advice.cutting) for row in of_interest if row.sentences_gone],
        _longest(advice, [row.policy for row in of_interest]),
        folded("What the figures rest on", [tag("p", note) for note in details.basis(comparison)]),
    ]


def _losses(row: Row, *, is_open: bool) -> Html:
    items = [
        tag("li", tag("code", loss.value), f" used by message {loss.used_in} of {loss.source}", tag("pre", loss.stated))
        for loss in row.examples
    ]
    return folded(f"Lost by {row.policy}: {row.lost:,}, such as", tag("ul", items), is_open=is_open)


def _sentences(row: Row, *, is_open: bool) -> Html:
    items = [
        tag("li", tag("small", f"message {each.said_in} of {each.source}"), tag("pre", each.text))
        for each in row.sentence_examples
    ]
    return folded(f"{details.sentences_gone(row)}, such as", tag("ul", items), is_open=is_open)


def _longest(advice: Recommendation, names: list[str]) -> Html:
    comparison = advice.comparison
    policies = [tally.policy for tally in comparison.tried if tally.is_baseline or tally.policy.name in names]
    plots = []
    for long in comparison.longest:
        series = {
            policy.name: [
                report.tokens_after + recap_room(report)
                for report in comparison.reports(long.transcript, policy, _MOST_POINTS)
            ]
            for policy in policies
        }
        plots.append(charts.lines(f"Tokens per request in {long.transcript.source}", series))
    longest = comparison.longest[0].transcript
    changes = [before_and_after(comparison.reports(longest, each, 1)[0]) for each in policies if each.name in names]
    return folded("The longest conversations", plots, tag("h4", f"The last request of {longest.source}"), changes)
