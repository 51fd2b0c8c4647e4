"""Puts a log in the order in which it was sent, on which the cache depends. Logs are often larger than memory."""

import pickle
from collections import defaultdict
from collections.abc import Iterator
from typing import IO

from trimline.replay.transcript import Transcript
from trimline.wire.dialects import DIALECTS

_BEGINNING = 4  # messages


class InOrder:
    """By time. Requests without one go by their opening, then by length.

    Bare histories that end with the user or a tool are single requests if any two begin alike, else conversations.
    """

    def __init__(self, scratch: IO[bytes]) -> None:
        self.models: dict[str | None, set[str]] = defaultdict(set)  # by team
        self._scratch = scratch
        self._index: list[tuple[float, int, int, int, str]] = []
        self._openings: dict[int, int] = {}
        self._beginnings: set[int] = set()
        self._starts: set[int] = set()  # the beginnings, and their own shorter ones
        self._overlap = self._is_sorted = False

    def add(self, transcript: Transcript) -> None:
        place = len(self._index)
        if transcript.single:
            opening = next((each for each in transcript.messages if each.get("role") == "user"), None)
            place = self._openings.setdefault(hash(repr(opening)), place)
        if transcript.doubtful:
            starts = [hash(repr(transcript.messages[:n])) for n in range(1, _BEGINNING + 1)]
            self._overlap |= starts[-1] in self._starts or not self._beginnings.isdisjoint(starts)
            self._starts.update(starts)
            self._beginnings.add(starts[-1])
        answers = (transcript.answers or {}).values()
        time = transcript.time or min([each.time for each in answers if each.time], default=0)
        dialect = transcript.dialect.name
        self._index.append((time, place, len(transcript.messages), self._scratch.tell(), dialect))
        self.models[transcript.team].add(transcript.model)
        pickle.dump(transcript, self._scratch)

    def __len__(self) -> int:
        return len(self._index)

    def __iter__(self) -> Iterator[Transcript]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, place: int) -> Transcript:
        """Once all have been added."""
        if not self._is_sorted:
            self._index.sort()
            self._is_sorted = True
        *_, offset, dialect = self._index[place]
        self._scratch.seek(offset)
        each: Transcript = pickle.load(self._scratch)
        return each._replace(dialect=DIALECTS[dialect], single=self._overlap if each.doubtful else each.single)
