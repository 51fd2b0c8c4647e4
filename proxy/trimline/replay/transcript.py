"""The transcript, into which every kind of log is read, and a log of transcripts in the order that they were sent."""

import bisect
import mmap
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from trimline.formats import CHAT, FORMATS, ApiFormat
from trimline.formats.answers import Usage
from trimline.formats.message import SYSTEM_ROLES

_MAX_ADDED_MESSAGES = 16  # A request that adds more is not noticed to continue the one before.
_COMPARED_MESSAGES = 4  # Two histories begin alike if they share this many messages, or all of the shorter one.

# Warns of a value that was guessed or ignored. The first argument names the value, and the second ends the sentence.
Warn = Callable[[str, str], None]


class LoggedReply(NamedTuple):
    """What a log says about the reply to one request."""

    time: float | None = None  # Unix time
    usage: Usage | None = None


class Transcript(NamedTuple):
    """One logged history. It stands for a single request, or for all the requests of a conversation."""

    source: str  # FILE:LINE
    fields: dict[str, Any]  # the request's fields, except the history
    messages: list[dict[str, Any]]  # in the Responses API, the items
    single: bool = False  # It is one request, and the conversation's earlier requests have records of their own.
    api_format: ApiFormat = CHAT
    time: float | None = None  # the Unix time of a single request
    team: str | None = None
    # An agent's session file lists the replies to bill. The key counts the assistant's turns from 0.
    replies: dict[int, LoggedReply] | None = None
    is_continued: bool = False  # The log also has a later request of this conversation.
    single_is_guessed: bool = False  # Only the role of the last message suggests that it is a single request.
    usage: Usage | None = None  # what the provider reported for exactly this single request
    betas: tuple[str, ...] = ()  # the beta features that its header asked for, if Trimline recorded it
    is_for_another_model: bool = False  # --model replaced the model, so the logged usage does not apply.
    unseen_tokens: int = 0  # filler at the start of the system prompt, which stands in for what the log lacks
    written_times: tuple[str, ...] = ()  # logged times in no standard form, which count if `time` is None
    agent: str = ""  # "claude", "codex" or "opencode", if this is that agent's own history

    @property
    def model(self) -> str:
        model = self.fields.get("model")
        return model if isinstance(model, str) else ""


class BadLine(NamedTuple):
    """A record that cannot be replayed."""

    source: str
    cause: str

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


class SortedLog:
    """Transcripts in the order that they were sent, on which the prompt cache depends. Add all before reading any.

    They are kept in a scratch file, because logs are often larger than memory. Requests that have no time are grouped
    by their first user message, and then sorted by length.

    Some histories could be either single requests or conversations (`single_is_guessed`). If any two of those begin
    alike, all of them are read as single requests. Otherwise all are read as conversations.
    """

    def __init__(self, scratch: IO[bytes]) -> None:
        self.models: dict[str | None, set[str]] = defaultdict(set)  # by team
        self.has_usage = False  # The provider's usage was logged for some request.
        self._scratch = scratch
        self._index: list[tuple[float, int, int, int]] = []  # time, group, length, and offset in the file
        self._groups: dict[int, int] = {}  # by the hash of the first user message
        self._beginnings: set[int] = set()
        self._prefixes: set[int] = set()  # of the beginnings
        self._any_begin_alike = False
        self._histories: dict[int, int] = {}  # the hash of each single request, by its offset
        self._continued: set[int] = set()  # the hashes of the histories that some request has added to

    def add(self, transcript: Transcript) -> None:
        group = len(self._index)
        if transcript.single:
            from_user = [message for message in transcript.messages if message.get("role") == "user"]
            group = self._groups.setdefault(hash(repr(from_user[:1])), group)
            self._note_history(transcript)
        if transcript.single_is_guessed:
            prefixes = [hash(repr(transcript.messages[: n + 1])) for n in range(_COMPARED_MESSAGES)]
            self._any_begin_alike |= prefixes[-1] in self._prefixes or not self._beginnings.isdisjoint(prefixes)
            self._prefixes.update(prefixes)
            self._beginnings.add(prefixes[-1])
        replies = (transcript.replies or {}).values()
        self.has_usage |= bool(transcript.usage) or any(reply.usage for reply in replies)
        time = transcript.time or min([reply.time for reply in replies if reply.time], default=0)
        bisect.insort(self._index, (time, group, len(transcript.messages), self._scratch.tell()))
        self.models[transcript.team].add(transcript.model)
        pickle.dump(transcript, self._scratch)

    def _note_history(self, request: Transcript) -> None:
        hashes = [hash((request.team, request.model))]
        for message in request.messages:
            if message.get("role") not in SYSTEM_ROLES:  # They may hold a clock.
                hashes.append(hash((hashes[-1], repr(message))))
        self._histories[self._scratch.tell()] = hashes.pop()
        self._continued.update(hashes[-_MAX_ADDED_MESSAGES:])

    @property
    def size(self) -> int:
        """The bytes of all the transcripts."""
        return self._scratch.tell()

    def __len__(self) -> int:
        return len(self._index)

    def __iter__(self) -> Iterator[Transcript]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, position: int) -> Transcript:
        offset = self._index[position][-1]
        self._scratch.flush()
        # Processes share a file's position, but each map has its own.
        with mmap.mmap(self._scratch.fileno(), 0, access=mmap.ACCESS_READ) as view:
            view.seek(offset)
            transcript: Transcript = pickle.load(view)
        if transcript.single_is_guessed:
            transcript = transcript._replace(single=self._any_begin_alike)
        if transcript.single and self._histories.get(offset) in self._continued:
            transcript = transcript._replace(is_continued=True)
        # API formats are compared by identity, and pickle made a copy.
        return transcript._replace(api_format=FORMATS[transcript.api_format.name])
