"""Splits the bill for sending everything by the parts of the prompt. Each part is priced as cached or not."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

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


@dataclass
class SpendingPart:
    """One part of the bill. The fields are named in the JSON report."""

    part: str
    tool: str | None  # the tool, if the part is its results
    share: float  # of the warm bill


class Spending:
    def __init__(self, bill: Bill) -> None:
        self._bill = bill
        self._tokens: dict[tuple[str, str | None], dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._defined: Counter[str] = Counter()  # the characters of each tool's definition, over all requests
        self._called: set[str] = set()
        self._has_replies = False

    def add_tools(self, transcript: Transcript, whole: Report, requests: int) -> None:
        """Note which tools a conversation defines for the client to run, and which it calls."""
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
        for part, tool, size in _parts_of(report, unseen_tokens):
            read = min(size, cached)
            cached -= read
            self._tokens[part, tool][report.model] += read * read_price + (size - read) * other_price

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


def _parts_of(report: Report, unseen_tokens: int) -> Iterator[tuple[str, str | None, float]]:
    """Yield each part of the prompt in order, with its tool and its tokens."""
    params = report.prompt.params
    unseen_tokens = min(unseen_tokens, params.system.tokens)
    yield TOOLS, None, params.tools.tokens
    yield UNSEEN, None, unseen_tokens
    yield SYSTEM, None, params.system.tokens - unseen_tokens
    yield REST, None, params.fixed_tokens - params.tools.tokens - params.system.tokens
    for entry in report.view.history if report.view else ():
        message = entry.original
        tools = [call.name for call in entry.processed.calls]
        if not tools:
            yield SYSTEM if message.role in SYSTEM_ROLES else REST, None, message.tokens
        elif len(set(tools)) == 1 or len(tools) != len(message.results):
            yield RESULTS, tools[0], message.tokens
        else:  # The results of several tools share the message's tokens by their lengths.
            texts = message.texts
            sizes = [1 + sum(map(len, texts[result.start : result.end])) for result in message.results]
            for tool, size in zip(tools, sizes, strict=True):
                yield RESULTS, tool, message.tokens * size / sum(sizes)
