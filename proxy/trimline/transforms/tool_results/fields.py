"""Strips fields from a JSON tool result, for the rules `keep` and `drop`.

A pattern without a dot is a name, which matches a key at any depth. A pattern with dots is a path from the top.

Two kinds of field are spared. Numbers stay, with the ids and units beside them that give them meaning. The fields that
say that a call failed, and why, survive `keep` but not `drop`. Without them a failure would read as a success, or the
model could only guess at its cause.
"""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from trimline.config.schema import ToolRule
from trimline.text.exact_json import Number, dumps
from trimline.text.search import name_words
from trimline.text.structured import parsed
from trimline.text.values import DIGIT
from trimline.transforms import notices

Paths = tuple[tuple[str, ...], ...]

_GONE = object()  # This stands for a value of which nothing stays, since None is a value too.
_ITEM_GONE = "…"
_MAX_NAMED_FIELDS = 6  # The note on what was removed names only so many, so that it stays one short line.
_MAX_NAME_CHARS = 30

# These words in a key, or in a status, show that a call failed.
_ERROR = frozenset("error errors err exception fault failure 오류 에러".split())
_MESSAGE = frozenset("message messages msg errmsg detail reason stderr 메시지 사유".split())
_DESCRIPTION = frozenset("description title text".split())
_STATUS = frozenset("status code state result outcome type http".split())
_EXIT = frozenset("exit return returncode".split())
_SUCCESS = frozenset("success succeeded ok".split())
_FAILED = frozenset(
    "error fail failed failure declined denied forbidden invalid refused rejected timeout unauthorized "
    "unavailable 오류 실패".split()
)
_MIN_SENTENCE_WORDS = 3
_MAX_MESSAGE_CHARS = 200  # This applies only under a key that does not say what it holds.

# These words at the end of a key show that its field gives meaning to the numbers beside it.
_UNITS = frozenset("currency ccy unit units uom timezone tz columns headers 통화 단위 화폐".split())
_IDENTIFIERS = frozenset(
    "id ids uuid guid sku code key ref reference number no isbn symbol ticker slug "
    "번호 코드 아이디 주문번호 상품코드".split()
)
_NAMES = frozenset("name title label 이름 상품명 제품명 제목".split())
_KEY_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\dA-Za-z_]+")
_NOT_A_QUANTITY = re.compile(r"://|^www\.|^/|\.(?:png|jpe?g|gif|webp|svg|html?)$")
_KEY_ENDING_CHARS = 40
_MAX_LABEL_CHARS = 80  # A longer text is a description.
_MAX_QUANTITY_CHARS = 48  # This is room for a date with its time and zone.
_MAX_PLAIN_WORDS = 3  # "About 3 business days" is a quantity. With more words beside the number it is a sentence.


def strip_fields(value: dict[str, Any] | list[Any], rule: ToolRule, *, failed: bool) -> tuple[Any, str] | None:
    """Return the stripped value, and a note on what was removed, if anything was. `failed` says that the call failed.

    Return None if the value is no error and has no field that `keep` names, since the rule was not meant for it.
    """
    keep, drop = _paths(rule.keep or ()), _paths(rule.drop)
    stripper = _Stripper(rule)
    left = stripper.visit(value, _RuleMatch(rule.keep is None, False, keep, drop, is_error=failed))
    if not stripper.removed:
        return value, ""
    has_error_message = isinstance(value, dict) and _error_keys(value, is_error=failed)
    if rule.keep and not (stripper.found_wanted or has_error_message):
        return None
    if left is _GONE:
        left = type(value)()

    names = [name[:_MAX_NAME_CHARS] for name, _ in stripper.removed.most_common(_MAX_NAMED_FIELDS)]
    note = f"{notices.FIELDS_OMITTED} {', '.join(names)}"
    if more := len(stripper.removed) - len(names):
        note += f" and {more} more fields"
    return left, note


class _RuleMatch(msgspec.Struct, frozen=True, gc=False):
    """What the rule says about one value, and about the values inside it."""

    wanted: bool  # `keep` names the value or something around it, or there is no `keep`.
    dropped: bool  # `drop` names the value or something around it.
    keep: Paths  # These are the remainders of the paths that lead here.
    drop: Paths
    is_error: bool  # The value is an error, or an error's message.

    @property
    def stays(self) -> bool:
        return self.wanted and not self.dropped


