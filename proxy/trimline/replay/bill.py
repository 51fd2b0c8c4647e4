"""What a series of requests costs at a provider that discounts a prompt prefix which it has seen before."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from trimline.policy.models import Rates, model_named
from trimline.policy.schema import SummarySettings
from trimline.rewrite.report import Report
from trimline.summaries.model import prompt_for, transcripts
from trimline.text.tokens import TokenCounter
from trimline.wire.message import SYSTEM_ROLES, Message

USUAL_READ, USUAL_WRITE = 0.1, 1.25
_REMEMBERED = 300_000  # prefixes in each of two generations


@dataclass(frozen=True)
class CachePrices:
    """As shares of the price of an ordinary prompt token. Unset, money uses the model's own, and ratios the usual."""

    read: float | None = None
    write: float | None = None
    minimum: int = 1024  # tokens, below which a prompt is not cached

    def over(self, rates: Rates) -> Rates:
        return rates._replace(
            read=rates.read if self.read is None else rates.plain * self.read,
            write=rates.write if self.write is None else rates.plain * self.write,
        )

    @property
    def relative(self) -> Rates:
        return self.over(Rates(1, USUAL_READ, USUAL_WRITE, 1))


@dataclass
class _Tokens:
    plain: int = 0
    read: int = 0
    write: int = 0
    output: int = 0  # of summary calls only: the answers themselves cost the same under every policy

    def cost(self, rates: Rates, warm: bool) -> float:
        cacheable = (
            self.read * rates.read + self.write * rates.write if warm else (self.read + self.write) * rates.plain
        )
        return self.plain * rates.plain + cacheable + self.output * rates.output


class _Prefixes:
    def __init__(self) -> None:
        self._recent: set[int] = set()
        self._older: set[int] = set()

    def longest_seen(self, start: Hashable, messages: Iterable[Message], *, remember_all: bool) -> int:
        """How many of `start` and the messages came before in this order. Remembers the whole, or each prefix."""
        chain = list(accumulate((m.digest for m in messages), lambda a, b: hash((a, b)), initial=hash(start)))
        seen = next((n for n in range(len(chain), 0, -1) if self._holds(chain[n - 1])), 0)
        if len(self._recent) > _REMEMBERED:
            self._older, self._recent = self._recent, set()
        self._recent.update(chain if remember_all else chain[-1:])
        return seen

    def _holds(self, prefix: int) -> bool:
        return prefix in self._recent or prefix in self._older


class Bill:
    """The warm cache never expires and is shared by all conversations: the best case for sending everything."""

    def __init__(self, prices: CachePrices) -> None:
        self.summary_calls = 0
        self._prices = prices
        self._by_model: dict[str, _Tokens] = defaultdict(_Tokens)
        self._sent, self._summarized = _Prefixes(), _Prefixes()

    def add(self, report: Report, fields: Hashable) -> None:
        """`fields` stands for the model and the tools, with which every prompt begins."""
        messages = report.forwarded
        sizes = [report.tokens_after - sum(m.tokens for m in messages), *(m.tokens for m in messages)]
        cached = sum(sizes[: self._sent.longest_seen(fields, messages, remember_all=True)])
        tokens = self._by_model[report.model]
        if report.tokens_after < self._prices.minimum:
            tokens.plain += report.tokens_after
        else:
            cached = cached if cached >= self._prices.minimum else 0
            tokens.read += cached
            tokens.write += report.tokens_after - cached

    def add_summary_calls(self, report: Report, settings: SummarySettings, counter: TokenCounter) -> None:
        """The calls that this cut would need, if it is new. The built-in summary's size stands in for a reply's."""
        if not (settings.model and report.summary):
            return
        kept = {source for source, _ in report.after}
        removed: Sequence[Message] = [
            m for index, m in enumerate(report.before) if index not in kept and m.role not in SYSTEM_ROLES
        ]
        done = max(self._summarized.longest_seen(None, removed, remember_all=False) - 1, 0)
        tokens = self._by_model[settings.model]
        for number, batch in enumerate(transcripts(removed[done:], settings, counter)[1] if removed[done:] else ()):
            previous = report.summary.text if done or number else ""
            tokens.plain += counter.count(prompt_for(settings, previous, batch))
            tokens.output += report.summary.tokens
            self.summary_calls += 1

    def cost(self, *, warm: bool) -> float:
        """In ordinary prompt tokens."""
        return sum(tokens.cost(self._prices.relative, warm) for tokens in self._by_model.values())

    def dollars(self, *, warm: bool) -> float | None:
        """None unless every model's price is known."""
        total = 0.0
        for model, tokens in self._by_model.items():
            if not (rates := model_named(model).rates):
                return None
            total += tokens.cost(self._prices.over(rates), warm)
        return total
