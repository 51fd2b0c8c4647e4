"""Works through a plan, a few conversations at a time, until every verdict is settled or the money is gone.

Results count in the plan's order and not as they arrive, so that quick answers weigh no more than slow ones.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trimline.engine.report import shown
from trimline.replay.requests import instructions
from trimline.replay.transcript import Transcript
from trimline.trial.actions import Action, Reader, Unusable
from trimline.trial.budget import OutOfMoney
from trimline.trial.findings import Findings
from trimline.trial.judge import Judge
from trimline.trial.pairs import Pair, pair_of
from trimline.trial.plan import Sample
from trimline.trial.questions import Question, Questions, marked
from trimline.trial.samples import Samples
from trimline.trial.upstream import Failed, Stopped, Upstreams

BUDGET, ERRORS, INTERRUPTED = "budget", "errors", "interrupted"
_MOST_FAILURES = 2  # in one conversation, whose longer requests would mostly fail too
_MAX_UNAFFORDABLE = 3  # conversations in a row. Fewer may only be oversized
_MOST_BARREN = 10  # conversations in a row that give no pair

_Pairs = dict[str, list[Pair]]  # of one conversation, by policy


class _Reply(NamedTuple):
    action: Action
    dollars: float


class Run:
    def __init__(
        self,
        findings: Sequence[Findings],
        samples: Samples,
        upstreams: Upstreams,
        questions_for: Callable[[Transcript], Questions],
        judge: str | None,
    ) -> None:
        self.errors: Counter[str] = Counter()  # by cause
        self.stopped_by = ""
        self.needed = 0.0  # dollars that the call which did not fit the budget had to set aside
        self.lasting_error = ""
        self._open = {each.policy.name: each for each in findings}  # those that are not settled
        self._samples, self._upstreams, self._questions_for, self._judge = samples, upstreams, questions_for, judge
        self._finished: dict[int, _Pairs] = {}  # by place in the plan, until all before them are
        self._counted = self._barren = self._unaffordable = 0

    async def through(self, plan: Sequence[Sequence[Sample]], at_once: int, on_progress: Callable[[], object]) -> None:
        conversations = iter(enumerate(plan))

        async def work() -> None:
            for place, samples in conversations:
                if self._upstreams.stopping.is_set():
                    return
                self._finished[place] = await self._conversation(samples, on_progress)
                self._count()

        await asyncio.gather(*(work() for _ in range(at_once)))
        if self.needed:
            self.stop(BUDGET)

    def stop(self, cause: str) -> None:
        """The calls under way are paid for, so they go on to their end."""
        if not self._upstreams.stopping.is_set():
            self.stopped_by = cause
            self._upstreams.stopping.set()

    def _count(self) -> None:
        while (pairs := self._finished.pop(self._counted, None)) is not None:
            self._counted += 1
            for name, findings in list(self._open.items()):
                findings.add(pairs[name])
                if findings.is_settled:
                    del self._open[name]
        if not self._open:
            self.stop("")

    async def _conversation(self, samples: Sequence[Sample], on_progress: Callable[[], object]) -> _Pairs:
        pairs: _Pairs = defaultdict(list)
        latest: dict[str | None, Question] = {}  # of each policy, and of the original
        failures, is_affordable = 0, True
        for sample in samples:
            try:
                failures += await self._sample(sample, latest, pairs, is_last=sample is samples[-1])
            except OutOfMoney as error:
                self.needed, is_affordable = min(self.needed or error.needed, error.needed), False
                break
            except Stopped:
                break
            on_progress()
            if failures >= _MOST_FAILURES and not any(pairs.values()):
                break
        self._unaffordable = 0 if is_affordable else self._unaffordable + 1
        if self._unaffordable >= _MAX_UNAFFORDABLE:
            self.stop(BUDGET)
        self._barren = 0 if any(pairs.values()) else self._barren + bool(failures)
        if self._barren >= _MOST_BARREN:
            self.stop(ERRORS)
        return pairs

    async def _sample(self, sample: Sample, latest: dict[str | None, Question], pairs: _Pairs, *, is_last: bool) -> int:
        """The original twice, so that the second call reads the first one's cache, and then each view.

        A call that fails agrees with nothing, on the original as on the view. So a view that fails by itself shows as
        a loss, and an upstream that fails at random does not. Returns how many pairs could not be made.
        """
        policies = [each.policy for name, each in self._open.items() if name in sample.changes]
        if not policies:
            return 0
        request = self._samples.request_of(sample)
        transcript, original = request.transcript, request.original()
        questions, messages = self._questions_for(transcript), original.report.before
        reader = Reader(transcript.dialect, "\n".join([*instructions(transcript), *map(shown, messages)]))

        def next_of(arm: str | None, question: Question) -> Question:
            """Two requests may have the same view, and one answer to both would be counted as two."""
            earlier, latest[arm] = latest.get(arm), question
            return marked(question.apart(sample.digest.hex()), earlier, comes_again=arm is None or not is_last)

        question = next_of(None, questions.of_request(original))
        first = await self._asked(question, reader, "the original")
        second = await self._asked(question.apart("again"), reader, "the original")
        if first.action.has_failed and second.action.has_failed:
            return 1

        failures = 0
        for policy in policies:
            view = request.under(policy)
            judge = Judge(self._judge, questions, self._upstreams, shown(messages[-1])) if self._judge else None
            question = next_of(policy.name, questions.of_request(view))
            third = await self._asked(question, reader, f"the view of {policy.name}")
            originals = first.action, second.action
            try:
                pair = await pair_of(sample, transcript.source, view.report, originals, third.action, judge)
            except (Failed, Unusable) as error:
                self._note_failure("the judge", error)
                failures += 1
            else:
                dollars = first.dollars + second.dollars + third.dollars + sum(judge.paid.values() if judge else ())
                pairs[policy.name].append(pair._replace(dollars=dollars))
        return failures

    async def _asked(self, question: Question, reader: Reader, about: str) -> _Reply:
        """Return what the model did, which may be to fail. Raises OutOfMoney or Stopped."""
        dollars = 0.0
        try:
            answer = await self._upstreams.answer(question)
            dollars = answer.dollars
            return _Reply(reader.action_in(answer.body), dollars)
        except (Failed, Unusable) as error:
            self._note_failure(about, error)
            return _Reply(Action(f"(failed: {error})", (), frozenset(), None, has_failed=True), dollars)

    def _note_failure(self, about: str, error: Exception) -> None:
        """Count an error by its cause. Raises Stopped if it would meet every other call too."""
        self.errors[f"{about}: {error}"] += 1
        if isinstance(error, Failed) and error.is_lasting:
            self.lasting_error = str(error)
            self.stop(ERRORS)
            raise Stopped
