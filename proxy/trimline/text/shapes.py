"""Tells prose from what means nothing with pieces missing: code, logs and tables."""

import re
from collections import Counter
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
_FEWEST_ROWS, _LONGEST_CELL = 4, 40
_SAMPLE = 20_000


def is_code(text: str) -> bool:
    """Source code or JSON, outside any fence."""
    sample = _FENCED.sub("", text)[:_SAMPLE]
    lines = [line[:300] for line in sample.splitlines() if line.strip()]
    return 4 * sum(bool(_CODE_LINE.search(line)) for line in lines) > max(len(lines), 8) or sample.count('":') > 100


def is_prose(text: str) -> bool:
    """Sentences, unlike a log or a listing."""
    sample = text[:_SAMPLE]
    has_sentences = 600 * len(_STOP.findall(sample)) >= len(sample)
    openings = Counter(re.sub(r"\d", "0", line[:12]) for line in sample.splitlines() if line.strip())
    stamped = sum(count for opening, count in openings.items() if opening.count("0") >= 6)
    return has_sentences and 2 * stamped <= openings.total() and not is_code(text)


def unbroken_spans(text: str) -> list[Span]:
    """Tables and fenced code, in order."""
    spans = [match.span() for match in _FENCED.finditer(text)]
    lines = list(line_spans(text))
    rows = [_QUOTED.sub("", text[start:end]) for start, end in lines]
    for separator in _SEPARATORS:
        counts = [len(separator.findall(row)) for row in rows]
        for has_cells, group in groupby(range(len(lines)), [count > 0 for count in counts].__getitem__):
            if has_cells and len(run := list(group)) >= _FEWEST_ROWS:
                usual, agreeing = Counter(counts[index] for index in run).most_common(1)[0]
                cell = sorted(len(rows[index]) for index in run)[len(run) // 2] / (usual + 1)
                sentences = sum(rows[index].rstrip().endswith((".", "。")) for index in run)
                header = rows[next(index for index in run if counts[index] == usual)]
                is_headed = len(header) <= _LONGEST_CELL // 2 * (usual + 1) and not _STOP.search(header)
                if agreeing >= 0.6 * len(run) and (is_headed or (cell <= _LONGEST_CELL and 2 * sentences < len(run))):
                    spans.append((lines[run[0]][0], lines[run[-1]][1]))
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            start, end = merged[-1][0], max(merged.pop()[1], end)
        merged.append((start, end))
    return merged
