"""Puts the summary, or the mark that stands in for one, where the cut fell."""

from trimline.policy.schema import SummarySettings
from trimline.steps import marks
from trimline.steps.state import History, Prefix, Split, View, messages_at
from trimline.steps.summary.compose import compose
from trimline.steps.summary.fact import Summary
from trimline.steps.work import Sized, Work


def add_summary(view: View, work: Work) -> None:
    policy, split = view.terms.policy, view.split
    if not split.removed:
        return
    if not policy.summarize_beyond:
        view.prefaces[split.first] = {"mark of the cut": marks.CUT}
        return
    summary = view.summary = summary_of(view.history, split, policy.summary, view.recap, work)
    preface = summary.text
    if policy.summary.placement == "system":
        view.added_system, preface = work.system_message(summary.text), summary.tool_data
    if preface:
        view.prefaces[split.first] = {"summary": preface}
    if summary.conditions_left_out:
        view.reasons.append("conditions_left_out")


def summary_of(history: History, split: Split, settings: SummarySettings, recap: str, work: Work) -> Summary:
    return work.cached(_summary, Prefix(history, split.at), split.pinned, split.request, settings, recap)


def _summary(
    work: Work, behind: Prefix, pinned: tuple[int, ...], request: tuple[int, ...], settings: SummarySettings, recap: str
) -> Sized[Summary]:
    work.spend(60 * behind.end)
    stays = {*pinned, *request}
    removed = [behind.history[index].admitted for index in range(behind.end) if index not in stays]
    summary = compose(removed, messages_at(behind.history, request), settings, recap, work)
    facts = sum([260 + len(fact.text) for fact in summary.carried + summary.left_out])
    return summary, 2 * len(recap + summary.text + summary.tool_data) + facts
