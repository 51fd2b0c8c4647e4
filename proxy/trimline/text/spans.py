"""Divides text into lines, sentences, and chunks of a bounded length."""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_LINE = re.compile(r".+\n?|\n")
_ABBREVIATIONS = "Mr Ms Mrs Dr Prof St No vs Jr Inc approx Jan Feb Mar Apr Aug Sep Sept Oct Nov Dec".split()
_SENTENCE_END = re.compile(
    r"[.!?。！？\n](?:(?<=[\n。！？])|(?:(?<!\.)|(?<!\b[A-Za-z]\.)(?<!^\d\.)(?! \d{1,2}\.)"
    + "".join(rf"(?<!\b{word}\.)" for word in _ABBREVIATIONS)
    + r")[\"'”’)]{0,2}(?=\s))",
    re.MULTILINE,
)


def lines_of(text: str) -> list[str]:
    """Return a text's lines with their endings. Unlike in `str.splitlines`, only a line feed ends one."""
    return _LINE.findall(text)


def break_before(text: str, start: int, end: int) -> int:
    """Return the best place at or before `end` to divide `text[start:]`: after a line, a clause or a word."""
    floor = start + (end - start) // 2
    for separator in ("\n", ". ", "。", "; ", ", ", "，", "、", " ", ","):
        if (found := text.rfind(separator, floor, end)) >= 0:
            return found + len(separator)
    return end


def sentence_spans(text: str, start: int = 0, end: int | None = None, longest: int = 500) -> Iterator[Span]:
    """Yield sentences that cover the range without gaps. A run with no full stop is divided at `longest`."""
    if end is None:
        end = len(text)
    while start < end:
        stop = min(start + longest, end)
        if match := _SENTENCE_END.search(text, start, stop):
            stop = match.end()
        elif stop < end:
            stop = break_before(text, start, stop)
        yield start, stop
        start = stop


def sentences(text: str) -> list[str]:
    return [sentence for start, end in sentence_spans(text) if (sentence := text[start:end].strip())]


def line_spans(text: str) -> Iterator[Span]:
    """Return the span of each line, with its line feed."""
    return map(re.Match.span, _LINE.finditer(text))


def chunk_spans(text: str, start: int, end: int, size: int) -> list[Span]:
    """Return runs of whole sentences, which are of about equal length and have about `size` characters at most."""
    count = -(-(end - start) // size)
    if count <= 1:
        return [(start, end)]
    target = (end - start) / count
    spans = []
    for first, last in sentence_spans(text, start, end, size):
        if first > start and (first + last) / 2 - start > target:
            spans.append((start, first))
            start = first
    return [*spans, (start, end)]


def chunk_size(text: str, tokens: int) -> int:
    """Return about how many characters of this text make `tokens`. CJK text takes far fewer than English."""
    sample = text[:2000]
    bytes_per_character = len(sample.encode("utf-8", "replace")) / max(len(sample), 1)
    return int(tokens * 4.4 / max(bytes_per_character, 1))


def clip(text: str, limit: int) -> str:
    """Return the text as one line of at most `limit` characters, ended between words so that no value is split."""
    line = " ".join(text[: limit * 4].split())
    if len(line) <= limit and len(text) <= limit * 4:
        return line
    head = line[: limit + 1]
    if " " in head:
        return head.rpartition(" ")[0] + " …"
    return head[:limit].rstrip("0123456789.,") + "…"
