"""Shortens a long text to its two ends."""

import re

from trimline.fold.work import Work
from trimline.steps import notices
from trimline.text.spans import break_before

_HEAD = 0.7  # of the room
_NOTICE = 16  # tokens
_LONGEST_TOKEN = 10  # characters, on average, in any text
_HEADING = re.compile(r"^#{1,6} .{1,100}$", re.MULTILINE)


def ends_of(text: str, most: int, work: Work) -> tuple[str, int]:
    """In at most `most` tokens as it is quoted, with its tokens. The second part keeps its heading."""
    room = min(len(text), _LONGEST_TOKEN * most)
    while True:
        shortened = text if room == len(text) else _within(text, room)
        tokens = work.count(shortened) + shortened.count("\n")
        if tokens <= most or not room:
            return shortened, tokens
        room = int(room * max(most - _NOTICE, 0) / tokens * 0.95)


def _within(text: str, room: int) -> str:
    head = text[: break_before(text, 0, int(room * _HEAD))]
    tail = text[len(text) - (room - len(head)) :]
    tail = tail.partition("\n")[2] or tail.partition(" ")[2]
    gone = text[len(head) : len(text) - len(tail)]
    heading = [] if tail.startswith("#") or not tail else [f"{each}\n…" for each in _HEADING.findall(gone)[-1:]]
    return "\n".join(filter(None, [head.rstrip(), notices.omitted(len(gone), "characters"), *heading, tail]))
