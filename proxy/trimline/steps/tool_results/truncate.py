"""`max_tokens`: shortens a tool result by whole lines or rows, keeps the notable ones, and counts what went."""

import json
import re
from collections.abc import Callable
from typing import Any

from trimline.steps import notices
from trimline.steps.tool_results.shortener import Shortener
from trimline.text import exact_json
from trimline.text.tokens import TokenCounter

_BASE64 = re.compile(r"(?<![\w+/-])(?:[\w+/-]{60,}+(?:\r?\n(?=[\w+/-]{60}))?)++(?:\r?\n[\w+/-]*+(?==))?=*", re.ASCII)
_SHORTEST_BASE64 = 300  # characters. A shorter run may be a key or a hash that the model needs
_MOST_PER_TOKEN = 40  # characters. A text with more for each token allowed is taken as too long, uncounted
_FIRST_GUESS = 5  # characters for each token: a little more than prose has, since the search only shrinks
_MOST_TRIES = 12
_MOST_RETAINED = 0.95  # of the room after a try that failed, so that a near miss also makes progress
_MARGIN = 0.97  # each try aims a little under the limit


def within_tokens(text: str, value: Any, max_tokens: int, counter: TokenCounter, query: str = "") -> str:
    """`value` is what `text` holds if it is JSON, and then the result is JSON too."""
    if len(text) <= _MOST_PER_TOKEN * max_tokens and counter.count(text) <= max_tokens:
        return text
    all_omitted = notices.omitted(len(text), "characters")
    shortener = Shortener(query)
    if value is None:
        text = _without_base64(text)
        shortened = _first_that_fits(lambda room: shortener.text(text, room), max_tokens, counter)
        return shortened or all_omitted
    value = _strings_without_base64(value)
    shortened = _first_that_fits(lambda room: exact_json.dumps(shortener.value(value, room)), max_tokens, counter)
    return shortened or json.dumps(all_omitted)


def _first_that_fits(render: Callable[[int], str], max_tokens: int, counter: TokenCounter) -> str | None:
    """Characters per token are known only after counting, so try a room, in characters, and correct it."""
    room = max_tokens * _FIRST_GUESS
    for _ in range(_MOST_TRIES):
        text = render(room)
        tokens = counter.count(text)
        if tokens <= max_tokens:
            return text
        used = min(room, len(text))
        retained = min(max_tokens / tokens, _MOST_RETAINED)
        room = int(used * retained * _MARGIN)
    return None


def _strings_without_base64(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strings_without_base64(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strings_without_base64(item) for item in value]
    if isinstance(value, str) and len(value) >= _SHORTEST_BASE64:
        return _without_base64(value)
    return value


def _without_base64(text: str) -> str:
    """A part of it cannot be decoded, so it goes whole."""
    return _BASE64.sub(_mark_if_encoded, text)


def _mark_if_encoded(run: re.Match[str]) -> str:
    """Base64 mixes the cases, unlike hexadecimal or a line of dashes."""
    head = run[0][:_SHORTEST_BASE64]
    mixes_cases = head != head.lower() and head != head.upper()
    if len(head) == _SHORTEST_BASE64 and mixes_cases:
        return notices.omitted(len(run[0]), "base64 characters")
    return run[0]
