"""Replays conversations request by request through several policies, beside two baselines."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from trimline.engine import Destination, Engine
from trimline.engine.report import Report
from trimline.policy.kinds import Amount
from trimline.policy.schema import CachePrices, Policy
from trimline.pricing.models import Model, assuming, model_named
from trimline.pricing.price import Pricing
from trimline.replay.evidence import Evidence
from trimline.replay.misses import Misses
from trimline.replay.openings import Opening
from trimline.replay.prompts import Prompts
from trimline.replay.requests import instructions, logged_requests, request_bodies, request_ends
from trimline.replay.spending import Spending
from trimline.replay.tally import Row, Tally
from trimline.replay.transcript import Answer, BadLine, Transcript
from trimline.replay.unseen import with_unseen_prompt
from trimline.replay.used_values import UsedValues
from trimline.replay.whole import EVERYTHING, conversation_of, needs_long_window, read_whole
from trimline.steps.marks.seen import Seen
from trimline.text.tokens import TokenCounter

_LONGEST_SHOWN = 3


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
        """`policies` are the ones asked for. `candidates` are tried beside them, for the recommendation."""
        models = assuming(prices, policies[0].models)

        def tallies(chosen: Sequence[Policy], *, is_baseline: bool = False) -> list[Tally]:
            return [Tally(replace(each, models=models), prices, is_baseline=is_baseline) for each in chosen]

        sliding = Policy(f"last {window} messages", keep_last=(Amount(window, "messages"),), add_cache_marks=False)
        self.compared = [*tallies([EVERYTHING, sliding], is_baseline=True), *tallies(policies)]
        self.tried = [*self.compared, *tallies([each for each in candidates if each not in policies])]
        self.everything = self.tried[0]
        self.prices = prices
        self.conversations = self.requests = 0
        self.single = self.timed = self.stated = 0  # requests with a record of their own, a time, or a usage
        self.lacks_prompts = False  # an agent's history stated no usage
        self.evidence, self.spending, self.misses = Evidence(), Spending(), Misses()
        self.tokenizers: set[str] = set()
        self.longest: list[Long] = []  # for the charts
        self._engine = engine

    def add(self, transcript: Transcript) -> BadLine | None:
        whole = read_whole(self._engine, transcript, self.everything.policy)
        if isinstance(whole, BadLine):
            return whole
        transcript = with_unseen_prompt(transcript, whole, self._counter_for(whole))
        self.tokenizers.add(whole.tokenizer)
        self._note_length(transcript, whole)
        self._replay(transcript, whole)
        self.conversations += 1
        self.single += transcript.single
        self.lacks_prompts |= bool(transcript.answers and not any(each.usage for each in transcript.answers.values()))
        return None

    def rows(self, *, with_candidates: bool = False) -> list[Row]:
        return [each.row(self.everything, self.evidence) for each in (self.tried if with_candidates else self.compared)]

    @property
    def assumed(self) -> dict[tuple[str, Pricing], Model]:
        return self.everything.bill.assumed

    def reports(self, transcript: Transcript, policy: Policy, most: int) -> list[Report]:
        """For at most that many of its requests, evenly spread and with the last among them."""
        whole = read_whole(self._engine, transcript, self.everything.policy)
        assert isinstance(whole, Report)
        every = request_ends(whole.before)
        ends = every[:: len(every) // -most][::-1]
        destination = Destination(Seen(), has_long_window=needs_long_window(transcript, whole))
        return [
            self._engine.rewrite(body, policy, dialect=transcript.dialect, destination=destination).report
            for body in request_bodies(transcript, whole.before, ends)
        ]

    def _replay(self, transcript: Transcript, whole: Report) -> None:
        messages, requests = whole.before, logged_requests(transcript, whole.before)
        # A single request holds the answer by which the one before it is judged.
        ends = request_ends(messages)[-2:] if transcript.single else list(requests)
        is_part = transcript.single or transcript.answers is not None
        conversation: Hashable = conversation_of(whole) if is_part else self.conversations
        prompts = Prompts(transcript, self._counter_for(whole))
        opening, is_long = Opening.of(transcript, whole), needs_long_window(transcript, whole)
        used = UsedValues(messages, "" if transcript.unseen else "\n".join(instructions(transcript)))
        lost: list[set[str]] = [set() for _ in self.tried]
        self.spending.add_conversation(transcript, whole, len(requests))

        for end, body in zip(ends, request_bodies(transcript, messages, ends), strict=True):
            answer = requests.get(end, Answer(transcript.time))
            if transcript.is_for_another_model:
                answer = Answer(answer.time)
            reports = [self._rewritten(body, transcript, tally, answer, is_long) for tally in self.tried]
            if end in requests:
                self._bill(reports, transcript, prompts, opening, answer)
            needed = used.needed(end) if end < len(messages) else []
            self.evidence.add(conversation, needed)
            for tally, report, lost_here in zip(self.tried, reports, lost, strict=True):
                if needed and report.removes_text:
                    tally.tested.add(conversation, needed)
                    tally.add_losses(used.lost(needed, report.forwarded), lost_here, used, transcript.source)
                if end == ends[-1]:
                    tally.sentences.add(conversation, transcript.source, report, lost_here)

    def _counter_for(self, whole: Report) -> TokenCounter:
        same_as = model_named(whole.model, self.everything.policy.models).same_as
        return self._engine.tokenizers.for_model(same_as or whole.model)

    def _rewritten(self, body: bytes, transcript: Transcript, tally: Tally, answer: Answer, is_long: bool) -> Report:
        destination = Destination(tally.seen.at(answer.time), has_long_window=is_long)
        return self._engine.rewrite(body, tally.policy, dialect=transcript.dialect, destination=destination).report

    def _bill(
        self, reports: list[Report], transcript: Transcript, prompts: Prompts, opening: Opening, answer: Answer
    ) -> None:
        original = self.everything.bill.add(reports[0], prompts, answer, None)
        self.spending.add(reports[0], original, transcript.unseen)
        self.misses.add(reports[0], original, opening, answer.time, transcript.source)
        for tally, report in zip(self.tried, reports, strict=True):
            tally.add_request(report, answer.time)
            if tally is not self.everything:
                tally.bill.add(report, prompts, answer, original)
        self.requests += 1
        self.timed += answer.time is not None
        self.stated += original.is_stated

    def _note_length(self, transcript: Transcript, whole: Report) -> None:
        """A recording holds one conversation at many lengths, of which the longest is enough."""
        said = [message.digest for message in whole.before]
        others = [other for other in self.longest if other.said != said[: len(other.said)]]
        every = [*others, Long(whole.tokens_before, transcript, said)]
        self.longest = sorted(every, key=lambda each: -each.tokens)[:_LONGEST_SHOWN]
