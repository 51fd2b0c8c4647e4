"""Which lines or rows of a long output matter most: failures, what a query asks for, and what is unlike the rest."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from trimline.text.ranking import best_first, bm25, query_terms
from trimline.text.terms import term_counts

_FAILURE = re.compile(
    r"fail|error|fatal|panic|exception|traceback|assert|denied|refused|rejected|timed out|not ok|critical|[✗✘❌]"
    r"|실패|오류|에러|예외|거부|失败|失敗|错误|錯誤|エラー|fehler|erreur|échec|fall[oó]|falh|ошибк"
)
_WORD = re.compile(r"[^\W\d_]+|[^\w\s]")
_DIGITS = re.compile(r"\d+")
_MOST_READ = 2**20  # characters, beyond which only failures are looked for
_COMMON, _RARE, _FEW = 0.05, 0.02, 0.25  # shares of the lines
_AFTER_A_FAILURE = 2  # lines, which often give its cause


def notable(lines: Sequence[str], query: str) -> list[int]:
    """Indexes, the most telling first."""
    lowered = [line[:2000].lower() for line in lines]
    readable = sum(map(len, lines)) <= _MOST_READ
    odd = _odd(lowered) if readable else []
    signs = [set(_FAILURE.findall(line)) for line in lowered]
    holders = Counter(sign for found in signs for sign in found)
    # A word that most lines hold, as in "errors: 0", tells nothing. Nor does the same line a second time.
    failing = [i for i, found in enumerate(signs) if any(holders[sign] <= _FEW * len(lines) for sign in found)]
    unusual = set(odd)
    distinct: dict[str, int] = {}
    for index in sorted(failing, key=lambda index: index not in unusual):
        distinct.setdefault(_DIGITS.sub("", lowered[index]), index)
    first = list(distinct.values())
    causes = [index + step for index in first[:3] for step in range(1, _AFTER_A_FAILURE + 1)]
    faults = [*first[:3], *causes, *odd[:3], *first, *failing, *odd]
    matches = _matching(lines, query) if readable else []
    in_turn = (index for pair in zip_longest(matches, faults) for index in pair)
    return list(dict.fromkeys(index for index in in_turn if index is not None and index < len(lines)))


def _odd(lines: Sequence[str]) -> list[int]:
    """In output that repeats itself, the lines that few others resemble. This needs no word of any language."""
    words = [frozenset(_WORD.findall(line)) for line in lines]
    holders = Counter(word for found in words for word in found)
    common = {word for word, count in holders.items() if count > max(_COMMON * len(lines), 2)}
    shapes = [found & common for found in words]
    alike = Counter(shapes)
    odd = [i for i, shape in enumerate(shapes) if words[i] and alike[shape] <= max(_RARE * len(lines), 1)]
    return sorted(odd, key=lambda index: alike[shapes[index]]) if len(odd) <= _FEW * len(lines) else []


def _matching(lines: Sequence[str], query: str) -> list[int]:
    if not (wanted := query_terms(query)):
        return []
    terms = list(map(term_counts, lines))
    holders = Counter(term for found in terms for term in wanted.intersection(found))
    telling = frozenset(term for term, count in holders.items() if count <= max(_FEW * len(lines), 1))
    return best_first(bm25(telling, terms), 0.4)
