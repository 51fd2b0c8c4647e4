"""All that a trial's reports tell."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from trimline.trial.budget import Budget
from trimline.trial.findings import HARM, NO_HARM, TOO_FEW, Findings
from trimline.trial.lacked import Lack
from trimline.trial.pairs import Pair
from trimline.trial.plan import Sample
from trimline.trial.remedies import remedies, rules_that_applied
from trimline.trial.run import Run
from trimline.trial.samples import Samples


class More(NamedTuple):
    """That a verdict needs."""

    conversations: int
    pairs: int
    usd: float
    in_log: int  # conversations that have not been tried


class Difference(NamedTuple):
    pair: Pair
    lacks: list[tuple[Lack, list[str]]]  # each with the keys that would have kept it
    rules: list[str]  # that changed the request


class Outcome(NamedTuple):
    findings: list[Findings]
    run: Run
    budget: Budget
    calls: int
    skipped: Counter[str]
    plan: list[list[Sample]]
    estimates: list[float]  # the dollars of each conversation in that
    samples: Samples

    @property
    def verdict(self) -> str:
        """The worst of them."""
        return min([each.verdict for each in self.findings], key=(HARM, TOO_FEW, NO_HARM).index)

    def more(self, findings: Findings) -> More | None:
        sizes = [sum([findings.policy.name in sample.changes for sample in samples]) for samples in self.plan]
        sizes = list(filter(None, sizes))
        if findings.verdict != TOO_FEW or not sizes or not (conversations := findings.more_conversations()):
            return None
        pairs = round(conversations * fmean(sizes))
        usd = conversations * fmean(self.estimates)
        if findings.conversations > 1:
            usd = pairs * fmean(pair.dollars for pair in findings.pairs)
        return More(conversations, pairs, usd, len(sizes) - findings.conversations)

    def differences(self, findings: Findings, most: int) -> Iterator[Difference]:
        """Where the view agreed less than the original did: first those in which it lacked a value."""
        worse = sorted(
            [pair for pair in findings.pairs if pair.loss > 0], key=lambda pair: (not pair.lacks, -pair.loss)
        )
        for pair in worse[:most]:
            yield self._difference(pair, findings)

    def _difference(self, pair: Pair, findings: Findings) -> Difference:
        under, policy = self.samples.request_of(pair.sample).under, findings.policy
        lacks = [(lack, remedies(lack, policy, lambda other: under(other).report)) for lack in pair.lacks]
        return Difference(pair, lacks, rules_that_applied(under(policy).report))
