"""What a series of requests costs, each at its own model's prices and with its kind of cache."""

from collections import defaultdict
from statistics import fmean

from trimline.engine.report import Report
from trimline.policy.schema import CachePrices, Policy
from trimline.pricing.models import Model, as_assumed, model_named
from trimline.pricing.price import NO_CACHE, Pricing, recap_rates
from trimline.pricing.prompt_cache import PromptCache, Segment, tokens_of
from trimline.recaps.model import batches_of, prompt_for
from trimline.replay.prompts import recap_room, segments_of
from trimline.text.tokens import TokenCounter
from trimline.wire.dialects.answers import Usage
from trimline.wire.message import SYSTEM_ROLES

_STORE = Pricing("marks")  # the store of recaps is like such a cache: it finds only what an earlier cut covered


class Bill:
    """Of prompts and summary calls: the answers themselves cost the same under every policy."""

    def __init__(self, policy: Policy, prices: CachePrices) -> None:
        self.summary_calls = 0
        self.assumed: dict[tuple[str, Pricing], Model] = {}  # by the model's name, and the cache that it had
        self._policy, self._prices = policy, prices
        self._warm: dict[str, float] = defaultdict(float)  # by model, in its ordinary prompt tokens
        self._cold: dict[str, float] = defaultdict(float)
        self._is_priced = True
        self._sent, self._summarized = PromptCache(), PromptCache()

    def add(self, report: Report, head: int, counter: TokenCounter, time: float | None) -> None:
        model = model_named(report.model, self._policy.models)
        segments = list(segments_of(report, head, counter))
        prompt = report.prompt
        keeps_end = bool(prompt.envelope.end_marks) or not prompt.premises.needs_marks
        reach = None if keeps_end else _reach(segments)
        pricing = NO_CACHE if reach == 0 else as_assumed(model.pricing_under(report.pricing), self._prices)
        found = self._sent.send(segments, pricing, keeps_end=keeps_end, time=time).found
        calls = self._price_of_summary_calls(report, model, counter)
        tokens = report.tokens_after + recap_room(report)
        self._warm[report.model] += calls + pricing.price(tokens, found, reach)
        self._cold[report.model] += calls + tokens
        self._is_priced &= model.rates is not None
        self.assumed[report.model, pricing] = model

    def cost(self, *, warm: bool) -> float:
        """In dollars if every price is known. A model without one counts as the mean of the others."""
        rates = {name: model.rates.plain for (name, _), model in self.assumed.items() if model.rates}
        usual = fmean(rates.values() or [1])
        return sum(tokens * rates.get(name, usual) for name, tokens in (self._warm if warm else self._cold).items())

    def dollars(self, *, warm: bool) -> float | None:
        return self.cost(warm=warm) if self._is_priced else None

    def _price_of_summary_calls(self, report: Report, model: Model, counter: TokenCounter) -> float:
        """Of those that this cut would need, if it is new. The built-in summary's size stands in for a reply's."""
        settings = self._policy.summary
        if not (settings.model and (summary := report.summary)):
            return 0
        kept = {source for source, _ in report.after}
        removed = [m for index, m in enumerate(report.before) if index not in kept and m.role not in SYSTEM_ROLES]
        done = self._summarized.send([Segment(m.digest, 1) for m in removed], _STORE, keeps_end=True, time=None).found
        read = written = 0
        for number, batch in enumerate(batches_of(removed[done:], settings, counter)[1] if removed[done:] else ()):
            read += counter.count(prompt_for(settings, summary.text if done or number else "", batch))
            written += summary.tokens
            self.summary_calls += 1
        writer = model_named(settings.model, self._policy.models).rates
        self._is_priced &= writer is not None
        return recap_rates(writer, model.rates).of_call(Usage(read, 0, written))


def _reach(segments: list[Segment]) -> int:
    """The tokens up to the last mark."""
    return tokens_of(segments[: max([end for end, each in enumerate(segments, 1) if each.marked], default=0)])
