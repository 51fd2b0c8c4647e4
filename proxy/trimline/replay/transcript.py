"""What every kind of log is read into."""

from typing import Any, NamedTuple

from trimline.wire.dialects import CHAT, Dialect
from trimline.wire.dialects.answers import Usage


class Transcript(NamedTuple):
    source: str  # FILE:LINE
    fields: dict[str, Any]  # all but the history
    messages: list[dict[str, Any]]  # in Responses, items
    single: bool = False  # one recorded request, whose earlier turns have lines of their own
    dialect: Dialect = CHAT
    time: float | None = None  # of a single request, in seconds since 1970
    team: str | None = None
    # From an agent's history: the assistant turns to bill, by their number among such turns, each with its time
    answers: dict[int, float | None] | None = None
    doubtful: bool = False  # nothing but its ending says that it is a single request
    usage: Usage | None = None  # that the provider stated for a single request, as it stands here


class BadLine(NamedTuple):
    source: str
    cause: str

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"
