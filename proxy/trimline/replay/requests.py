"""The requests that a client sent in the course of a conversation, in its own API's format."""

from collections.abc import Iterable, Iterator, Sequence

from trimline.replay.transcript import Answer, Transcript
from trimline.text import exact_json
from trimline.wire.dialects.parts import as_text, is_text, objects_among
from trimline.wire.message import Message, answered_requests


def whole_body(transcript: Transcript) -> bytes:
    return _body(transcript, map(exact_json.encode, transcript.messages))


def request_ends(messages: Sequence[Message]) -> list[int]:
    """A request was made before each reply, and at the end unless the assistant spoke last."""
    roles = [message.role for message in messages]
    first = roles.index("user") if "user" in roles else 0
    ends = sorted([end for end in answered_requests(messages) if end > first])
    return ends if ends and roles[-1] == "assistant" else [*ends, len(roles)]


def logged_requests(transcript: Transcript, messages: Sequence[Message]) -> dict[int, Answer]:
    """Those that the transcript stands for, in order, each by the number of its messages."""
    if (answers := transcript.answers) is not None:
        turns = [index for index, message in enumerate(messages) if message.role == "assistant"]
        return {end: answers[number] for number, end in enumerate(turns) if number in answers and end}
    if transcript.single:
        return {request_ends(messages)[-1]: Answer(transcript.time, transcript.usage)}
    return dict.fromkeys(request_ends(messages), Answer())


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


def instructions(transcript: Transcript) -> list[str]:
    """The parts of the system prompt, where the API has it beside the history."""
    field = transcript.dialect.system_field
    system = transcript.fields.get(field) if field else None
    if isinstance(system, list):
        return [part["text"] if is_text(part) else "" for part in objects_among(system)]
    return [as_text(system)] if system else []


def _body(transcript: Transcript, raws: Iterable[bytes]) -> bytes:
    head = exact_json.encode(transcript.fields | {transcript.dialect.history_field: []})[:-2]
    return b"".join((head, b",".join(raws), b"]}"))
