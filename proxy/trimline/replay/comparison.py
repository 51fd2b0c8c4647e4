"""Replays conversations request by request through several policies, beside two baselines."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from trimline.engine import Destination, Engine
from trimline.engine.report import Report
from trimline.policy.kinds import Amount
from trimline.policy.schema import CachePrices, Policy
from trimline.pricing.models import Model, assuming
from trimline.pricing.price import Pricing
from trimline.replay.bill import Bill
from trimline.replay.evidence import Evidence, lower_bound
from trimline.replay.prompts import head_of, recap_room
from trimline.replay.reading import BadLine, Transcript
from trimline.replay.requests import instructions, request_bodies, request_ends, whole_body
from trimline.replay.used_values import Loss, UsedValues
from trimline.replay.user_sentences import Sentence, UserSentences
from trimline.steps.marks.choose import ADDED
from trimline.steps.marks.seen import Seen
from trimline.wire.body import BadRequest
from trimline.wire.message import SYSTEM_ROLES, Message

_MOST_EXAMPLES, _EXAMPLES_OF_ONE = 12, 3
_LONGEST_SHOWN = 3


@dataclass
class Tally:
    policy: Policy
    bill: Bill
    tokens: int = 0
    lost: int = 0
    examples: list[Loss] = field(default_factory=list)
    reasons: Counter[str] = field(default_factory=Counter)
    sentences: UserSentences = field(default_factory=UserSentences)
    seen: Seen = field(default_factory=Seen)  # as by one worker that served all the requests

    def add_losses(self, values: list[str], lost_here: set[str], used: UsedValues, source: str) -> None:
        """`lost_here` holds the values that this conversation has lost so far."""
        for value in values:
            self.lost += 1
            has_room = len(self.examples) < _MOST_EXAMPLES and len(lost_here) < _EXAMPLES_OF_ONE
            if has_room and value not in lost_here:
                self.examples.append(used.loss(source, value))
            lost_here.add(value)


class Row(NamedTuple):
    """One policy's result. Shares are of sending everything."""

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


class Long(NamedTuple):
    tokens: int
    transcript: Transcript
    said: list[bytes]  # its messages' digests, which a moving cache mark does not change


