"""`keep` and `drop`: strips fields from a JSON tool result, sparing numbers and what gives them meaning."""

import functools
import re
from collections import Counter
from fnmatch import fnmatchcase
from typing import Any

from trimline.policy.schema import ToolRule
from trimline.text.exact_json import Number, dumps
from trimline.text.structured import parsed
from trimline.text.values import DIGIT

_GONE = object()
_KEY_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\dA-Za-z_]+")
_UNITS = frozenset("currency ccy unit units uom timezone tz columns headers 통화 단위 화폐".split())
_IDENTIFIERS = frozenset(
    "id ids uuid guid sku code key ref reference number no isbn symbol ticker slug "
    "번호 코드 아이디 주문번호 상품코드".split()
)
_NAMES = frozenset("name title label 이름 상품명 제품명 제목".split())
_NOT_A_QUANTITY = re.compile(r"://|^www\.|^/|\.(?:png|jpe?g|gif|webp|svg|html?)$")
_MOST_NAMED = 6

Paths = tuple[tuple[str, ...], ...]


def _states_number(value: Any) -> bool:
    if isinstance(value, Number):
        return True
    if not isinstance(value, str) or len(value) > 48 or not DIGIT.search(value) or _NOT_A_QUANTITY.search(value):
        return False
    return sum(not DIGIT.search(word) for word in value.split()) <= 3


@functools.lru_cache(maxsize=4096)
def _last_word(key: str) -> str:
    words = _KEY_WORD.findall(key)
    return str(words[-1]).lower() if words else ""


def _is_short_text(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) <= 80 and "://" not in value


def _labels(row: dict[str, Any], *, any_text: bool) -> set[str]:
    """The fields that say what a row's numbers measure, and which row it is."""

    def among(words: frozenset[str]) -> list[str]:
        return [key for key in row if _last_word(str(key)[-40:]) in words]

    units = [key for key in among(_UNITS) if _is_short_text(row[key]) or isinstance(row[key], list)]
    identifiers = [key for key in among(_IDENTIFIERS) if _is_short_text(row[key]) or isinstance(row[key], Number)]
    identifiers = identifiers or [key for key in among(_NAMES) if _is_short_text(row[key])]
    if not identifiers and any_text:
        identifiers = [key for key in row if _is_short_text(row[key]) and key not in units][:1]
    return {*units, *identifiers}


class _Stripper:
    def __init__(self, rule: ToolRule) -> None:
        self.removed: Counter[str] = Counter()
        self.found = False  # a field that `keep` names
        self._spare = rule.keep_numbers
        self._keep_names = [name for name in rule.keep or () if "." not in name]
        self._drop_names = [name for name in rule.drop if "." not in name]

    @staticmethod
    def _step(paths: Paths, names: list[str], key: str) -> tuple[bool, Paths]:
        """Whether `key` is named, and the paths that lead on below it."""
        below = tuple(path[1:] for path in paths if fnmatchcase(key, path[0])) if paths else ()
        return () in below or any(fnmatchcase(key, name) for name in names), tuple(filter(None, below))

    def visit(self, value: Any, wanted: bool, dropped: bool, keep: Paths, drop: Paths, in_list: bool = False) -> Any:
        if isinstance(value, dict):
            return self._object(value, wanted, dropped, keep, drop, in_list)
        if isinstance(value, list):
            return self._list(value, wanted, dropped, keep, drop)
        if isinstance(value, str) and not dropped and (inner := parsed(value)):
            before = self.removed.total()
            left = self.visit(inner, wanted, dropped, keep, drop)
            return left if left is _GONE else dumps(left) if self.removed.total() > before else value
        return value if (wanted and not dropped) or (self._spare and _states_number(value)) else _GONE

    def _object(self, row: dict[str, Any], wanted: bool, dropped: bool, keep: Paths, drop: Paths, in_list: bool) -> Any:
        kept = {}
        for key, value in row.items():
            named, keep_below = self._step(keep, self._keep_names, key)
            refused, drop_below = self._step(drop, self._drop_names, key)
            self.found |= named
            kept[key] = self.visit(value, wanted or named, dropped or refused, keep_below, drop_below)
        gone = [key for key, value in kept.items() if value is _GONE]
        if gone and self._spare and _holds_number(kept):
            labels = _labels(row, any_text=in_list and (dropped or not wanted))
            kept.update({key: row[key] for key in gone if key in labels})
        left = {key: value for key, value in kept.items() if value is not _GONE}
        self.removed.update(str(key) for key in gone if key not in left)
        return left if left or (wanted and not dropped) else _GONE

    def _list(self, items: list[Any], wanted: bool, dropped: bool, keep: Paths, drop: Paths) -> Any:
        kept = []
        for index, item in enumerate(items):
            named, keep_below = self._step(keep, [], str(index))
            refused, drop_below = self._step(drop, [], str(index))
            self.found |= named
            # A path may leave out the "*" of a list.
            keep_below += tuple(path for path in keep if path[0] != "*")
            drop_below += tuple(path for path in drop if path[0] != "*")
            kept.append(self.visit(item, wanted or named, dropped or refused, keep_below, drop_below, True))
        if all(value is _GONE for value in kept):
            return [] if wanted and not dropped else _GONE
        # In a row such as ["Seoul", 3] position is the label, so nothing may shift.
        for index, (item, value) in enumerate(zip(items, kept, strict=True)):
            if value is _GONE:
                is_label = self._spare and not isinstance(item, dict | list) and len(str(item)) <= 80
                kept[index] = item if is_label else {} if isinstance(item, dict) else "…"
                if kept[index] == "…":
                    self.removed["list items"] += 1
        return kept


def _holds_number(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_number, value.values() if isinstance(value, dict) else value))
    return _states_number(value)


def strip_fields(value: dict[str, Any] | list[Any], rule: ToolRule) -> tuple[Any, str] | None:
    """The stripped value, and a note of what went, if anything did. None if it has no field that `keep` names."""

    def paths(patterns: tuple[str, ...]) -> Paths:
        dotted = [pattern for pattern in patterns if "." in pattern]
        return tuple({*(tuple(pattern.split(".")) for pattern in dotted), *((pattern,) for pattern in dotted)})

    stripper = _Stripper(rule)
    left = stripper.visit(value, rule.keep is None, False, paths(rule.keep or ()), paths(rule.drop))
    if not stripper.removed:
        return value, ""
    if rule.keep and not stripper.found:
        return None
    names = [name[:30] for name, _ in stripper.removed.most_common(_MOST_NAMED)]
    more = len(stripper.removed) - len(names)
    note = f"omitted from this view: {', '.join(names)}" + (f" and {more} more fields" if more else "")
    return type(value)() if left is _GONE else left, note
