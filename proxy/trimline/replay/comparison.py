"""Replays conversations request by request through several policies, and adds up what each costs and loses.

Two baselines run beside the policies: sending everything, and a plain sliding window.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trimline.config.kinds import Amount
from trimline.config.schema import FULL_ROLLOUT, CachePrices, Policy
from trimline.engine import Engine
from trimline.engine.prefix_repairs import LINES_MOVED, TOOLS_DROPPED, TOOLS_SORTED
from trimline.engine.report import Report
from trimline.formats.answers import Usage
from trimline.pricing.models import assuming, model_named
from trimline.prompt_cache.breakpoints import ADDED
from trimline.prompt_cache.changes import SystemPrefix
from trimline.prompt_cache.tracker import PrefixTracker
from trimline.replay.bill import Bill, tokens_sent
from trimline.replay.cache_misses import CacheMisses
from trimline.replay.losses import (
    MAX_EXAMPLES,
    Evidence,
    LostValue,
    SentenceLosses,
    UsedValues,
    UserSentence,
    lower_bound,
)
from trimline.replay.requests import (
    EVERYTHING,
    MAX_OPENING_TOKENS,
    LoggedRequests,
    instructions,
    read_requests,
    request_ends,
)
from trimline.replay.spending import Spending
from trimline.replay.transcript import BadLine, LoggedReply, Transcript
from trimline.text.tokens import TokenCounter

CACHING_ALONE = "caching alone"

_REPAIR_REASONS = (ADDED, TOOLS_SORTED, TOOLS_DROPPED, LINES_MOVED)  # These are no cause for a warning.
_MAX_EXAMPLES_PER_CONVERSATION = 3
_MAX_CHARTED_CONVERSATIONS = 3
_WORK_OF_SUMMARIES = 2.5  # as a multiple of the work of a policy that changes nothing


@dataclass
class PolicyResult:
    """One policy's figures. The fields are named in the JSON report. Tokens and bills are shares of sending all."""

    policy: str
    baseline: bool
    mean_tokens: int
    tokens: float
    warm_bill: float
    cold_bill: float
    warm_dollars: float | None
    cold_dollars: float | None
    shadow_bill: float  # the warm bill if it ran in shadow mode
    # The saving has two parts. Trimming's is against the same policy with nothing removed.
    saved_by_caching: float
    saved_by_trimming: float
    saved_by_caching_usd: float | None
    saved_by_trimming_usd: float | None
    summary_calls: int
    kept: float | None  # the share of values kept, or None if no reply used a value
    lost: int
    examples: list[LostValue]
    reasons: dict[str, int]
    kept_at_least: float | None
    sentences: int
    sentences_gone: int
    sentences_gone_share: float | None
    sentence_examples: list[UserSentence]
    requests_cut: int  # the requests from which it removed text
    values_tested: int  # the distinct values that the replies to those requests used
    conversations_tested: int


