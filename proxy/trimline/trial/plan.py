"""Chooses the requests to try: some from each conversation that a policy changes, above all just after a move.

The choice and its order come from hashes of the requests. So they are as good as random, and the same in every run.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from trimline.engine import Engine
from trimline.engine.report import Report
from trimline.policy.schema import Policy
from trimline.replay.requests import logged_requests, request_bodies
from trimline.replay.transcript import BadLine, Transcript
from trimline.replay.whole import read_whole
from trimline.trial.conversations import Conversations
from trimline.wire.hosted import has_hosted_tools, rests_on_provider, tools_in

SKIPS = {
    "hosted_tools": "it has a tool that the provider would run",
    "provider_state": "it rests on state that the provider holds",
    "no_tool_definitions": "it lacks its tools' definitions, as an agent's own files do. Use trimline run --record",
    "no_model": "it names no model. Give --model",
    "other_team": "it is another team's",
    "unreadable": "it cannot be read",
}
_PAIRS = 1000  # that suffice for most verdicts
_FEWEST, _MOST = 4, 12  # requests of a conversation. Beyond that, a new conversation tells more
_MOVES = 2 / 3  # of those, at most, while there are others to try


class Change(NamedTuple):
    """That one policy makes to one request."""

    tokens: int
    has_moved: bool


class Sample(NamedTuple):
    place: int  # of its transcript in the log
    end: int  # the number of its messages
    digest: bytes
    model: str
    tokens: int
    changes: dict[str, Change]  # by policy


class Planner:
    def __init__(self, engine: Engine, policies: Sequence[Policy]) -> None:
        self.requests = 0  # that could be tried
        self.changed: Counter[str] = Counter()  # by policy
        self.skipped: Counter[str] = Counter()  # records, by cause
        self._engine, self._policies = engine, policies
        self._conversations = Conversations()
        self._samples: dict[bytes, dict[bytes, Sample]] = defaultdict(dict)  # by conversation, then by request

    def add(self, place: int, transcript: Transcript, only: str | None = None) -> BadLine | None:
        """Note the transcript's requests that a policy changes. `only` names the one policy that applies to it."""
        policies = [each for each in self._policies if only in (None, each.name)]
        whole = read_whole(self._engine, transcript)
        if isinstance(whole, BadLine):
            return whole
        if cause := _why_not(transcript, whole):
            self.skipped[cause] += 1
            return None
        assert whole.view
        history = whole.view.history
        conversation = self._conversations.of(history)
        ends = [end for end in logged_requests(transcript, whole.before) if whole.before[end - 1].role != "assistant"]
        for end, body in zip(ends, request_bodies(transcript, whole.before, ends), strict=True):
            self.requests += 1
            reports = [self._engine.rewrite(body, each, dialect=transcript.dialect).report for each in policies]
            changes = {each.policy: Change(each.tokens_after, _has_moved(each)) for each in reports if _changes(each)}
            self.changed.update(changes.keys())
            if changes:
                sample = Sample(place, end, history[end - 1].digest, whole.model, reports[0].tokens_before, changes)
                self._samples[conversation][sample.digest] = sample
        return None

    def plan(self) -> list[list[Sample]]:
        """For each conversation in turn its samples, shortest first, so that each finds the one before in the cache."""
        most = min(max(_PAIRS // max(len(self._samples), 1), _FEWEST), _MOST)
        order = sorted(self._samples, key=lambda conversation: hashlib.sha256(conversation).digest())
        return [self._chosen(list(self._samples[conversation].values()), most) for conversation in order]

    def _chosen(self, samples: list[Sample], most: int) -> list[Sample]:
        """The policies choose by turns. Each is tried on all that it changes of those, so they share the originals."""
        rankings = [_ranked(samples, policy.name, most) for policy in self._policies]
        by_turns = {sample.digest: sample for turn in zip_longest(*rankings) for sample in turn if sample}
        return sorted(list(by_turns.values())[: max(most, len(rankings))], key=lambda sample: sample.tokens)


def _ranked(samples: list[Sample], policy: str, most: int) -> list[Sample]:
    """First moves, then the longest request, which has lost the most, and then any."""
    changed = sorted([sample for sample in samples if policy in sample.changes], key=lambda sample: sample.digest)
    moves = [sample for sample in changed if sample.changes[policy].has_moved][: round(_MOVES * most)]
    longest = sorted(changed, key=lambda sample: sample.tokens)[-1:]
    return list({sample.digest: sample for sample in (*moves, *longest, *changed)}.values())


def _why_not(transcript: Transcript, whole: Report) -> str:
    request = (transcript.fields, transcript.messages, transcript.dialect)
    if has_hosted_tools(*request):
        return "hosted_tools"
    if rests_on_provider(*request):
        return "provider_state"
    is_an_agents = transcript.answers is not None or any(message.calls for message in whole.before)
    if is_an_agents and not any(tools_in(*request)):
        return "no_tool_definitions"
    return "" if whole.model else "no_model"


def _changes(report: Report) -> bool:
    """What the model reads, and not only the cache marks."""
    return bool(report.after) and report.prompt.shared < report.tokens_before


def _has_moved(report: Report) -> bool:
    return bool(report.view and report.view.point.has_moved(report.view.cut))
