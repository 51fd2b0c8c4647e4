"""Chooses the requests to try, and estimates what they will cost.

A few requests are taken from each conversation that a policy changes, mostly those just after a move of the cut. The
choice and the order come from hashes of the requests. They are therefore as good as random, and the same in every run.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from msgspec.structs import replace

from trimline.config.schema import Models, Policy
from trimline.conversation.entry import History
from trimline.engine import Engine, Rewritten
from trimline.engine.output import with_headers
from trimline.engine.report import Report
from trimline.formats.provider_state import has_hosted_tools, tools_in, uses_provider_state
from trimline.pricing.models import model_named
from trimline.replay.requests import EVERYTHING, MAX_OPENING_TOKENS, LoggedRequests, read_requests
from trimline.replay.transcript import BadLine, SortedLog, Transcript
from trimline.transforms.cut.positions import view_tokens
from trimline.transforms.view import View
from trimline.trial.questions import cost_of_call

_ENOUGH_PAIRS = 1000  # This many suffice for most verdicts.
_MIN_SAMPLES, _MAX_SAMPLES = 4, 12  # from one conversation. Beyond that, a new conversation tells more.
_MAX_SHARE_OF_MOVES = 2 / 3  # among a conversation's samples, while it has other requests to try
_TYPICAL_REPLY_TOKENS = 300  # including reasoning
_TYPICAL_JUDGE_TOKENS = 6 * 1000  # A pair needs three comparisons, each in two orders.


class PolicyEffect(NamedTuple):
    """What one policy makes of one request."""

    tokens: int
    has_moved: bool


class Sample(NamedTuple):
    position: int  # its transcript's, in the log
    end: int  # the number of its messages
    digest: bytes
    model: str
    tokens: int
    changes: dict[str, PolicyEffect]  # by policy


Plan = list[list[Sample]]  # the samples of each conversation


class SampledRequest:
    """A sample's request, read again from the log. The plan does not hold it, as logs may be larger than memory."""

    def __init__(self, engine: Engine, log: SortedLog, sample: Sample) -> None:
        logged = read_requests(engine, log[sample.position])
        assert isinstance(logged, LoggedRequests)
        self.transcript = logged.transcript
        self._logged, self._body = logged, logged.body(sample.end)

    def under(self, policy: Policy) -> Rewritten:
        return self._logged.rewrite(self._body, policy)

    def original(self) -> Rewritten:
        """Return the untrimmed request. Its signed thinking may have been written under a cut, so that may be stale."""
        body, report = self.under(EVERYTHING)
        if report.inputs and report.inputs.stale_thinking == "drop":
            return with_headers(self.transcript.api_format.fallback(body), report)
        return Rewritten(body, report)


