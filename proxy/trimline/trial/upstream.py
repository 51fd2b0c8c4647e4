"""Sends questions to the team's own upstream: each only once, within the budget, and no faster than it allows.

A key from the configuration file is sent only to the URL that it stands beside in that file.
"""

import asyncio
import contextlib
import os
import random
import re
import time
from collections.abc import Callable
from dataclasses import replace

import httpx

from trimline.config.load import ConfigError
from trimline.config.schema import Config, Upstream
from trimline.formats import ApiFormat
from trimline.formats.addresses import provider_at
from trimline.formats.answers import usage_of
from trimline.formats.body import parse
from trimline.formats.breakpoints import remove_breakpoints
from trimline.formats.events import object_in
from trimline.formats.parts import Json
from trimline.formats.upstream_errors import INVALID, UpstreamError
from trimline.server.connections import Connections, failure
from trimline.server.errors import ProxyError
from trimline.server.outgoing import own_call
from trimline.text import exact_json
from trimline.trial.actions import CallFailed
from trimline.trial.budget import Budget
from trimline.trial.questions import Question

# An upstream that is Trimline would trim the original too, and a gateway's cache would give its first answer twice.
_HEADERS = {b"x-trimline-mode": b"off", b"cache-control": b"no-cache, no-store"}
_RATE_LIMITED = (429, 529)
_TIMED_OUT = (408, 499)
# These errors have the status of a rate limit or of a rejected key, but another request would pass.
_ABOUT_ONE_REQUEST = re.compile(r"request (?:is )?too large|flagged|moderation|fewer max_tokens")
_UNKNOWN_FIELD = "unknown (?:param|field|name)|unrecognized|extra inputs|only allowed|invalid type"
_NEVER_SENT = ("upstream_unreachable", "upstream_untrusted")
_MAX_TRIES, _MAX_RATE_LIMITED_TRIES = 3, 10
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.25, 60.0
_MAX_QUOTED_ERROR_CHARS, _MAX_SEARCHED_ERROR_CHARS = 160, 1000


class TrialStopped(Exception):
    """The run is ending, so no further call is made."""


def upstream_for(config: Config, team: str | None, url: str | None, api_format: ApiFormat) -> Upstream:
    """Return the upstream for a record, with its key. `url` comes from --upstream. Raises ConfigError."""
    upstream = config.upstream_of(config.teams.get(team or ""))
    if url:
        configured = [each for each in (upstream, config.upstream) if each.url.rstrip("/") == url.rstrip("/")]
        upstream = configured[0] if configured else upstream.without_secrets(url)
    if upstream.url == "echo":
        raise ConfigError("A trial needs a real model. Pass --upstream URL, or a --config whose upstream is not echo.")
    for value in (upstream.url, upstream.api_key or "", *upstream.headers.values()):
        if "${" in value:  # The file was read without its secrets, so that only this upstream's need to be set.
            name = value.partition("${")[2].partition("}")[0]
            raise ConfigError(f"The configured upstream needs the environment variable {name}, which is not set.")
    if upstream.has_provider_key:
        return upstream
    # The key is that of the API's provider, except that neither provider is ever sent the other's key.
    variable = f"{provider_at(upstream.url) or api_format.provider}_API_KEY".upper()
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{variable} contains a character that is not valid in an API key.")
    return replace(upstream, api_key=key or None)


