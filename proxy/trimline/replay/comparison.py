"""Replays conversations request by request through several policies, beside two baselines."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from trimline.engine import Engine
from trimline.policy.kinds import Amount
from trimline.policy.models import Model, Pricing, assuming
from trimline.policy.schema import CachePrices, Policy
from trimline.replay.bill import Bill
from trimline.replay.evidence import Evidence, lower_bound
from trimline.replay.prompt_cache import recap_room
from trimline.replay.reading import BadLine, Conversation, request_bodies, request_ends
from trimline.replay.used_values import Loss, UsedValues
from trimline.replay.user_sentences import Sentence, UserSentences
from trimline.rewrite.report import Report
from trimline.text import exact_json
from trimline.wire.body import BadRequest
from trimline.wire.dialects import CHAT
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


class Comparison:
    def __init__(self, engine: Engine, policies: Sequence[Policy], window: int, prices: CachePrices) -> None:
        sliding = Policy(f"last {window} messages", keep_last=(Amount(window, "messages"),))
        models = assuming(prices, policies[0].models)
        compared = [replace(policy, models=models) for policy in (Policy("send everything"), sliding, *policies)]
        self.tallies = [Tally(policy, Bill(policy)) for policy in compared]
        self.prices = prices
        self.conversations = self.requests = 0
        self.evidence = Evidence()
        self.notes: list[str] = []  # on where the conversations came from
        self.tokenizers: set[str] = set()
        self.longest: list[tuple[int, Conversation]] = []  # with their tokens, for the charts
        self._engine = engine

    def add(self, conversation: Conversation) -> BadLine | None:
        try:
            (whole,) = self.reports(conversation, self.tallies[0].policy, [len(conversation.messages)])
        except BadRequest as error:
            return BadLine(conversation.source, str(error))
        if not (messages := whole.before):
            return BadLine(
                conversation.source, "a content or tool call is in a shape that the proxy would forward unread"
            )
        self.conversations += 1
        self.tokenizers.add(whole.tokenizer)
        self._note_length(conversation, whole.tokens_before)
        ends = request_ends(conversation)
        # A recorded request is billed as it was sent, and holds the answer that judges the request before it.
        ends = ends[-2:] if conversation.single else ends
        fields = hash(exact_json.encode([conversation.fields.get(name) for name in CHAT.prompt_fields]))
        identity = _opening(messages) if conversation.single else self.conversations
        used = UsedValues(messages)
        lost: list[set[str]] = [set() for _ in self.tallies]
        for end, body in zip(ends, request_bodies(conversation, ends), strict=True):
            needed = used.needed(end) if end < len(messages) else []
            billed = not conversation.single or end == ends[-1]
            self.evidence.add(identity, needed)
            self.requests += billed
            for tally, lost_here in zip(self.tallies, lost, strict=True):
                report = self._engine.rewrite(body, tally.policy).report
                if billed:
                    self._bill(tally, report, fields)
                for value in used.lost(needed, report.forwarded) if needed and report.after else ():
                    tally.lost += 1
                    has_room = len(tally.examples) < _MOST_EXAMPLES and len(lost_here) < _EXAMPLES_OF_ONE
                    if has_room and value not in lost_here:
                        tally.examples.append(used.loss(conversation.source, value))
                    lost_here.add(value)
                if end == ends[-1]:
                    tally.sentences.add(identity, conversation.source, report, lost_here)
        return None

    def reports(self, conversation: Conversation, policy: Policy, ends: list[int]) -> list[Report]:
        return [self._engine.rewrite(body, policy).report for body in request_bodies(conversation, ends)]

    @property
    def assumed(self) -> dict[tuple[str, Pricing], Model]:
        return self.tallies[0].bill.assumed

    def rows(self) -> list[Row]:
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
            for position, tally in enumerate(self.tallies)
        ]

    def _bill(self, tally: Tally, report: Report, fields: int) -> None:
        tally.tokens += report.tokens_after + recap_room(report)
        tally.reasons.update(report.reasons)
        tally.bill.add(report, fields, self._engine.tokenizers.for_model(report.model))

    def _note_length(self, conversation: Conversation, tokens: int) -> None:
        """A recording holds one conversation at many lengths, of which the longest is enough."""
        others = [
            (size, other)
            for size, other in self.longest
            if other.messages != conversation.messages[: len(other.messages)]
        ]
        self.longest = sorted([*others, (tokens, conversation)], key=lambda entry: -entry[0])[:_LONGEST_SHOWN]


def _opening(messages: Sequence[Message]) -> bytes:
    """What the recorded requests of one conversation have in common."""
    return next((message.digest for message in messages if message.role not in SYSTEM_ROLES), b"")
