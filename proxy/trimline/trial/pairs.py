"""One request's three answers, compared: two to the original, and one to a policy's view."""

from typing import NamedTuple

from trimline.engine.report import Report, shown
from trimline.trial.actions import Action
from trimline.trial.judge import Judge
from trimline.trial.lacked import Lack, asks_again, lacked
from trimline.trial.plan import Sample

_LONGEST_SHOWN = 600  # characters of the request's end


class Pair(NamedTuple):
    sample: Sample
    source: str
    request: str  # its end
    originals: tuple[Action, Action]
    on_view: Action
    with_itself: float  # how far the original's answers agree
    with_view: float  # how far the view's agrees with those, on average
    lacks: list[Lack]
    asked_again: bool
    dollars: float = 0  # of its calls, whoever shares them

    @property
    def loss(self) -> float:
        return self.with_itself - self.with_view

    @property
    def is_blind(self) -> bool:
        """The texts differ, and agree only in that none has a number or a name."""
        actions = (*self.originals, self.on_view)
        has_substance = any(each.calls or each.values or each.gist == "refusal" or each.has_failed for each in actions)
        return not has_substance and len({each.text for each in actions}) > 1


async def pair_of(
    sample: Sample, source: str, report: Report, originals: tuple[Action, Action], on_view: Action, judge: Judge | None
) -> Pair:
    async def agreement(one: Action, other: Action) -> float:
        if one.has_failed or other.has_failed:
            return 0
        if judge and not (one.calls or other.calls):
            return await judge.agreement(one.text, other.text)
        return one.gist == other.gist

    with_itself = await agreement(*originals)
    with_view = sum([await agreement(original, on_view) for original in originals]) / 2
    is_worse = with_view < with_itself
    lacks = lacked(originals, on_view, report) if is_worse and not on_view.has_failed else []
    request = shown(report.before[-1])[-_LONGEST_SHOWN:]
    asked_again = is_worse and asks_again(on_view, lacks, report)
    return Pair(sample, source, request, originals, on_view, with_itself, with_view, lacks, asked_again)
