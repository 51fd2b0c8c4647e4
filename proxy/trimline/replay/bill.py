"""Prices a series of requests, each at its own model's prices and with that model's kind of prompt cache.

If the log holds the provider's usage, that is what sending everything cost. A policy's usage is then derived from it,
as the ledger does in shadow mode. Otherwise the cache is simulated, on the segments of each forwarded request.
"""

import functools
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from trimline.config.schema import CachePrices, Policy
from trimline.conversation.decisions import OPENER
from trimline.engine.report import Report
from trimline.formats.answers import Usage
from trimline.formats.breakpoint_edits import ends_marked, marked_texts
from trimline.formats.breakpoints import CACHE_CONTROL, LAST, Breakpoint
from trimline.formats.message import SYSTEM_ROLES, Count, Message
from trimline.model_summary.model import batches_of, prompt_for
from trimline.pricing.cache_lookup import Lookup, PromptCache, Segment, tokens_of
from trimline.pricing.models import Model, as_assumed, model_named
from trimline.pricing.price import NO_CACHE, Pricing, summary_rates
from trimline.prompt_cache.baseline import Baseline, State, Version
from trimline.replay.requests import instructions
from trimline.replay.transcript import LoggedReply, Transcript
from trimline.text import exact_json
from trimline.text.tokens import TokenCounter
from trimline.transforms.view import View

# The store of model summaries acts like a cache with breakpoints: it finds only what an earlier cut covered.
_SUMMARY_STORE = Pricing("marks")
_MIN_REPORTED_SHARE = 0.5  # A usage with less than this share of the tokens that we count belongs to another prompt.


