"""Puts questions to the team's own upstream: once each, within the budget, and no faster than it allows."""

import asyncio
import contextlib
import random
import re
import time
from collections.abc import Callable

import httpx

from trimline.policy.teams import Refusal
from trimline.server.outgoing import own_call
from trimline.server.transports import Transports, failure
from trimline.text import exact_json
from trimline.trial.budget import Budget
from trimline.trial.journal import Answer, Journal
from trimline.trial.questions import Question
from trimline.wire.body import parse
from trimline.wire.dialects.parts import Json, as_text, inner
from trimline.wire.events import object_in
from trimline.wire.marks import take_marks_off
from trimline.wire.refusals import INVALID, is_about_the_output, words_of

# An upstream that is Trimline would trim the original too, and a gateway's cache would give its first answer twice.
_HEADERS = {b"x-trimline-mode": b"off", b"cache-control": b"no-cache, no-store"}
_TOO_MANY = (429, 529)
_TIMED_OUT = (408, 499)
# These come with the status of a rate limit or of a refused key, but another request would pass.
_OF_ONE_REQUEST = re.compile(r"request (?:is )?too large|flagged|moderation|fewer max_tokens")
_UNKNOWN_FIELD = "unknown (?:param|field|name)|unrecognized|extra inputs|only allowed|invalid type"
_TRIES, _TRIES_WHEN_TOO_MANY = 3, 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 60.0  # seconds
_NEVER_SENT = ("upstream_unreachable", "upstream_untrusted")
_LONGEST_CAUSE, _LONGEST_READ = 160, 1000  # characters of a refusal


class Failed(Exception):
    """With the cause. One that `is_lasting` would meet every other question too."""

    def __init__(self, cause: str, *, is_lasting: bool = False) -> None:
        super().__init__(cause)
        self.is_lasting = is_lasting


class Stopped(Exception):
    """The run is ending, so no further call is made."""


def _without_store(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if name != "store"}


def _with_newer_limit(fields: Json) -> Json:
    return {"max_completion_tokens" if name == "max_tokens" else name: value for name, value in fields.items()}


def _without_marks(fields: Json) -> Json:
    copy: Json = parse(exact_json.encode(fields), 0)
    take_marks_off(list(copy.values()))
    return copy


def _without_tags(fields: Json) -> Json:
    """Logged tags may be a logger's own. An upstream that does not know the field cannot route by it."""
    return {name: value for name, value in fields.items() if name not in ("tags", "metadata")}


# For what a trial adds and some servers refuse, by a pattern for the words of their refusal.
_CURES: dict[str, Callable[[Json], Json]] = {
    "store": _without_store,
    "max_completion_tokens": _with_newer_limit,
    "cache_control": _without_marks,
    rf"(?=.*(?:{_UNKNOWN_FIELD})).*(?:tags|metadata)": _without_tags,
}


