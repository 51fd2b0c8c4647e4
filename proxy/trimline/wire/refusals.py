"""Reads an upstream's refusal: its words, wherever its API puts them, and whether any request could have passed."""

import json
import re

INVALID = (400, 422)  # the statuses of a request that is refused for its shape. 422 is a strict schema's

# Other fields may quote a prompt.
_WORDED = ("error", "errors", "message", "msg", "detail", "metadata", "raw", "code", "type", "loc")
_DEEPEST = 6
_MAX_COMPARED = 300  # characters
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
_NOT_OF_ITS_SHAPE = re.compile(f"{_OF_THE_ACCOUNT}|{_OF_THE_CONTENT}")


def words_of(refusal: bytes) -> str:
    """In lower case."""
    try:
        return "\n".join(_texts(json.loads(refusal), _DEEPEST)).lower()
    except (ValueError, RecursionError):
        return refusal.decode(errors="replace").lower()


def is_over_billing_or_content(words: str) -> bool:
    return _NOT_OF_ITS_SHAPE.search(words) is not None


def is_about_the_output(refusal: bytes) -> bool:
    """Return whether the error reports on what the model wrote, such as a failed tool call or a reached limit."""
    return b'"failed_generation"' in refusal or _OF_THE_OUTPUT.search(words_of(refusal)) is not None


def kind_of(words: str) -> str:
    """Return a key that refusals share if they differ only in numbers, ids and quoted values."""
    return f"{hash(_VARYING.sub('', words[:_MAX_COMPARED])):x}"


def _texts(value: object, depth: int) -> list[str]:
    if isinstance(value, str):
        return [] if value.isdigit() else [value]
    if isinstance(value, dict):
        value = [value[name] for name in _WORDED if name in value]
    if not (isinstance(value, list) and depth):
        return []
    return [text for item in value for text in _texts(item, depth - 1)]
