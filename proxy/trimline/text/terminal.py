"""Reads a command's output as a person would see it: without escape codes, redrawn lines or the client's wrapper."""

import re

from trimline.text.failures import exit_code_in, is_unfinished

_CONTROL = re.compile(r"(\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|[\r\n\x08])")
_REDRAWS = re.compile(r"[\x1b\x08]|\r(?!\n)")
_MOVES = re.compile(r"\x1b\[(\d{0,4})([ABEFGK])")

# Codex puts a few short lines before "Output:". Other clients put the exit code and the output in tags.
_HEADER = re.compile(r"((?:[^\n]{1,80}\n){1,6}?)Output:\n+")
_ABOUT_THE_RUN = re.compile(r"^(?:wall time|chunk id|exit code|process (?:exited|running))", re.I | re.MULTILINE)
_TAGGED = re.compile(r"(<returncode>-?\d{1,3}</returncode>\n)<output>\n?(.*)</output>\s*", re.DOTALL)


def as_displayed(text: str) -> str:
    """Return the lines that a terminal shows after it has been sent this text."""
    if not _REDRAWS.search(text):
        return text
    lines: list[list[str]] = [[]]  # Each line is the list of the texts that were written to it.
    row, is_at_start = 0, False
    for place, piece in enumerate(_CONTROL.split(text)):
        move = _MOVES.fullmatch(piece)
        if place % 2 == 0:  # It is text. At the start of a line it is taken to cover all that was there.
            if piece and is_at_start:
                lines[row], is_at_start = [], False
            lines[row] += filter(None, [piece])
        elif piece == "\x08" and lines[row]:
            lines[row] += filter(None, [lines[row].pop()[:-1]])
        elif piece == "\r" or (move and move[2] == "G"):
            is_at_start = True
        elif move and move[2] == "K":
            if is_at_start or move[1] in ("1", "2"):
                lines[row] = []
        elif move and move[2] in "AF":
            row, is_at_start = max(row - int(move[1] or 1), 0), True
        elif move or piece == "\n":
            row, is_at_start = min(row + int((move and move[1]) or 1), len(lines)), True
            if row == len(lines):
                lines.append([])
    return "\n".join(map("".join, lines))


def without_wrapper(text: str) -> str:
    """Return a command's own output. Of its wrapper, only a line that says it failed or has not finished stays."""
    if tagged := _TAGGED.fullmatch(text):
        header, output = tagged.groups()
    elif (match := _HEADER.match(text)) and _ABOUT_THE_RUN.search(match[1]):
        header, output = match[1], text[match.end() :]
    else:
        return text
    lines = header.splitlines(keepends=True)
    telling = [line for line in lines if exit_code_in(line) or is_unfinished(line) or "failed" in line]
    return "".join([*telling, output])
