"""A request, read as far as its envelope. The short way and the fold both start here."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trimline.cache import ByteCache
from trimline.engine.premises import premises_for
from trimline.engine.report import Report
from trimline.engine.request import Request
from trimline.engine.window import window_for
from trimline.fold.conversations import Conversations
from trimline.fold.entry import History
from trimline.fold.premises import Premises
from trimline.fold.work import Work
from trimline.pricing.models import model_named
from trimline.steps.documents.marked import marked_in
from trimline.text.tokens import Tokenizers
from trimline.wire.body import Body
from trimline.wire.marks import Mark
from trimline.wire.message import Message


class Worker(NamedTuple):
    """What all requests share."""

    tokenizers: Tokenizers
    cache: ByteCache
    conversations: Conversations


class Reading:
    def __init__(self, request: Request, body: Body, worker: Worker, allowance: float) -> None:
        """Raises BadRequest or UnknownShape."""
        self.policy, self.dialect = request.policy_in_effect, request.dialect
        self.body = body
        model = self.dialect.model(body.fields)
        same_as = model_named(model, self.policy.models).same_as
        counter = worker.tokenizers.for_model(same_as or model)
        self.work = Work(self.policy, self.dialect, counter, worker.cache, allowance)
        self.envelope = self.dialect.envelope(body, same_as or model, self.work, pins_system=self.policy.pin_system)
        if same_as:  # the request follows the real model's rules, but is priced and reported under its own name
            self.envelope = replace(self.envelope, model=model)
        if model in request.destination.binding_thinking:
            self.envelope = replace(self.envelope, stale_thinking=self.dialect.stale_thinking(body.fields, "claude"))
        self.items = body.items[len(self.envelope.opening) :]  # of the history, after its opening
        if self.policy.select.keep_documents:
            self.work.marked = marked_in(body, self.dialect)
        self.window = window_for(self.policy, self.envelope, request.destination)
        self._destination = request.destination
        self._adds_marks = request.seen is not None

    def recognise(self, history: History) -> None:
        """A refusal may have shown this conversation a window of its own."""
        conversations = (entry.digest.hex() for entry in reversed(history))
        if (own := self._destination.with_own_window(self.envelope.model, conversations)) is not self._destination:
            self.window = window_for(self.policy, self.envelope, own)

    def premises(self, marks: list[Mark]) -> Premises:
        """`marks` are those of the messages after the opening."""
        return premises_for(self.policy, self.dialect, self.envelope, self.window, marks, adds=self._adds_marks)

    def report(self, messages: Sequence[Message], tokens: int, premises: Premises) -> Report:
        """As if nothing changed in these `messages`, of which those after the opening take `tokens`."""
        tokens += self.envelope.fixed_tokens + premises.opening
        return Report(
            self.policy.name,
            tokenizer=self.work.counter.name,
            model=self.envelope.model,
            tokens_before=tokens,
            tokens_after=tokens,
            envelope=self.envelope,
            before=messages,
            window=self.window,
            premises=premises,
        )