class ModelClient:
    """Makes all the calls of one run."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.calls = 0  # those that were answered in this run
        self.stopping = asyncio.Event()
        self._connections = Connections()
        self._repairs: dict[tuple[str, str, object], list[str]] = {}  # those that each upstream, API and model needs
        self._paused_until = 0.0

    async def ask(self, question: Question) -> bytes:
        """Return the answer from the journal, or else pay for one. Raises CallFailed, OutOfMoney or TrialStopped."""
        if earlier := self.budget.reuse(question.key):
            self.budget.note_cost(question.max_dollars, _reported_cost(question, earlier.body) or 0)
            return earlier.body
        target = (question.upstream.url, question.api_format.name, question.fields["model"])
        repairs = self._repairs.setdefault(target, [])
        for attempt in range(1, _MAX_RATE_LIMITED_TRIES + 1):
            fields = question.fields
            for pattern in repairs:
                fields = _REPAIRS[pattern](fields)
            response = await self._paid_call(question, fields)
            if response.is_success:
                return response.content
            status, error = response.status_code, UpstreamError(response.content).words
            if status in INVALID and (repair := _repair_for(error, fields)):
                repairs.append(repair)
            elif _ABOUT_ONE_REQUEST.search(error) or not self._pause_for_retry(response, error, attempt):
                break
        is_wrong_url = status in (404, 405) and not self.calls
        is_about_the_account = status in (401, 402, 403, *_RATE_LIMITED) and not _ABOUT_ONE_REQUEST.search(error)
        cause = f"status {status}: {_without_secrets(error, question.upstream)}".rstrip(": ")
        raise CallFailed(cause, is_lasting=is_wrong_url or is_about_the_account)

    async def aclose(self) -> None:
        await self._connections.close()

    def _pause_for_retry(self, response: httpx.Response, error: str, attempt: int) -> bool:
        """Return whether to try again. If so, pause all calls, because they share the rate limit."""
        is_rate_limit = response.status_code in _RATE_LIMITED and "insufficient_quota" not in error
        if not (is_rate_limit or (response.is_server_error and attempt < _MAX_TRIES)):
            return False
        pause = _FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.uniform(1, 1.25)
        with contextlib.suppress(ValueError):
            pause = max(pause, float(response.headers.get("retry-after", 0)))
        self._paused_until = max(self._paused_until, time.monotonic() + min(pause, _MAX_PAUSE_SECONDS))
        return True

    async def _paid_call(self, question: Question, fields: Json) -> httpx.Response:
        """Make one call within the budget. If it reports no cost, it counts for the most that it can have cost."""
        while time.monotonic() < self._paused_until and not self.stopping.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.stopping.wait(), self._paused_until - time.monotonic())
        reservation = await self.budget.reserve(question.key, question.max_dollars, question.max_reply_dollars)
        if self.stopping.is_set():
            await self.budget.settle(reservation, None, 0)
            raise TrialStopped
        try:
            response = await self._send(question, fields)
        except ProxyError as error:
            was_sent = error.code not in _NEVER_SENT
            await self.budget.settle(reservation, None, None if was_sent else 0)
            raise CallFailed(error.message, is_lasting=not (was_sent or self.calls)) from None

        body = response.content
        cost = _reported_cost(question, body)
        if cost is None and not _may_be_billed(response):
            cost = 0
        # An error can come with the status 200. It is not stored, so that a later run asks again.
        parsed = object_in(body)
        is_stored = response.is_success and parsed and not parsed.get("error")
        await self.budget.settle(reservation, body if is_stored else None, cost)
        self.calls += response.is_success
        return response

    async def _send(self, question: Question, fields: Json) -> httpx.Response:
        body = exact_json.encode(fields)
        request = own_call(question.upstream, question.api_format, _HEADERS | question.headers, body)
        response = await self._connections.send(question.upstream, request)
        try:
            await response.aread()
        except Exception as error:
            raise failure(error) from error
        finally:
            await response.aclose()
        return response


def _repair_for(error: str, fields: Json) -> str | None:
    """Return the pattern of the first repair that the error asks for, and that would change the request."""
    for pattern, repair in _REPAIRS.items():
        if re.search(rf"\b{pattern}\b", error[:_MAX_SEARCHED_ERROR_CHARS], re.DOTALL) and repair(fields) != fields:
            return pattern
    return None


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def _with_newer_limit(fields: Json) -> Json:
    return {"max_completion_tokens" if name == "max_tokens" else name: value for name, value in fields.items()}


def _without_breakpoints(fields: Json) -> Json:
    copy: Json = parse(exact_json.encode(fields), 0)
    remove_breakpoints(list(copy.values()))
    return copy


# Some servers reject a field that a trial adds. Each repair is under a pattern for the words of that error.
_REPAIRS: dict[str, Callable[[Json], Json]] = {
    "store": lambda fields: _without(fields, "store"),
    "max_completion_tokens": _with_newer_limit,
    "cache_control": _without_breakpoints,
    # Logged tags may be a logger's own. An upstream that does not know the field cannot route by it.
    rf"(?=.*(?:{_UNKNOWN_FIELD})).*(?:tags|metadata)": lambda fields: _without(fields, "tags", "metadata"),
}


def _without_secrets(error: str, upstream: Upstream) -> str:
    """Return an error that is safe to show. Some upstreams quote the key that they reject."""
    for secret in filter(None, (upstream.api_key, *upstream.headers.values())):
        error = error.replace(secret.lower().removeprefix("bearer "), "…")
    return " ".join(error.split())[:_MAX_QUOTED_ERROR_CHARS]


def _may_be_billed(response: httpx.Response) -> bool:
    """Return whether the model may have run. A server or a gateway can fail or time out after it has."""
    if response.is_client_error:
        return response.status_code in _TIMED_OUT or UpstreamError(response.content).is_about_the_output
    return not (response.is_redirect or response.status_code in _RATE_LIMITED)


def _reported_cost(question: Question, answer: bytes) -> float | None:
    """Return the dollars that an answer's usage comes to, or the cost that the answer names if that is more."""
    usage = question.api_format.answers.usage([usage_of(object_in(answer)) or {}])
    return max(question.dollars_for(usage), usage.stated_usd) if usage.prompt else None
