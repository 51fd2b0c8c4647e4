"""Reads the period for which figures are asked. The ledger counts whole hours, in UTC."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

from trimline.ledger.rows import HOUR, KEPT_HOURS

_DEFAULT = "7d"


def hours_in(query: Mapping[str, str], now: float) -> range:
    """Return the hours of `since`, or those from the day `from` through the day `until`. Raises ValueError."""
    if "from" not in query and "until" not in query:
        return hours_since(query.get("since", _DEFAULT), now)
    if "since" in query:
        raise ValueError("Give either since, or from and until.")

    current = int(now // HOUR)
    oldest = current - KEPT_HOURS
    start = _first_hour(query, "from") if "from" in query else oldest
    end = _first_hour(query, "until") + 24 if "until" in query else current + 1
    if start < oldest or end <= oldest:  # A shorter period would pass for the one that was asked for.
        first_day = datetime.fromtimestamp((oldest + 23) * HOUR, UTC).date()
        raise ValueError(f"The ledger keeps {KEPT_HOURS // 24} days, so the earliest date is {first_day}.")
    if start >= min(end, current + 1):
        raise ValueError("from must not be later than until, or than today in UTC.")
    return range(start, min(end, current + 1))


def hours_since(since: str, now: float) -> range:
    """Return the whole hours of a period such as "7d", from the hour in which it began. Raises ValueError."""
    length = 0
    if match := re.fullmatch(r"([0-9]{1,4})([hd])", since):
        length = int(match[1]) * (24 if match[2] == "d" else 1)
    if not 0 < length <= KEPT_HOURS:
        raise ValueError(f"since must be hours or days, such as 1h, 24h or 7d, and at most {KEPT_HOURS // 24}d.")
    hour = int(now // HOUR)
    return range(hour - length, hour + 1)


def _first_hour(query: Mapping[str, str], name: str) -> int:
    try:
        return int(datetime.strptime(query[name], "%Y-%m-%d").replace(tzinfo=UTC).timestamp()) // HOUR
    except ValueError:
        raise ValueError(f"{name} must be a date in UTC, such as 2027-01-31.") from None