class Planner:
    """Collects the requests that policies change. Add the transcripts in the order that they were sent."""

    def __init__(self, engine: Engine, policies: Sequence[Policy]) -> None:
        self.requests = 0  # those that could be tried
        self.changed: Counter[str] = Counter()  # requests, by policy
        self.skipped: Counter[str] = Counter()  # records, by cause
        self._engine, self._policies = engine, policies
        self._samples: dict[bytes, dict[bytes, Sample]] = defaultdict(dict)  # by conversation, then by request
        # A conversation is known by the digest of its first logged history. These two look it up.
        self._by_latest_history: dict[bytes, bytes] = {}
        self._by_any_prefix: dict[int, bytes] = {}  # by the hash of the digest, to save memory

    def add(self, position: int, transcript: Transcript, only: str | None = None) -> BadLine | None:
        """Note the transcript's requests that a policy changes. `only` names the one policy that applies to it."""
        logged = read_requests(self._engine, transcript)
        if isinstance(logged, BadLine):
            return logged
        whole = logged.whole
        if cause := _reason_to_skip(transcript, whole):
            self.skipped[cause] += 1
            return None
        assert whole.view
        history = whole.view.history
        conversation = self._conversation_of(history)
        policies = [policy for policy in self._policies if only in (None, policy.name)]
        ends = [end for end in logged.replies if whole.before[end - 1].role != "assistant"]
        self.requests += len(ends)
        changes: dict[int, dict[str, PolicyEffect]] = defaultdict(dict)
        for policy in policies if ends else ():
            for end, effect in _effects_of(policy, logged, ends):
                changes[end][policy.name] = effect
                self.changed[policy.name] += 1
        assert whole.params
        fixed_tokens = whole.params.fixed_tokens + whole.params.system_prefix_tokens
        for end in sorted(changes):
            last = history[end - 1]
            sample = Sample(position, end, last.digest, whole.model, fixed_tokens + last.totals.received, changes[end])
            self._samples[conversation][last.digest] = sample
        return None

    def _conversation_of(self, history: History) -> bytes:
        """Return the id of a history's conversation. Requests of one conversation are not independent evidence."""
        if known := self._by_any_prefix.get(hash(history[-1].digest)):  # It is a repeat, or an opening that many share.
            return known
        conversation = self._continued(history) or self._branched(history) or history[-1].digest
        self._by_latest_history[history[-1].digest] = conversation
        self._by_any_prefix |= {hash(entry.digest): conversation for entry in history}
        return conversation

    def _continued(self, history: History) -> bytes | None:
        """Find the history that this one extends. Each is extended only once, as many begin with the same "Hello"."""
        for entry in reversed(history):
            if entry.digest in self._by_latest_history:
                return self._by_latest_history.pop(entry.digest)
        return None

    def _branched(self, history: History) -> bytes | None:
        """Find a conversation that shares a reply and most of this history's text, as after a retry or an edit."""
        min_shared = max(history[-1].totals.received / 2, MAX_OPENING_TOKENS)
        for entry in reversed(history):
            if not entry.totals.steps or entry.totals.received < min_shared:
                break
            if conversation := self._by_any_prefix.get(hash(entry.digest)):
                return conversation
        return None

    def plan(self) -> Plan:
        """Return each conversation's samples, shortest first, so that each finds the one before it in the cache."""
        limit = min(max(_ENOUGH_PAIRS // max(len(self._samples), 1), _MIN_SAMPLES), _MAX_SAMPLES)
        order = sorted(self._samples, key=lambda conversation: hashlib.sha256(conversation).digest())
        return [self._choose(list(self._samples[conversation].values()), limit) for conversation in order]

    def _choose(self, samples: list[Sample], limit: int) -> list[Sample]:
        """Let the policies choose in turn. Each is tried on all the chosen samples, so they share the originals."""
        rankings = [_ranked(samples, policy.name, limit) for policy in self._policies]
        in_turns = {sample.digest: sample for turn in zip_longest(*rankings) for sample in turn if sample}
        chosen = list(in_turns.values())[: max(limit, len(rankings))]
        return sorted(chosen, key=lambda sample: sample.tokens)


def _effects_of(policy: Policy, logged: LoggedRequests, ends: list[int]) -> Iterator[tuple[int, PolicyEffect]]:
    """Yield each request whose text the policy changes.

    The decisions for the last request include those for all the others. Requests with the same kind of decision are
    changed alike, so only the first of each kind is rewritten. The others' tokens are the cut's own estimate.
    """
    view = logged.decisions(logged.body(ends[-1]), policy) if len(ends) > 1 else None
    is_changed: dict[object, bool] = {}
    for end in ends:
        kind, effect = _decided(view, len(view.history) - (ends[-1] - end)) if view else (end, None)
        if kind not in is_changed:
            report = logged.report_on(logged.body(end), policy)
            is_changed[kind] = report.changes_text
            effect = PolicyEffect(report.tokens_after, bool(report.view and report.prompt.has_moved))
        if effect and is_changed[kind]:
            yield end, effect


def _decided(view: View, point: int) -> tuple[object, PolicyEffect]:
    """Return the kind of decision for the request of so many messages, and its effect."""
    cut, entry = view.state_at(point).cut, view.history[point - 1]
    removals = map(bool, (cut.removed, cut.cleared_tokens, cut.max_result_tokens, cut.is_whole, entry.totals.changed))
    question = view.inputs.policy.select.keep_documents and entry.last_user  # Selection depends on it.
    tokens = view_tokens(cut, replace(view.point, history=view.history[:point]))
    return (*removals, entry.order.paired, question), PolicyEffect(tokens, cut.changed_at == point)


def _ranked(samples: list[Sample], policy: str, limit: int) -> list[Sample]:
    """Rank the samples that a policy changes: moves first, then the longest, which has lost most, then the rest."""
    changed = sorted([sample for sample in samples if policy in sample.changes], key=lambda sample: sample.digest)
    moves = [sample for sample in changed if sample.changes[policy].has_moved][: round(_MAX_SHARE_OF_MOVES * limit)]
    longest = sorted(changed, key=lambda sample: sample.tokens)[-1:]
    return list({sample.digest: sample for sample in moves + longest + changed}.values())


def _reason_to_skip(transcript: Transcript, whole: Report) -> str | None:
    request = (transcript.fields, transcript.messages, transcript.api_format)
    if has_hosted_tools(*request):
        return "hosted_tools"
    if uses_provider_state(*request):
        return "provider_state"
    uses_tools = transcript.replies is not None or any(message.calls for message in whole.before)
    if uses_tools and not any(tools_in(*request)):
        return "no_tool_definitions"
    return None if whole.model else "no_model"


def estimate_cost(samples: Sequence[Sample], models: Models, judge: str | None, *, is_reused: bool = True) -> float:
    """Return the dollars for one conversation, if the prompt cache works as documented. Every model needs a price.

    Without `is_reused`, no request finds an earlier one in the cache, as when the system prompt holds a clock.
    """
    dollars = 0.0
    cached: Counter[str | None] = Counter()  # the tokens of each policy's latest request. None is the original.
    for sample in samples:
        if not is_reused:
            cached.clear()
        model = model_named(sample.model, models)
        calls = [(sample.tokens, cached[None]), (sample.tokens, sample.tokens)]
        cached[None] = sample.tokens
        for policy, effect in sample.changes.items():
            extends = not effect.has_moved and cached[policy] <= effect.tokens
            calls.append((effect.tokens, cached[policy] if extends else 0))
            cached[policy] = effect.tokens
        for tokens, found in calls:
            usage = model.pricing.usage(tokens, found)._replace(completion=_TYPICAL_REPLY_TOKENS)
            dollars += cost_of_call(model, usage)
        if judge and (rates := model_named(judge, models).rates):
            dollars += len(sample.changes) * _TYPICAL_JUDGE_TOKENS * rates.plain
    return dollars
