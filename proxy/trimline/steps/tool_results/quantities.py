"""What counts as a number in a tool result, and which fields beside it give it meaning."""

import functools
import re
from typing import Any

from trimline.text.exact_json import Number
from trimline.text.values import DIGIT

_KEY_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\dA-Za-z_]+")
_UNITS = frozenset("currency ccy unit units uom timezone tz columns headers 통화 단위 화폐".split())
_IDENTIFIERS = frozenset(
    "id ids uuid guid sku code key ref reference number no isbn symbol ticker slug "
    "번호 코드 아이디 주문번호 상품코드".split()
)
_NAMES = frozenset("name title label 이름 상품명 제품명 제목".split())
_NOT_A_QUANTITY = re.compile(r"://|^www\.|^/|\.(?:png|jpe?g|gif|webp|svg|html?)$")

LONGEST_LABEL = 80  # characters. A longer text is a description
_LONGEST_QUANTITY = 48  # characters, which is room for a date with its time and zone
_MOST_PLAIN_WORDS = 3  # beside a number, as in "about 3 business days". With more it is a sentence
_KEY_ENDING = 40  # characters of a key that are searched for its last word


def states_number(value: Any) -> bool:
    """A number, or a short text around one, such as a price or a date. An address or a file's name is neither."""
    if isinstance(value, Number):
        return True
    if not isinstance(value, str) or len(value) > _LONGEST_QUANTITY:
        return False
    if not DIGIT.search(value) or _NOT_A_QUANTITY.search(value):
        return False
    return sum(not DIGIT.search(word) for word in value.split()) <= _MOST_PLAIN_WORDS


def holds_number(value: Any) -> bool:
    """At any depth."""
    if isinstance(value, dict):
        return any(map(holds_number, value.values()))
    if isinstance(value, list):
        return any(map(holds_number, value))
    return states_number(value)


def label_keys(row: dict[str, Any], *, any_text: bool) -> set[str]:
    """The fields that say what a row's numbers measure, and which row it is.

    With `any_text`, a row that has no identifier and no name is known by its first short text.
    """
    units = _keys_ending_in(_UNITS, row, or_type=list)
    identifiers = _keys_ending_in(_IDENTIFIERS, row, or_type=Number) or _keys_ending_in(_NAMES, row)
    if not identifiers and any_text:
        identifiers = [key for key in row if _is_short_text(row[key]) and key not in units][:1]
    return {*units, *identifiers}


def _keys_ending_in(words: frozenset[str], row: dict[str, Any], or_type: type | None = None) -> list[str]:
    """Only those whose value is a short text, or else of the type given."""
    keys = [key for key in row if _last_word(str(key)[-_KEY_ENDING:]) in words]
    return [key for key in keys if _is_short_text(row[key]) or (or_type and isinstance(row[key], or_type))]


@functools.lru_cache(maxsize=4096)
def _last_word(key: str) -> str:
    """Such as "id", of `orderId` or `order_id`."""
    words = _KEY_WORD.findall(key)
    return str(words[-1]).lower() if words else ""


def _is_short_text(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) <= LONGEST_LABEL and "://" not in value
