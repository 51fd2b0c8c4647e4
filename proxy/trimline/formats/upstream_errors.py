"""Reads what an upstream's error is about, so that the server can tell whether a retry could help."""

import contextlib
import functools
import json
import re
from itertools import islice
from typing import NamedTuple

from trimline.formats import ApiFormat
from trimline.formats.body import BadRequest, UnknownShape, joined
from trimline.formats.messages import BINDING_BETA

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
_MIN_TOKENS = 256  # A smaller number counts something else.
_MAX_NUMBERS = 40
_NEARBY_CHARS = 60  # The words on either side of a number say what it is.
_LEAD = r"(?:\W+(?:is|of|only|model|input|prompt|context|length|size|tokens?|allowed|1))*\W*"
# What a number means, by the words around it. The sign # stands for the number, and the first match decides.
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

_STALE_THINKING = b"bound to a different conversation"
_UNKNOWN_BETA = (b"block_binding", BINDING_BETA, b"invalid beta flag")  # The last is Bedrock's wording.

INVALID = (400, 422)  # the statuses of an invalid request. Servers with a strict schema use 422.

# Only these fields of an error are read, since others may quote the prompt.
_WORDED = ("error", "errors", "message", "msg", "detail", "metadata", "raw", "code", "type", "loc")
_MAX_DEPTH = 6
_MAX_COMPARED_CHARS = 300
_OF_THE_ACCOUNT = (
    r"billing|credit|quota|payment|insufficient.(?:balance|funds)|(?:spend\w*|usage) limit"
    r"|budget.(?:has been )?exceeded|exceeded.{0,20}budget\b|paid (?:account|plan)|out of .{0,20}usage"
)
_OF_THE_CONTENT = (
    r"content.?(?:filter|policy|management|moderation|.{0,10}risk)|(?:usage|safety) (?:polic|system)|policy.violation"
    r"|invalid_prompt|flagged|moderation|guardrail|inappropriate|prohibited"
)
# The model has run, so the call has been paid for.
_OF_THE_OUTPUT = re.compile(
    r"(?:tool_use|json_validate|output_parse)_failed|failed_generation|failed to (?:call a function|generate json)"
    r"|malformed.function.call|model (?:produced|generated|emitted|returned)|(?:model|generated).(?:output|json)"
    r"|could not finish the message|(?:max\w*|output|completion).tokens?(?: limit)? (?:was |has been )?reached"
    r"|reached (?:the |its )?(?:max\w*.(?:output.|completion.)?tokens|output (?:token )?limit)"
)
_VARYING = re.compile(r"""\S*\d\S*|(?<!\w)(["'`]).*?\1""")
_OF_BILLING_OR_CONTENT = re.compile(f"{_OF_THE_ACCOUNT}|{_OF_THE_CONTENT}")


class Overflow(NamedTuple):
    """The sizes that an error names, in the provider's tokens. A size that it does not name is 0."""

    limit: int
    prompt: int


class UpstreamError:
    """The body of an error response."""

    def __init__(self, body: bytes) -> None:
        self.body = body
        try:
            self.words = "\n".join(_texts(json.loads(body), _MAX_DEPTH)).lower()
        except (ValueError, RecursionError):
            self.words = body.decode(errors="replace").lower()

    @property
    def is_about_stale_thinking(self) -> bool:
        return _STALE_THINKING in self.body

    @property
    def is_about_the_beta(self) -> bool:
        """True if it names the beta that drops stale thinking. An error about stale thinking may do so too."""
        return any(words in self.body for words in _UNKNOWN_BETA)

    @property
    def is_about_billing_or_content(self) -> bool:
        return _OF_BILLING_OR_CONTENT.search(self.words) is not None

    @property
    def is_about_the_output(self) -> bool:
        """True if it reports on what the model wrote, such as a failed tool call or a reached limit."""
        return b'"failed_generation"' in self.body or _OF_THE_OUTPUT.search(self.words) is not None

    @property
    def kind(self) -> str:
        """A key that errors share if they differ only in numbers, ids and quoted values."""
        return f"{hash(_VARYING.sub('', self.words[:_MAX_COMPARED_CHARS])):x}"

    @functools.cached_property
    def overflow(self) -> Overflow | None:
        """The numbers in an error which says that the request is too long, or None for any other error.

        Every server has its own wording. What they share is that they name the prompt's size, and call it too much.
        """
        words = self.words
        if _NO_ROOM_FOR_A_REPLY.search(words):
            return Overflow(0, 0)
        if self.is_about_billing_or_content or _OF_A_RATE.search(words):
            return None
        if not (_SIZE.search(words) and _TOO_MUCH.search(words)):
            return None
        if _OF_THE_REPLY.search(words) and not _OF_THE_PROMPT.search(words):
            return None

        numbers = _numbers(words.replace("#", " "))
        limit = numbers.get("bound") or numbers.get("limit", 0)
        prompt = numbers.get("prompt", 0)
        if "total" in numbers:
            prompt = numbers["total"] - numbers.get("reply", 0)
        fields = dict(_LLAMA_FIELD.findall(self.body))
        return Overflow(int(fields.get(b"n_ctx", limit)), max(int(fields.get(b"n_prompt_tokens", prompt)), 0))


def _numbers(words: str) -> dict[str, int]:
    """Return the first number of each of the `_KINDS`."""
    numbers: dict[str, int] = {}
    for match in islice(_NUMBER.finditer(words), _MAX_NUMBERS):
        before = words[max(match.start() - _NEARBY_CHARS, 0) : match.start()]
        after = words[match.end() : match.end() + _NEARBY_CHARS]
        kinds = [kind for kind, pattern in _KINDS.items() if re.search(pattern, f"{before}#{after}")]
        kind = kinds[0] if kinds else "prompt"
        number = int(match[0].replace(",", ""))
        if number >= _MIN_TOKENS or kind == "reply":
            numbers.setdefault(kind, number)
    return numbers


def without_thinking(data: bytes, api_format: ApiFormat) -> bytes:
    """Return the request without any signed thinking, since an error does not say which blocks are stale.

    The request stays as it is if it has no signed blocks, cannot be read, or itself asks for that error.
    """
    with contextlib.suppress(BadRequest, UnknownShape):
        body = api_format.split(data)
        if api_format.stale_thinking(body.fields, "") == "refuse":
            return data
        raws = list(map(joined, api_format.group(body.items)))
        signed = [place for place, raw in enumerate(raws) if api_format.parse(raw).signed]
        for place in signed:
            raws[place] = api_format.without_thinking(raws[place])
        if signed:
            return body.with_history(raws)
    return data


def _texts(value: object, depth: int) -> list[str]:
    if isinstance(value, str):
        return [] if value.isdigit() else [value]
    if isinstance(value, dict):
        value = [value[name] for name in _WORDED if name in value]
    if not (isinstance(value, list) and depth):
        return []
    return [text for item in value for text in _texts(item, depth - 1)]
