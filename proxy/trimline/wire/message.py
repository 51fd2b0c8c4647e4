"""One message as the steps see it, in whichever API it came. Only a dialect reads or writes its JSON."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

SYSTEM_ROLES = ("system", "developer")
MESSAGE_OVERHEAD = 4  # three tokens of framing and one for the role
_CALL_OVERHEAD = 3
_SLICE = 2**18

Count = Callable[[str], int]  # of a text's tokens


class Call(msgspec.Struct, frozen=True, gc=False):
    id: str | None
    name: str
    arguments: str


class Result(msgspec.Struct, frozen=True, gc=False):
    answers: str | None  # the id of its call
    start: int  # its texts are the message's `texts[start:end]`
    end: int
    failed: bool = False


class Block(NamedTuple):
    """Text that Trimline adds to a user message."""

    text: str
    follows: bool = False  # the message's own content; otherwise it goes ahead of that
    marker: str = ""  # the kind of cache mark on it


class Message(msgspec.Struct, frozen=True, gc=False):
    raw: bytes  # one item of the history, or the items of one model turn with commas between
    role: str
    name: str
    texts: tuple[str, ...]  # the content if it is a string, else each text part
    attachments: int
    calls: tuple[Call, ...]
    results: tuple[Result, ...]
    signed: bool  # holds thinking that is bound to everything before it
    markers: int  # prompt-cache markers
    tokens: int
    digest: bytes  # of what was said: the same however it is spelled and wherever the cache markers stand
    sent: str = ""  # a timestamp that the app put beside it
    lasts: bool = False  # it loads tools or sets options for all that follows, so no cut may remove it
    compacts: bool = False  # it stands for everything before it

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    @property
    def size(self) -> int:
        """About how many bytes of memory it holds."""
        calls = sum([250 + sys.getsizeof(call.arguments) for call in self.calls])
        return 350 + len(self.raw) + sum(map(sys.getsizeof, self.texts)) + calls


def describe(
    raw: bytes,
    role: str,
    count: Count,
    *,
    name: str = "",
    texts: Sequence[str] = (),
    attachments: int = 0,
    calls: Sequence[Call] = (),
    results: Sequence[Result] = (),
    signed: bool = False,
    markers: int = 0,
    other_tokens: int = 0,
    sent: str = "",
    lasts: bool = False,
    compacts: bool = False,
) -> Message:
    """`other_tokens` are those of attachments and reasoning."""
    tokens = MESSAGE_OVERHEAD + other_tokens + sum(map(count, texts)) + (1 + count(name) if name else 0)
    words = [name, *texts]
    for call in calls:
        tokens += _CALL_OVERHEAD + count(call.name) + count(call.arguments)
        words += (call.id or "", call.name, call.arguments)
    words += [f"{result.answers} {result.start} {result.failed}" for result in results]
    digest = digest_of(f"{role} {len(texts)} {attachments} {tokens} {signed} {lasts} {compacts}", words)
    return Message(
        raw,
        role,
        name,
        tuple(texts),
        attachments,
        tuple(calls),
        tuple(results),
        signed,
        markers,
        tokens,
        digest,
        sent,
        lasts,
        compacts,
    )


def digest_of(heading: str, texts: Sequence[str]) -> bytes:
    """The keys of stored summaries rest on this, so it cannot change."""
    digest = hashlib.sha256(heading.encode())
    for text in texts:
        digest.update(b"\xff")
        for start in range(0, len(text), _SLICE):
            digest.update(text[start : start + _SLICE].encode("utf-8", "surrogatepass"))
    return digest.digest()
