"""Finds the message of an error in a JSON tool result. A model that is not told why a call failed can only guess."""

from typing import Any

from trimline.text.exact_json import Number
from trimline.text.terms import name_words

_ERROR = frozenset("error errors err exception fault failure 오류 에러".split())
_MESSAGE = frozenset("message messages msg errmsg detail reason 메시지 사유".split())
_MAY_BE_THE_MESSAGE = frozenset("description title text".split())
_STATUS = frozenset("status code state result outcome type".split())
_SUCCESS = frozenset("success succeeded ok".split())
_FAILED = frozenset("error fail failed failure 오류 실패".split())


def message_keys(row: dict[str, Any], *, is_error: bool) -> set[str]:
    """Return the keys of an object that hold an error's message, or a nested error.

    `is_error` says that the object is an error, whatever its own fields say.
    """
    words = {key: name_words(str(key)) or {str(key)} for key in row}
    errors = {key for key in row if row[key] and _names_an_error(words[key])}
    messages = {key for key in row if words[key] & _MESSAGE}
    if is_error or errors or any(_reports_failure(words[key], row[key]) for key in row):
        return errors | (messages or {key for key in row if words[key] <= _MAY_BE_THE_MESSAGE})
    return set()


def _names_an_error(words: set[str]) -> bool:
    """Match `error` and `errorMessage`, but not `error_count` or `error_trace`."""
    return bool(words & _ERROR) and words <= _ERROR | _MESSAGE | _MAY_BE_THE_MESSAGE


def _reports_failure(words: set[str], value: Any) -> bool:
    if isinstance(value, bool):
        return bool(words & (_ERROR | _FAILED) if value else words & _SUCCESS)
    if not (words <= _STATUS | {"http"} and isinstance(value, str | Number)):
        return False
    status = str(value).lower()
    is_http_error = len(status) == 3 and "400" <= status <= "599"
    return is_http_error or status in _FAILED
