"""Recognises an upstream's refusal of a request that is too long, and reads the numbers that it states.

Gateways pass one provider's wording on in another's shape, so every wording is looked for in every API.
"""

import json
import re
from typing import NamedTuple

from trimline.wire.dialects.answers import stated_count

OVERFLOW_STATUS = 400  # rate limits speak of tokens too

_CODES = ("context_length_exceeded", "exceed_context_size_error")


def _any_of(*patterns: str) -> re.Pattern[str]:
    """# stands for a number. A pattern has one at most."""
    return re.compile("|".join(patterns).replace("#", r"\b(\d{1,9}(?:,\d{3}){0,2})\b"))


_WORDING = _any_of(
    "maximum context length is",  # OpenAI, vLLM
    "longer than the maximum model length",  # vLLM
    "tokens exceed the configured limit",  # OpenAI
    "exceeds the context window",  # OpenAI's Responses
    "prompt is too long",  # Anthropic
    "exceed context limit",  # Anthropic
    "exceeds the available context size",  # llama.cpp
    "exceeds the maximum number of tokens allowed",  # Gemini
    "contextwindowexceedederror",  # LiteLLM
)
_LIMIT = _any_of(
    "maximum context length is #",
    "configured limit of #",
    "maximum model length of #",
    "> # maximum",
    r"context limit: \d+ \+ \d+ > #",
    r"context size \(#",
    r"tokens allowed \(?#",
)
# vLLM's "at least" is missing on purpose: it stops counting just past the limit.
_PROMPT = _any_of(
    "resulted in #",
    "(?:request has|prompt contains) # input tokens",
    "too long: #",
    r"prompt \(length #",
    "context limit: #",
    r"request \(# tokens",
    r"token count \(#",
)
_TOTAL, _REPLY = _any_of(r"you requested # tokens \("), _any_of("# in the (?:completion|output)")


class Overflow(NamedTuple):
    """In the provider's tokens. 0 is a number that it did not state."""

    limit: int
    prompt: int


def overflow_in(body: bytes) -> Overflow | None:
    try:
        error = json.loads(body)
    except (ValueError, RecursionError):
        return None
    if isinstance(error, list) and error:  # Gemini
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error", error)
    fields = error if isinstance(error, dict) else {"message": error}
    message = fields.get("message")
    text = message.lower() if isinstance(message, str) else ""
    if not (fields.get("code") in _CODES or fields.get("type") in _CODES or _WORDING.search(text)):
        return None
    without_reply = max(_number(_TOTAL, text) - _number(_REPLY, text), 0)
    return Overflow(
        stated_count(fields, "n_ctx") or _number(_LIMIT, text),
        stated_count(fields, "n_prompt_tokens") or _number(_PROMPT, text) or without_reply,
    )


def _number(pattern: re.Pattern[str], text: str) -> int:
    match = pattern.search(text)
    return int(match[match.lastindex or 0].replace(",", "")) if match else 0
