"""Where text may be divided: lines, sentences, and pieces of a bounded length."""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_ABBREVIATIONS = "Mr Ms Mrs Dr Prof St No vs Jr Inc approx Jan Feb Mar Apr Aug Sep Sept Oct Nov Dec".split()
_SENTENCE_END = re.compile(
    r"[.!?。！？\n](?:(?<=[\n。！？])|(?:(?<!\.)|(?<!\b[A-Za-z]\.)(?<!^\d\.)(?! \d{1,2}\.)"
    + "".join(rf"(?<!\b{word}\.)" for word in _ABBREVIATIONS)
    + r")[\"'”’)]{0,2}(?=\s))",
    re.MULTILINE,
)


def break_before(text: str, start: int, end: int) -> int:
    """The best place at or before `end` to divide `text[start:]`: after a line, a clause or a word."""
    floor = start + (end - start) // 2
    for separator in ("\n", ". ", "。", "; ", ", ", "，", "、", " ", ","):
        if (found := text.rfind(separator, floor, end)) >= 0:
            return found + len(separator)
    return end


def sentence_spans(text: str, start: int = 0, end: int | None = None, longest: int = 500) -> Iterator[Span]:
    """Spans that cover the range without gaps. A run without a full stop is divided at `longest` characters."""
    end = len(text) if end is None else end
    while start < end:
        window = min(start + longest, end)
        if match := _SENTENCE_END.search(text, start, window):
            stop = match.end()
        else:
            stop = end if window == end else break_before(text, start, window)
        yield start, stop
        start = stop


def sentences(text: str) -> list[str]:
    return [sentence for start, end in sentence_spans(text) if (sentence := text[start:end].strip())]


def line_spans(text: str) -> Iterator[Span]:
    """Each line with its line feed."""
    start = 0
    while start < len(text):
        stop = text.find("\n", start) + 1 or len(text)
        yield start, stop
        start = stop


def chunk_spans(text: str, start: int, end: int, size: int) -> list[Span]:
    """Runs of whole sentences, of about equal length and about `size` characters at most."""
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
    """About how many characters of this text make `tokens`: CJK text takes far fewer than English."""
    sample = text[:2000]
    bytes_per_character = len(sample.encode("utf-8", "replace")) / max(len(sample), 1)
    return int(tokens * 4.4 / max(bytes_per_character, 1))


def clip(text: str, limit: int) -> str:
    """One line of at most `limit` characters, ended between words so that no value is left half there."""
    line = " ".join(text[: limit * 4].split())
    if len(line) <= limit and len(text) <= limit * 4:
        return line
    head = line[: limit + 1]
    if " " in head:
        return head.rpartition(" ")[0] + " …"
    return head[:limit].rstrip("0123456789.,") + "…"
