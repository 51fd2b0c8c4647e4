"""Sets the shortener up for the few dozen tokens that an old result gets, when it is cleared or summarized.

An excerpt has no room for a notice at each gap. So its gaps are only marked, and its caller says once that it is one.
"""

import math
import re
from typing import Any

from trimline.text.failures import FAILURE_WORDS, states_a_failure
from trimline.text.notable import HIT_IN_A_FILE, is_a_fault, landmark_in
from trimline.text.structured import Data, unwrapped
from trimline.text.terminal import as_displayed
from trimline.text.tokens import TokenCounter
from trimline.transforms import notices
from trimline.transforms.tool_results.shorten import GAP, MAX_NOTABLE_PIECES, Shortener, shortened_by, written_size

_MARK_CHARS = 6  # In an excerpt, a gap takes about as many tokens as this much text.
_MAX_REMARK_CHARS = 400
_MAX_MEASURED_CHARS = 10_000

# A line of code may hold only a bracket, after its number or a diff's sign.
_BLANK_LINE = re.compile(r"|(?:\d+[→:-]|[+-])\W{0,6}|[Ee]xit code:? 0")
_PADDING = re.compile(r"([=\-_*#─━. \t])\1{3,}")
# A tool's word that something is in view is false once its result is old.
_CLAIM = re.compile(r"in your context|no need to (?:re-?)?read|read it back", re.IGNORECASE)
_CLAIMING_SENTENCE = re.compile(rf"[^.()\n]*(?:{_CLAIM.pattern})[^.)\n]*\.?", re.IGNORECASE)


def excerpt(text: str, max_tokens: int, counter: TokenCounter) -> str:
    """Return what an old result is about within `max_tokens`, without indents or blank lines. JSON stays JSON."""
    return shortened_by(unwrapped(text), max_tokens, counter, _Excerpter("")).rstrip()


def size_of(result: str | Data) -> str:
    """Return the size of a text, or of the longest large list in data, so that an excerpt is not taken for all."""
    if isinstance(result, str):
        lines = notices.original_count(result.strip().split("\n"), "lines")
        return notices.counted(lines, "lines") if lines > 1 else f"{len(result)} characters"
    rows = _most_rows(result)
    return notices.counted(rows, "rows") if rows > 1 else "a record"


def _most_rows(value: Any) -> int:
    if isinstance(value, dict):
        sizes = {key: written_size(item, _MAX_MEASURED_CHARS) for key, item in value.items() if key != "columns"}
        return max([_most_rows(value[key]) for key in sizes if 4 * sizes[key] > sum(sizes.values())], default=0)
    return notices.original_count(value, "rows") if isinstance(value, list) else 0


class _Excerpter(Shortener):
    """A shortener for a few dozen tokens. Its result is only read, so it need not match a file's text exactly."""

    gap_chars = _MARK_CHARS
    max_line_chars = 130
    max_change_chars = math.inf

    def tidy(self, text: str) -> str:
        return f"{tidied(text)}\n"

    def divide(self, text: str, max_chars: int) -> tuple[list[str], list[int]]:
        """Also reduce each line with a landmark to that, unless it reports a failure or stands beside one."""
        pieces, notable_pieces = super().divide(text, self.max_line_chars)
        notable_pieces = [index for index in notable_pieces if _stands_alone(pieces, index)]
        for index in notable_pieces[:MAX_NOTABLE_PIECES]:
            piece = pieces[index]
            is_a_cause = any(map(states_a_failure, pieces[max(index - 1, 0) : index + 2]))
            is_whole = is_a_cause or _must_be_whole(piece, is_best=index == notable_pieces[0])
            if not is_whole and (landmark := landmark_in(piece)):
                pieces[index] = f"{landmark}\n"
        return pieces, notable_pieces

    def divides(self, line: str, max_chars: int) -> bool:
        """Leave a search hit in one piece, since its end would be taken for a part of the hit shown before it."""
        return len(line) > max_chars and (is_a_fault(line) or not HIT_IN_A_FILE.match(line))

    def notice(self, count: int, unit: str) -> str:
        return GAP


def tidied(text: str) -> str:
    """Return an old result's text without padding, lines that say nothing, or claims about what is in view."""
    is_a_diff = "@@ -" in text
    lines = [_unindented(line, is_a_diff) for line in _PADDING.sub(r"\1", as_displayed(text)).splitlines()]
    return "\n".join([_without_claims(line) for line in lines if not _BLANK_LINE.fullmatch(line)]).strip()


def _unindented(line: str, is_in_a_diff: bool) -> str:
    """Strip a line. In a diff, an unchanged item of a list keeps one space, or it would look deleted."""
    stripped = line.strip()
    return f" {stripped}" if is_in_a_diff and stripped.startswith(("+", "-")) and line[0].isspace() else stripped


def _stands_alone(pieces: list[str], index: int) -> bool:
    """Return whether a piece can be understood without the one before, unlike the last words of a long line."""
    piece = pieces[index]
    opens = index == 0 or pieces[index - 1].rstrip(" ").endswith(("\n", ".", "!", "?", "。"))
    return opens or bool(landmark_in(piece) or FAILURE_WORDS.search(piece.lower()))


def _must_be_whole(line: str, *, is_best: bool) -> bool:
    may_fail = is_best and len(line) <= Shortener.max_line_chars and FAILURE_WORDS.search(line.lower()) is not None
    return may_fail or is_a_fault(line) or line.startswith(("+", "-"))


def _without_claims(line: str) -> str:
    is_a_remark = len(line) <= _MAX_REMARK_CHARS and ("context" in line or "ead" in line)
    if is_a_remark and _CLAIM.search(line):
        return _CLAIMING_SENTENCE.sub("", line).replace("()", "").strip()
    return line
