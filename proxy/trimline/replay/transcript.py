"""What every kind of log is read into."""

from collections.abc import Callable
from typing import Any, NamedTuple

from trimline.wire.dialects import CHAT, Dialect
from trimline.wire.dialects.answers import Usage

# Tells the user of a value that was guessed or left out. It takes the place with the value, and then what became of it.
Warn = Callable[[str, str], None]


class Answer(NamedTuple):
    """What a log says of the answer to one request."""

    time: float | None = None  # in seconds since 1970
    usage: Usage | None = None
    lasting: int | None = None  # of the tokens written to the cache, those that are kept for an hour


class Transcript(NamedTuple):
    source: str  # FILE:LINE
    fields: dict[str, Any]  # all but the history
    messages: list[dict[str, Any]]  # in Responses, items
    single: bool = False  # one recorded request, whose earlier turns have lines of their own
    dialect: Dialect = CHAT
    time: float | None = None  # of a single request, in seconds since 1970
    team: str | None = None
    # From an agent's history: the assistant turns to bill, by their number among such turns
    answers: dict[int, Answer] | None = None
    doubtful: bool = False  # nothing but its ending says that it is a single request
    usage: Usage | None = None  # that the provider stated for a single request, as it stands here
    betas: tuple[str, ...] = ()  # that its header asked for, as Trimline records them
    is_for_another_model: bool = False  # than the one that answered, so no usage in it is this model's
    unseen: int = 0  # tokens at the start of its system prompt, which stand in for what the log lacks
    written_times: tuple[str, ...] = ()  # what the log has for its time, if that is in no standard form

    @property
    def model(self) -> str:
        model = self.fields.get("model")
        return model if isinstance(model, str) else ""


class BadLine(NamedTuple):
    source: str
    cause: str

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"
