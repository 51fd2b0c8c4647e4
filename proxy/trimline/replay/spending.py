"""Where the money goes when everything is sent. Each part of a prompt pays for its own place in the cache."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from trimline.engine.report import Report
from trimline.fold.entry import Entry
from trimline.replay.bill import Bill, Billed
from trimline.replay.transcript import Transcript
from trimline.text import exact_json
from trimline.wire.dialects.parts import Json, as_text, inner
from trimline.wire.hosted import tools_in
from trimline.wire.message import SYSTEM_ROLES

SYSTEM, TOOLS, UNSEEN, RESULTS, REST = "system_prompt", "tools", "unseen", "results", "rest"
_OWN_TOOLS = (None, "function", "custom")  # the provider runs any other type, and a history shows no call of it


class Part(NamedTuple):
    part: str
    tool: str | None  # whose results they are
    share: float  # of the warm bill


class Spending:
    def __init__(self) -> None:
        self._amounts: dict[tuple[str, str | None], dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._defined: Counter[str] = Counter()  # the characters of each tool's definition, over all requests
        self._called: set[str] = set()
        self._has_answers = False

    def add_conversation(self, transcript: Transcript, whole: Report, requests: int) -> None:
        for name, tool in tools_of(transcript):
            self._defined[name] += requests * len(exact_json.dumps(tool))
        for message in whole.before:
            self._called.update(call.name for call in message.calls)
            self._has_answers |= message.role == "assistant"

    def add(self, report: Report, billed: Billed, unseen: int) -> None:
        usage, tokens = billed.usage, billed.version.tokens
        cached = tokens * min(usage.cached / usage.prompt, 1)  # as we count
        of_reads = billed.pricing.read * usage.cached
        read_price = of_reads / cached if cached else 0
        other_price = (billed.pricing.of_prompt(usage) - of_reads) / (tokens - cached) if tokens > cached else 0
        for part, size in _parts(report, unseen):
            read = min(size, cached)
            cached -= read
            self._amounts[part][report.model] += read * read_price + (size - read) * other_price

    def parts(self, bill: Bill) -> list[Part]:
        """The largest first."""
        whole = bill.cost(warm=True) or 1
        parts = [Part(*part, bill.cost_of(amounts) / whole) for part, amounts in self._amounts.items()]
        return sorted([part for part in parts if part.share], key=lambda part: -part.share)

    def never_called(self) -> dict[str, float]:
        """Each with its share of the tools, the largest first. First requests alone can show no call."""
        whole = self._defined.total()
        tools = self._defined.most_common() if self._has_answers else []
        return {name: size / whole for name, size in tools if name not in self._called}


def tools_of(transcript: Transcript) -> Iterator[tuple[str, Json]]:
    """The definitions of those that the client runs, each with its name."""
    for tool in tools_in(transcript.fields, (), transcript.dialect):
        name = tool.get("name") or inner(tool, "function").get("name") or inner(tool, "custom").get("name")
        if name and tool.get("type") in _OWN_TOOLS and not tool.get("defer_loading"):
            yield as_text(name), tool


def _parts(report: Report, unseen: int) -> Iterator[tuple[tuple[str, str | None], float]]:
    """In the order of the prompt, with their tokens."""
    envelope = report.prompt.envelope
    unseen = min(unseen, envelope.system.tokens)
    yield (TOOLS, None), envelope.tools.tokens
    yield (UNSEEN, None), unseen
    yield (SYSTEM, None), envelope.system.tokens - unseen
    yield (REST, None), envelope.fixed_tokens - envelope.tools.tokens - envelope.system.tokens
    for entry in report.view.history if report.view else ():
        if entry.admitted.calls:
            yield from (((RESULTS, tool), size) for tool, size in _results_in(entry))
        else:
            yield (SYSTEM if entry.original.role in SYSTEM_ROLES else REST, None), entry.original.tokens


def _results_in(entry: Entry) -> list[tuple[str, float]]:
    """Those of several tools share a message's tokens by their lengths."""
    message, names = entry.original, [call.name for call in entry.admitted.calls]
    if len(set(names)) == 1 or len(names) != len(message.results):
        return [(names[0], message.tokens)]
    texts = message.texts
    sizes = [1 + sum(map(len, texts[result.start : result.end])) for result in message.results]
    return [(name, message.tokens * size / sum(sizes)) for name, size in zip(names, sizes, strict=True)]
