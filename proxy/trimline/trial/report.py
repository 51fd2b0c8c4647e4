"""Puts a trial's result into words. The terminal and the page (`page.html`) both show these sentences."""

from collections import Counter
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import NamedTuple

from trimline.config.schema import Policy
from trimline.replay.page import render_template
from trimline.text.display import counted, dollars, percent
from trimline.text.spans import clip
from trimline.trial.findings import HARM, NO_HARM, TOO_FEW, Findings
from trimline.trial.pairs import MissingValue, Pair, keeps, variants_for
from trimline.trial.plan import Plan
from trimline.trial.remedy import best_remedy
from trimline.trial.run import BUDGET, ERRORS, INTERRUPTED, TrialRun

CAUTION = (
    "Agreement on one turn is not success at a task. Small differences can add up over many turns, and a different "
    "answer can be just as good. After no_harm, roll the policy out to a share of the traffic, and watch the results."
)
_SKIP_CAUSES = {
    "hosted_tools": "The request has a tool that the provider would run.",
    "provider_state": "The request depends on state that the provider stores.",
    "no_tool_definitions": "The tools' definitions are missing, as in an agent's own files. Use trimline run --record.",
    "no_model": "The request names no model. Pass --model.",
    "other_team": "The request belongs to another team.",
    "unreadable": "The record cannot be read.",
}
_MAX_LISTED_ERRORS = 8


class Shortfall(NamedTuple):
    """How much more a verdict needs. The fields are named in the JSON report."""

    conversations: int
    pairs: int
    usd: float
    in_log: int  # the log's conversations that have not been tried


class Difference(NamedTuple):
    """A pair in which the view did worse, and why."""

    pair: Pair
    missing: list[tuple[MissingValue, list[str]]]  # each with the policy keys that would have kept it
    rules: list[str]  # those that changed the request


class Fix(NamedTuple):
    """The one change that repairs the most pairs. The fields are named in the JSON report."""

    why: str
    yaml: str | None = None
    repaired: int = 0


def _fix_for(findings: Findings, run: TrialRun, yaml_for: Callable[[Policy, Policy], str]) -> Fix | None:
    """Return the fix for a policy that may do harm, or None if there is no sign of any."""
    worse = sum(pair.loss > 0 for pair in findings.pairs)
    if findings.verdict == NO_HARM or (findings.loss or 0) <= 0:
        return None
    remedy = best_remedy(findings, run.request_of)
    if not remedy:
        return Fix(
            f"No single change was found that repairs any of the {counted(worse, 'pair')} in which the view did worse."
        )
    why = (
        f"The change that repairs the most pairs is {remedy.variant.description}. The view did worse in "
        f"{counted(worse, 'pair')}. The change brings back every missing value in {remedy.repaired:,} of the "
        f"{remedy.tried:,} that were checked for one, and then sends {percent(remedy.tokens)} of their tokens. "
        "Put the policy below in place of the old one, in a copy of the configuration. Then run trimline replay to "
        "see whether it still saves money, and run the trial again. Pass the copy as --config, name the team with "
        "--team if there is one, and leave out --policy:"
    )
    return Fix(why, yaml_for(findings.policy, remedy.variant.policy), remedy.repaired)


