"""Rebuilds the requests that a transcript stands for, in the client's own API format.

The engine first reads the whole transcript with nothing changed. That report is called `whole`. Each request is then
some number of its first messages, and that number is called the request's `end`.
"""

import functools
from collections.abc import Iterable, Sequence
from itertools import accumulate

from trimline.config.schema import Policy
from trimline.engine import Destination, Engine, Rewritten
from trimline.engine.report import Report
from trimline.engine.request import Rebuilt, RewriteRequest
from trimline.formats import MESSAGES
from trimline.formats.agents import AGENTS
from trimline.formats.body import BadRequest, Body, Item
from trimline.formats.breakpoints import breakpoint_fields
from trimline.formats.message import Message, answered_requests
from trimline.formats.parts import as_text, is_text, objects_among
from trimline.prompt_cache.tracker import PrefixTracker
from trimline.replay.transcript import BadLine, LoggedReply, Transcript
from trimline.text import exact_json
from trimline.text.tokens import TokenCounter
from trimline.transforms.view import View

EVERYTHING = Policy("send everything", add_cache_marks=False)
MAX_OPENING_TOKENS = 1000  # Histories that have no more in common may only have had the same greeting or menu.

_FILLER = "the "
_FILLER_SAMPLE_WORDS = 1000
_MAX_UNSEEN_TOKENS = 10**6
_MIN_SCALE, _MAX_SCALE = 1, 2  # the provider's tokens for each token that we count
_MIN_GROWTH_TOKENS = 2000  # A conversation must grow this much before the scale can be measured.


