"""`keep` and `drop`: strips fields from a JSON tool result, sparing numbers and what gives them meaning.

An error's message survives `keep`, but not `drop`. A pattern without a dot is a name, which matches a key at any
depth. One with dots is a path from the top.
"""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from trimline.policy.schema import ToolRule
from trimline.steps.tool_results.errors import message_keys
from trimline.steps.tool_results.quantities import LONGEST_LABEL, holds_number, label_keys, states_number
from trimline.text.exact_json import dumps
from trimline.text.structured import parsed

_GONE = object()  # in place of a value of which nothing stays, since None is a value too
_ITEM_GONE = "…"
_MOST_NAMED = 6  # fields that the note names, so that it stays one short line
_LONGEST_NAME = 30  # characters of each

Paths = tuple[tuple[str, ...], ...]


def strip_fields(value: dict[str, Any] | list[Any], rule: ToolRule, *, failed: bool) -> tuple[Any, str] | None:
    """Return the stripped value, and a note of what went, if anything did. `failed` says that the call did.

    Return None if the value is no error and has no field that `keep` names, since the rule was not meant for it.
    """
    keep, drop = _paths(rule.keep or ()), _paths(rule.drop)
    top = _Scope(wanted=rule.keep is None, dropped=False, keep=keep, drop=drop, is_error=failed)
    stripper = _Stripper(rule)
    left = stripper.visit(value, top)
    if not stripper.removed:
        return value, ""
    has_error_message = isinstance(value, dict) and message_keys(value, is_error=failed)
    if rule.keep and not (stripper.found_wanted or has_error_message):
        return None
    if left is _GONE:
        left = type(value)()
    return left, _note(stripper.removed)


def _note(removed: Counter[str]) -> str:
    names = [name[:_LONGEST_NAME] for name, _ in removed.most_common(_MOST_NAMED)]
    note = f"omitted from this view: {', '.join(names)}"
    if more := len(removed) - len(names):
        note += f" and {more} more fields"
    return note


class _Scope(msgspec.Struct, frozen=True, gc=False):
    """What the rule says about one value, and about those inside it."""

    wanted: bool  # `keep` names it or something around it, or there is no `keep`
    dropped: bool  # `drop` names it or something around it
    keep: Paths  # what is left of the paths that lead here
    drop: Paths
    is_error: bool = False  # it is an error, or an error's message

    @property
    def stays(self) -> bool:
        return self.wanted and not self.dropped


class _Stripper:
    def __init__(self, rule: ToolRule) -> None:
        self.removed: Counter[str] = Counter()
        self.found_wanted = False  # whether any field is one that `keep` names
        self._spares_numbers = rule.spares_numbers
        self._keep_names = [name for name in rule.keep or () if "." not in name]
        self._drop_names = [name for name in rule.drop if "." not in name]

    def visit(self, value: Any, scope: _Scope, *, in_list: bool = False) -> Any:
        """What stays of the value, or `_GONE`."""
        if isinstance(value, dict):
            return self._object(value, scope, in_list)
        if isinstance(value, list):
            return self._list(value, scope)
        if isinstance(value, str) and not scope.dropped and (inner := parsed(value)):
            return self._data_in_text(value, inner, scope)
        if scope.stays or (self._spares_numbers and states_number(value)):
            return value
        return value if scope.is_error and not scope.dropped else _GONE

    def _data_in_text(self, text: str, inner: Any, scope: _Scope) -> Any:
        """A string that holds JSON keeps its spelling unless something in it goes."""
        removed_before = self.removed.total()
        left = self.visit(inner, scope)
        if left is _GONE:
            return _GONE
        if self.removed.total() > removed_before:
            return dumps(left)
        return text

    def _object(self, row: dict[str, Any], scope: _Scope, in_list: bool) -> Any:
        visited = {}
        messages = set() if scope.wanted else message_keys(row, is_error=scope.is_error)
        for key, value in row.items():
            visited[key] = self.visit(value, self._field_scope(scope, key, is_error=key in messages))
        labels: set[str] = set()
        if self._needs_labels(visited):
            labels = label_keys(row, any_text=in_list and not scope.stays)

        left = {}
        for key, value in visited.items():
            if value is not _GONE:
                left[key] = value
            elif key in labels:
                left[key] = row[key]
            else:
                self.removed[str(key)] += 1
        if left or scope.stays:
            return left
        return _GONE

    def _needs_labels(self, visited: dict[str, Any]) -> bool:
        """A number stays, and a field that may explain it is about to go."""
        return self._spares_numbers and _GONE in visited.values() and holds_number(visited)

    def _list(self, items: list[Any], scope: _Scope) -> Any:
        left = []
        for index, item in enumerate(items):
            left.append(self.visit(item, self._item_scope(scope, index), in_list=True))
        if all(value is _GONE for value in left):
            return [] if scope.stays else _GONE
        for index, item in enumerate(items):
            if left[index] is _GONE:
                left[index] = self._stand_in(item)
                if left[index] == _ITEM_GONE:
                    self.removed["list items"] += 1
        return left

    def _stand_in(self, item: Any) -> Any:
        """In a row such as ["Seoul", 3] position is the label, so nothing may shift."""
        if isinstance(item, dict):
            return {}
        if self._spares_numbers and not isinstance(item, list) and len(str(item)) <= LONGEST_LABEL:
            return item
        return _ITEM_GONE

    def _field_scope(self, scope: _Scope, key: str, *, is_error: bool) -> _Scope:
        wanted, keep = _follow(scope.keep, key, self._keep_names)
        dropped, drop = _follow(scope.drop, key, self._drop_names)
        self.found_wanted |= wanted
        return _Scope(scope.wanted or wanted, scope.dropped or dropped, keep, drop, is_error)

    def _item_scope(self, scope: _Scope, index: int) -> _Scope:
        wanted, keep = _follow(scope.keep, str(index))
        dropped, drop = _follow(scope.drop, str(index))
        self.found_wanted |= wanted
        keep += _passing_through_list(scope.keep)
        drop += _passing_through_list(scope.drop)
        return _Scope(scope.wanted or wanted, scope.dropped or dropped, keep, drop, scope.is_error)


def _paths(patterns: Sequence[str]) -> Paths:
    """A dotted pattern is also tried whole, since a key may hold a dot."""
    paths: set[tuple[str, ...]] = set()
    for pattern in patterns:
        if "." in pattern:
            paths.add(tuple(pattern.split(".")))
            paths.add((pattern,))
    return tuple(paths)


def _follow(paths: Paths, key: str, names: Sequence[str] = ()) -> tuple[bool, Paths]:
    """Whether a name or the end of a path matches `key`, and the paths that lead on below it."""
    is_named = any(fnmatchcase(key, name) for name in names)
    if not paths:
        return is_named, ()
    below = [path[1:] for path in paths if fnmatchcase(key, path[0])]
    return is_named or () in below, tuple(filter(None, below))


def _passing_through_list(paths: Paths) -> Paths:
    """A path may leave out the "*" of a list: `items.price` means `items.*.price`."""
    return tuple(path for path in paths if path[0] != "*")
