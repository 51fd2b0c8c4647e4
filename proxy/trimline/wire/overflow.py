"""Recognises an upstream's refusal of a request that is too long, and reads the numbers that it states.

Every server has wordings of its own. What they share is that they name the size of the prompt, and call it too much.
"""

import re
from itertools import islice
from typing import NamedTuple

from trimline.wire.refusals import is_over_billing_or_content, words_of

_SIZE = re.compile(
    r"context.?(?:length|window|size|limit)|\b(?:prompt|input|model|sequence).(?:length|len\b|tokens?\b|(?:is )?too)"
    r"|\bprompt exceeds|\btokens?.(?:count|limit)|\d \W?(?:\w+\W? )?tokens\b|too.many.tokens|length of the messages"
    r"|total tokens"
)
_TOO_MUCH = re.compile(
    r"too.(?:long|large|many)|exceed|overflow|(?:longer|larger|greater|more) than|\breduce\b|\d > \d"
    r"|\b(?:maximum|context) .{0,20}\bis (?:only )?\d|(?:should|must) be (?:<|\[|less|at most)"
)
_OF_THE_PROMPT = re.compile(r"prompt|input|context|messages")
_OF_THE_REPLY = re.compile(r"max_\w*tokens|(?:completion|output) tokens")
_NO_ROOM_FOR_A_REPLY = re.compile(r"max_\w*tokens.{0,40}got -\d")  # what the prompt left of the window
_OF_A_RATE = re.compile(r"\brate.?limit|per (?:min|hour|day)|throttl")

_NUMBER = re.compile(r"(?<![\w.:/-])\d{1,9}(?:,\d{3}){0,2}(?![\w/-]|\.\d)")
_LEAST = 256  # tokens. A smaller number counts something else
_MOST_NUMBERS = 40
_NEAR = 60  # characters on either side of a number, which say what it is
_LEAD = r"(?:\W+(?:is|of|only|model|input|prompt|context|length|size|tokens?|allowed|1))*\W*"
# What a number is, by the words around it. # stands for it, and the first that fits decides.
# vLLM's "at least" only says that it stopped counting, and MiniMax puts its error's number after "limit".
_KINDS = {
    "bound": r"(?:>|<=) ?#",
    "other": r"(?:at least|\bby|code:?|status:?) #|# (?:char|byte)|limit \(#\)",
    "reply": r"(?:\+|max_\w*tokens\W*(?:is too large)?)\W*#|# (?:tokens )?(?:(?:in|for) the )?\W?(?:comp|outp|max_)",
    "prompt": r"# \+",
    "limit": rf"(?:max(?:imum)?|limit|context (?:length|size|window)|allowed|should be){_LEAD}#|# max",
    "total": r"(?:requested(?: about)?|total of)\W*#",
}
_LLAMA_FIELD = re.compile(rb'"(n_ctx|n_prompt_tokens)": ?(\d{1,9})\b')


class Overflow(NamedTuple):
    """In the provider's tokens. 0 is a number that it did not state."""

    limit: int
    prompt: int


def overflow_in(body: bytes) -> Overflow | None:
    words = words_of(body)
    if _NO_ROOM_FOR_A_REPLY.search(words):
        return Overflow(0, 0)
    if is_over_billing_or_content(words):
        return None
    if not (_SIZE.search(words) and _TOO_MUCH.search(words)) or _OF_A_RATE.search(words):
        return None
    if _OF_THE_REPLY.search(words) and not _OF_THE_PROMPT.search(words):
        return None

    numbers, fields = _numbers(words.replace("#", " ")), dict(_LLAMA_FIELD.findall(body))
    limit = numbers.get("bound") or numbers.get("limit", 0)
    prompt = numbers["total"] - numbers.get("reply", 0) if "total" in numbers else numbers.get("prompt", 0)
    return Overflow(int(fields.get(b"n_ctx", limit)), max(int(fields.get(b"n_prompt_tokens", prompt)), 0))


def _numbers(words: str) -> dict[str, int]:
    """The first of each kind."""
    numbers: dict[str, int] = {}
    for match in islice(_NUMBER.finditer(words), _MOST_NUMBERS):
        ahead, behind = words[max(match.start() - _NEAR, 0) : match.start()], words[match.end() : match.end() + _NEAR]
        around = f"{ahead}#{behind}"
        kind = next((kind for kind, pattern in _KINDS.items() if re.search(pattern, around)), "prompt")
        if (number := int(match[0].replace(",", ""))) >= _LEAST or kind == "reply":
            numbers.setdefault(kind, number)
    return numbers