class Comparison:
    def __init__(
        self,
        engine: Engine,
        policies: Sequence[Policy],
        window: int,
        prices: CachePrices,
        candidates: Sequence[Policy] = (),
    ) -> None:
        """`candidates` are tried only for the recommendation."""
        sliding = Policy(f"last {window} messages", keep_last=(Amount(window, "messages"),))
        models = assuming(prices, policies[0].models)
        compared = [replace(policy, models=models) for policy in (Policy("send everything"), sliding, *policies)]
        self.tallies = [Tally(policy, Bill(policy, prices)) for policy in compared]
        others = [replace(each, models=models) for each in candidates if each not in policies]
        self._tried = [*self.tallies, *(Tally(policy, Bill(policy, prices)) for policy in others)]
        self.single = self.timed = 0  # requests that had a record of their own, and those with a time
        self.prices = prices
        self.conversations = self.requests = 0
        self.evidence = Evidence()
        self.notes: list[str] = []  # on where the conversations came from
        self.tokenizers: set[str] = set()
        self.longest: list[Long] = []  # for the charts
        self._engine = engine

    def add(self, transcript: Transcript) -> BadLine | None:
        try:
            whole = self._whole(transcript)
        except BadRequest as error:
            return BadLine(transcript.source, str(error))
        if not whole.before:
            is_reference = "provider_state" in whole.reasons
            what = "an item is a reference" if is_reference else "a content or tool call is in a shape"
            return BadLine(transcript.source, f"{what} that the proxy would forward unread")
        self.tokenizers.add(whole.tokenizer)
        self._note_length(transcript, whole)
        self._replay(transcript, whole)
        self.conversations += 1
        self.single += transcript.single
        return None

    def _replay(self, transcript: Transcript, whole: Report) -> None:
        messages, head = whole.before, head_of(transcript)
        times = _request_times(transcript, messages)
        last = max(times, default=0)
        is_part = transcript.single or transcript.answers is not None
        identity = _opening(whole) if is_part else self.conversations
        used = UsedValues(messages, instructions(transcript))
        lost: list[set[str]] = [set() for _ in self._tried]
        for end, body in zip(times, request_bodies(transcript, messages, times), strict=True):
            needed = used.needed(end) if end < len(messages) else []
            billed = not transcript.single or end == last
            self.evidence.add(identity, needed)
            self.requests += billed
            self.timed += billed and times[end] is not None
            for tally, lost_here in zip(self._tried, lost, strict=True):
                destination = Destination(tally.seen.at(times[end]))
                report = self._engine.rewrite(
                    body, tally.policy, dialect=transcript.dialect, destination=destination
                ).report
                if billed:
                    self._bill(tally, report, head, times[end])
                if needed and report.after:
                    tally.add_losses(used.lost(needed, report.forwarded), lost_here, used, transcript.source)
                if end == last:
                    tally.sentences.add(identity, transcript.source, report, lost_here)

    def reports(self, transcript: Transcript, policy: Policy, ends: list[int]) -> list[Report]:
        bodies = request_bodies(transcript, self._whole(transcript).before, ends)
        destination = Destination(Seen())
        return [
            self._engine.rewrite(body, policy, dialect=transcript.dialect, destination=destination).report
            for body in bodies
        ]

    def ends(self, transcript: Transcript) -> list[int]:
        return request_ends(self._whole(transcript).before)

    @property
    def assumed(self) -> dict[tuple[str, Pricing], Model]:
        return self.tallies[0].bill.assumed

    @property
    def lifetime(self) -> int:
        """The longest of the caches assumed, in seconds."""
        return max([pricing.lifetime for _, pricing in self.assumed])

    def rows(self, *, with_candidates: bool = False) -> list[Row]:
        everything, uses = self.tallies[0], self.evidence.uses
        return [
            Row(
                policy=tally.policy.name,
                baseline=position < 2,
                mean_tokens=round(tally.tokens / self.requests),
                tokens=tally.tokens / everything.tokens,
                warm_bill=tally.bill.cost(warm=True) / (everything.bill.cost(warm=True) or 1),
                cold_bill=tally.bill.cost(warm=False) / everything.bill.cost(warm=False),
                warm_dollars=tally.bill.dollars(warm=True),
                cold_dollars=tally.bill.dollars(warm=False),
                summary_calls=tally.bill.summary_calls,
                kept=1 - tally.lost / uses if uses else None,
                lost=tally.lost,
                examples=tally.examples,
                reasons=dict(tally.reasons),
                kept_at_least=lower_bound(1 - tally.lost / uses, self.evidence.values) if uses else None,
                sentences=tally.sentences.said,
                sentences_gone=tally.sentences.gone,
                sentences_gone_share=tally.sentences.gone / tally.sentences.said if tally.sentences.said else None,
                sentence_examples=tally.sentences.examples,
            )
            for position, tally in enumerate(self._tried if with_candidates else self.tallies)
        ]

    def _whole(self, transcript: Transcript) -> Report:
        everything = self.tallies[0].policy
        return self._engine.rewrite(whole_body(transcript), everything, dialect=transcript.dialect).report

    def _bill(self, tally: Tally, report: Report, head: int, time: float | None) -> None:
        tally.tokens += report.tokens_after + recap_room(report)
        tally.reasons.update([reason for reason in report.reasons if reason != ADDED])
        if notes := report.marking.notes:
            tally.seen.at(time).note(notes)
        tally.bill.add(report, head, self._engine.tokenizers.for_model(report.model), time)

    def _note_length(self, transcript: Transcript, whole: Report) -> None:
        """A recording holds one conversation at many lengths, of which the longest is enough."""
        said = [message.digest for message in whole.before]
        others = [other for other in self.longest if other.said != said[: len(other.said)]]
        every = [*others, Long(whole.tokens_before, transcript, said)]
        self.longest = sorted(every, key=lambda each: -each.tokens)[:_LONGEST_SHOWN]


def _request_times(transcript: Transcript, messages: Sequence[Message]) -> dict[int, float | None]:
    """The requests to replay, each by the number of its messages, with the time at which it was sent."""
    if (answers := transcript.answers) is not None:
        turns = [index for index, message in enumerate(messages) if message.role == "assistant"]
        return {end: answers[number] for number, end in enumerate(turns) if number in answers and end}
    if transcript.single:  # it is billed as it was sent, and holds the answer that judges the request before it
        return dict.fromkeys(request_ends(messages)[-2:], transcript.time)
    return dict.fromkeys(request_ends(messages))


def _opening(whole: Report) -> bytes:
    """What the recorded requests of one conversation share. A client's own opening is the same in others."""
    typed = [entry.original for entry in whole.view.history if entry.admitted.by_person] if whole.view else []
    return next((message.digest for message in typed or whole.before if message.role not in SYSTEM_ROLES), b"")
