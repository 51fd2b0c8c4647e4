"""Reads the times that a log writes neither in ISO 8601 nor as Unix time.

A date such as 01/02/2026 has several readings. A file is taken to write all its dates in one order, so a row such as
13/02/2026 settles the others. That row may come last, so ambiguous requests wait on disk until the file ends.
"""

import re
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import dateutil.parser

from trimline.replay.transcript import BadLine, SortedLog, Transcript, Warn

_ORDERS = ("month/day/year", "day/month/year", "year/month/day")  # The first that fits the whole file is used.
_NUMERIC_DATE = re.compile(r"(?<![\d:])(\d+)[-/.] ?(\d\d?)[-/.] ?\d")
_SHORT_NUMBER = re.compile(r"[\d.,]{1,7}|\d{1,7}[.,]\d+")  # a duration, which dateutil might take for a year
_EXCEL_DAYS = re.compile(r"[45]\d{4}([.,]\d+)?")  # from 2009 to 2064
_EXCEL_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_MAX_DATE_CHARS = 60
_FIX = "Write times as 2026-01-31 09:00:00"


def with_times(items: Iterator[Transcript | BadLine], warn: Warn) -> Iterator[Transcript | BadLine]:
    """Yield one file's items, with the `time` of each request set from its `written_times`."""
    orders = list(_ORDERS)
    with tempfile.TemporaryFile() as scratch:
        ambiguous = SortedLog(scratch)
        for item in items:
            if isinstance(item, BadLine) or item.time is not None or not item.written_times:
                yield item
                continue
            text, readings = _first_date(item)
            if not readings:
                warn(f'{item.source}: the time "{text}"', f"is not a full date, so it is ignored. {_FIX}")
                yield item
                continue
            orders = [order for order in orders if order in readings]
            times = set(readings.values())
            if len(times) == 1:
                yield item._replace(time=times.pop())
            else:
                ambiguous.add(item)

        for item in ambiguous:
            text, readings = _first_date(item)
            order = (orders or list(readings))[0]
            if len(orders) != 1:
                warn(f'{item.source}: the date "{text}"', f"is ambiguous, and is read as {order}. {_FIX}")
            yield item._replace(time=readings[order])


def _first_date(request: Transcript) -> tuple[str, dict[str, float]]:
    """Return the first written time that is a date, with its readings. If none is, the readings are empty."""
    for text in request.written_times:
        if readings := _readings(text):
            return text, readings
    return request.written_times[0][:_MAX_DATE_CHARS], {}


def _readings(text: str) -> dict[str, float]:
    """Return the Unix time that the text means in each order that it fits."""
    if _EXCEL_DAYS.fullmatch(text):
        days = timedelta(days=float(text.replace(",", ".")))
        return dict.fromkeys(_ORDERS, round((_EXCEL_EPOCH + days).timestamp(), 3))
    if _SHORT_NUMBER.fullmatch(text) or len(text) > _MAX_DATE_CHARS:
        return {}
    numeric = _NUMERIC_DATE.search(text)
    if not numeric or len(numeric[1]) > 2:  # The month has a name, or the full year comes first.
        moment = _parse(text, _ORDERS[0])
        return dict.fromkeys(_ORDERS, moment.timestamp()) if moment else {}

    readings = {}
    leading = [int(number) for number in numeric.groups()]
    for order in _ORDERS:
        moment = _parse(text, order)
        # dateutil takes the order as a hint, and uses another if that one does not fit.
        if moment and leading == [getattr(moment, part) % 100 for part in order.split("/")[:2]]:
            readings[order] = moment.timestamp()
    return readings


def _parse(text: str, order: str) -> datetime | None:
    """Parse a date, in UTC unless it has an offset. Return None if the text is not a date with a year."""
    try:
        moment = dateutil.parser.parse(
            text,
            default=datetime.min,
            dayfirst=order.startswith("day"),
            yearfirst=order.startswith("year"),
            tzinfos=lambda name, offset: offset or 0,
        )
        moment = moment.astimezone(UTC)
    except (ValueError, ArithmeticError):
        return None
    return moment if moment.year >= 1970 else None
