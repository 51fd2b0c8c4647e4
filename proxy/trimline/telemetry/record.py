"""The small record that each request leaves. The response headers, the log, the metrics and the ledger all read it."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trimline.formats.answers import Usage
from trimline.telemetry.activity import Activity

REWRITE_REFUSED = "rewrite_refused"  # the reason code for a rewrite that was rejected although its original was not
LIFETIME_IGNORED = "cache_lifetime_ignored"
BUCKETS = 20  # into which a rollout's conversations are divided


class Cohort(NamedTuple):
    """Where a request counts in the verdict on a rollout: see `ledger/rollout.py`."""

    version: str  # of the policy, followed by a colon and its share
    stage: int
    bucket: int
    is_changed: bool  # The policy changes its text, or would if it were enforced.


class Cost(NamedTuple):
    """What requests cost and saved. Every field is a sum, and is stored in the ledger under its name."""

    prompt_usd: float = 0
    saved_usd: float = 0  # against sending everything, less the summary calls. A loss is negative.
    saved_by_caching_usd: float = 0  # the part of that which removes no text
    would_save_usd: float = 0  # in shadow mode, what enforcing would have saved beyond that
    summary_usd: float = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    estimated: int = 0  # requests whose answer reported no usage, so that the counts are ours
    unpriced: int = 0  # requests whose model, or whose summary's model, has no known price
    tokens_removed: int = 0  # by our count. In shadow mode, these are the tokens that enforcing would have removed.
    guessed: int = 0  # requests whose price is a guess, such as a similar model's
    unshared: int = 0  # requests that were priced without knowing what other workers had sent
    missed_usd: float = 0  # what missing the prompt cache added to `prompt_usd`
    longer_lifetime_usd: float = 0  # what `cache_lifetime` would have saved
    conversations: int = 0  # requests that were the first of their conversation in a rollout
    # The error bounds of the savings, in dollars
    saved_less: float = 0
    saved_more: float = 0
    saved_by_trimming_more: float = 0
    would_save_less: float = 0
    would_save_more: float = 0

    @property
    def saved_by_trimming_usd(self) -> float:
        return self.saved_usd - self.saved_by_caching_usd


class RequestRecord(msgspec.Struct, gc=False):
    """The facts about one request. It holds no prompt text and no key."""

    method: str
    path: str
    id: str = ""
    started: float = 0  # by `time.perf_counter`
    ended: float = 0
    team: str = ""
    policy: str = ""
    config_version: str = ""
    traceparent: str = ""  # as the caller sent it
    provider: str = ""  # whose API format was called
    is_token_count: bool = False  # The caller asked only for a token count, so nothing is spent or saved.
    is_mock: bool = False  # The upstream is `echo`.

    # These come from the rewrite's report. A request without a history has no outcome.
    outcome: str = ""
    reasons: tuple[str, ...] = ()
    model: str = ""
    tokenizer: str = ""
    tokens_before: int = 0
    tokens_after: int = 0
    rewrite_seconds: float = 0
    rollout: str = ""
    warm: bool | None = None
    activity: Activity = Activity()
    cohort: Cohort | None = None

    # These come from the answer.
    status: int = 0  # It is 0 until the response has begun.
    error: str = ""  # the code of Trimline's own error, if there was one
    upstream_id: str = ""
    is_answered: bool = False  # The upstream gave an answer, and not an error.
    usage: Usage | None = None
    cost: Cost | None = None  # None unless a model has answered or a summary call has been paid for
    awaits_cost: bool = False  # It is priced a moment after its other facts have been counted.
    loss_causes: tuple[str, str] = ("", "")  # why trimming lost money, and why it would have in shadow mode
    cache_miss: str = ""  # why it missed the prompt cache, if it did

    count: int = 1  # See `merge_alike`.

    def reported_tokens(self) -> dict[str, int]:
        """Return the upstream's own token counts by kind. Only some providers report writes to their cache."""
        if not self.usage:
            return {}
        prompt, cached, completion, written = self.usage[:4]
        tokens = {"prompt": prompt, "cached": cached, "completion": completion}
        if written:
            tokens["written"] = written
        return tokens


def merge_alike(records: Sequence[RequestRecord]) -> list[RequestRecord]:
    """Return one record for each group that has the same labels in the metrics and in the ledger.

    Its `count` says how many requests it stands for, and its tokens, usage, activity and cost are their sums.
    """
    groups: dict[Hashable, list[RequestRecord]] = defaultdict(list)
    for each in records:
        who = (each.team, each.policy, each.model, each.rollout, each.cohort, each.is_token_count, each.is_mock)
        what = (each.status, each.error, each.outcome, each.reasons, each.warm, each.is_answered, each.loss_causes)
        basis = (
            each.method,
            each.cache_miss,
            each.usage is None,
            each.cost and (each.cost.estimated, each.cost.unpriced),
        )
        groups[who, what, basis].append(each)
    return [_sum_of(group) for group in groups.values()]


def _sum_of(group: list[RequestRecord]) -> RequestRecord:
    first = group[0]
    if len(group) == 1:
        return first
    total = replace(
        first,
        count=len(group),
        tokens_before=sum([each.tokens_before for each in group]),
        tokens_after=sum([each.tokens_after for each in group]),
    )
    if usages := [each.usage[:4] for each in group if each.usage]:
        prompt, cached, completion, written = map(sum, zip(*usages, strict=True))
        total.usage = Usage(prompt, cached, completion, written)
    for name in ("activity", "cost"):
        if value := getattr(first, name):
            columns = zip(*[getattr(each, name) for each in group], strict=True)
            setattr(total, name, value._make(map(sum, columns)))
    return total