class LoggedRequests:
    """The requests of one transcript."""

    def __init__(self, engine: Engine, transcript: Transcript, whole: Report, rebuilt: Rebuilt) -> None:
        self.transcript, self.whole = transcript, whole
        self._items, self._among_policies = rebuilt.body.items, rebuilt.among_policies
        self._item_ends = list(accumulate(map(len, transcript.api_format.group(self._items))))
        self._last_marked = max([index for index, each in enumerate(whole.before) if each.breakpoints], default=-1)
        self.replies = _replies_by_end(transcript, whole.before)
        self._engine = engine
        self._reported = {end: reply.usage.prompt for end, reply in self.replies.items() if reply.usage}
        # Claude's long window is asked for in a header, which no log keeps. A large prompt shows that it was sent.
        largest = max(self._reported.values(), default=0)
        self._has_long_window = bool(whole.model_window and largest > whole.model_window)

    def body(self, end: int) -> Body:
        """Return the body of one request.

        A client moves its last cache breakpoint along as the conversation grows. So a request that ends before that
        breakpoint gets one on its own last message.
        """
        api_format, last = self.transcript.api_format, self.whole.before[end - 1]
        items = self._items[: self._item_ends[end - 1]]
        if self._last_marked >= end and not last.breakpoints:
            raw = api_format.with_breakpoint(last.raw, self.whole.before[self._last_marked].raw)
            if raw is not last.raw:
                items[self._item_ends[end - 2] if end > 1 else 0 :] = [Item(raw)]
        empty = self._empty_body
        data = empty.with_history(items)
        return Body(data, empty.start, empty.end + len(data) - len(empty.data), empty.fields, items)

    def rewrite(self, body: Body, policy: Policy) -> Rewritten:
        return self._rewrite(Rebuilt(body, self._among_policies), policy, None)

    def report_on(
        self, body: Body, policy: Policy, prefixes: PrefixTracker | None = None, previous: Report | None = None
    ) -> Report:
        """Return only the report. `previous` is that on an earlier request of this transcript under this policy."""
        earlier = previous.view.conversation if previous and previous.view else None
        return self._rewrite(Rebuilt(body, self._among_policies, earlier, needs_body=False), policy, prefixes).report

    def decisions(self, body: Body, policy: Policy) -> View:
        """Return what a policy decides for a request and for all earlier ones."""
        rebuilt, api_format = Rebuilt(body, self._among_policies), self.transcript.api_format
        return self._engine.decide(
            RewriteRequest(body.data, policy, "enforce", api_format, self._destination(None), False, rebuilt=rebuilt)
        )

    def _rewrite(self, rebuilt: Rebuilt, policy: Policy, prefixes: PrefixTracker | None) -> Rewritten:
        api_format, destination = self.transcript.api_format, self._destination(prefixes)
        return self._engine.rewrite(rebuilt.body.data, policy, "enforce", api_format, destination, rebuilt=rebuilt)

    def _destination(self, prefixes: PrefixTracker | None) -> Destination:
        return Destination(prefixes, has_long_window=self._has_long_window, agent=AGENTS.get(self.transcript.agent))

    @functools.cached_property
    def _empty_body(self) -> Body:
        return self.transcript.api_format.split(_body(self.transcript, []))

    def continues(self, earlier: "LoggedRequests") -> bool:
        """Return whether this history begins with the other, wherever their cache breakpoints are."""
        digests = [message.digest for message in earlier.whole.before]
        return digests == [message.digest for message in self.whole.before[: len(digests)]]

    def add_unseen_prompt(self, counter: TokenCounter) -> None:
        """Add filler in place of the tools and the system prompt, if this is an agent's session file, which lacks them.

        A policy then decides, and is billed, as it would be on the real request.
        """
        transcript = self.transcript
        field = transcript.api_format.system_field
        tokens = self._unseen_tokens()
        if not (field and tokens):
            return
        text = _FILLER * (tokens * _FILLER_SAMPLE_WORDS // counter.count(_FILLER * _FILLER_SAMPLE_WORDS))
        text = f"{tokens}\n{text}"  # Prompts of different sizes are not known to begin alike.
        if transcript.api_format is MESSAGES:  # Claude Code gives it the same cache breakpoint as the request's end.
            system: object = [{"type": "text", "text": text, **breakpoint_fields(transcript.fields)}]
        else:
            system = f"{text}\n{as_text(transcript.fields.get(field))}"
        self.transcript = transcript._replace(fields=transcript.fields | {field: system}, unseen_tokens=tokens)

    def _unseen_tokens(self) -> int:
        """Return how many more tokens the provider reported for the first request than the log shows.

        The provider counts differently. Its count is converted to ours by comparing how much both grew later.
        """
        whole, reported = self.whole, self._reported
        if not (self.transcript.replies and whole.params and reported):
            return 0
        seen = list(accumulate([message.tokens for message in whole.before], initial=whole.params.fixed_tokens))
        first, last = min(reported), max(reported)
        scale = 1.0
        if seen[last] - seen[first] > _MIN_GROWTH_TOKENS:
            scale = (reported[last] - reported[first]) / (seen[last] - seen[first])
        scale = min(max(scale, _MIN_SCALE), _MAX_SCALE)
        return min(max(round(reported[first] / scale) - seen[first], 0), _MAX_UNSEEN_TOKENS)


def read_requests(engine: Engine, transcript: Transcript, policy: Policy = EVERYTHING) -> LoggedRequests | BadLine:
    """Return the transcript's requests, or the reason why the proxy could not read them."""
    try:
        rebuilt = Rebuilt(transcript.api_format.split(whole_body(transcript)), {})
        whole = engine.rewrite(rebuilt.body.data, policy, api_format=transcript.api_format, rebuilt=rebuilt).report
    except BadRequest as error:
        return BadLine(transcript.source, str(error))
    if whole.before:
        return LoggedRequests(engine, transcript, whole, rebuilt)
    cause = "a message's content or tool call has an unknown shape"
    if "provider_state" in whole.reasons:
        cause = "an item refers to one that the provider stores"
    return BadLine(transcript.source, f"{cause}, so the proxy would forward the request unread")


def request_ends(messages: Sequence[Message]) -> list[int]:
    """Return the end of each request: one before each reply, and a last one unless the assistant spoke last."""
    roles = [message.role for message in messages]
    first = roles.index("user") if "user" in roles else 0
    ends = sorted(end for end in answered_requests(messages) if end > first)
    if not ends or roles[-1] != "assistant":
        ends.append(len(roles))
    return ends


def _replies_by_end(transcript: Transcript, messages: Sequence[Message]) -> dict[int, LoggedReply]:
    """Return the end of each request that the transcript stands for, in order, with its reply."""
    replies = transcript.replies
    if replies is not None:
        ends = [index for index, message in enumerate(messages) if message.role == "assistant"]
        return {end: replies[number] for number, end in enumerate(ends) if number in replies and end}
    if transcript.single:
        return {request_ends(messages)[-1]: LoggedReply(transcript.time, transcript.usage)}
    return dict.fromkeys(request_ends(messages), LoggedReply())


def whole_body(transcript: Transcript) -> bytes:
    return _body(transcript, map(exact_json.encode, transcript.messages))


def _body(transcript: Transcript, raws: Iterable[bytes]) -> bytes:
    empty = exact_json.encode(transcript.fields | {transcript.api_format.history_field: []})
    return b"".join((empty[:-2], b",".join(raws), b"]}"))


def instructions(transcript: Transcript) -> list[str]:
    """Return the parts of the system prompt, if the API has a field for it. Filler is left out."""
    system = transcript.fields.get(transcript.api_format.system_field or "")
    if not system or transcript.unseen_tokens:
        return []
    if isinstance(system, list):
        return [part["text"] if is_text(part) else "" for part in objects_among(system)]
    return [as_text(system)]