class _Stripper:
    """A pass of a rule over a result, which counts the fields that it removes."""

    def __init__(self, rule: ToolRule) -> None:
        self.removed: Counter[str] = Counter()
        self.found_wanted = False  # Some field is one that `keep` names.
        self._spares_numbers = rule.spares_numbers
        self._keep_names = [name for name in rule.keep or () if "." not in name]
        self._drop_names = [name for name in rule.drop if "." not in name]

    def visit(self, value: Any, match: _RuleMatch, *, in_list: bool = False) -> Any:
        """Return what stays of the value, or `_GONE`."""
        if isinstance(value, dict):
            return self._object(value, match, in_list)
        if isinstance(value, list):
            return self._list(value, match)
        inner = isinstance(value, str) and not match.dropped and parsed(value)
        if inner:
            return self._data_in_text(value, inner, match)
        is_error_message = match.is_error and not match.dropped
        if match.stays or is_error_message or (self._spares_numbers and _states_number(value)):
            return value
        return _GONE

    def _data_in_text(self, text: str, inner: Any, match: _RuleMatch) -> Any:
        """Return what stays of a string that holds JSON. It keeps its spelling unless something in it is removed."""
        removed_before = self.removed.total()
        left = self.visit(inner, match)
        if left is _GONE:
            return _GONE
        return dumps(left) if self.removed.total() > removed_before else text

    def _object(self, row: dict[str, Any], match: _RuleMatch, in_list: bool) -> Any:
        errors = set() if match.wanted else _error_keys(row, is_error=match.is_error)
        visited = {key: self.visit(value, self._match_field(match, key, key in errors)) for key, value in row.items()}
        labels: set[str] = set()
        if self._spares_numbers and _GONE in visited.values() and _holds_number(visited):
            labels = _label_keys(row, any_text=in_list and not match.stays)

        left = {}
        for key, value in visited.items():
            if value is not _GONE:
                left[key] = value
            elif key in labels:
                left[key] = row[key]
            else:
                self.removed[str(key)] += 1
        return left if left or match.stays else _GONE

    def _list(self, items: list[Any], match: _RuleMatch) -> Any:
        left = [self.visit(item, self._match_item(match, index), in_list=True) for index, item in enumerate(items)]
        if all(value is _GONE for value in left):
            return [] if match.stays else _GONE
        for index, item in enumerate(items):
            if left[index] is _GONE:
                left[index] = self._stand_in(item)
                if left[index] == _ITEM_GONE:
                    self.removed["list items"] += 1
        return left

    def _stand_in(self, item: Any) -> Any:
        """Return what holds a removed item's place. In a row such as ["Seoul", 3], the position is the label."""
        if isinstance(item, dict):
            return {}
        if self._spares_numbers and not isinstance(item, list) and len(str(item)) <= _MAX_LABEL_CHARS:
            return item
        return _ITEM_GONE

    def _match_field(self, match: _RuleMatch, key: str, is_error: bool) -> _RuleMatch:
        wanted, keep = _follow(match.keep, key, self._keep_names)
        dropped, drop = _follow(match.drop, key, self._drop_names)
        self.found_wanted |= wanted
        return _RuleMatch(match.wanted or wanted, match.dropped or dropped, keep, drop, is_error)

    def _match_item(self, match: _RuleMatch, index: int) -> _RuleMatch:
        wanted, keep = _follow(match.keep, str(index))
        dropped, drop = _follow(match.drop, str(index))
        self.found_wanted |= wanted
        # A path may leave out the "*" of a list: `items.price` means `items.*.price`.
        keep += tuple(path for path in match.keep if path[0] != "*")
        drop += tuple(path for path in match.drop if path[0] != "*")
        return _RuleMatch(match.wanted or wanted, match.dropped or dropped, keep, drop, match.is_error)


def _paths(patterns: Sequence[str]) -> Paths:
    """Return the paths of the dotted patterns. Each is also tried as one key, since a key may hold a dot."""
    dotted = [pattern for pattern in patterns if "." in pattern]
    return tuple(path for pattern in dotted for path in (tuple(pattern.split(".")), (pattern,)))


