"""Picks the lines or rows of a long output that matter most: failures, matches of a query, and odd lines."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from trimline.text.search import best_first, bm25, query_terms, term_counts

_MAX_OUTPUT_CHARS = 2**20  # In a longer output, only failures are looked for.
_MAX_LINE_CHARS = 2000  # Only this much of a line is searched for failures and oddities.
_COMMON_SHARE = 0.05  # A word that is in a greater share of the lines is part of the output's pattern.
_RARE_SHARE = 0.02  # A pattern that no greater share of the lines follows is odd.
_MAX_TELLING_SHARE = 0.25  # What a greater share of the lines has in common singles none of them out.
_LEADING_LINES = 3  # This many failures, and odd lines, come before all others of either kind.
_CAUSE_LINES = 2  # The lines just after a failure often give its cause.
_MIN_SCORE_SHARE = 0.4  # A line needs this share of the best score to count as a match.

_FAILURE = re.compile(
    r"fail|error|fatal|panic|exception|traceback|assert|denied|refused|rejected|timed out|not ok|critical|[✗✘❌]"
    r"|실패|오류|에러|예외|거부|失败|失敗|错误|錯誤|エラー|fehler|erreur|échec|fall[oó]|falh|ошибк"
)
_WORD = re.compile(r"[^\W\d_]+|[^\w\s]")
_DIGITS = re.compile(r"\d+")


def notable(lines: Sequence[str], query: str) -> list[int]:
    """Return the indexes of the notable lines, the most telling first."""
    lowered = [line[:_MAX_LINE_CHARS].lower() for line in lines]
    odd: list[int] = []
    matches: list[int] = []
    if sum(map(len, lines)) <= _MAX_OUTPUT_CHARS:
        odd = _odd(lowered)
        matches = _matching(lines, query)
    # Matches and faults take turns, so that neither crowds the other out. A cause may lie past the last line.
    in_turn = chain.from_iterable(zip_longest(matches, _faults(lowered, odd), fillvalue=len(lines)))
    return [index for index in dict.fromkeys(in_turn) if index < len(lines)]


def _faults(lines: Sequence[str], odd: list[int]) -> list[int]:
    """Return the failures, their causes and the odd lines, the most telling first. An index may come several times."""
    failing = _failing(lines)
    distinct = _one_of_each(lines, failing, set(odd))
    leading = distinct[:_LEADING_LINES]
    causes = [index + step for index in leading for step in range(1, _CAUSE_LINES + 1)]
    return [*leading, *causes, *odd[:_LEADING_LINES], *distinct, *failing, *odd]


def _failing(lines: Sequence[str]) -> list[int]:
    """Return the lines with a word of failure. A word that most lines hold, as in "errors: 0", tells nothing."""
    signs = [set(_FAILURE.findall(line)) for line in lines]
    common = _in_more_than(_MAX_TELLING_SHARE * len(lines), signs)
    return [index for index, found in enumerate(signs) if found - common]


def _in_more_than(count: float, lines: Iterable[Iterable[str]]) -> set[str]:
    """Return the words that more than `count` lines hold. Each line is given by its distinct words."""
    return {word for word, holders in Counter(chain.from_iterable(lines)).items() if holders > count}


def _one_of_each(lines: Sequence[str], failing: list[int], odd: set[int]) -> list[int]:
    """Return one line for each failure, odd ones first. Lines that differ only in their numbers are one failure."""
    first_with: dict[str, int] = {}
    for index in sorted(failing, key=lambda index: index not in odd):
        first_with.setdefault(_DIGITS.sub("", lines[index]), index)
    return list(first_with.values())


def _odd(lines: Sequence[str]) -> list[int]:
    """Return the lines that few others resemble, if the output repeats itself. This works in any language."""
    words = [frozenset(_WORD.findall(line)) for line in lines]
    common = _in_more_than(max(_COMMON_SHARE * len(lines), 2), words)
    patterns = [found & common for found in words]
    followers = Counter(patterns)
    rare_up_to = max(_RARE_SHARE * len(lines), 1)
    odd = [index for index, pattern in enumerate(patterns) if words[index] and followers[pattern] <= rare_up_to]
    if len(odd) > _MAX_TELLING_SHARE * len(lines):  # The output does not repeat itself.
        return []
    return sorted(odd, key=lambda index: followers[patterns[index]])


def _matching(lines: Sequence[str], query: str) -> list[int]:
    """Return the lines that best match those terms of the query that few lines hold."""
    wanted = query_terms(query)
    if not wanted:
        return []
    terms = list(map(term_counts, lines))
    telling = wanted - _in_more_than(max(_MAX_TELLING_SHARE * len(lines), 1), map(wanted.intersection, terms))
    return best_first(bm25(telling, terms), _MIN_SCORE_SHARE)
