"""Picks the lines or rows of a long output that say what it is about.

Those are the matches of a query, failures, a diff's changed lines, landmarks and odd lines. A landmark is what a reader
would look something up by: the address of a search hit, or the name that a line of code defines.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, zip_longest

from trimline.text.exact_json import Number
from trimline.text.failures import FAILURE_WORDS, states_a_failure
from trimline.text.search import best_first, bm25, query_terms, term_counts

_MAX_OUTPUT_CHARS = 2**20  # In a longer output, only failures are looked for.
_MAX_LINE_CHARS = 2000  # Only this much of a line is searched for failures and oddities.
_COMMON_SHARE = 0.05  # A word that is in a greater share of the lines is part of the output's pattern.
_RARE_SHARE = 0.02  # A pattern that no greater share of the lines follows is odd.
_MAX_TELLING_SHARE = 0.25  # What a greater share of the lines has in common singles none of them out.
_LEADING_LINES = 3  # This many failures, and odd lines, come before all others of either kind.
_CAUSE_LINES = 2  # The lines just after a failure often give its cause.
_MAX_LINES_PER_HIT = 8  # A search shows some lines around each hit.
_MIN_SCORE_SHARE = 0.4  # A line needs this share of the best score to count as a match.

URL = re.compile(r"https?://[^\s\"'<>)\]\\]{4,300}")
HIT_IN_A_FILE = re.compile(r"([\w@./\\-]{1,200}\.\w{1,8}):\d+(?=:)")
_DEFINITION = re.compile(
    r"[\s\d→|]{0,40}(?:(?:export|default|async|pub|public|static) ){0,3}"
    r"((?:def|class|function|func|fn|struct|interface|type) (?:\([^()\n]{1,60}\) )?[A-Za-z_]\w{2,80})"
    r"(?= ?[(:{<]| \w+ ?{)"
)
_FAULT_IN_A_FILE = re.compile(r"\S{1,200}:\d+:\d+: |[\s\d→]{0,12}<{7} ")  # a compiler's message, or a conflict
_QUOTED_CODE = re.compile(r"\s*(?:\S{1,200}[:-])?\d+[→\t :-].{0,200}?(?:\w\([\"'\w]|// | := |[{;]$)")
_OWN_KEYS = ("id", "key", "status", "state")
_NAMES_AN_ID = re.compile(r"(?:_id|_status|[a-z](?:Id|ID|Status))$")
_HUNK = re.compile(r"@@ -\d")
_WORD = re.compile(r"[^\W\d_]+|[^\w\s]")
_DIGITS = re.compile(r"\d+")


def notable(lines: Sequence[str], query: str, *, in_data: bool = False) -> list[int]:
    """Return the indexes of the notable lines, the most telling first. Rows of data have no landmarks and no ends."""
    starts = [line[:_MAX_LINE_CHARS] for line in lines]
    is_huge = sum(map(len, lines)) > _MAX_OUTPUT_CHARS
    matches = [] if is_huge else _matching(lines, query)
    others = _changes(starts)
    if not others:
        frame = [] if is_huge or in_data else _frame(starts)
        others = _by_their_content(starts, frame, is_huge=is_huge)
    # The two kinds take turns, so that neither crowds the other out. A cause may lie past the last line.
    in_turn = chain.from_iterable(zip_longest(matches, others, fillvalue=len(lines)))
    return [index for index in dict.fromkeys(in_turn) if index < len(lines)]


def telling_fields(fields: Mapping[str, object], notable_fields: Sequence[int]) -> list[int]:
    """Return the indexes of a record's own id and status, its notable fields, and then its other ids and numbers.

    An empty field tells nothing, even if its name speaks of an error.
    """
    keys, values = [str(key) for key in fields], list(fields.values())
    own = [index for index, key in enumerate(keys) if key.lower() in _OWN_KEYS]
    ids = [index for index, key in enumerate(keys) if _NAMES_AN_ID.search(key)]
    numbers = [index for index, value in enumerate(values) if isinstance(value, Number)]
    in_order = dict.fromkeys([*own, *notable_fields, *ids, *numbers])
    return [index for index in in_order if values[index] not in (None, "", [], {})]


def landmark_in(line: str) -> str:
    """Return the address of the search hit in a line, or what the line defines, or else an empty string."""
    if match := HIT_IN_A_FILE.match(line) or URL.search(line):
        return match[0]
    return defined_in(line)


def is_a_fault(line: str) -> bool:
    return states_a_failure(line) or _FAULT_IN_A_FILE.match(line) is not None


def defined_in(line: str) -> str:
    """Return the keyword and the name that a line of code defines, or else an empty string."""
    match = _DEFINITION.match(line)
    return match[1] if match else ""


def _changes(lines: Sequence[str]) -> list[int]:
    """Return the names of a diff's files, its changed lines and its places. There are none if it is no diff."""
    hunks = [index for index, line in enumerate(lines) if _HUNK.match(line)]
    if not hunks:
        return []
    signed = [(index, line) for index, line in enumerate(lines) if line.startswith(("+", "-"))]
    files = [index for index, line in signed if line.startswith("+++ ")]
    changed = [index for index, line in signed if not line.startswith(("+++ ", "--- "))]
    stated = [index for index, line in enumerate(lines) if line[:1] not in " +-" and states_a_failure(line)]
    return [*stated[-1:], *files, *changed, *hunks]


