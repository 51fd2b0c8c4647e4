"""Writes the requests that a trial sends.

Each asks for one turn, without streaming and without being stored, and has a known maximum cost. Each also carries the
logged fields that restrict where its text may be processed.
"""

import hashlib
from typing import NamedTuple

from trimline.config.schema import Models, Policy, Upstream
from trimline.engine import Destination, Engine, Rewritten
from trimline.formats import ApiFormat
from trimline.formats.answers import Usage
from trimline.formats.body import parse
from trimline.formats.breakpoints import remove_breakpoints
from trimline.formats.messages import BETA_HEADER
from trimline.formats.params import routing_of
from trimline.formats.parts import Json, as_text, inner
from trimline.model_table import listing_of
from trimline.pricing.models import Model, model_named
from trimline.pricing.tariff import REGIONAL, Tariff
from trimline.prompt_cache.baseline import MAX_TOKEN_RATIO
from trimline.prompt_cache.tracker import PrefixTracker
from trimline.replay.transcript import Transcript
from trimline.text import exact_json

_FRAMING_TOKENS = 1000  # A provider may add these around a prompt, mostly for its tools.
_UNKNOWN_WINDOW_TOKENS = 200_000
_LONG_PROMPT_TOKENS = 200_000  # Beyond this, a model that is not in the price table may cost more, by the next factor.
_LONG_PROMPT_FACTOR = 2


class Question(NamedTuple):
    upstream: Upstream
    api_format: ApiFormat
    fields: Json  # the whole body, including the history
    headers: dict[bytes, bytes]
    model: Model
    max_usage: Usage
    key: str  # identifies its answer in the journal. It is the same in every run, wherever the breakpoints are.

    @property
    def max_dollars(self) -> float:
        return self.dollars_for(self.max_usage)

    @property
    def max_reply_dollars(self) -> float:
        return self.max_dollars - self.dollars_for(self.max_usage._replace(completion=0))

    def dollars_for(self, usage: Usage) -> float:
        """Return the cost of this usage, at the prices for its length, its service tier and its region."""
        if self.fields.get("inference_geo") not in (None, "global"):
            usage = usage._replace(terms=(*usage.terms, REGIONAL))
        return cost_of_call(self.model, usage._replace(stated_usd=0))

    def labelled(self, label: str) -> "Question":
        """Return the same question under another key, so that it gets an answer of its own."""
        return self._replace(key=f"{self.key} {label}")


def cost_of_call(model: Model, usage: Usage) -> float:
    """Return the dollars of one call. A model that the price table lacks may have a higher price for a long prompt."""
    may_cost_more = usage.prompt > _LONG_PROMPT_TOKENS and not listing_of(model.name).input
    return Tariff(model, usage).of_call(usage) * (_LONG_PROMPT_FACTOR if may_cost_more else 1)


class QuestionWriter:
    """Writes the questions about one logged record."""

    def __init__(self, upstream: Upstream, transcript: Transcript, models: Models, max_reply_tokens: int) -> None:
        self.api_format = transcript.api_format
        self._betas = [beta.encode() for beta in transcript.betas]
        self._routing = routing_of(transcript.fields)
        self._upstream, self._models, self._max_reply_tokens = upstream, models, max_reply_tokens

    def from_request(self, rewritten: Rewritten) -> Question:
        """Keep only the fields that shape the answer. A `seed` would make the two answers to the original agree."""
        api_format, report = self.api_format, rewritten.report
        kept = {"model", "thinking", api_format.history_field, api_format.system_field}
        kept.update(api_format.tool_fields, api_format.answer_fields, api_format.reply_fields)
        fields = {name: value for name, value in parse(rewritten.body, 0).items() if name in kept}
        has_attachments = any(message.attachments for message in report.before)
        question = self.from_fields(fields, None if has_attachments else report.tokens_after)
        if betas := dict.fromkeys(filter(None, [*self._betas, report.headers.get(BETA_HEADER)])):
            question.headers[BETA_HEADER] = b",".join(betas)
        return question

    def from_fields(self, fields: Json, tokens: int | None) -> Question:
        """Write a question. `tokens` is our count of its prompt, or None if it holds something that we cannot count."""
        name = as_text(fields["model"])
        model = model_named(name, self._models)
        if model.needs_breakpoints:
            remove_breakpoints(list(fields.values()))
        limit_field, reply = self._reply_limit(fields, name)
        fields = {key: value for key, value in fields.items() if key not in self.api_format.reply_fields}
        fields |= {limit_field: reply, **self.api_format.unstored, **self._routing}
        body = exact_json.encode(fields)

        prompt = model.window or _UNKNOWN_WINDOW_TOKENS
        if tokens is not None:  # No token is shorter than a byte.
            prompt = min(len(body), round(MAX_TOKEN_RATIO * tokens)) + _FRAMING_TOKENS
        key = hashlib.sha256(f"{self._upstream.url} {self.api_format.name} ".encode() + body).hexdigest()
        return Question(self._upstream, self.api_format, fields, {}, model, Usage(prompt, 0, reply, prompt), key)

    def _reply_limit(self, fields: Json, model: str) -> tuple[str, int]:
        """Return the field that limits the reply, and its value."""
        names = self.api_format.reply_fields
        limit = self._max_reply_tokens + _as_count(inner(fields, "thinking").get("budget_tokens"))
        for name in names:
            if own := _as_count(fields.get(name)):
                return name, min(own, limit)
        # OpenAI's newer models reject the older field, and other servers ignore the newer one.
        return names[0] if listing_of(model).maker == "openai" else names[-1], limit


def _as_count(value: object) -> int:
    digits = as_text(value)[:9]
    return int(digits) if digits.isdecimal() else 0


class Breakpoints:
    """Adds the cache breakpoints that the proxy would add, except that a trial knows which prompts it will reuse."""

    def __init__(self, engine: Engine, models: Models) -> None:
        self._engine, self._policy = engine, Policy("trial", models)
        self._tracker = PrefixTracker()

    def added_to(self, question: Question, *, will_be_reused: bool) -> Question:
        if not question.model.needs_breakpoints:
            return question
        destination = Destination(self._tracker, end_will_be_read=will_be_reused)
        data = exact_json.encode(question.fields)
        body, report = self._engine.rewrite(data, self._policy, "enforce", question.api_format, destination)
        report.plan.remember(self._tracker)
        return question._replace(fields=parse(body, 0))
