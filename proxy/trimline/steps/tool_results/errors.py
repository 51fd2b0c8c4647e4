"""Finds the fields of a JSON tool result that say that a call failed, and why.

Without the first a failure reads as a success, and without the second the model can only guess.
"""

from typing import Any

from trimline.text.exact_json import Number
from trimline.text.terms import name_words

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
_MAX_MESSAGE_CHARS = 200  # under a key that does not say what it holds


def message_keys(row: dict[str, Any], *, is_error: bool) -> set[str]:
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


def _words_of(name: str) -> set[str]:
    return name_words(name) or {name}


def _is_a_sentence(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= _MAX_MESSAGE_CHARS and len(value.split()) >= _MIN_SENTENCE_WORDS


def _names_an_error(words: set[str]) -> bool:
    """Match `error` and `errorMessage`, but not `error_count` or `error_trace`."""
    return bool(words & _ERROR) and words <= _ERROR | _MESSAGE | _DESCRIPTION


def _reports_failure(words: set[str], value: Any) -> bool:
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