def _by_their_content(lines: Sequence[str], frame: list[int], *, is_huge: bool) -> list[int]:
    """Return the failures, their causes, the `frame` and the odd lines. An index may come several times."""
    lowered = [line.lower() for line in lines]
    odd = [] if is_huge else _odd(lowered)
    # The errors in source code are only those that it may raise.
    failing = [index for index in _failing(lowered) if not _QUOTED_CODE.match(lines[index])]
    distinct = _one_of_each(lowered, failing, set(odd))
    stated = [index for index in distinct if states_a_failure(lines[index])]
    stated += [index for index, line in enumerate(lines) if _FAULT_IN_A_FILE.match(line)]
    is_code = any(defined_in(lines[index]) for index in frame)
    leading = list(dict.fromkeys(stated if is_code else [*stated, *distinct]))[:_LEADING_LINES]
    causes = [index + step for index in leading for step in range(1, _CAUSE_LINES + 1)]
    odd_neighbours = [index for index in odd if index + 1 in leading or index in causes]
    rest = [*odd[:_LEADING_LINES], *distinct, *failing, *odd]
    if not stated:  # A search hit may well mention an error.
        has_landmarks = len(frame) > 2
        return [*leading[:1], *([] if has_landmarks else odd[:_LEADING_LINES]), *frame, *leading, *causes, *rest]
    return [*leading, *odd_neighbours, *causes, *stated, *frame, *rest]


def _frame(lines: Sequence[str]) -> list[int]:
    """Return the addresses of web pages, the first and last lines, and then one line for each other landmark.

    Of the hits in one file, only the first counts. A place in a file is no hit if few lines have one.
    """
    places = [HIT_IN_A_FILE.match(line) for line in lines]
    are_hits = len(lines) <= _MAX_LINES_PER_HIT * sum(map(bool, places))
    first_with: dict[str, int] = {}
    for index, (line, place) in enumerate(zip(lines, places, strict=True)):
        if name := place[1] * are_hits if place else landmark_in(line):
            first_with.setdefault(name, index)
    pages = [index for name, index in first_with.items() if URL.match(name)]
    return [*pages, 0, len(lines) - 1, *first_with.values()]


def _failing(lines: Sequence[str]) -> list[int]:
    """Return the lines with a word of failure. A word that most lines hold, as in "errors: 0", tells nothing."""
    signs = [set(FAILURE_WORDS.findall(line)) for line in lines]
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