class TrialReport:
    def __init__(
        self,
        run: TrialRun,
        plan: Plan,
        estimates: list[float],
        skipped: Counter[str],
        yaml_for: Callable[[Policy, Policy], str],
    ) -> None:
        """`estimates` has the dollars for each conversation in the plan, and `skipped` counts records by cause.

        `yaml_for` takes a policy that was tried and a better one, and returns the configuration that has the latter.
        """
        self.fixes = {each.policy.name: _fix_for(each, run, yaml_for) for each in run.findings}
        self.run, self.plan, self.estimates, self.skipped = run, plan, estimates, skipped
        self.budget = run.client.budget
        self.worst_verdict = min([each.verdict for each in run.findings], key=(HARM, TOO_FEW, NO_HARM).index)

    def as_html(self) -> str:
        return render_template("trial/page.html", report=self, caution=CAUTION, clip=clip)

    def verdict(self, findings: Findings) -> str:
        """Return a policy's verdict, followed by what it means."""
        return f"{findings.verdict}. {self._meaning(findings)}"

    def _meaning(self, findings: Findings) -> str:
        margin = f"the margin of {_points(findings.margin)} points"
        if findings.changes_nothing:
            return "The policy changes no text in any request, so the model was not called."
        if findings.verdict == TOO_FEW:
            return self._why_too_few(findings)
        if findings.verdict == HARM:
            verb = "exceeds" if findings.observations.is_surely_above(findings.margin) else "may exceed"
            return f"The policy changes the model's answers more often than chance does. The loss {verb} {margin}."
        if findings.observations.is_surely_above(0):
            return f"There is a small loss of about {_points(findings.loss or 0)} points, but it is within {margin}."
        return f"Any loss of agreement is within {margin}."

    def _why_too_few(self, findings: Findings) -> str:
        if not findings.requests:
            return "No record could be tried."
        if not findings.changed:
            return "The policy changes none of these requests. Record longer conversations."
        if not findings.pairs and self.run.errors:
            cause = self.run.errors.most_common(1)[0][0]
            return f"No request could be compared. The most common error was on {cause.rstrip('.')}."
        if findings.is_too_unsteady:
            advice = (
                "Try another model or a lower temperature." if findings.is_judged else "For free text, try --judge."
            )
            return f"The model agrees with itself so rarely that no loss can be measured. {advice}"
        more = self.shortfall(findings)
        if not more:
            return "The loss is so close to the margin that no number of pairs would give a verdict."
        needs = (
            f"A verdict needs {'about' if findings.conversations else 'at least'} {counted(more.pairs, 'more pair')} "
            f"from {counted(more.conversations, 'more conversation')}, which would cost about {dollars(more.usd)}."
        )
        if more.in_log < more.conversations:
            needs += f" The log has {counted(more.in_log, 'untried conversation')}. Record more, or raise --margin."
        return needs

    def shortfall(self, findings: Findings) -> Shortfall | None:
        sizes = [sum(findings.policy.name in sample.changes for sample in samples) for samples in self.plan]
        sizes = list(filter(None, sizes))
        if findings.verdict != TOO_FEW or not sizes:
            return None
        conversations = findings.more_conversations()
        if not conversations:
            return None
        pairs = round(conversations * fmean(sizes))
        usd = conversations * fmean(self.estimates)
        if findings.conversations > 1:
            usd = pairs * sum(self.budget.costs.values()) / len(findings.pairs)
        return Shortfall(conversations, pairs, usd, len(sizes) - findings.conversations)

    def facts(self, findings: Findings) -> dict[str, str]:
        """Return a policy's figures, each under its label."""
        pairs = findings.pairs
        facts = {
            "Tried": f"The policy changes {findings.changed:,} of {counted(findings.requests, 'request')}. The trial "
            f"compared {counted(len(pairs), 'pair')} from {counted(findings.conversations, 'conversation')}."
        }
        if findings.loss is None or findings.with_itself is None:
            return facts
        low, high = map(_points, findings.observations.bounds())
        facts["Agreement"] = (
            f"The two answers to the original agreed {percent(findings.with_itself)} of the time. "
            f"The answer to the view agreed with them {percent(findings.with_itself - findings.loss)} of the time."
        )
        facts["Loss"] = f"The loss is {_points(findings.loss)} points, with a confidence interval from {low} to {high}."
        if asked := sum(pair.asked_again for pair in pairs):
            facts["Asked again"] = (
                f"The view did worse in {counted(sum(pair.loss > 0 for pair in pairs), 'pair')}. In {asked:,} of "
                "those, the model asked a tool or the user for something that was out of view. That counts as a loss."
            )
        if failed := sum(pair.on_view.has_failed for pair in pairs):
            originals = sum(action.has_failed for pair in pairs for action in pair.originals)
            facts["Failed"] = (
                f"{failed:,} of {counted(len(pairs), 'call')} failed on the view, and {originals:,} of "
                f"{2 * len(pairs):,} on the original. A failed call agrees with nothing."
            )
        blind = fmean(pair.has_nothing_to_compare for pair in pairs)
        if blind and not findings.is_judged:
            facts["Free text"] = (
                f"In {percent(blind)} of pairs the texts had no number or name to compare. Try --judge MODEL."
            )
        if model := findings.policy.summary.model:
            facts["Summary"] = f"The trial used the built-in summary instead of the one that {model} would write."
        return facts

    def differences(self, findings: Findings, limit: int) -> Iterator[Difference]:
        """Yield the pairs in which the view did worse. Those in which it lacked a value come first."""
        worse = [pair for pair in findings.pairs if pair.loss > 0]
        for pair in sorted(worse, key=lambda pair: (not pair.missing, -pair.loss))[:limit]:
            request = self.run.request_of(pair.sample)
            report = request.under(findings.policy).report
            missing = []
            for value in pair.missing:
                variants = variants_for(value, findings.policy, report)
                keys = [each.description for each in variants if keeps(request.under(each.policy).report, [value])]
                missing.append((value, keys))
            rules = []
            for change in report.changes():
                if change.before and change.after is not change.before:
                    rules += change.rules
            yield Difference(pair, missing, list(dict.fromkeys(rules)))

    @staticmethod
    def how_to_keep(keys: list[str]) -> str:
        if not keys:
            return "No single policy key would have kept it."
        return f"It would have stayed in view with {', or with '.join(keys)}."

    def about_the_run(self) -> Iterator[str]:
        """Yield what the run spent, why it stopped, and what it skipped."""
        run, budget = self.run, self.budget
        yield (
            f"This run spent {dollars(budget.spent)} on {counted(run.client.calls, 'call')}. "
            f"Earlier runs spent {dollars(budget.spent_earlier)}. The limit for all runs is {dollars(budget.limit)}."
        )
        if budget.calls_without_cost:
            yield f"{counted(budget.calls_without_cost, 'call')} reported no cost. Each counts at its maximum cost."
        stops = {
            BUDGET: f"The next call could cost {dollars(run.dollars_needed)}, which is more than is left. "
            "Raise --max-usd to continue.",
            ERRORS: "The trial stopped because calls kept failing. Run it again to continue.",
            INTERRUPTED: "The trial was interrupted. Run it again to continue.",
        }
        if run.stopped_by:
            yield f"{stops[run.stopped_by]} You will not pay again for the answers that you already have."
        yield from self._skips()
        errors = run.errors.most_common()
        for cause, count in errors[:_MAX_LISTED_ERRORS]:
            yield f"{counted(count, 'call')} failed on {cause.rstrip('.')}."
        if others := sum(count for _, count in errors[_MAX_LISTED_ERRORS:]):
            yield f"{counted(others, 'call')} failed with other errors. Pass --json to see them all."

    def _skips(self) -> list[str]:
        return [f"Skipped {counted(n, 'record')}: {_SKIP_CAUSES[cause]}" for cause, n in self.skipped.most_common()]

    def why_no_pair(self) -> str:
        """Return the cause of a run that compared nothing."""
        run, budget = self.run, self.budget
        if run.lasting_error:
            return (
                f"The upstream answered no call ({run.lasting_error.rstrip('.')}). Check its URL, which usually ends "
                "in /v1. Also check the key, which comes from the configuration, OPENAI_API_KEY or ANTHROPIC_API_KEY."
            )
        if run.stopped_by == BUDGET:
            left = max(budget.limit - budget.spent_earlier - budget.spent, 0)
            return f"One call could cost {dollars(run.dollars_needed)}, and only {dollars(left)} of --max-usd is left."
        undecided = next(each for each in run.findings if not each.changes_nothing)
        return " ".join([self._why_too_few(undecided), *self._skips()[:1]])


def _points(share: float) -> str:
    """Format a share as percentage points, and never as -0.0."""
    return f"{100 * share:z.1f}"
