"""The labelled values of a JSON result, a line for each object. A list comes with its count, unusual rows first."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from trimline.steps import notices
from trimline.steps.tool_results.tables import untabulate
from trimline.text import values
from trimline.text.spans import clip

_MOST_ROWS, _MOST_FIELDS, _MOST_COUNTS = 80, 14, 3
_MOST_COMPARED = 5000  # rows
_LONGEST_VALUE = 60
_RARE = 8  # a value is unusual if the others in its column are on average this many times as common


def records(value: Any, path: str = "") -> Iterator[tuple[str, bool]]:
    """Each object's short fields, with those of the plain objects inside it, and whether the row is unusual."""
    value = _rows_or(value)
    if isinstance(value, list):
        if not path and (short := _short(value)):
            yield short, False
        unusual = _unusual(value)
        for index in list(dict.fromkeys([*unusual, *range(min(len(value), _MOST_ROWS))]))[:_MOST_ROWS]:
            if isinstance(value[index], dict | list):
                yield from ((line, index in unusual) for line, _ in records(value[index], path))
        return
    fields, nested = [], []
    for name, item in islice(value.items(), 200):
        key = clip(name, 40)
        plain = isinstance(item, dict) and len(item) <= 6 and not any(isinstance(x, dict | list) for x in item.values())
        if plain and len(value) <= _MOST_FIELDS and not values.DIGIT.search(key):
            fields += [f"{key}.{clip(inner, 40)}={short}" for inner, x in item.items() if (short := _short(x))]
        elif short := _short(item):
            fields += [] if key == "…" else [f"{key}={short}"]
        elif isinstance(item, dict | list):
            nested.append((f"{path}.{key}".lstrip(".")[-80:], item))
    for start in range(0, len(fields), _MOST_FIELDS):
        # A continued line repeats the first field, which is usually the row's identifier.
        line = ", ".join([*(fields[:1] if start else ()), *fields[start : start + _MOST_FIELDS]])
        yield f"{path}: {line}" if path else line, False
    for inner_path, item in nested:
        yield from records(item, inner_path)


def counts(value: Any) -> str:
    """How long its lists of rows are, so that the few that a summary quotes are not taken for all."""
    found = sorted(islice(_lists(value, ""), 200), key=lambda each: -each[1])[:_MOST_COUNTS]
    return ", ".join(f"{notices.counted(count, 'rows')} in {path}".removesuffix(" in ") for path, count in found)


def _lists(value: Any, path: str) -> Iterator[tuple[str, int]]:
    rows = _rows_or(value)
    if isinstance(rows, list) or rows is not value:
        omitted = notices.omitted_count(rows[-1]) if rows and isinstance(rows, list) else 0
        if len(rows) > 20 or not _short(rows):
            yield path, len(rows) + omitted - bool(omitted)
    elif isinstance(value, dict):
        for key, item in islice(value.items(), 200):
            yield from _lists(item, f"{path}.{clip(key, 40)}".lstrip("."))


def _rows_or(value: Any) -> Any:
    rows = untabulate(value) if isinstance(value, dict) else None
    return value if rows is None else rows


def _unusual(items: list[Any]) -> list[int]:
    """The rows with a rare value in a column whose values mostly repeat, such as a status."""
    rows = {index: item for index, item in enumerate(items[:_MOST_COMPARED]) if isinstance(item, dict)}
    rarity: Counter[int] = Counter()
    for key in list(dict.fromkeys(key for row in rows.values() for key in row))[:40] if len(rows) > 4 else ():
        cells = {index: _short(row.get(key)) or str(bool(row.get(key))) for index, row in rows.items()}
        spread = Counter(cells.values())
        if 1 < len(spread) <= max(len(rows) // 4, 2):
            usual = sum([count * count for count in spread.values()]) / len(rows)
            rarity.update({index: 1 for index, cell in cells.items() if spread[cell] <= max(usual / _RARE, 1)})
    return [index for index, _ in rarity.most_common(_MOST_ROWS // 4)]


def _short(value: Any) -> str:
    """A scalar, or a list of them, as it is carried. Empty for anything else."""
    if isinstance(value, list):
        items = [] if any(isinstance(item, dict | list) for item in value[:20]) else list(map(_short, value[:20]))
        return f"[{', '.join(filter(None, [*items, '…'] if len(value) > 20 else items))}]" if any(items) else ""
    if isinstance(value, dict) or value is None:
        return ""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if len(text) > _LONGEST_VALUE and (" " in text or len(text) > 2 * _LONGEST_VALUE):
        return ""
    return " ".join(text.split())
