"""One message as the steps see it, in whichever API it came. Only an API format reads or writes its JSON."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol
from zlib import crc32

import msgspec

from trimline.formats.breakpoints import BREAKPOINT_FIELDS, Breakpoint

SYSTEM_ROLES = ("system", "developer")
MESSAGE_OVERHEAD = 4  # three tokens of framing and one for the role
_CALL_OVERHEAD = 3
_FINGERPRINT_BYTES = 7
_SLICE_CHARS = 2**18  # A huge text is hashed this many characters at a time, so that it is not copied whole.

Count = Callable[[str], int]  # It returns the number of a text's tokens.


class Links(msgspec.Struct, frozen=True, gc=False):
    """How a message depends on others, beyond a tool call and its result."""

    # The ids of server tools, of code that makes calls, and of requests for approval.
    # All messages that define an id or refer to it stay or go together.
    defines: tuple[str, ...] = ()
    refers: tuple[str, ...] = ()
    # The names of sources: URLs, or kinds of block that are cited by number. A citation needs all that offer its name.
    offers: tuple[str, ...] = ()
    cites: tuple[str, ...] = ()
    is_numbered: bool = False  # It offers a source that is cited by number, and a cut before it would change that.
    documents: int = 0  # how many the user attached


NO_LINKS = Links()


def links_of(
    defines: Iterable[object] = (),
    refers: Iterable[object] = (),
    offers: Iterable[object] = (),
    cites: Iterable[object] = (),
    *,
    is_numbered: bool = False,
    documents: int = 0,
) -> Links:
    """Return these links, or `NO_LINKS` itself if there are none. Only strings count as names."""
    links = Links(_names(defines), _names(refers), _names(offers), _names(cites), is_numbered, documents)
    return NO_LINKS if links == NO_LINKS else links


def _names(values: Iterable[object]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([value for value in values if value and isinstance(value, str)]))


class Call(msgspec.Struct, frozen=True, gc=False):
    """A tool call by the model, which the client is to carry out."""

    id: str | None
    name: str
    arguments: str
    may_wait: bool = False  # Other messages may come between it and its result.
    is_async: bool = False  # The history is valid even while it has no result.


class Result(msgspec.Struct, frozen=True, gc=False):
    """A tool's result inside a message."""

    answers: str | None  # the id of its call
    start: int  # Its texts are the message's `texts[start:end]`.
    end: int
    failed: bool = False
    may_be_late: bool = False  # It may answer a call of any earlier turn, even one that already has a result.
    is_running: bool = False  # A later result will end the call.


class ServerToolCall(NamedTuple):
    """A call that the provider carried out itself, with its result."""

    call: Call
    text: str
    failed: bool = False


class Block(NamedTuple):
    """Text that Trimline adds to a user message."""

    text: str
    follows: bool = False  # It goes after the message's own content, and not before it.
    may_be_marked: bool = False  # It may get a cache breakpoint, so it is always a part of its own.


class Contents(msgspec.Struct, frozen=True):
    """What an API format finds in a message's JSON. `Message` says what the fields mean."""

    role: str
    texts: Sequence[str] = ()
    name: str = ""
    attachments: int = 0
    calls: Sequence[Call] = ()
    results: Sequence[Result] = ()
    others: Sequence[object] = ()  # the JSON of attachments and reasoning, which take tokens too
    in_words: Sequence[str] = ()  # for each result, what stands for it if it has no text
    served: Sequence[ServerToolCall] = ()
    links: Links = NO_LINKS
    breakpoints: tuple[Breakpoint, ...] = ()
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
    digest: bytes = b""  # a hash of what was said, whatever the JSON's spelling and the cache breakpoints
    name: str = ""
    attachments: int = 0
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    served: int = 0  # the number of calls that the provider carried out itself
    links: Links = NO_LINKS
    breakpoints: tuple[Breakpoint, ...] = ()
    sent: str = ""  # a timestamp that the app put beside it
    signed: bool = False  # It holds thinking that is bound to everything before it.
    persists: bool = False  # It loads tools or sets options for all that follows, so no cut may remove it.
    compacts: bool = False  # It is the provider's compaction, which stands for everything before it.
    decoded: tuple[str, ...] | None = ()  # its texts, or None once they are left to `parser`
    parser: Parser | None = None
    fingerprint: int = 0  # a shorter `digest` that also covers its attachments. It is the same in every process.

    @property
    def texts(self) -> tuple[str, ...]:
        """The content if it is a string, and otherwise each text part. A packed message decodes them each time."""
        if self.decoded is not None:
            return self.decoded
        assert self.parser
        return tuple(self.parser.parse(self.raw).texts)

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    def in_words(self, result: int) -> str:
        """Return the words that stand for one of its results which has no text. They are empty if it holds nothing."""
        return "".join(self.parser.parse(self.raw).in_words[result : result + 1]) if self.parser else ""

    def served_calls(self) -> Sequence[ServerToolCall]:
        return self.parser.parse(self.raw).served if self.parser and self.served else ()

    def packed(self) -> "Message":
        """Return a copy for the cache, which holds its text only once, as bytes."""
        return msgspec.structs.replace(self, decoded=None) if self.decoded else self


def answered_requests(messages: Sequence[Message]) -> Iterator[int]:
    """Yield the length of each request that the model answered, latest first. A reply may be several messages."""
    for index in range(len(messages) - 1, 0, -1):
        if messages[index].role == "assistant" and messages[index - 1].role != "assistant":
            yield index


def described(raw: bytes, contents: Contents, other_tokens: int, count: Count, parser: Parser) -> Message:
    """Return the message with these contents. `other_tokens` are those of `contents.others`."""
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
    digest = digest_of(f"{shape} {flags}", words)
    return Message(
        raw,
        contents.role,
        tokens,
        digest,
        name=contents.name,
        attachments=contents.attachments,
        calls=tuple(contents.calls),
        results=tuple(contents.results),
        served=len(contents.served),
        links=contents.links,
        breakpoints=contents.breakpoints,
        sent=contents.sent,
        signed=contents.signed,
        persists=contents.persists,
        compacts=contents.compacts,
        decoded=tuple(contents.texts),
        parser=parser,
        fingerprint=fingerprint_of(digest) ^ (checksum_of(contents.others) if contents.attachments else 0),
    )


def fingerprint_of(digest: bytes) -> int:
    return int.from_bytes(digest[:_FINGERPRINT_BYTES])


def checksum_of(value: object, so_far: int = 0) -> int:
    """Return a checksum of a text, or of the strings in a JSON value apart from its cache breakpoints."""
    if isinstance(value, str):
        return crc32(value.encode("utf-8", "surrogatepass"), so_far)
    if isinstance(value, dict):
        value = [item for name, item in value.items() if name not in BREAKPOINT_FIELDS]
    for item in value if isinstance(value, list) else ():
        so_far = checksum_of(item, so_far)
    return so_far


def digest_of(heading: str, texts: Sequence[str]) -> bytes:
    """Return a hash of texts. The keys of stored summaries rest on it, so it cannot change."""
    if sum(map(len, texts)) <= _SLICE_CHARS:
        encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
        return hashlib.sha256(b"\xff".join([heading.encode(), *encoded])).digest()
    digest = hashlib.sha256(heading.encode())
    for text in texts:
        digest.update(b"\xff")
        for start in range(0, len(text), _SLICE_CHARS):
            digest.update(text[start : start + _SLICE_CHARS].encode("utf-8", "surrogatepass"))
    return digest.digest()
