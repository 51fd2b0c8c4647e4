"""What a series of requests costs, each at its own model's prices and with its kind of cache.

Where the log holds the provider's usage, that is what sending everything cost. A policy's usage is then worked out
from it, as the ledger does in shadow mode.
"""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from trimline.engine.report import Report
from trimline.policy.schema import CachePrices, Policy
from trimline.pricing.models import Model, as_assumed, model_named
from trimline.pricing.otherwise import Otherwise, State, Version
from trimline.pricing.price import NO_CACHE, Pricing, recap_rates
from trimline.pricing.prompt_cache import Lookup, PromptCache, Segment
from trimline.recaps.model import batches_of, prompt_for
from trimline.replay.prompts import Prompts, reach_of, recap_room
from trimline.replay.transcript import Answer
from trimline.text.tokens import TokenCounter
from trimline.wire.dialects.answers import Usage
from trimline.wire.marks import CACHE_CONTROL, Mark
from trimline.wire.message import SYSTEM_ROLES

_STORE = Pricing("marks")  # the store of recaps is like such a cache: it finds only what an earlier cut covered
_LEAST_STATED = 0.5  # of the tokens that we count. A usage below that is of some other prompt

ByModel = Mapping[str, float]  # an amount in each model's ordinary prompt tokens


class Billed(NamedTuple):
    """One request, as one policy sends it."""

    segments: list[Segment]
    version: Version
    lookup: Lookup
    pricing: Pricing  # of its model, whether or not it has the marks that the cache needs
    usage: Usage
    is_stated: bool = False  # the usage is the provider's own
    is_marked_later: bool = False  # the provider cached it although it has no mark, so a gateway adds some


class Bill:
    """Of prompts and summary calls: the answers themselves cost the same under every policy."""

    def __init__(self, policy: Policy, prices: CachePrices) -> None:
        self.summary_calls = 0
        self.assumed: dict[tuple[str, Pricing], Model] = {}  # by the model's name, and the cache that it had
        self._policy, self._prices = policy, prices
        self._warm: dict[str, float] = defaultdict(float)
        self._cold: dict[str, float] = defaultdict(float)
        self._is_priced = True
        self._sent, self._summarized = PromptCache(), PromptCache()

    def add(self, report: Report, prompts: Prompts, answer: Answer, original: Billed | None) -> Billed:
        """The `original` is the same request with everything sent, unless this is that."""
        model = model_named(report.model, self._policy.models)
        pricing = as_assumed(model.pricing_under(report.pricing), self._prices)
        segments, tokens = prompts.segments_of(report), report.tokens_after + recap_room(report)
        stated = None if original else self._usable(answer.usage, tokens)
        reach = None if report.prompt.keeps_end else reach_of(segments)
        if original:
            is_marked_later = original.is_marked_later
        else:
            is_marked_later = reach == 0 and bool(stated and (stated.cached or stated.written))
        reach = None if is_marked_later else reach

        cache = NO_CACHE if reach == 0 else pricing
        lookup = self._sent.send(segments, cache, keeps_end=reach is None, time=answer.time)
        usage = stated or cache.usage(tokens, cache.in_blocks(lookup.found), reach)
        billed = Billed(segments, Version(tokens, reach), lookup, pricing, usage, bool(stated), is_marked_later)
        if original and original.is_stated:
            billed = billed._replace(usage=_judging_by(original, billed, report))

        calls = self._price_of_summary_calls(report, model, prompts.counter)
        billed = billed._replace(pricing=self._as_written(pricing, model, answer))
        self._warm[report.model] += calls + billed.pricing.of_prompt(billed.usage)
        self._cold[report.model] += calls + billed.usage.prompt
        self._is_priced &= model.rates is not None
        self.assumed[report.model, cache] = model
        return billed

    def cost(self, *, warm: bool) -> float:
        return self.cost_of(self._warm if warm else self._cold)

    def cost_of(self, amounts: ByModel) -> float:
        """In dollars if every price is known. A model without one counts as the mean of the others."""
        rates = {name: model.rates.plain for (name, _), model in self.assumed.items() if model.rates}
        usual = fmean(rates.values() or [1])
        return sum(tokens * rates.get(name, usual) for name, tokens in amounts.items())

    def dollars(self, *, warm: bool) -> float | None:
        return self.cost(warm=warm) if self._is_priced else None

    def _usable(self, usage: Usage | None, tokens: int) -> Usage | None:
        """What the real cache found says nothing of one with another lifetime or minimum."""
        has_own_cache = self._prices.lifetime is None and self._prices.minimum is None
        return usage if usage and has_own_cache and usage.prompt >= _LEAST_STATED * tokens else None

    def _as_written(self, pricing: Pricing, model: Model, answer: Answer) -> Pricing:
        """One request may write for an hour, and the next for five minutes."""
        if answer.lasting is None or not (answer.usage and answer.usage.written) or self._prices.write is not None:
            return pricing
        share = min(answer.lasting / answer.usage.written, 1)
        for_an_hour = model.pricing.under(Mark(CACHE_CONTROL, "1h")).write
        return pricing._replace(write=share * for_an_hour + (1 - share) * model.pricing.write)

    def _price_of_summary_calls(self, report: Report, model: Model, counter: TokenCounter) -> float:
        """Of those that this cut would need, if it is new. The built-in summary's size stands in for a reply's."""
        settings = self._policy.summary
        if not (settings.model and (summary := report.summary)):
            return 0
        kept = {source for source, _ in report.after}
        removed = [m for index, m in enumerate(report.before) if index not in kept and m.role not in SYSTEM_ROLES]
        one_each = [Segment(message.digest, 1) for message in removed]
        done = self._summarized.send(one_each, _STORE, keeps_end=True, time=None).found
        read = written = 0
        for number, batch in enumerate(batches_of(removed[done:], settings, counter)[1] if removed[done:] else ()):
            read += counter.count(prompt_for(settings, summary.text if done or number else "", batch))
            written += summary.tokens
            self.summary_calls += 1
        writer = model_named(settings.model, self._policy.models).rates
        self._is_priced &= writer is not None
        return recap_rates(writer, model.rates).of_call(Usage(read, 0, written))


def _judging_by(original: Billed, billed: Billed, report: Report) -> Usage:
    if (billed.version, billed.lookup.found) == (original.version, original.lookup.found):
        return original.usage
    otherwise = Otherwise(original.usage, original.version, billed.version, report.prompt.shared, billed.pricing)
    on_time = State(original.lookup.found, billed.lookup.found, original.lookup.found)
    lingering = State(original.lookup.lingering, billed.lookup.lingering, original.lookup.lingering)
    return otherwise.usages([on_time], [lingering])[0]
