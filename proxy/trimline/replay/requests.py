"""The requests that a client sent in the course of a conversation, in its own API's format."""

from collections.abc import Iterable, Iterator, Sequence

from trimline.replay.reading import Transcript
from trimline.text import exact_json
from trimline.wire.dialects.parts import is_text, objects_among
from trimline.wire.message import Message, answered_requests


def whole_body(transcript: Transcript) -> bytes:
    return _body(transcript, map(exact_json.encode, transcript.messages))


def request_ends(messages: Sequence[Message]) -> list[int]:
    """A request was made before each reply, and at the end unless the assistant spoke last."""
    roles = [message.role for message in messages]
    first = roles.index("user") if "user" in roles else 0
    ends = sorted([end for end in answered_requests(messages) if end > first])
    return ends if ends and roles[-1] == "assistant" else [*ends, len(roles)]


def request_bodies(transcript: Transcript, messages: Sequence[Message], ends: Iterable[int]) -> Iterator[bytes]:
    """The request that holds the first `end` messages, for each of `ends`.

    A client moves its last cache mark along, so a request that ends before that mark had it on its own last message.
    """
    marked = max((index for index, message in enumerate(messages) if message.marks), default=-1)
    for end in ends:
        raws = [message.raw for message in messages[:end]]
        if end <= marked and not messages[end - 1].marks:
            raws[-1] = transcript.dialect.with_mark(raws[-1], messages[marked].raw)
        yield _body(transcript, raws)


def instructions(transcript: Transcript) -> str:
    """The system prompt, where the API has it beside the history."""
    field = transcript.dialect.system_field
    system = transcript.fields.get(field) if field else None
    if isinstance(system, str):
        return system
    return "\n".join(part["text"] for part in objects_among(system) if is_text(part))


def _body(transcript: Transcript, raws: Iterable[bytes]) -> bytes:
    head = exact_json.encode(transcript.fields | {transcript.dialect.history_field: []})[:-2]
    return b"".join((head, b",".join(raws), b"]}"))
