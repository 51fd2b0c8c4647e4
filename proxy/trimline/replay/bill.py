"""Prices a series of requests, each at its own model's prices and with that model's kind of prompt cache.

If the log holds the provider's usage, that is what sending everything cost. A policy's usage is then derived from it,
as the ledger does in shadow mode. Otherwise the simulated cache gives the usage.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from trimline.config.schema import CachePrices, Policy
from trimline.engine.report import Report
from trimline.formats.answers import Usage
from trimline.formats.message import SYSTEM_ROLES
from trimline.model_summary.model import batches_of, prompt_for
from trimline.pricing.models import Model, as_assumed, model_named
from trimline.pricing.price import NO_CACHE, Pricing, summary_rates
from trimline.pricing.tariff import Tariff
from trimline.prompt_cache.baseline import AS_DOCUMENTED, Baseline
from trimline.prompt_cache.cache import Lookup, PromptCache
from trimline.prompt_cache.prompt import Prompt
from trimline.replay.transcript import LoggedReply
from trimline.text.tokens import TokenCounter

_NOON = 12 * 3600  # A request with no time gets the prices of this hour.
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


def _prompt_of(report: Report) -> Prompt:
    """Return the forwarded prompt. The model summary, which replay does not write, changes with each move."""
    prompt, view = report.plan.prompt or report.prompt, report.view
    if not (view and (added := model_summary_tokens(report))):
        return prompt
    messages = list(prompt.messages)
    for position, (index, message) in enumerate(report.after):
        if index is None or "summary" in view.rules.get(index, ()):
            fingerprint = hash((message.fingerprint, view.cut.at))
            messages[position] = replace(message, tokens=message.tokens + added, fingerprint=fingerprint)
            break
    return Prompt(prompt.api_format, prompt.params, prompt.inputs, messages, view, prompt.moved)


class BilledRequest(NamedTuple):
    """One request, as one policy sends it."""

    prompt: Prompt
    model: Model
    lookup: Lookup
    usage: Usage
    tariff: Tariff
    is_reported: bool  # The usage is the provider's own.
    gateway_adds_breakpoints: bool  # The provider cached it although it has no breakpoint.

    def price_of(self, usage: Usage) -> float:
        """Return the price of this request with that usage, in its model's ordinary tokens."""
        return self.tariff.in_tokens(usage, self.lookup.pricing)

    @property
    def uncached_price(self) -> float:
        return self.price_of(Usage(self.usage.prompt, 0, 0))


class Bill:
    """One policy's cost for prompts and summary calls. The replies cost the same under every policy."""

    def __init__(self, policy: Policy, prices: CachePrices) -> None:
        self.summary_calls = 0
        self.models: dict[tuple[str, Pricing], Model] = {}  # by the model's name and the cache that it had
        self._policy, self._prices = policy, prices
        self._warm: dict[str, float] = defaultdict(float)  # Both are by model, in that model's uncached tokens.
        self._cold: dict[str, float] = defaultdict(float)
        self.is_priced = True
        self._cache = PromptCache()
        self._summarized: set[int] = set()  # the hashes of the removed messages that a model has summarized

    def add(
        self, report: Report, counter: TokenCounter, reply: LoggedReply, original: BilledRequest | None = None
    ) -> BilledRequest:
        """Bill one request. `original` is the same request with everything sent, or None if this is that request."""
        model, prompt = model_named(report.model, self._policy.models), _prompt_of(report)
        if original:
            reported, tariff, by_gateway = None, original.tariff, original.gateway_adds_breakpoints
        else:
            reported = self._usable(reply.usage, prompt.tokens)
            tariff = Tariff(model, reported, reply.time or _NOON)
            used_the_cache = bool(reported and (reported.cached or reported.written))
            by_gateway = used_the_cache and model.needs_breakpoints and not prompt.client_breakpoints

        lookup = self._cache.look_up(prompt, model, report.plan, reply.time, end_is_marked=by_gateway)
        lookup.pricing = as_assumed(lookup.pricing, self._prices)
        self._cache.keep(lookup, [0], reply.time)
        usage = reported or lookup.usage(lookup.found(), lookup.pricing.token_ratio)
        if original and original.is_reported:
            baseline = Baseline(original.lookup, original.usage, [AS_DOCUMENTED])
            usage = baseline.usage(lookup, baseline.states[0], prompt.shared_tokens(original.prompt))
        billed = BilledRequest(prompt, model, lookup, usage, tariff, bool(reported), by_gateway)

        calls = self._add_summary_calls(report, model, counter)
        self._warm[report.model] += calls + billed.price_of(usage)
        self._cold[report.model] += calls + billed.uncached_price
        self.is_priced &= model.rates is not None
        has_cache = prompt.client_breakpoints or report.plan.breakpoints or by_gateway or not model.needs_breakpoints
        self.models[report.model, lookup.pricing if has_cache else NO_CACHE] = model
        return billed

    def finish(self) -> None:
        """Let go of the simulated cache."""
        self._cache = PromptCache()

    def cost(self, *, warm: bool) -> float:
        """Return the total, which is in dollars only if every model has a price."""
        return self._cost_of(self._warm if warm else self._cold)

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
        if not (usage and is_same_cache and usage.prompt >= _MIN_REPORTED_SHARE * tokens):
            return None
        return usage if self._prices.write is None else usage._replace(written_long=None)

    def _add_summary_calls(self, report: Report, model: Model, counter: TokenCounter) -> float:
        """Count the summary calls that a new cut needs, and return their price. The built-in summary sets the size."""
        settings, summary = self._policy.summary, report.summary
        if not (settings.model and summary):
            return 0
        kept = {source for source, _ in report.after}
        removed = [m for index, m in enumerate(report.before) if index not in kept and m.role not in SYSTEM_ROLES]
        prefixes = list(accumulate([each.fingerprint for each in removed], lambda *both: hash(both), initial=0))
        done = max([length for length, prefix in enumerate(prefixes) if prefix in self._summarized], default=0)
        self._summarized.add(prefixes[-1])
        read = written = 0
        if done < len(removed):
            for number, batch in enumerate(batches_of(removed[done:], settings, counter)[1]):
                read += counter.count(prompt_for(settings, summary.text if done or number else "", batch))
                written += summary.tokens
                self.summary_calls += 1
        writer = model_named(settings.model, self._policy.models).rates
        self.is_priced &= writer is not None
        return summary_rates(writer, model.rates).of_call(Usage(read, 0, written))
