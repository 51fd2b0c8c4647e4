"""What one policy has cost and lost so far, and its row in the table."""

from collections import Counter
from typing import NamedTuple

from trimline.engine.report import Report
from trimline.policy.schema import CachePrices, Policy
from trimline.replay.bill import Bill
from trimline.replay.evidence import Evidence, lower_bound
from trimline.replay.prompts import recap_room
from trimline.replay.used_values import Loss, UsedValues
from trimline.replay.user_sentences import Sentence, UserSentences
from trimline.steps.marks.choose import ADDED
from trimline.steps.marks.seen import Seen

_MOST_EXAMPLES, _EXAMPLES_OF_ONE = 12, 3


class Row(NamedTuple):
    """Shares are of sending everything."""

    policy: str
    baseline: bool
    mean_tokens: int
    tokens: float
    warm_bill: float
    cold_bill: float
    warm_dollars: float | None
    cold_dollars: float | None
    summary_calls: int
    kept: float | None  # None if no answer used a value from its history
    lost: int
    examples: list[Loss]
    reasons: dict[str, int]
    kept_at_least: float | None
    sentences: int  # that a person typed
    sentences_gone: int
    sentences_gone_share: float | None
    sentence_examples: list[Sentence]
    requests_cut: int  # from which it removed text
    values_tested: int  # distinct ones, that the answers to those used
    conversations_tested: int


class Tally:
    def __init__(self, policy: Policy, prices: CachePrices, *, is_baseline: bool = False) -> None:
        self.policy, self.is_baseline = policy, is_baseline
        self.bill = Bill(policy, prices)
        self.seen = Seen()  # as by one worker that served all the requests
        self.sentences = UserSentences()
        self.tested = Evidence()
        self._requests = self._requests_cut = self._tokens = self._lost = 0
        self._examples: list[Loss] = []
        self._reasons: Counter[str] = Counter()

    def add_request(self, report: Report, time: float | None) -> None:
        self._requests += 1
        self._requests_cut += report.removes_text
        self._tokens += report.tokens_after + recap_room(report)
        self._reasons.update([reason for reason in report.reasons if reason != ADDED])
        if notes := report.marking.notes:
            self.seen.at(time).note(notes)

    def add_losses(self, values: list[str], lost_here: set[str], used: UsedValues, source: str) -> None:
        """`lost_here` holds the values that this conversation has lost so far."""
        for value in values:
            self._lost += 1
            has_room = len(self._examples) < _MOST_EXAMPLES and len(lost_here) < _EXAMPLES_OF_ONE
            if has_room and value not in lost_here:
                self._examples.append(used.loss(source, value))
            lost_here.add(value)

    def row(self, everything: "Tally", evidence: Evidence) -> Row:
        kept = 1 - self._lost / evidence.uses if evidence.uses else None
        said, gone = self.sentences.said, self.sentences.gone
        return Row(
            policy=self.policy.name,
            baseline=self.is_baseline,
            mean_tokens=round(self._tokens / self._requests),
            tokens=self._tokens / everything._tokens,
            warm_bill=self.bill.cost(warm=True) / (everything.bill.cost(warm=True) or 1),
            cold_bill=self.bill.cost(warm=False) / everything.bill.cost(warm=False),
            warm_dollars=self.bill.dollars(warm=True),
            cold_dollars=self.bill.dollars(warm=False),
            summary_calls=self.bill.summary_calls,
            kept=kept,
            lost=self._lost,
            examples=self._examples,
            reasons=dict(self._reasons),
            kept_at_least=None if kept is None else lower_bound(kept, evidence.values),
            sentences=said,
            sentences_gone=gone,
            sentences_gone_share=gone / said if said else None,
            sentence_examples=self.sentences.examples,
            requests_cut=self._requests_cut,
            values_tested=self.tested.values,
            conversations_tested=self.tested.conversations,
        )
