"""Splits the bill for sending everything by the parts of the prompt. Each part is priced as cached or not."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain

from trimline.conversation.entry import Entry
from trimline.engine.report import Report
from trimline.formats.message import SYSTEM_ROLES
from trimline.formats.parts import is_loaded
from trimline.formats.prefix_edits import tool_name
from trimline.formats.provider_state import tools_in
from trimline.replay.bill import Bill, BilledRequest
from trimline.replay.transcript import Transcript
from trimline.text import exact_json

SYSTEM, TOOLS, UNSEEN, RESULTS, REST = "system_prompt", "tools", "unseen", "results", "rest"
_CLIENT_TOOL_TYPES = (None, "function", "custom")  # The provider runs any other type, so a history shows no call of it.

_Part = tuple[str, str | None]  # a part of the bill, with the tool if it is that tool's results


@dataclass
class SpendingPart:
    """One part of the bill. The fields are named in the JSON report."""

    part: str
    tool: str | None  # the tool, if the part is its results
    share: float  # of the warm bill


class Spending:
    def __init__(self, bill: Bill) -> None:
        self._bill = bill
        self._tokens: dict[_Part, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._defined: Counter[str] = Counter()  # the characters of each tool's definition, over all requests
        self._called: set[str] = set()
        self._has_replies = False
        self._history_tokens: dict[_Part, float] = defaultdict(float)  # of the current transcript's latest request
        self._counted_messages = 0

    def begin(self, transcript: Transcript, whole: Report, requests: int) -> None:
        """Note which tools a transcript defines for the client to run, and which it calls. Its requests follow."""
        self._history_tokens.clear()
        self._counted_messages = 0
        for tool in tools_in(transcript.fields, (), transcript.api_format):
            name = tool_name(tool)
            if name and tool.get("type") in _CLIENT_TOOL_TYPES and is_loaded(tool):
                self._defined[name] += requests * len(exact_json.dumps(tool))
        for message in whole.before:
            self._called.update(call.name for call in message.calls)
            self._has_replies |= message.role == "assistant"

    def add_request(self, report: Report, billed: BilledRequest, unseen_tokens: int) -> None:
        usage, tokens = billed.usage, billed.lookup.tokens
        cached = tokens * min(usage.cached / usage.prompt, 1)  # in tokens as we count them
        cost_of_reads = billed.uncached_price * billed.lookup.pricing.read * usage.cached / usage.prompt
        read_price = cost_of_reads / cached if cached else 0
        other_price = (billed.price_of(usage) - cost_of_reads) / (tokens - cached) if tokens > cached else 0
        head = _parts_of_the_head(report, unseen_tokens)
        history = report.view.history if report.view else ()
        for entry in history[self._counted_messages :]:
            for part, size in _parts_of(entry):
                self._history_tokens[part] += size
        self._counted_messages = len(history)

        # All of it is priced as read, and then its end once more for what was not.
        for part, size in (*head, *self._history_tokens.items()):
            self._tokens[part][report.model] += size * read_price
        uncached = tokens - cached
        from_the_end = chain.from_iterable(reversed(_parts_of(entry)) for entry in reversed(history))
        for part, size in chain(from_the_end, reversed(head)):
            if uncached <= 0:
                break
            self._tokens[part][report.model] += min(size, uncached) * (other_price - read_price)
            uncached -= size

    def parts(self) -> list[SpendingPart]:
        """Return the parts that cost anything, the most expensive first."""
        parts = [SpendingPart(*key, self._bill.share_of(tokens)) for key, tokens in self._tokens.items()]
        return sorted([part for part in parts if part.share], key=lambda part: -part.share)

    def never_called(self) -> dict[str, float]:
        """Return each tool that was never called, with its share of all the definitions, the largest first."""
        if not self._has_replies:  # A log of first requests cannot show any call.
            return {}
        total = self._defined.total()
        return {name: size / total for name, size in self._defined.most_common() if name not in self._called}


def _parts_of_the_head(report: Report, unseen_tokens: int) -> list[tuple[_Part, float]]:
    """Return the parts of a prompt that come before its history, in order, with their tokens."""
    assert report.params
    params = report.params
    unseen_tokens = min(unseen_tokens, params.system.tokens)
    return [
        ((TOOLS, None), params.tools.tokens),
        ((UNSEEN, None), unseen_tokens),
        ((SYSTEM, None), params.system.tokens - unseen_tokens),
        ((REST, None), params.fixed_tokens - params.tools.tokens - params.system.tokens),
    ]


def _parts_of(entry: Entry) -> list[tuple[_Part, float]]:
    message = entry.original
    tools = [call.name for call in entry.processed.calls]
    if not tools:
        return [((SYSTEM if message.role in SYSTEM_ROLES else REST, None), message.tokens)]
    if len(set(tools)) == 1 or len(tools) != len(message.results):
        return [((RESULTS, tools[0]), message.tokens)]
    texts = message.texts  # The results of several tools share the message's tokens by their lengths.
    sizes = [1 + sum(map(len, texts[result.start : result.end])) for result in message.results]
    return [((RESULTS, tool), message.tokens * size / sum(sizes)) for tool, size in zip(tools, sizes, strict=True)]
