"""One message as the steps see it, in whichever API it came. Only a dialect reads or writes its JSON."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import msgspec

from trimline.wire.links import NO_LINKS, Links
from trimline.wire.marks import Mark

SYSTEM_ROLES = ("system", "developer")
MESSAGE_OVERHEAD = 4  # three tokens of framing and one for the role
_CALL_OVERHEAD = 3
_SLICE = 2**18  # characters that are encoded at a time, so that a huge text is not copied whole

Count = Callable[[str], int]  # of a text's tokens


class Call(msgspec.Struct, frozen=True, gc=False):
    id: str | None
    name: str
    arguments: str
    may_wait: bool = False  # other messages may come between it and its result
    is_async: bool = False  # the history is valid while it has no result


class Result(msgspec.Struct, frozen=True, gc=False):
    answers: str | None  # the id of its call
    start: int  # its texts are the message's `texts[start:end]`
    end: int
    failed: bool = False
    may_be_late: bool = False  # its API lets it answer a call of any earlier turn, even one that has a result
    is_running: bool = False  # a later result will end the call


class Served(NamedTuple):
    """A call that the provider made itself, and what it gave."""

    call: Call
    text: str
    failed: bool = False


class Block(NamedTuple):
    """Text that Trimline adds to a user message."""

    text: str
    follows: bool = False  # the message's own content; otherwise it goes ahead of that
    may_be_marked: bool = False  # so it must be a part of its own, whether or not this request marks it


class Contents(msgspec.Struct, frozen=True):
    """What a dialect finds in a message's JSON. `Message` says what the fields mean."""

    role: str
    texts: Sequence[str] = ()
    name: str = ""
    attachments: int = 0
    calls: Sequence[Call] = ()
    results: Sequence[Result] = ()
    others: Sequence[object] = ()  # the JSON of attachments and reasoning, which take tokens too
    in_words: Sequence[str] = ()  # for each result, what stands for it if it has no text
    served: Sequence[Served] = ()
    links: Links = NO_LINKS
    marks: tuple[Mark, ...] = ()
    sent: str = ""
    signed: bool = False
    persists: bool = False
    compacts: bool = False


class Parser(Protocol):
    def parse(self, raw: bytes) -> Contents: ...


class Message(msgspec.Struct, frozen=True, gc=False):
    raw: bytes  # one item of the history, or the items of one model turn with commas between
    role: str
    tokens: int = 0
    digest: bytes = b""  # of what was said: the same however it is spelled and wherever the cache marks stand
    name: str = ""
    attachments: int = 0
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    served: int = 0  # calls that the provider made itself
    links: Links = NO_LINKS
    marks: tuple[Mark, ...] = ()
    sent: str = ""  # a timestamp that the app put beside it
    signed: bool = False  # it holds thinking that is bound to everything before it
    persists: bool = False  # it loads tools or sets options for all that follows, so no cut may remove it
    compacts: bool = False  # it stands for everything before it
    decoded: tuple[str, ...] | None = ()  # its texts, or None once they are left to `parser`
    parser: Parser | None = None

    @property
    def texts(self) -> tuple[str, ...]:
        """The content if it is a string, else each text part. A packed message decodes them each time."""
        if self.decoded is not None:
            return self.decoded
        assert self.parser
        return tuple(self.parser.parse(self.raw).texts)

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    def in_words(self, result: int) -> str:
        """What stands for that one of its results, if it has no text. Empty if it holds nothing at all."""
        return "".join(self.parser.parse(self.raw).in_words[result : result + 1]) if self.parser else ""

    def served_calls(self) -> Sequence[Served]:
        return self.parser.parse(self.raw).served if self.parser and self.served else ()

    def packed(self) -> "Message":
        """For keeping: it holds its words once, as bytes."""
        return msgspec.structs.replace(self, decoded=None) if self.decoded else self


def answered_requests(messages: Sequence[Message]) -> Iterator[int]:
    """The length of each request that the model answered, latest first. A reply may be several messages."""
    for index in range(len(messages) - 1, 0, -1):
        if messages[index].role == "assistant" and messages[index - 1].role != "assistant":
            yield index


def described(raw: bytes, contents: Contents, other_tokens: int, count: Count, parser: Parser) -> Message:
    """`other_tokens` are those of `contents.others`."""
    tokens = MESSAGE_OVERHEAD + other_tokens + sum(map(count, contents.texts))
    if contents.name:
        tokens += 1 + count(contents.name)
    words = [contents.name, *contents.texts]
    for call in contents.calls:
        tokens += _CALL_OVERHEAD + count(call.name) + count(call.arguments)
        words += (call.id or "", call.name, call.arguments)
    for result in contents.results:
        words.append(f"{result.answers} {result.start} {result.end} {result.failed}")
    shape = f"{contents.role} {len(contents.texts)} {contents.attachments} {tokens}"
    flags = f"{contents.signed} {contents.persists} {contents.compacts}"
    return Message(
        raw,
        contents.role,
        tokens,
        digest_of(f"{shape} {flags}", words),
        name=contents.name,
        attachments=contents.attachments,
        calls=tuple(contents.calls),
        results=tuple(contents.results),
        served=len(contents.served),
        links=contents.links,
        marks=contents.marks,
        sent=contents.sent,
        signed=contents.signed,
        persists=contents.persists,
        compacts=contents.compacts,
        decoded=tuple(contents.texts),
        parser=parser,
    )


def digest_of(heading: str, texts: Sequence[str]) -> bytes:
    """The keys of stored recaps rest on this, so it cannot change."""
    digest = hashlib.sha256(heading.encode())
    for text in texts:
        digest.update(b"\xff")
        for start in range(0, len(text), _SLICE):
            digest.update(text[start : start + _SLICE].encode("utf-8", "surrogatepass"))
    return digest.digest()
