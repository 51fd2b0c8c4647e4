"""Which lines or rows of a long output matter most: failures, what a query asks for, and what is unlike the rest."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

from trimline.text.ranking import best_first, bm25, query_terms
from trimline.text.terms import term_counts

_FAILURE = re.compile(
    r"fail|error|fatal|panic|exception|traceback|assert|denied|refused|rejected|timed out|not ok|critical|[✗✘❌]"
    r"|실패|오류|에러|예외|거부|失败|失敗|错误|錯誤|エラー|fehler|erreur|échec|fall[oó]|falh|ошибк"
)
_WORD = re.compile(r"[^\W\d_]+|[^\w\s]")
_DIGITS = re.compile(r"\d+")
_MOST_READ = 2**20  # characters, beyond which only failures are looked for
_LINE_READ = 2000  # characters of a line that are searched for failures and oddities
_COMMON = 0.05  # a word that a greater share of the lines holds is part of the output's pattern
_RARE = 0.02  # a pattern that no greater share of the lines follows is odd
_FEW = 0.25  # what a greater share of the lines has in common singles none of them out
_LEADING = 3  # failures, and odd lines, that come before all others of either kind
_AFTER_A_FAILURE = 2  # lines, which often give its cause
_WEAKEST_MATCH = 0.4  # the share of the best score that a line needs to count as asked for


def notable(lines: Sequence[str], query: str) -> list[int]:
    """Indexes, the most telling first."""
    lowered = [line[:_LINE_READ].lower() for line in lines]
    odd: list[int] = []
    matches: list[int] = []
    if sum(map(len, lines)) <= _MOST_READ:
        odd = _odd(lowered)
        matches = _matching(lines, query)
    return list(dict.fromkeys(_in_turn(matches, _faults(lowered, odd), len(lines))))


def _in_turn(matches: list[int], faults: list[int], line_count: int) -> Iterator[int]:
    """One of each, so that neither kind crowds the other out. A cause may lie past the last line, and is skipped."""
    for pair in zip_longest(matches, faults):
        for index in pair:
            if index is not None and index < line_count:
                yield index


def _faults(lines: Sequence[str], odd: list[int]) -> list[int]:
    """Failures, their causes and the odd lines, the most telling first. An index may come several times."""
    failing = _failing(lines)
    distinct = _one_of_each(lines, failing, set(odd))
    leading = distinct[:_LEADING]
    causes = [index + step for index in leading for step in range(1, _AFTER_A_FAILURE + 1)]
    return [*leading, *causes, *odd[:_LEADING], *distinct, *failing, *odd]


def _failing(lines: Sequence[str]) -> list[int]:
    """The lines with a word of failure. One that most lines hold, as in "errors: 0", tells nothing."""
    signs = [set(_FAILURE.findall(line)) for line in lines]
    holders = Counter(chain.from_iterable(signs))
    telling = {sign for sign, count in holders.items() if count <= _FEW * len(lines)}
    return [index for index, found in enumerate(signs) if not telling.isdisjoint(found)]


def _one_of_each(lines: Sequence[str], failing: list[int], odd: set[int]) -> list[int]:
    """Lines that differ only in their numbers tell of the same failure. Failures that are also odd come first."""
    first_with: dict[str, int] = {}
    for index in sorted(failing, key=lambda index: index not in odd):
        first_with.setdefault(_DIGITS.sub("", lines[index]), index)
    return list(first_with.values())


def _odd(lines: Sequence[str]) -> list[int]:
    """In output that repeats itself, the lines that few others resemble. This needs no word of any language."""
    words = [frozenset(_WORD.findall(line)) for line in lines]
    holders = Counter(chain.from_iterable(words))
    common_above = max(_COMMON * len(lines), 2)
    common = {word for word, count in holders.items() if count > common_above}

    patterns = [found & common for found in words]
    followers = Counter(patterns)
    rare_up_to = max(_RARE * len(lines), 1)
    odd = [index for index, pattern in enumerate(patterns) if words[index] and followers[pattern] <= rare_up_to]
    if len(odd) > _FEW * len(lines):  # the output does not repeat itself
        return []
    return sorted(odd, key=lambda index: followers[patterns[index]])


def _matching(lines: Sequence[str], query: str) -> list[int]:
    """The lines that best match those terms of the query that few lines hold."""
    wanted = query_terms(query)
    if not wanted:
        return []
    terms = list(map(term_counts, lines))
    holders = Counter(term for found in terms for term in wanted.intersection(found))
    telling = frozenset(term for term, count in holders.items() if count <= max(_FEW * len(lines), 1))
    return best_first(bm25(telling, terms), _WEAKEST_MATCH)
