"""What a series of requests costs, each at its own model's prices and with its kind of cache."""

from collections import defaultdict
from statistics import fmean

from trimline.engine.report import Report
from trimline.engine.reuse import Piece
from trimline.policy.schema import Policy
from trimline.pricing.models import USUAL_OUTPUT, Model, Pricing, model_named
from trimline.recaps.model import prompt_for, transcripts
from trimline.replay.prompt_cache import Head, PromptCache, pieces_of, recap_room
from trimline.text.tokens import TokenCounter
from trimline.wire.message import SYSTEM_ROLES


class Bill:
    """Of prompts and summary calls: the answers themselves cost the same under every policy."""

    def __init__(self, policy: Policy, lifetime: float) -> None:
        self.summary_calls = 0
        self.assumed: dict[tuple[str, Pricing], Model] = {}  # by the model's name, and the cache that it had
        self._policy = policy
        self._warm: dict[str, float] = defaultdict(float)  # by model, in its ordinary prompt tokens
        self._cold: dict[str, float] = defaultdict(float)
        self._is_priced = True
        self._sent, self._summarized = PromptCache(lifetime), PromptCache()

    def add(self, report: Report, head: Head, counter: TokenCounter, time: float | None) -> None:
        model = model_named(report.model, self._policy.models)
        # The cut's terms know whether the request has a mark, but their prices are rounded.
        pricing = model.pricing_for(marked=bool(report.view and report.view.terms.pricing.cache != "none"))
        pieces = list(pieces_of(report, head, counter))
        by_marks, whole = pricing.cache == "marks", head.marks_end or not model.needs_marks
        found = 0 if pricing.cache == "none" else self._sent.send(pieces, by_marks=by_marks, whole=whole, time=time)
        calls = self._price_of_summary_calls(report, model, counter)
        tokens = report.tokens_after + recap_room(report)
        self._warm[report.model] += calls + pricing.price(tokens, sum(p.tokens for p in pieces[:found]))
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
        if not (settings.model and report.summary):
            return 0
        kept = {source for source, _ in report.after}
        removed = [m for index, m in enumerate(report.before) if index not in kept and m.role not in SYSTEM_ROLES]
        done = self._summarized.send([Piece(m.digest, m.tokens) for m in removed], by_marks=True)
        read = written = 0
        for number, batch in enumerate(transcripts(removed[done:], settings, counter)[1] if removed[done:] else ()):
            read += counter.count(prompt_for(settings, report.summary.text if done or number else "", batch))
            written += report.summary.tokens
            self.summary_calls += 1
        if (writer := model_named(settings.model, self._policy.models).rates) and model.rates:
            return (read * writer.plain + written * writer.output) / model.rates.plain
        self._is_priced = False
        return read + written * USUAL_OUTPUT
