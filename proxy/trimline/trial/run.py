"""Works through a plan, a few conversations at a time, until every verdict is settled or the money is gone.

Results count in the plan's order and not as they arrive, so that quick answers weigh no more than slow ones.

A call that fails agrees with nothing, on the original as on the view. So failures that only the view causes show as a
loss, and an upstream that fails at random does not.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from trimline.engine import Rewritten
from trimline.engine.report import shown
from trimline.replay.requests import instructions
from trimline.replay.transcript import Transcript
from trimline.trial.actions import ActionReader, CallFailed, ModelAction
from trimline.trial.budget import OutOfMoney
from trimline.trial.findings import Findings
from trimline.trial.pairs import Judge, Pair, compare
from trimline.trial.plan import Plan, Sample, SampledRequest
from trimline.trial.questions import Breakpoints, Question, QuestionWriter
from trimline.trial.upstream import ModelClient, TrialStopped

BUDGET, ERRORS, INTERRUPTED = "budget", "errors", "interrupted"  # why a run stopped early

_MAX_FAILURES_PER_CONVERSATION = 2  # Its longer requests would mostly fail too.
_MAX_UNAFFORDABLE_IN_A_ROW = 3  # Fewer such conversations may only be unusually large.
_MAX_FAILED_IN_A_ROW = 10  # conversations that give no pair

_Pairs = dict[str, list[Pair]]  # one conversation's, by policy


class TrialRun:
    """One run of a trial. It adds its pairs to the `findings` of each policy."""

    def __init__(
        self,
        findings: Sequence[Findings],
        client: ModelClient,
        request_of: Callable[[Sample], SampledRequest],
        writer_for: Callable[[Transcript], QuestionWriter],
        breakpoints: Breakpoints,
        judge: str | None,
    ) -> None:
        self.findings, self.client, self.request_of = findings, client, request_of
        self.errors: Counter[str] = Counter()  # by cause
        self.stopped_by = ""
        self.dollars_needed = 0.0  # by the cheapest call that did not fit the budget
        self.lasting_error = ""
        self._writer_for, self._breakpoints, self._judge = writer_for, breakpoints, judge
        self._unsettled = {each.policy.name: each for each in findings}
        self._finished: dict[int, _Pairs] = {}  # by position in the plan, until all earlier ones have finished too
        self._counted = self._failed_in_a_row = self._unaffordable_in_a_row = 0

    async def work_through(self, plan: Plan, parallel: int, on_progress: Callable[[], object]) -> None:
        conversations = enumerate(plan)

        async def work() -> None:
            for position, samples in conversations:
                if self.client.stopping.is_set():
                    return
                self._finished[position] = await self._try_conversation(samples, on_progress)
                self._count_finished()

        await asyncio.gather(*(work() for _ in range(parallel)))
        if self.dollars_needed:
            self.stop(BUDGET)

    def stop(self, cause: str) -> None:
        """Start no more calls. Those in flight are already paid for, so they run to their end."""
        if not self.client.stopping.is_set():
            self.stopped_by = cause
            self.client.stopping.set()

    def _count_finished(self) -> None:
        while self._counted in self._finished:
            pairs = self._finished.pop(self._counted)
            self._counted += 1
            for name, findings in list(self._unsettled.items()):
                findings.add(pairs[name])
                if findings.is_settled:
                    del self._unsettled[name]
        if not self._unsettled:
            self.stop("")

    async def _try_conversation(self, samples: Sequence[Sample], on_progress: Callable[[], object]) -> _Pairs:
        pairs: _Pairs = defaultdict(list)
        failures, is_affordable = 0, True
        for sample in samples:
            try:
                failures += await self._try_sample(sample, pairs, is_last=sample is samples[-1])
            except OutOfMoney as error:
                self.dollars_needed = min(self.dollars_needed or error.needed, error.needed)
                is_affordable = False
                break
            except TrialStopped:
                break
            on_progress()
            if failures >= _MAX_FAILURES_PER_CONVERSATION and not any(pairs.values()):
                break
        self._unaffordable_in_a_row = 0 if is_affordable else self._unaffordable_in_a_row + 1
        if self._unaffordable_in_a_row >= _MAX_UNAFFORDABLE_IN_A_ROW:
            self.stop(BUDGET)
        if any(pairs.values()):
            self._failed_in_a_row = 0
        elif failures:
            self._failed_in_a_row += 1
        if self._failed_in_a_row >= _MAX_FAILED_IN_A_ROW:
            self.stop(ERRORS)
        return pairs

    async def _try_sample(self, sample: Sample, pairs: _Pairs, *, is_last: bool) -> int:
        """Add a sample's pairs to `pairs`, and return how many could not be made.

        The original is asked twice in a row, so that the second call reads the first one's cache. The views follow.
        """
        policies = [each.policy for name, each in self._unsettled.items() if name in sample.changes]
        if not policies:
            return 0
        request = self.request_of(sample)
        transcript, original = request.transcript, request.original()
        messages = original.report.before
        writer = self._writer_for(transcript)
        reader = ActionReader(transcript.api_format, "\n".join([*instructions(transcript), *map(shown, messages)]))

        def next_question(policy: str | None, rewritten: Rewritten) -> Question:
            # Two requests may have the same view. Without the label, one answer to both would be counted twice.
            question = writer.from_request(rewritten).labelled(sample.digest.hex())
            return self._breakpoints.added_to(question, will_be_reused=policy is None or not is_last)

        question = next_question(None, original)
        first = await self._ask(question, reader, "the original")
        second = await self._ask(question.labelled("again"), reader, "the original")
        if first.has_failed and second.has_failed:
            return 1

        judge = Judge(self._judge, writer, self.client, shown(messages[-1])) if self._judge else None
        failures = 0
        for policy in policies:
            view = request.under(policy)
            on_view = await self._ask(next_question(policy.name, view), reader, f"the view of {policy.name}")
            try:
                pair = await compare(sample, transcript.source, view.report, (first, second), on_view, judge)
            except CallFailed as error:
                self._note_failure("the judge", error)
                failures += 1
            else:
                pairs[policy.name].append(pair)
        return failures

    async def _ask(self, question: Question, reader: ActionReader, about: str) -> ModelAction:
        """Return what the model did, which may be to fail. Raises OutOfMoney or TrialStopped."""
        try:
            return reader.action_in(await self.client.ask(question))
        except CallFailed as error:
            self._note_failure(about, error)
            return ModelAction(f"(failed: {error})", has_failed=True)

    def _note_failure(self, about: str, error: CallFailed) -> None:
        """Count an error by its cause. Raises TrialStopped if every other call would fail in the same way."""
        self.errors[f"{about}: {error}"] += 1
        if error.is_lasting:
            self.lasting_error = str(error)
            self.stop(ERRORS)
            raise TrialStopped