class Upstreams:
    def __init__(self, budget: Budget, journal: Journal) -> None:
        self.calls = 0  # that were answered in this run
        self.stopping = asyncio.Event()
        self._budget, self._journal, self._transports = budget, journal, Transports()
        self._cures: dict[tuple[str, str, object], list[str]] = {}  # that each upstream, API and model needs
        self._quiet_until = 0.0

    async def answer(self, question: Question) -> Answer:
        """Raises Failed, OutOfMoney or Stopped."""
        if earlier := self._journal.reuse(question.key):
            self._budget.note_cost(question.most_dollars, _stated_cost(question, earlier.body) or 0)
            return earlier
        cures = self._cures.setdefault((question.upstream.url, question.dialect.name, question.fields["model"]), [])
        for attempt in range(1, _TRIES_WHEN_TOO_MANY + 1):
            fields = question.fields
            for word in cures:
                fields = _CURES[word](fields)
            response = await self._paid_call(question, fields)
            if response.is_success:
                return self._journal.answers[question.key]
            words = words_of(response.content)
            if response.status_code in INVALID and (cure := _cure_for(words, fields)):
                cures.append(cure)
            elif _OF_ONE_REQUEST.search(words) or not self._will_wait(response, words, attempt):
                break
        cause = f"status {response.status_code}: {self._without_secrets(words, question)}".rstrip(": ")
        is_misdirected = response.status_code in (404, 405) and not self.calls
        is_of_the_account = response.status_code in (401, 402, 403, *_TOO_MANY) and not _OF_ONE_REQUEST.search(words)
        raise Failed(cause, is_lasting=is_misdirected or is_of_the_account)

    async def aclose(self) -> None:
        await self._transports.close()

    def _will_wait(self, response: httpx.Response, words: str, attempt: int) -> bool:
        """All calls do, since they share the limit."""
        is_too_many = response.status_code in _TOO_MANY and "insufficient_quota" not in words
        if not (is_too_many or (response.is_server_error and attempt < _TRIES)):
            return False
        pause = _FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(1, 1.25)
        with contextlib.suppress(ValueError):
            pause = max(pause, float(response.headers.get("retry-after", 0)))
        self._quiet_until = max(self._quiet_until, time.monotonic() + min(pause, _LONGEST_PAUSE))
        return True

    async def _paid_call(self, question: Question, fields: Json) -> httpx.Response:
        """A call whose cost is not stated counts for the most that it can have cost."""
        while (pause := self._quiet_until - time.monotonic()) > 0 and not self.stopping.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.stopping.wait(), pause)
        reservation = await self._budget.reserve(question.key, question.most_dollars, question.reply_dollars)
        if self.stopping.is_set():
            await self._budget.settle(reservation, None, 0)
            raise Stopped
        try:
            response = await self._send(question, fields)
        except Refusal as error:
            was_sent = error.code not in _NEVER_SENT
            await self._budget.settle(reservation, None, None if was_sent else 0)
            raise Failed(error.message, is_lasting=not (was_sent or self.calls)) from None

        body = response.content
        cost = _stated_cost(question, body)
        if cost is None and not _may_be_billed(response):
            cost = 0
        is_kept = response.is_success and not _is_an_error(body)
        dollars = await self._budget.settle(reservation, body if is_kept else None, cost)
        if response.is_success:
            self._journal.answers[question.key] = Answer(body, dollars, self._journal.trial)
            self.calls += 1
        return response

    async def _send(self, question: Question, fields: Json) -> httpx.Response:
        request = own_call(question.upstream, question.dialect, _HEADERS | question.headers, exact_json.encode(fields))
        response = await self._transports.send(question.upstream, request)
        try:
            await response.aread()
        except Exception as error:
            raise failure(error) from error
        finally:
            await response.aclose()
        return response

    def _without_secrets(self, words: str, question: Question) -> str:
        """Some upstreams quote the key that they refuse."""
        for secret in filter(None, (question.upstream.api_key, *question.upstream.headers.values())):
            words = words.replace(secret.lower().removeprefix("bearer "), "…")
        return " ".join(words.split())[:_LONGEST_CAUSE]


def _cure_for(words: str, fields: Json) -> str | None:
    named = [word for word in _CURES if re.search(rf"\b{word}\b", words[:_LONGEST_READ], re.DOTALL)]
    return next((word for word in named if _CURES[word](fields) != fields), None)


def _may_be_billed(response: httpx.Response) -> bool:
    """Return whether the model may have run. A server or a gateway can fail or time out after it has."""
    if response.is_client_error:
        return response.status_code in _TIMED_OUT or is_about_the_output(response.content)
    return not (response.is_redirect or response.status_code in _TOO_MANY)


def _stated_cost(question: Question, answer: bytes) -> float | None:
    """Return the dollars that an answer's usage comes to, or the cost that it names if that is more."""
    stated = inner(object_in(answer), "usage")
    usage = question.dialect.answers.usage([stated])
    if not usage.prompt:
        return None
    named = stated.get("cost")
    return max(question.dollars_for(usage), float(as_text(named)) if type(named) in (int, exact_json.Number) else 0)


def _is_an_error(answer: bytes) -> bool:
    """Return whether an answer with the status 200 is no model's turn, so that a later run must ask again."""
    fields = object_in(answer)
    return not fields or bool(fields.get("error"))
