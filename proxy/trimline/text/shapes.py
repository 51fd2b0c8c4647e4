"""Tells prose from what means nothing with pieces missing: code, logs and tables."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from trimline.text.spans import Span, line_spans

_CODE_LINE = re.compile(
    r"[;{}]\s*$|^\s*(?:def|class|import|from|return|if|for)\b.{0,200}[:)]\s*$|^\s+\S+ = "
    r'|^[\s\[{]{0,40}"[^"]{1,60}":'
)
_FENCED = re.compile(r"^```[^\n`]*\n(?:(?!```)[^\n]*\n)*+```[^\n]*\n?", re.MULTILINE)
_SEPARATORS = [re.compile(pattern) for pattern in (r"\|", r"\t", ",", ";", r"(?<=\S)  ++(?=\S)")]
_QUOTED = re.compile(r'"[^"]*"')
_STOP = re.compile(r"[^\s.][.!?।؟](?:\s|$|[\"”<])|[。！？]")
_DIGIT = re.compile(r"\d")

_SAMPLE = 20_000  # characters that are read to judge a text of any length
_LINE_READ = 300  # characters of a line that are searched for signs of code

_CODE_SHARE = 0.25  # of the lines. Many lines of real code show no sign of it
_FEWEST_CODE_LINES = 3  # one or two may be quoted in prose
_MOST_JSON_KEYS = 100  # a text with more is JSON, even if all on one line

_LONGEST_SENTENCE = 600  # characters, on average, in a text that counts as sentences
_OPENING = 12  # characters at the start of a line, where a log has its time
_STAMP_DIGITS = 6  # as in 12:30:59

_FEWEST_ROWS = 4  # fewer lines may have as many commas by chance
_AGREEING_SHARE = 0.6  # of a table's rows have the same number of cells
_LONGEST_CELL = 40  # characters, on average. Clauses between commas are longer
_LONGEST_COLUMN_NAME = 20  # characters, on average


def is_code(text: str) -> bool:
    """Source code or JSON, outside any fence."""
    sample = _FENCED.sub("", text)[:_SAMPLE]
    lines = [line[:_LINE_READ] for line in sample.splitlines() if line.strip()]
    code_lines = sum(bool(_CODE_LINE.search(line)) for line in lines)
    if code_lines >= _FEWEST_CODE_LINES and code_lines > _CODE_SHARE * len(lines):
        return True
    return sample.count('":') > _MOST_JSON_KEYS


def is_prose(text: str) -> bool:
    """Sentences, unlike a log or a listing."""
    sample = text[:_SAMPLE]
    has_sentences = _LONGEST_SENTENCE * len(_STOP.findall(sample)) >= len(sample)
    return has_sentences and not is_log(sample) and not is_code(text)


def is_log(text: str) -> bool:
    """Most of its lines open with a date or a time."""
    openings = [line[:_OPENING] for line in text.splitlines() if line.strip()]
    stamped = sum(len(_DIGIT.findall(opening)) >= _STAMP_DIGITS for opening in openings)
    return stamped > len(openings) / 2


def unbroken_spans(text: str) -> list[Span]:
    """Tables and fenced code, in order."""
    fenced = [match.span() for match in _FENCED.finditer(text)]
    return _merged([*fenced, *_tables(text)])


def _tables(text: str) -> Iterator[Span]:
    """Each separator is tried in turn, so the spans may overlap."""
    lines = list(line_spans(text))
    if len(lines) < _FEWEST_ROWS:
        return
    rows = [_QUOTED.sub("", text[start:end]) for start, end in lines]  # a separator in quotes separates nothing
    for separator in _SEPARATORS:
        cells = [len(separator.findall(row)) + 1 for row in rows]
        for first, stop in _runs_of_rows(cells):
            if _is_table(rows[first:stop], cells[first:stop]):
                yield lines[first][0], lines[stop - 1][1]


def _runs_of_rows(cells: list[int]) -> Iterator[tuple[int, int]]:
    """The start and stop of each long enough run of lines that have several cells."""
    first = 0
    for has_several, run in groupby([count > 1 for count in cells]):
        stop = first + len(list(run))
        if has_several and stop - first >= _FEWEST_ROWS:
            yield first, stop
        first = stop


def _is_table(rows: list[str], cells: list[int]) -> bool:
    """Most rows have the same number of cells, and either a header names them or they are too short for prose."""
    columns, agreeing = Counter(cells).most_common(1)[0]
    if agreeing < _AGREEING_SHARE * len(rows):
        return False

    header = rows[cells.index(columns)]
    if len(header) <= _LONGEST_COLUMN_NAME * columns and not _STOP.search(header):
        return True

    median_length = sorted(map(len, rows))[len(rows) // 2]
    sentences = sum(row.rstrip().endswith((".", "。")) for row in rows)
    return median_length <= _LONGEST_CELL * columns and sentences < len(rows) / 2


def _merged(spans: list[Span]) -> list[Span]:
    """In order, with those that overlap joined."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            earlier_start, earlier_end = merged.pop()
            merged.append((earlier_start, max(earlier_end, end)))
        else:
            merged.append((start, end))
    return merged