class PolicyTotals:
    """What one policy has cost and lost so far."""

    def __init__(self, policy: Policy, prices: CachePrices, *, is_baseline: bool) -> None:
        self.policy, self.is_baseline = policy, is_baseline
        self.bill = Bill(policy, prices)
        self.caching_alone = self  # the totals of the same policy without what removes text
        self.in_shadow = self
        self.prefixes = PrefixTracker()  # as if one worker served all the requests
        self.sentences = SentenceLosses()
        self.tested = Evidence()
        self.lost_in_conversation: set[str] = set()
        self._requests_cut = self._tokens = self._lost = 0
        self._examples: list[LostValue] = []
        self._reasons: Counter[str] = Counter()

    def add_request(self, report: Report, usage: Usage, time: float | None) -> None:
        self._requests_cut += report.removes_text
        self._tokens += tokens_sent(report)
        self._reasons.update(reason for reason in report.reasons if reason not in _REPAIR_REASONS)
        tracker = self.prefixes.at(time)
        report.plan.remember(tracker)
        tracker.payoffs.judge(report.plan.forecast.bets, usage)

    def test_values(self, conversation: Hashable, used: list[str], values: UsedValues, report: Report) -> None:
        """Count which of the values that a reply used were out of view in its request."""
        self.tested.add(conversation, used)
        lost = self.lost_in_conversation
        for value in values.lost(used, report):
            self._lost += 1
            if value not in lost and len(lost) < _MAX_EXAMPLES_PER_CONVERSATION and len(self._examples) < MAX_EXAMPLES:
                self._examples.append(values.example(value))
            lost.add(value)

    def sums(self) -> dict[str, Any]:
        """Return the attributes that `result` reads, once the last request has been added."""
        self.bill.finish()
        return {
            name: value for name, value in vars(self).items() if not isinstance(value, PolicyTotals | PrefixTracker)
        }

    def result(self, everything: "PolicyTotals", evidence: Evidence, requests: int) -> PolicyResult:
        kept = kept_at_least = None
        if evidence.uses:
            kept = 1 - self._lost / evidence.uses
            kept_at_least = lower_bound(kept, evidence.values)
        share = self.policy.rollout / FULL_ROLLOUT if self.policy.mode == "enforce" else 1

        def at_its_share(totals: PolicyTotals, measure: Callable[[PolicyTotals], float]) -> float:
            return share * measure(totals) + (1 - share) * measure(self.in_shadow)

        whole = everything.bill.cost(warm=True)
        cached, own = (
            at_its_share(totals, lambda each: each.bill.cost(warm=True)) for totals in (self.caching_alone, self)
        )
        cold = at_its_share(self, lambda each: each.bill.cost(warm=False))
        tokens = at_its_share(self, lambda each: each._tokens)
        is_priced = self.bill.is_priced
        typed, gone = self.sentences.typed.total(), self.sentences.gone.total()
        return PolicyResult(
            policy=self.policy.name,
            baseline=self.is_baseline,
            mean_tokens=round(tokens / requests),
            tokens=tokens / everything._tokens,
            warm_bill=own / (whole or 1),
            cold_bill=cold / everything.bill.cost(warm=False),
            warm_dollars=own if is_priced else None,
            cold_dollars=cold if is_priced else None,
            shadow_bill=self.in_shadow.bill.cost(warm=True) / (whole or 1),
            saved_by_caching=(whole - cached) / (whole or 1),
            saved_by_trimming=(cached - own) / (whole or 1),
            saved_by_caching_usd=whole - cached if is_priced else None,
            saved_by_trimming_usd=cached - own if is_priced else None,
            summary_calls=self.bill.summary_calls,
            kept=kept,
            lost=self._lost,
            examples=self._examples,
            reasons=dict(self._reasons),
            kept_at_least=kept_at_least,
            sentences=typed,
            sentences_gone=gone,
            sentences_gone_share=gone / typed if typed else None,
            sentence_examples=self.sentences.examples,
            requests_cut=self._requests_cut,
            values_tested=self.tested.values,
            conversations_tested=self.tested.conversations,
        )


def _caching_alone(policy: Policy) -> Policy:
    """Return a policy with only the settings that remove no text."""
    return Policy(
        CACHING_ALONE,
        policy.models,
        add_cache_marks=policy.add_cache_marks,
        sort_tools=policy.sort_tools,
        move_to_end=policy.move_to_end,
        cache_lifetime=policy.cache_lifetime,
    )


def _work_of(group: list[PolicyTotals]) -> float:
    """Return about how long some policies take to replay together. A fixed limit writes summaries most often."""
    summaries = max([bool(each.policy.summarize_beyond) * (1 + each.policy.has_fixed_limit) for each in group])
    return len(group) + _WORK_OF_SUMMARIES * summaries


