"""A trial's result in the words that both the terminal and the page show."""

from statistics import fmean

from trimline.text.figures import counted, dollars, percent
from trimline.trial.findings import HARM, NO_HARM, Findings
from trimline.trial.outcome import Difference, Outcome
from trimline.trial.plan import SKIPS
from trimline.trial.run import BUDGET, ERRORS, INTERRUPTED

CAUTION = (
    "Agreement on one turn is not success at a task. Small differences can add up over many turns, and a different "
    "answer can be as good. After no_harm, roll the policy out to a share of the traffic, and watch that."
)
_MOST_ERRORS = 8


def points(share: float) -> str:
    return f"{round(100 * share, 1) + 0:.1f}"  # adding 0 takes the sign off -0.0


def verdict(outcome: Outcome, findings: Findings) -> str:
    return f"{findings.verdict}. {_meaning(outcome, findings)}"


def facts(findings: Findings) -> dict[str, str]:
    tried = f"{counted(len(findings.pairs), 'pair')} from {counted(findings.conversations, 'conversation')}"
    found = {"Tried": f"{tried}. The policy changes {findings.changed:,} of {counted(findings.requests, 'request')}."}
    if findings.loss is None or findings.with_itself is None:
        return found
    least, most = findings.values.bounds()
    with_view = percent(findings.with_itself - findings.loss)
    found["Agreed"] = f"The original with itself {percent(findings.with_itself)}, and the view with it {with_view}."
    found["Loss"] = f"{points(findings.loss)} points, and between {points(least)} and {points(most)}."
    if asked := sum(pair.asked_again for pair in findings.pairs):
        worse = sum(pair.loss > 0 for pair in findings.pairs)
        found["Asked again"] = (
            f"In {asked:,} of the {counted(worse, 'pair')} where the view did worse, the model asked a tool or the "
            "user for something that had gone out of view. Those count in the loss."
        )
    if failed := sum(pair.on_view.has_failed for pair in findings.pairs):
        originals = sum(action.has_failed for pair in findings.pairs for action in pair.originals)
        found["Failed"] = (
            f"{failed:,} of {counted(len(findings.pairs), 'call')} on the view, and {originals:,} of "
            f"{2 * len(findings.pairs):,} on the original. A call that fails agrees with nothing."
        )
    if doubts := _doubts(findings):
        found["Note"] = " ".join(doubts)
    return found


def about_the_run(outcome: Outcome) -> list[str]:
    budget, run = outcome.budget, outcome.run
    earlier = f", after {dollars(budget.earlier)} in earlier runs" if budget.earlier else ""
    calls = counted(outcome.calls, "call")
    lines = [f"Spent {dollars(budget.spent)} on {calls}{earlier}. The limit is {dollars(budget.most)}."]
    if budget.unstated:
        lines.append(f"{counted(budget.unstated, 'call')} stated no cost, and count for the most that they could.")
    stops = {
        BUDGET: f"The next call could cost {dollars(run.needed)}, more than is left. Raise --max-usd to go on.",
        ERRORS: "It stopped since calls kept failing. Run it again to go on.",
        INTERRUPTED: "It was stopped. Run it again to go on.",
    }
    if run.stopped_by:
        lines.append(f"{stops[run.stopped_by]} No answer that has come is paid for again.")
    lines += [f"Skipped {counted(count, 'record')}: {SKIPS[cause]}." for cause, count in outcome.skipped.most_common()]
    errors = run.errors.most_common()
    lines += [f"{counted(count, 'call')} failed, for {cause.rstrip('.')}." for cause, count in errors[:_MOST_ERRORS]]
    if others := sum(count for _, count in errors[_MOST_ERRORS:]):
        lines.append(f"{counted(others, 'call')} failed with other errors. --json has them all.")
    return lines


def kept_by(keys: list[str]) -> str:
    if not keys:
        return "No one key would have kept it."
    return f"It would have stayed with {', or with '.join(keys)}."


def why_no_pair(outcome: Outcome) -> str:
    """Return the cause of a run that compared nothing."""
    run = outcome.run
    if run.lasting_error:
        return (
            f"The upstream answered no question ({run.lasting_error.rstrip('.')}). Its URL usually ends in "
            "/v1, and its key comes from the file's upstream, OPENAI_API_KEY or ANTHROPIC_API_KEY."
        )
    if run.stopped_by == BUDGET:
        left = max(outcome.budget.most - outcome.budget.earlier - outcome.budget.spent, 0)
        return f"A call could cost {dollars(run.needed)}, and {dollars(left)} of --max-usd is left."
    undecided = next(each for each in outcome.findings if not each.changes_nothing)
    skipped = [f"A record was skipped because {SKIPS[cause]}." for cause, _ in outcome.skipped.most_common(1)]
    return " ".join([_what_it_needs(outcome, undecided).rstrip(".") + ".", *skipped])


def no_value_lacked(difference: Difference) -> str:
    if difference.pair.on_view.has_failed:
        return f"The call failed on the view, which was changed by {', '.join(difference.rules) or 'the policy'}."
    return (
        "No number or name in the original's answers is missing from the view. This may be chance, or the view lacks "
        f"something else, such as a rule. It was changed by {', '.join(difference.rules) or 'the policy'}."
    )


def _meaning(outcome: Outcome, findings: Findings) -> str:
    margin = f"the margin of {points(findings.margin)} points"
    if findings.changes_nothing:
        return "The model would read the same in every request, so it was not asked."
    if findings.verdict == NO_HARM and findings.values.is_surely_above(0):
        return f"The view surely loses a little, about {points(findings.loss or 0)} points, but surely within {margin}."
    if findings.verdict == NO_HARM:
        return f"Any loss of agreement is within {margin}."
    if findings.verdict == HARM:
        size = "beyond" if findings.values.is_surely_above(findings.margin) else "perhaps beyond"
        return f"On the view the model surely acts otherwise more often than by chance, and {size} {margin}."
    return _what_it_needs(outcome, findings)


def _what_it_needs(outcome: Outcome, findings: Findings) -> str:
    if not findings.requests:
        return "No record could be tried."
    if not findings.changed:
        return "The policy changes none of these requests. Record longer conversations."
    if not findings.pairs and outcome.run.errors:
        return f"No request could be compared. Most calls failed for {outcome.run.errors.most_common(1)[0][0]}"
    if findings.is_too_unsteady:
        advice = "Try a steadier model or temperature" if findings.is_judged else "For free text, try --judge MODEL"
        return f"The model agrees with itself too seldom for a loss to show. {advice}."
    if not (more := outcome.more(findings)):
        return "The loss is too near the margin for any number of pairs to tell."
    about = "about" if findings.conversations else "at least"
    needs = (
        f"It needs {about} {more.pairs:,} more pairs, from {counted(more.conversations, 'more conversation')}, "
        f"which would cost about {dollars(more.usd)}."
    )
    if more.in_log >= more.conversations:
        return needs
    return f"{needs} The log has {counted(more.in_log, 'untried conversation')}: record more, or widen --margin."


def _doubts(findings: Findings) -> list[str]:
    doubts = []
    blind = fmean(pair.is_blind for pair in findings.pairs)
    if blind and not findings.is_judged:
        doubts.append(
            f"In {percent(blind)} of pairs the texts had no number or name to compare. --judge would read them."
        )
    if findings.policy.summary.model:
        doubts.append(f"The built-in summary stood in for the one that {findings.policy.summary.model} would write.")
    return doubts
