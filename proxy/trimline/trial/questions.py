"""The requests that a trial sends. Each asks for one turn, no stream and no storing, within a limit on its cost."""

import hashlib
from typing import NamedTuple

from trimline.engine.sending import Rewritten
from trimline.model_table import listing_of
from trimline.policy.schema import Models, Upstream
from trimline.pricing.models import Model, model_named
from trimline.pricing.otherwise import MOST_SCALE
from trimline.replay.transcript import Transcript
from trimline.text import exact_json
from trimline.wire.body import parse
from trimline.wire.dialects import Dialect
from trimline.wire.dialects.answers import Usage
from trimline.wire.dialects.messages import BETA_HEADER
from trimline.wire.dialects.parts import Json, as_text, inner
from trimline.wire.marking import with_marks
from trimline.wire.marks import CACHE_CONTROL, SYSTEM, TOOLS, Mark, Place, take_marks_off
from trimline.wire.message import SYSTEM_ROLES
from trimline.wire.routing import routing_of

_FRAMING = 1000  # tokens that a provider may add around a prompt, above all for its tools
_LONG_PROMPT, _LONG_PRICE = 200_000, 2  # beyond those tokens, an unlisted model may cost that many times as much
_REGIONAL_PRICE = 1.1  # times the usual one
_UNKNOWN_WINDOW = 200_000


class Question(NamedTuple):
    upstream: Upstream
    dialect: Dialect
    fields: Json  # its history among them
    headers: dict[bytes, bytes]
    model: Model
    most: Usage  # that it can use
    key: str  # the same in every run, wherever the cache marks stand

    @property
    def history(self) -> list[Json]:
        history: list[Json] = self.fields[self.dialect.history_field]
        return history

    @property
    def most_dollars(self) -> float:
        return self.dollars_for(self.most)

    @property
    def reply_dollars(self) -> float:
        """The part of `most_dollars` that is for the reply."""
        return self.most_dollars - self.dollars_for(self.most._replace(completion=0))

    def dollars_for(self, usage: Usage) -> float:
        """Return the cost of this usage, at the prices of its length and its region."""
        region = _REGIONAL_PRICE if self.fields.get("inference_geo") not in (None, "global") else 1
        return region * cost_of_call(as_text(self.fields["model"]), self.model, usage)

    def apart(self, label: str) -> "Question":
        """The same, with an answer of its own."""
        return self._replace(key=f"{self.key} {label}")


def cost_of_call(name: str, model: Model, usage: Usage) -> float:
    """Return the dollars of one call. Many models cost several times as much once the prompt passes some length."""
    assert model.rates
    usual, actual = (listing_of(model.same_as or name, tokens) for tokens in (1, max(usage.prompt, 1)))
    for_input = for_output = _LONG_PRICE if usage.prompt > _LONG_PROMPT else 1.0
    if usual.input and actual.input and usual.output and actual.output:
        for_input, for_output = actual.input / usual.input, actual.output / usual.output
    return for_input * model.rates.of_prompt(usage) + for_output * model.rates.output * usage.completion


class Questions:
    """Writes the questions about one logged record. Each carries the fields that say where its text may go."""

    def __init__(self, upstream: Upstream, transcript: Transcript, models: Models, most_reply: int) -> None:
        self.dialect, self._betas = transcript.dialect, [beta.encode() for beta in transcript.betas]
        self._routing = routing_of(transcript.fields)
        self._upstream, self._models, self._most_reply = upstream, models, most_reply

    def of_request(self, rewritten: Rewritten) -> Question:
        """Only what shapes the answer is sent. A `seed` would make the two answers to the original agree."""
        dialect, report = self.dialect, rewritten.report
        sent = ("model", "thinking", dialect.history_field, dialect.system_field, *dialect.tool_fields)
        kept = (*sent, *dialect.answer_fields, *dialect.reply_fields)
        fields = {name: value for name, value in parse(rewritten.body, 0).items() if name in kept}
        has_attachments = any(message.attachments for message in report.before)
        question = self.of_fields(fields, None if has_attachments else report.tokens_after)
        betas = dict.fromkeys(filter(None, [*self._betas, report.headers.get(BETA_HEADER)]))
        return question._replace(headers={BETA_HEADER: b",".join(betas)} if betas else {})

    def of_fields(self, fields: Json, tokens: int | None) -> Question:
        """`tokens` is our count of its prompt, unless that holds something that we cannot count."""
        name = as_text(fields["model"])
        model = model_named(name, self._models)
        if model.needs_marks:
            take_marks_off(list(fields.values()))
        field, reply = self._reply_limit(fields, name)
        fields = {key: value for key, value in fields.items() if key not in self.dialect.reply_fields}
        fields |= {field: reply, **self.dialect.unstored, **self._routing}
        body = exact_json.encode(fields)

        prompt = model.window or _UNKNOWN_WINDOW
        if tokens is not None:  # no token is shorter than a byte
            prompt = min(len(body), round(MOST_SCALE * tokens)) + _FRAMING
        key = hashlib.sha256(f"{self._upstream.url} {self.dialect.name} ".encode() + body).hexdigest()
        return Question(self._upstream, self.dialect, fields, {}, model, Usage(prompt, 0, reply, prompt), key)

    def _reply_limit(self, fields: Json, model: str) -> tuple[str, int]:
        """With its field. OpenAI's newer models refuse the older one, and other servers ignore the newer."""
        names = self.dialect.reply_fields
        most = self._most_reply + _count(inner(fields, "thinking").get("budget_tokens"))
        if own := next((name for name in names if _count(fields.get(name))), None):
            return own, min(_count(fields[own]), most)
        return names[0] if listing_of(model).maker == "openai" else names[-1], most


def marked(question: Question, earlier: Question | None, *, comes_again: bool) -> Question:
    """Claude caches only up to a mark: at the head, where the `earlier` one ended, and at an end that `comes_again`."""
    dialect, history = question.dialect, question.history
    if not (question.model.needs_marks and CACHE_CONTROL in dialect.mark_kinds):
        return question
    opening = next((index for index, item in enumerate(history) if item.get("role") not in SYSTEM_ROLES), 0)
    places = [Place(SYSTEM) if question.fields.get(dialect.system_field or "") else Place(TOOLS)]
    if opening:
        places = [Place(opening - 1)]
    if earlier and history[: len(earlier.history)] == earlier.history:
        places.append(Place(len(earlier.history) - 1))
    if comes_again:
        places.append(Place(len(history) - 1))
    body = dialect.split(exact_json.encode(question.fields))
    marks = dict.fromkeys(places, Mark(CACHE_CONTROL))
    messages, changed = with_marks(body, list(map(bytes, body.items)), marks, dialect, on_results=False)
    return question._replace(fields=parse(dialect.written(body, messages, changed), 0))


def _count(value: object) -> int:
    digits = as_text(value)[:9]
    return int(digits) if digits.isdecimal() else 0