def _follow(paths: Paths, key: str, names: Sequence[str] = ()) -> tuple[bool, Paths]:
    """Return whether a name or the end of a path matches `key`, and the paths that lead on below it."""
    is_named = any(fnmatchcase(key, name) for name in names)
    if not paths:
        return is_named, ()
    below = [path[1:] for path in paths if fnmatchcase(key, path[0])]
    return is_named or () in below, tuple(filter(None, below))


def _error_keys(row: dict[str, Any], *, is_error: bool) -> set[str]:
    """Return the keys of an object that report a failure, hold its message, or hold a nested error.

    `is_error` says that the object is an error, whatever its own fields say.
    """
    words = {key: _words_of(str(key)) for key in row}
    errors = {key for key in row if row[key] and _names_an_error(words[key])}
    failures = {key for key in row if _reports_failure(words[key], row[key])}
    if not (is_error or errors or failures):
        return set()

    messages = {key for key in row if words[key] & _MESSAGE} or {key for key in row if words[key] <= _DESCRIPTION}
    if not messages and all(isinstance(row[key], bool | Number) for key in errors):
        sentences = [key for key in row if _is_a_sentence(row[key])]
        messages = set(sentences[:1])
    return errors | failures | messages


def _words_of(name: str) -> frozenset[str]:
    return name_words(name) or frozenset([name])


def _is_a_sentence(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= _MAX_MESSAGE_CHARS and len(value.split()) >= _MIN_SENTENCE_WORDS


def _names_an_error(words: frozenset[str]) -> bool:
    """Return whether a key is like `error` or `errorMessage`, and not like `error_count` or `error_trace`."""
    return bool(words & _ERROR) and words <= _ERROR | _MESSAGE | _DESCRIPTION


def _reports_failure(words: frozenset[str], value: Any) -> bool:
    if isinstance(value, bool):
        return bool(words & (_ERROR | _FAILED) if value else words & _SUCCESS)
    if not (words <= _STATUS | _EXIT and isinstance(value, str | Number)):
        return False
    status = str(value)
    if words & _EXIT and isinstance(value, Number):
        return status != "0"
    is_http_error = len(status) == 3 and "400" <= status <= "599"
    said = _words_of(status)
    is_failure = bool(said & _FAILED) or said >= {"not", "found"}
    return is_http_error or (is_failure and not _is_a_sentence(status))


def _states_number(value: Any) -> bool:
    """Return whether the value is a number, or a short text such as a price or a date. A URL or file name is not."""
    if isinstance(value, Number):
        return True
    if not isinstance(value, str) or len(value) > _MAX_QUANTITY_CHARS:
        return False
    if not DIGIT.search(value) or _NOT_A_QUANTITY.search(value):
        return False
    return sum(not DIGIT.search(word) for word in value.split()) <= _MAX_PLAIN_WORDS


def _holds_number(value: Any) -> bool:
    """Return whether the value states a number at any depth."""
    if isinstance(value, dict):
        return any(map(_holds_number, value.values()))
    if isinstance(value, list):
        return any(map(_holds_number, value))
    return _states_number(value)


def _label_keys(row: dict[str, Any], *, any_text: bool) -> set[str]:
    """Return the keys of the fields that say what a row's numbers measure, and which row it is.

    With `any_text`, a row that has no identifier and no name is known by its first short text.
    """
    units = _keys_ending_in(_UNITS, row, or_type=list)
    identifiers = _keys_ending_in(_IDENTIFIERS, row, or_type=Number) or _keys_ending_in(_NAMES, row)
    if not identifiers and any_text:
        identifiers = [key for key in row if _is_short_text(row[key]) and key not in units][:1]
    return {*units, *identifiers}


def _keys_ending_in(words: frozenset[str], row: dict[str, Any], or_type: type | None = None) -> list[str]:
    """Return the keys that end in one of the words, and whose value is a short text or else of the given type."""
    keys = [key for key in row if _last_word(str(key)[-_KEY_ENDING_CHARS:]) in words]
    return [key for key in keys if _is_short_text(row[key]) or (or_type and isinstance(row[key], or_type))]


@functools.lru_cache(maxsize=4096)
def _last_word(key: str) -> str:
    """Return the last word of a key in lower case, such as "id" for `orderId` or `order_id`."""
    words = _KEY_WORD.findall(key)
    return str(words[-1]).lower() if words else ""


def _is_short_text(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) <= _MAX_LABEL_CHARS and "://" not in value