class Comparison:
    """The totals of several policies on the same transcripts, which must be added in the order that they were sent."""

    def __init__(
        self,
        engine: Engine,
        policies: Sequence[Policy],
        window: int | None,
        prices: CachePrices,
        candidates: Sequence[Policy] = (),
    ) -> None:
        """Compare the `policies` that the user asked for. `candidates` are also tried, for the recommendation.

        A comparison with no `window` only adds policies to another one. It has no sliding window, and explains no bill.
        """
        models = assuming(prices, policies[0].models)
        baselines = [EVERYTHING]
        if window:
            keep = (Amount(window, "messages"),)
            baselines.append(Policy(f"last {window} messages", keep_last=keep, add_cache_marks=False))

        def totals(chosen: Sequence[Policy], *, is_baseline: bool = False) -> list[PolicyTotals]:
            return [PolicyTotals(replace(each, models=models), prices, is_baseline=is_baseline) for each in chosen]

        self.asked_for = totals(baselines, is_baseline=True) + totals(policies)
        self.tried = self.asked_for + totals([each for each in candidates if each not in policies])
        self.everything = self.tried[0]
        self._replayed = list(self.tried)
        for each in self.tried:
            alone = _caching_alone(each.policy)
            each.caching_alone = self._totals_like(alone, prices)
            each.in_shadow = self._totals_like(replace(alone, sort_tools=False, move_to_end=()), prices)
        self._own = self._replayed  # those that this process replays
        self.prices = prices
        self.conversations = self.requests = 0
        self.single_requests = self.timed_requests = self.requests_with_usage = 0
        self.lacks_prompts = False  # An agent's session had no usage from which to size its system prompt.
        self.evidence = Evidence()
        self.spending = Spending(self.everything.bill)
        self.cache_misses = CacheMisses(self.everything.bill)
        self.tokenizers: set[str] = set()
        self.agents: set[str] = set()  # See `Transcript.agent`.
        self.longest: list[LoggedRequests] = []  # for the charts
        self._engine, self._explains = engine, bool(window)
        self._first_sequels: dict[int, int] = {}  # how each opening went on when it was first seen, as hashes

    def add(self, transcript: Transcript) -> BadLine | None:
        """Replay a transcript, or return why that is not possible."""
        logged = read_requests(self._engine, transcript, self.everything.policy)
        if isinstance(logged, BadLine):
            return logged
        whole = logged.whole
        counter = self._engine.tokenizers.for_model(model_named(whole.model, self.everything.policy.models).name)
        logged.add_unseen_prompt(counter)
        self._replay(logged, counter)
        self._note_length(logged)
        self.tokenizers.add(whole.tokenizer)
        self.agents.add(transcript.agent)
        self.conversations += 1
        self.single_requests += transcript.single
        if transcript.replies and not any(reply.usage for reply in transcript.replies.values()):
            self.lacks_prompts = True
        return None

    def take_part(self, number: int, count: int, *, has_usage: bool) -> None:
        """Divide the policies into `count` parts, and from now on replay only the part with this `number`.

        If the log has usage, every part also replays sending everything, since the other bills are worked out from it.
        Policies that clear results share much of their work, and so stay together.
        """
        clearing = [totals for totals in self._replayed if totals.policy.clear_beyond]
        groups = [[totals] for totals in self._replayed[1:] if totals not in clearing] + [clearing] * bool(clearing)
        self._own = [self.everything] if has_usage or number == 0 else []
        loads = [0.0] * count
        for group in sorted(groups, key=_work_of, reverse=True):
            part = loads.index(min(loads))
            loads[part] += _work_of(group)
            self._own += group if part == number else []
        self._explains &= number == 0

    def own_totals(self) -> dict[int, dict[str, Any]]:
        """Return what this process has added up, for `adopt` in the main one."""
        return {self._replayed.index(totals): totals.sums() for totals in self._own if totals is not self.everything}

    def adopt(self, totals: dict[int, dict[str, Any]]) -> None:
        for index, sums in totals.items():
            vars(self._replayed[index]).update(sums)

    def take_candidates(self, other: "Comparison") -> None:
        """Replace the candidates with the policies of another comparison of the same transcripts."""
        self.tried = self.asked_for + [each for each in other.tried if not each.is_baseline]

    def results(self, *, with_candidates: bool = False) -> list[PolicyResult]:
        chosen = self.tried if with_candidates else self.asked_for
        return [totals.result(self.everything, self.evidence, self.requests) for totals in chosen]

    def _totals_like(self, baseline: Policy, prices: CachePrices) -> PolicyTotals:
        """Return the totals of a policy with these settings, and add one to the replay if there is none."""
        for totals in self._replayed:
            if replace(totals.policy, name=baseline.name) == baseline:
                return totals
        self._replayed.append(PolicyTotals(baseline, prices, is_baseline=True))
        return self._replayed[-1]

    def _replay(self, logged: LoggedRequests, counter: TokenCounter) -> None:
        transcript, whole, requests = logged.transcript, logged.whole, logged.replies
        messages = whole.before
        # A single request holds the reply to the request before it. That one is tested too, but not billed.
        ends = request_ends(messages)[-2:] if transcript.single else list(requests)
        conversation: Hashable = self.conversations
        if transcript.single or transcript.replies is not None:
            conversation = self._conversation_id(whole)
        assert whole.params
        prefix = SystemPrefix.of(whole.params, messages)
        if transcript.unseen_tokens:
            prefix = prefix._replace(lines=())
        values = UsedValues(transcript.source, messages, "\n".join(instructions(transcript)), self._engine.cache)
        self.spending.begin(transcript, whole, len(requests))
        self.requests += len(requests)
        self.timed_requests += sum(reply.time is not None for reply in requests.values())

        reports: dict[PolicyTotals, Report] = {}  # the latest of each
        for end in ends:
            body = logged.body(end)
            reply = requests.get(end, LoggedReply(transcript.time))
            if transcript.is_for_another_model:
                reply = LoggedReply(reply.time)
            used = values.used_by(end) if end < len(messages) else []
            self.evidence.add(conversation, used)
            original = None
            for totals in self._own:
                if not (end in requests or (used and totals.policy.may_remove_text)):
                    continue
                tracker = totals.prefixes.at(reply.time)
                previous = None if transcript.single else reports.get(totals)  # The next record finds it in the cache.
                report = reports[totals] = logged.report_on(body, totals.policy, tracker, previous)
                if end in requests:
                    billed = totals.bill.add(report, counter, reply, original)
                    totals.add_request(report, billed.usage, reply.time)
                    if totals is self.everything:
                        original = billed
                    if totals is self.everything and self._explains:
                        self.requests_with_usage += billed.is_reported
                        self.spending.add_request(report, billed, transcript.unseen_tokens)
                        self.cache_misses.add(report, billed, prefix, reply.time, transcript.source)
                if used and report.removes_text:
                    totals.test_values(conversation, used, values, report)
                if end == ends[-1]:
                    totals.sentences.note_lost_values(conversation, totals.lost_in_conversation)
                    totals.lost_in_conversation.clear()
                    if not transcript.is_continued:
                        totals.sentences.add(conversation, transcript.source, report)

    def _note_length(self, logged: LoggedRequests) -> None:
        """Keep the longest conversations. A recording holds one at many lengths, and only the longest is kept."""
        longest = [other for other in self.longest if not logged.continues(other)]
        longest.append(logged)
        self.longest = sorted(longest, key=lambda each: -each.whole.tokens_before)[:_MAX_CHARTED_CONVERSATIONS]

    def _conversation_id(self, whole: Report) -> int:
        """Return an id from what a person typed, up to where this conversation parts from others that opened alike.

        A difference after the opening is an edit or a retry. The request's last message counts only if nothing was
        typed before it, since an app may add documents to that message for one turn.
        """
        assert whole.view
        *earlier, last = whole.view.history
        first, *later = [entry for entry in earlier if entry.processed.has_user_text] or [last]
        conversation = so_far = hash(first.original.digest)
        for entry in later:
            extended = hash((so_far, entry.original.digest))
            if self._first_sequels.setdefault(so_far, extended) != extended:
                conversation = extended
            if entry.totals.received > MAX_OPENING_TOKENS:
                break
            so_far = extended
        return conversation
