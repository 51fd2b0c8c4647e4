"""Text for a terminal, where a Korean letter is two columns wide and a control character is a command."""

import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Container, Mapping, Sequence

from trimline.text.harmless import harmless, harmless_json

_WIDEST = 120  # columns of prose


class Failure(Exception):
    """Ends the command with this message and no traceback."""


def say_json(text: str) -> None:
    print(harmless_json(text))


def say(text: str = "") -> None:
    print(harmless(text))


def say_wrapped(text: str, lead: str = "") -> None:
    """As one paragraph. Only a terminal gets line breaks, so that a pipe can be searched."""
    text = " ".join(text.split())
    if sys.stdout.isatty():
        columns = min(shutil.get_terminal_size().columns, _WIDEST)
        say(textwrap.fill(text, columns, initial_indent=lead, subsequent_indent=" " * len(lead)))
    else:
        say(lead + text)


def say_labelled(facts: Mapping[str, str], indent: str) -> None:
    for label, words in facts.items():
        say_wrapped(words, f"{indent}{label}:".ljust(len(indent) + max(map(len, facts)) + 2))


def complain(text: str) -> None:
    print(harmless(text), file=sys.stderr)


def width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def one_line(text: str, columns: int) -> str:
    line = harmless(" ".join(text[: columns * 8].split()))
    if width(line) <= columns:
        return line
    line = line[:columns]
    while width(line) >= columns:
        line = line[:-1]
    return f"{line}…"


def aligned(rows: Sequence[Sequence[str]], left: Container[int]) -> list[str]:
    """Lines of equal width. Columns are flush right, except those in `left`."""
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - width(cell))
        return cell + padding if column in left else padding + cell

    return ["  ".join(padded(column, cell) for column, cell in enumerate(row)) for row in rows]
