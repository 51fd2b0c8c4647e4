"""Tells prose from text that means nothing with pieces missing: code, logs and tables."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from trimline.text.spans import Span, line_spans
from trimline.text.values import DIGIT

_SAMPLE_CHARS = 20_000  # A text of any length is judged by this much of it.
_MAX_LINE_CHARS = 300  # Only this much of a line is searched for signs of code.

_MIN_CODE_SHARE = 0.25  # Many lines of real code show no sign of it.
_MIN_CODE_LINES = 3  # One or two lines of code may be quoted in prose.
_MAX_JSON_KEYS = 100  # A text with more is JSON, even if it is all on one line.

_MAX_MEAN_SENTENCE_CHARS = 600
_TIMESTAMP_CHARS = 12  # A log has its time within this much of the start of a line.
_TIMESTAMP_DIGITS = 6  # A time such as 12:30:59 has this many.

_MAX_CODED_SHARE = 0.35  # A writing has no more of its lines indented, or of its words looking like code.

_MIN_ROWS = 4  # Fewer lines may have equally many commas by chance.
_MIN_AGREEING_SHARE = 0.6  # This share of a table's rows has the same number of cells.
_MAX_MEAN_CELL_CHARS = 40  # Clauses between commas are longer.
_MAX_MEAN_HEADER_CHARS = 20

_CODE_LINE = re.compile(
    r"[;{}]\s*$|^\s*(?:def|class|import|from|return|if|for)\b.{0,200}[:)]\s*$|^\s+\S+ = "
    r'|^[\s\[{]{0,40}"[^"]{1,60}":'
)
_FENCED = re.compile(r"^```[^\n`]*\n(?:(?!```)[^\n]*\n)*+```[^\n]*\n?", re.MULTILINE)
_LINE_NUMBER = re.compile(r"^ *\d+(?:[→\t:-]| \| )", re.MULTILINE)
_MARKUP = re.compile(r"`[^`\n]{1,200}`|<!--[^>]{0,2000}>|</?[a-z]{1,12}(?: [^<>]{0,2000})?>|https?://\S+")
_CODED = re.compile(r"[_{}=<>/\\]|\w[(\[.]\w|\(\)|[a-z][A-Z]")
_MARKDOWN_LINE = re.compile(r"^ {0,4}(?:[-*] |#{1,4} |\d{1,2}[.)] )\S+ \S+ \S", re.MULTILINE)
_SEPARATORS = [re.compile(pattern) for pattern in (r"\|", r"\t", ",", ";", r"(?<=\S)  ++(?=\S)")]
_QUOTED = re.compile(r'"[^"]*"')
_STOP = re.compile(r"[^\s.][.!?।؟](?:\s|$|[\"”<])|[。！？]")


def is_code(text: str) -> bool:
    """Return whether the text, outside its fenced blocks, is source code or JSON."""
    sample = _FENCED.sub("", text)[:_SAMPLE_CHARS]
    lines = [line[:_MAX_LINE_CHARS] for line in sample.splitlines() if line.strip()]
    code_lines = sum(bool(_CODE_LINE.search(line)) for line in lines)
    if code_lines >= _MIN_CODE_LINES and code_lines > _MIN_CODE_SHARE * len(lines):
        return True
    return sample.count('":') > _MAX_JSON_KEYS


def is_prose(text: str) -> bool:
    """Return whether the text is made of sentences, unlike a log or a listing."""
    sample = text[:_SAMPLE_CHARS]
    has_sentences = _MAX_MEAN_SENTENCE_CHARS * len(_STOP.findall(sample)) >= len(sample)
    return has_sentences and not is_log(sample) and not is_code(text)


def is_writing(text: str) -> bool:
    """Return whether the text is prose or a list in plain words. Source code with many comments is not."""
    sample = _MARKUP.sub("", _FENCED.sub("", _LINE_NUMBER.sub("", text[:_SAMPLE_CHARS])))
    lines = [line for line in sample.splitlines() if line.strip()]
    if sum([line.startswith(("    ", "\t", "//")) for line in lines]) > _MAX_CODED_SHARE * len(lines):
        return False
    words = sample.split()
    coded = sum([len(word) for word in words if _CODED.search(word)])
    if coded >= _MAX_CODED_SHARE * sum(map(len, words)):
        return False
    return is_prose(sample) or 3 * len(_MARKDOWN_LINE.findall(sample)) > len(lines) >= _MIN_ROWS


def is_log(text: str) -> bool:
    """Return whether most lines of the text open with a date or a time."""
    starts = [line[:_TIMESTAMP_CHARS] for line in text.splitlines() if line.strip()]
    stamped = sum(len(DIGIT.findall(start)) >= _TIMESTAMP_DIGITS for start in starts)
    return stamped > len(starts) / 2


def unbroken_spans(text: str) -> list[Span]:
    """Return the spans of the tables and the fenced code, in order, with those that overlap joined."""
    fenced = [match.span() for match in _FENCED.finditer(text)]
    merged: list[Span] = []
    for start, end in sorted([*fenced, *_tables(text)]):
        if merged and start < merged[-1][1]:
            start, earlier_end = merged.pop()
            end = max(earlier_end, end)
        merged.append((start, end))
    return merged


def _tables(text: str) -> Iterator[Span]:
    """Yield the spans of the tables. Each separator is tried in turn, so the spans may overlap."""
    lines = list(line_spans(text))
    if len(lines) < _MIN_ROWS:
        return
    rows = [_QUOTED.sub("", text[start:end]) for start, end in lines]  # A separator in quotes separates nothing.
    for separator in _SEPARATORS:
        cells = [len(separator.findall(row)) + 1 for row in rows]
        stop = 0
        for has_several, run in groupby([count > 1 for count in cells]):
            first, stop = stop, stop + len(list(run))
            if has_several and stop - first >= _MIN_ROWS and _is_table(rows[first:stop], cells[first:stop]):
                yield lines[first][0], lines[stop - 1][1]


def _is_table(rows: list[str], cells: list[int]) -> bool:
    """Return whether most rows have equally many cells, which have a header or are too short for prose."""
    columns, agreeing = Counter(cells).most_common(1)[0]
    if agreeing < _MIN_AGREEING_SHARE * len(rows):
        return False

    header = rows[cells.index(columns)]
    if len(header) <= _MAX_MEAN_HEADER_CHARS * columns and not _STOP.search(header):
        return True

    median_length = sorted(map(len, rows))[len(rows) // 2]
    sentences = sum(row.rstrip().endswith((".", "。")) for row in rows)
    return median_length <= _MAX_MEAN_CELL_CHARS * columns and sentences < len(rows) / 2
