"""Writes what stays of a message's parts, with a mark wherever text was left out."""

from collections.abc import Sequence

from trimline.steps import notices
from trimline.text.spans import Span


def with_gaps_marked(parts: Sequence[str], kept: list[tuple[int, Span]]) -> list[str | None]:
    """`kept` has spans, each with the index of its part. A part that goes whole, right after another gap, is None."""
    # An empty span at the end of each part makes the loop see a gap that runs to that end.
    endings = [(part, (len(text), len(text))) for part, text in enumerate(parts)]
    written: list[list[str]] = [[] for _ in parts]
    read_to = [0] * len(parts)
    mark = notices.DOCUMENTS  # the first gap is explained, and later ones are only marked
    in_gap = False
    for part, (start, end) in sorted([*kept, *endings]):
        text = parts[part]
        skipped = text[read_to[part] : start]
        if not skipped.strip():  # white space is no gap, and an overlap is not written twice
            start = read_to[part]
        elif not in_gap:
            _add_line(written[part], mark)
            mark = notices.GAP
            in_gap = True

        shown = text[start:end]
        if shown:
            written[part].append(shown)
        if shown.strip():
            in_gap = False
        read_to[part] = max(read_to[part], end)
    return [_unless_blank("".join(texts)) for texts in written]


def _add_line(written: list[str], line: str) -> None:
    if written and not written[-1].endswith("\n"):
        written.append("\n")
    written.append(f"{line}\n")


def _unless_blank(text: str) -> str | None:
    return text if text.strip() else None
