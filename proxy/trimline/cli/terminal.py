"""Prints to a terminal, where a Korean letter is two columns wide and a control character is a command.

Output often quotes a log or a request, so print it through these functions. They make control characters visible.
"""

import contextlib
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Container, Iterator, Mapping, Sequence

from trimline.text.display import escape_controls, escape_controls_in_json

_MAX_PARAGRAPH_COLUMNS = 120


class Failure(Exception):
    """An error that ends the command with its message and exit status 2, and without a traceback."""


@contextlib.contextmanager
def failing_with(message: str) -> Iterator[None]:
    """Turn an OSError into a `Failure` with this message, followed by the system's cause."""
    try:
        yield
    except OSError as error:
        raise Failure(f"{message}: {error.strerror}") from None


def say_json(text: str) -> None:
    print(escape_controls_in_json(text))


def say(text: str = "") -> None:
    print(escape_controls(text))


def say_wrapped(text: str, lead: str = "") -> None:
    """Print one paragraph after `lead`. Only a terminal gets line breaks, so that piped output can be searched."""
    text = " ".join(text.split())
    if sys.stdout.isatty():
        columns = min(shutil.get_terminal_size().columns, _MAX_PARAGRAPH_COLUMNS)
        say(textwrap.fill(text, columns, initial_indent=lead, subsequent_indent=" " * len(lead)))
    else:
        say(lead + text)


def say_labelled(facts: Mapping[str, str], indent: str) -> None:
    """Print each fact as a paragraph after its label, with the paragraphs aligned."""
    for label, text in facts.items():
        say_wrapped(text, indent + f"{label}:".ljust(max(map(len, facts)) + 2))


def complain(text: str) -> None:
    """Print to standard error."""
    print(escape_controls(text), file=sys.stderr)


def width(text: str) -> int:
    """Return the columns that a text takes."""
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text if not unicodedata.combining(c))


def one_line(text: str, columns: int) -> str:
    """Return the start of a text as one line of at most so many columns."""
    line = escape_controls(" ".join(text[: columns * 8].split()))
    if width(line) <= columns:
        return line
    line = line[:columns]
    while width(line) >= columns:
        line = line[:-1]
    return f"{line}…"


def aligned(rows: Sequence[Sequence[str]], left: Container[int]) -> list[str]:
    """Return a table's lines, all of equal width. Columns are aligned right, except those in `left`."""
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - width(cell))
        return cell + padding if column in left else padding + cell

    return ["  ".join(padded(column, cell) for column, cell in enumerate(row)) for row in rows]
