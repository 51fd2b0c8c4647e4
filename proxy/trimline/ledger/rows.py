"""The ledger's stored format: rows of named figures. Every figure is a sum, so rows can be added in any order."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from trimline.telemetry.record import Cost, RequestRecord

FORMAT_VERSION = 1
HOUR = 3600
KEPT_HOURS = 90 * 24
NO_TEAM = "(no team)"

# The names of the two savings' figures begin with these.
SAVED = "saved"
WOULD_SAVE = "would_save"

# A figure whose name has a colon belongs to a family, such as "reason:deadline".
MOCK = "made_up:"  # All figures of the echo upstream are in this family, so that no release adds them to real ones.
FAILED = "failed:"  # by status and error code
MISSES, MISSED_USD = "misses:", "missed_usd:"  # Both are by the cause of a cache miss.
COHORT = "cohort:"  # See `rollout.py`.


class Key(NamedTuple):
    hour: int  # since 1970, in UTC
    team: str
    policy: str
    model: str
    rollout: str


Figures = dict[str, float]  # A reader ignores the names that it does not know, and takes a missing figure as 0.
Rows = dict[Key, Figures]


class Batch(NamedTuple):
    """One write. A write that timed out may have happened, so the store ignores a writer's number the second time."""

    writer: str
    number: int
    rows: Rows


class LedgerBackend(Protocol):
    async def add(self, batch: Batch) -> None:
        """Add the whole batch or nothing, and delete the hours older than KEPT_HOURS."""

    async def read(self, hours: range) -> Rows: ...

    async def close(self) -> None: ...


def figures_of(record: RequestRecord, now: float) -> Figures:
    """Return what the requests of a record add to their row."""
    figures = _figures_of_cost(record, record.cost, now) if record.cost else {}
    if record.is_mock:
        figures = {MOCK + name: amount for name, amount in figures.items()}
    if record.method == "POST" and record.status >= 400:
        figures[f"{FAILED}{record.status} {record.error}".rstrip()] = record.count
    return figures


def _figures_of_cost(record: RequestRecord, cost: Cost, now: float) -> Figures:
    figures: Figures = cost._asdict()
    conversations = figures.pop("conversations")
    saving = WOULD_SAVE if record.outcome == "shadow" else SAVED
    figures[f"{saving}_tokens"] = figures.pop("tokens_removed")
    if cost.unpriced:
        figures[f"{saving}_unpriced_tokens"] = cost.tokens_removed
    if cost.estimated:
        figures["estimated_usd"] = cost.prompt_usd
    real_cause, cause_in_shadow = record.loss_causes
    if real_cause:
        figures[f"{SAVED}_lost_by:{real_cause}"] = -cost.saved_by_trimming_usd
    if cause_in_shadow:
        figures[f"{WOULD_SAVE}_lost_by:{cause_in_shadow}"] = -cost.would_save_usd
    if record.is_answered:
        reasons = [f"reason:{reason}" for reason in record.reasons]
        figures |= dict.fromkeys(["requests", f"outcome:{record.outcome}", *reasons], record.count)
        figures |= record.activity._asdict()
    if record.cache_miss:
        figures |= {MISSES + record.cache_miss: record.count, MISSED_USD + record.cache_miss: cost.missed_usd}
    if record.cohort and record.is_answered:
        version, stage, bucket, is_changed = record.cohort
        steps, user_turns, _, *repeats = record.activity
        own = {
            "time": record.count * (now % HOUR) / HOUR,  # It tells which of two versions in one hour is the later.
            "saved_usd": cost.saved_by_trimming_usd + cost.would_save_usd,
            f"{stage}:requests": record.count,
            f"{stage}:conversations": conversations,
            f"{stage}:{bucket}:changed": record.count * is_changed,
            f"{stage}:{bucket}:steps": steps,
            f"{stage}:{bucket}:user_turns": user_turns,
            f"{stage}:{bucket}:tool_steps": steps - user_turns,
            f"{stage}:{bucket}:repeats": sum(repeats),
        }
        figures |= {f"{COHORT}{version}:{name}": amount for name, amount in own.items()}
    return figures


def family(figures: Figures, prefix: str) -> Figures:
    """Return the figures whose names begin with the prefix, by the rest of their names."""
    return {name.removeprefix(prefix): amount for name, amount in figures.items() if name.startswith(prefix)}


def add_to(total: Figures, figures: Mapping[str, float]) -> Figures:
    for name, amount in figures.items():
        if amount:
            total[name] = total.get(name, 0) + amount
    return total


def total_of(parts: Iterable[Figures]) -> Figures:
    total: Figures = {}
    for figures in parts:
        add_to(total, figures)
    return total


def time_of(hour: int) -> str:
    return datetime.fromtimestamp(hour * HOUR, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