def model_summary_tokens(report: Report) -> int:
    """Return the tokens that a model summary would add: a typical reply's length, or what is left of the budget."""
    if not (report.view and report.view.inputs.policy.summary.model and report.summary):
        return 0
    budget = sum(section.budget for section in report.view.cut.sections)
    return max(min(budget - report.summary.tokens, report.view.inputs.policy.summary.max_tokens // 2), 0)


def tokens_sent(report: Report) -> int:
    """Return the size of the forwarded prompt, including the model summary that replay does not write."""
    return report.tokens_after + model_summary_tokens(report)


class Segmenter:
    """Splits the forwarded requests of one transcript into the segments that a prompt cache sees."""

    def __init__(self, transcript: Transcript, counter: TokenCounter) -> None:
        self.counter = counter
        self._api_format = transcript.api_format
        self._count = _cached_count(counter)
        tools = exact_json.encode([transcript.fields.get(name) for name in self._api_format.tool_fields])
        self._prefix_texts = [tools, *(part.encode(errors="replace") for part in instructions(transcript))]

    def segments_of(self, report: Report) -> list[Segment]:
        prefix = report.prompt.head(report.plan.breakpoints)
        for index, text in enumerate(self._prefix_texts[: len(prefix) - 1]):
            prefix[index] = replace(prefix[index], text=text)
        return [Segment(self._api_format.name, 0), *prefix, *self._history(report)]

    def _history(self, report: Report) -> Iterator[Segment]:
        view = report.view
        summary_tokens = model_summary_tokens(report)
        for position, (index, message) in enumerate(report.after or list(enumerate(report.before))):
            if view and summary_tokens and (index is None or "summary" in view.rules.get(index, ())):
                yield Segment(("model summary", view.cut.at), summary_tokens)
                summary_tokens = 0
            ours = {place.part for place in report.plan.breakpoints or () if place.holder == position}
            yield from self._message(message, index, view, ours)

    def _message(self, message: Message, index: int | None, view: View | None, ours: Container[int]) -> list[Segment]:
        """Split a message into its own content and the blocks added to it. `ours` are the parts with our breakpoint."""
        holder = OPENER if index is None and message.role == "user" else index
        if view is None or holder is None or not view.blocks.get(holder):
            return [self._plain_message(message, LAST in ours)]

        def segments(texts: list[str], first: int) -> list[Segment]:
            return [Segment(hash(text), self._count(text), part in ours) for part, text in enumerate(texts, first)]

        following = [block.text for block in view.blocks[holder] if block.follows]
        before = segments([block.text for block in view.blocks[holder] if not block.follows], 0)
        after = segments(following, -len(following))
        own = Message(b"", "") if index is None else view.history[index].processed.message
        has_breakpoint = bool(message.breakpoints) or (LAST in ours and not after)
        own_tokens = message.tokens - tokens_of(before + after)
        return [*before, Segment(own.digest, own_tokens, has_breakpoint, own.raw), *after]

    def _plain_message(self, message: Message, has_our_breakpoint: bool) -> Segment:
        """Return one segment. A client's breakpoint may lie inside it, between a document and a question."""
        segment = Segment(message.digest, message.tokens, bool(message.breakpoints) or has_our_breakpoint, message.raw)
        if message.role == "assistant" or not message.breakpoints or len(message.texts) < 2:
            return segment
        start = message.texts[: marked_texts(message.raw, self._api_format, to_its_end=False)]
        if not start:
            return segment
        at_end = has_our_breakpoint or ends_marked(message.raw, self._api_format)
        return replace(segment, marked=at_end, marked_start=Segment(hash(start), sum(map(self._count, start))))


@functools.cache
def _cached_count(counter: TokenCounter) -> Count:
    """Return a counting function with a cache, because the same summary comes in request after request."""
    return functools.lru_cache(maxsize=1024)(counter.count)


def _tokens_to_last_breakpoint(segments: list[Segment]) -> int:
    for end in range(len(segments), 0, -1):
        if segments[end - 1].marked:
            return tokens_of(segments[:end])
        if start := segments[end - 1].marked_start:
            return tokens_of(segments[: end - 1]) + start.tokens
    return 0


class BilledRequest(NamedTuple):
    """One request, as one policy sends it."""

    segments: list[Segment]
    version: Version
    lookup: Lookup
    pricing: Pricing  # its model's, whether or not the request has the breakpoints that the cache needs
    usage: Usage
    is_reported: bool  # The usage is the provider's own.
    gateway_adds_breakpoints: bool  # The provider cached it although it has no breakpoint.


class Bill:
    """One policy's cost for prompts and summary calls. The replies cost the same under every policy."""

    def __init__(self, policy: Policy, prices: CachePrices) -> None:
        self.summary_calls = 0
        self.models: dict[tuple[str, Pricing], Model] = {}  # by the model's name and the cache that it had
        self._policy, self._prices = policy, prices
        self._warm: dict[str, float] = defaultdict(float)  # Both are by model, in that model's uncached tokens.
        self._cold: dict[str, float] = defaultdict(float)
        self._is_priced = True
        self._sent, self._summarized = PromptCache(), PromptCache()

    def add(
        self, report: Report, segmenter: Segmenter, reply: LoggedReply, original: BilledRequest | None = None
    ) -> BilledRequest:
        """Bill one request. `original` is the same request with everything sent, or None if this is that request."""
        model = model_named(report.model, self._policy.models)
        pricing = as_assumed(model.pricing_under(report.pricing), self._prices)
        segments = segmenter.segments_of(report)
        tokens = tokens_sent(report)
        reach = None if report.prompt.keeps_end else _tokens_to_last_breakpoint(segments)
        if original:
            reported = None
            by_gateway = original.gateway_adds_breakpoints
        else:
            reported = self._usable(reply.usage, tokens)
            by_gateway = reach == 0 and bool(reported and (reported.cached or reported.written))
        if by_gateway:
            reach = None

        cache = NO_CACHE if reach == 0 else pricing
        lookup = self._sent.send(segments, cache, keeps_end=reach is None, time=reply.time)
        usage = reported or cache.usage(tokens, cache.in_blocks(lookup.found), reach)
        billed = BilledRequest(segments, Version(tokens, reach), lookup, pricing, usage, bool(reported), by_gateway)
        if original and original.is_reported:
            usage = _derive_usage(original, billed, report)
        pricing = self._with_reported_lifetimes(pricing, model, reply)

        calls = self._add_summary_calls(report, model, segmenter.counter)
        self._warm[report.model] += calls + pricing.of_prompt(usage)
        self._cold[report.model] += calls + usage.prompt
        self._is_priced &= model.rates is not None
        self.models[report.model, cache] = model
        return billed._replace(usage=usage, pricing=pricing)

    def cost(self, *, warm: bool) -> float:
        """Return the total, which is in dollars only if every model has a price."""
        return self._cost_of(self._warm if warm else self._cold)

    def dollars(self, *, warm: bool) -> float | None:
        return self.cost(warm=warm) if self._is_priced else None

    def share_of(self, tokens_by_model: Mapping[str, float]) -> float:
        """Return the share of the warm bill that so many uncached tokens would cost."""
        return self._cost_of(tokens_by_model) / (self.cost(warm=True) or 1)

    def _cost_of(self, tokens_by_model: Mapping[str, float]) -> float:
        """Price uncached tokens. A model that has no price gets the mean price of the others."""
        rates = {name: model.rates.plain for (name, _), model in self.models.items() if model.rates}
        mean = fmean(rates.values() or [1])
        return sum(tokens * rates.get(name, mean) for name, tokens in tokens_by_model.items())

    def _usable(self, usage: Usage | None, tokens: int) -> Usage | None:
        """Return a reported usage, unless it is another prompt's or the flags ask for a different cache."""
        is_same_cache = self._prices.lifetime is None and self._prices.minimum is None
        return usage if usage and is_same_cache and usage.prompt >= _MIN_REPORTED_SHARE * tokens else None

    def _with_reported_lifetimes(self, pricing: Pricing, model: Model, reply: LoggedReply) -> Pricing:
        """Set the price of a write by the reported mix of one-hour and five-minute writes, which can vary."""
        written = reply.usage and reply.usage.written
        if reply.written_for_an_hour is None or not written or self._prices.write is not None:
            return pricing
        share = min(reply.written_for_an_hour / written, 1)
        for_an_hour = model.pricing.under(Breakpoint(CACHE_CONTROL, "1h")).write
        return pricing._replace(write=share * for_an_hour + (1 - share) * model.pricing.write)

    def _add_summary_calls(self, report: Report, model: Model, counter: TokenCounter) -> float:
        """Count the summary calls that a new cut needs, and return their price. The built-in summary sets the size."""
        settings, summary = self._policy.summary, report.summary
        if not (settings.model and summary):
            return 0
        kept = {source for source, _ in report.after}
        removed = [m for index, m in enumerate(report.before) if index not in kept and m.role not in SYSTEM_ROLES]
        segments = [Segment(message.digest, 1) for message in removed]
        done = self._summarized.send(segments, _SUMMARY_STORE, keeps_end=True, time=None).found
        read = written = 0
        if done < len(removed):
            for number, batch in enumerate(batches_of(removed[done:], settings, counter)[1]):
                read += counter.count(prompt_for(settings, summary.text if done or number else "", batch))
                written += summary.tokens
                self.summary_calls += 1
        writer = model_named(settings.model, self._policy.models).rates
        self._is_priced &= writer is not None
        return summary_rates(writer, model.rates).of_call(Usage(read, 0, written))


def _derive_usage(original: BilledRequest, billed: BilledRequest, report: Report) -> Usage:
    """Return a policy's likely usage, given the usage that the provider reported for the original."""
    if (billed.version, billed.lookup.found) == (original.version, original.lookup.found):
        return original.usage
    baseline = Baseline(original.usage, original.version, billed.version, report.prompt.shared, billed.pricing)
    on_time = State(original.lookup.found, billed.lookup.found, original.lookup.found)
    lingering = State(original.lookup.lingering, billed.lookup.lingering, original.lookup.lingering)
    return baseline.usages([on_time], [lingering])[0]
