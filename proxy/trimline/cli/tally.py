"""The last line of `trimline run`: what was saved, or else why nothing was."""

from collections import Counter
from collections.abc import Sequence

from trimline.server.exchange import Exchange

_REMEDIES = {
    "provider_state": "the provider holds the history. Have the client send all of it, without previous_response_id",
    "invalid_history": "a call in the history lacks its result, or a result its call. Mend the client's history",
    "signed_thinking": "the client forbids dropping stale thinking. Leave prefix_mismatch_behavior unset",
    "request_over_window": "the request alone does not fit the window. State the model's window under models",
}
_HOW_TO_LOOK = "Pass --log FILE to see each request"


class Tally:
    def __init__(self) -> None:
        self.requests = self.before = self.after = self.longest = self.estimated = self.unpriced = 0
        self.cost = self.saved = self.would_save = 0.0
        self._is_made_up = False
        self._policy = self._unread = self._failure = ""
        self._outcomes: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()

    def add(self, exchange: Exchange) -> None:
        money, report = exchange.money, exchange.report
        if not (money and report and money.is_answered):
            self.saved += money.saved_usd if money else 0
            if report and exchange.status >= 400:
                self._failure = _failure_of(exchange.status, [*filter(None, [exchange.error]), *report.reasons])
            elif not report and exchange.method == "POST":
                self._unread = exchange.path[:100]
            return
        self.requests += 1
        sent = report.tokens_after if report.outcome == "rewritten" else report.tokens_before
        self.before += sent + (money.tokens_removed if report.outcome == "rewritten" else 0)
        self.after += sent
        self._is_made_up |= exchange.is_made_up
        self.longest = max(self.longest, report.tokens_before)
        self.estimated += money.estimated
        self.unpriced += money.unpriced
        self.cost += money.prompt_usd
        self.saved += money.saved_usd
        self.would_save += money.would_save_usd
        self._policy = report.policy
        self._outcomes[report.outcome] += 1
        self._reasons.update(reason for reason in report.reasons if report.outcome != "rewritten")

    def line(self, unrouted: Sequence[str]) -> str:
        """`unrouted` says what may have gone past the proxy."""
        if not self.requests:
            return f"Trimline: {self._why_none(unrouted)}"
        words = [f"Trimline: {self.requests:,} requests, {self.after:,} of {self.before:,} prompt tokens sent."]
        if self.unpriced < self.requests:
            words.append(
                f"Prompts cost ${self.cost:,.4f}; {'saved' if self.saved >= 0 else 'lost'} ${abs(self.saved):,.4f}."
            )
        if self._is_made_up:
            words.append("The upstream is echo, so the dollars are made up.")
        if self.would_save:
            words.append(f"Enforcing would {'save' if self.would_save > 0 else 'lose'} ${abs(self.would_save):,.4f}.")
        words += [f"{self.estimated:,} stated no usage, and are estimated."] if self.estimated else []
        words += [f"{self.unpriced:,} have no known price."] if self.unpriced else []
        if self.after >= self.before:
            words.append(f"Nothing was trimmed: {self._why_untrimmed()}.")
        return " ".join(words)

    def _why_none(self, unrouted: Sequence[str]) -> str:
        if self._failure:
            return f"no request was answered; the last had {self._failure}."
        if self._unread:
            return (
                f"nothing was trimmed, since requests went to {self._unread}, which is relayed unread. "
                "Have the client use chat completions, Responses or Messages."
            )
        advice = (
            "If the command called a model, it took its URL from elsewhere: "
            "run claude, codex or opencode directly and not through a shell, or point it at trimline serve."
        )
        return " ".join(["no request came through.", *(unrouted or [advice])])

    def _why_untrimmed(self) -> str:
        if mode := next((each for each in ("shadow", "off") if self._outcomes[each]), None):
            return f"the policy {self._policy} ran in mode {mode}. Set mode: enforce"
        for reason, _ in self._reasons.most_common(1):
            return _REMEDIES.get(reason) or f"the reason was {reason}. {_HOW_TO_LOOK}"
        if self._policy == "lossless":
            return "the policy lossless removes no text. Pass --preset agent or --preset chat for one that does"
        why = f"the policy {self._policy} found no cut that paid in histories of up to {self.longest:,} tokens"
        if self._policy in ("agent", "chat"):
            return f"{why}. It cuts in longer runs, but never attached documents"
        return f"{why}. --preset agent or --preset chat cuts sooner"


def _failure_of(status: int, causes: list[str]) -> str:
    advice = _HOW_TO_LOOK if status == 400 else "Check the key and the upstream's URL"
    remedy = next((_REMEDIES[cause] for cause in causes if cause in _REMEDIES), None)
    return f"status {status}: {remedy}" if remedy else f"{' '.join(['status', str(status), *causes])}. {advice}"
