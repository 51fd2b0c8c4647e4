"""Which values a recorded answer took from its history, and whether a rewrite still shows them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from trimline.replay.mentions import mentions, text_of
from trimline.text.spans import clip
from trimline.wire.message import SYSTEM_ROLES, Message

_RARE = 3  # messages. Wording that more of them hold is the conversation's ordinary language


class Loss(NamedTuple):
    source: str
    used_in: int  # the index of the message
    value: str
    stated: str  # the words around it where it last stood


class UsedValues:
    """For one conversation, whose answers must be asked about in order."""

    def __init__(self, messages: Sequence[Message], instructions: str = "") -> None:
        self._messages = messages
        self._read: dict[bytes, tuple[str, dict[str, tuple[int, int]]]] = {}
        self._position = 0
        self._holders: Counter[str] = Counter()
        self._latest: dict[str, Message] = {}
        self._pinned = {each.key for each in mentions(instructions)}  # always sent, so they would flatter every policy
        self._given: set[str] = set()  # by a person or a tool

    def needed(self, answer: int) -> list[str]:
        self._read_to(answer)
        text = text_of(self._messages[answer])
        found: dict[str, None] = {}
        taken = 0
        for key, start, end, kind in mentions(text.whole):
            if start < taken or key not in self._latest or key in self._pinned:
                continue
            # A phrase that only the assistant has used is its manner of speaking.
            distinctive = kind == "name" or (kind == "phrase" and key in self._given)
            if kind == "id" or start >= text.arguments or (distinctive and self._holders[key] <= _RARE):
                found[key], taken = None, end
        return list(found)

    def lost(self, needed: list[str], forwarded: Sequence[Message]) -> list[str]:
        read = list(map(self._of, forwarded))
        missing = set(needed)
        for _, found in read:
            missing -= found.keys() & missing
        return [key for key in needed if key in missing and not any(stands_in(key, text) for text, _ in read)]

    def loss(self, source: str, key: str) -> Loss:
        """For the answer that was last asked about."""
        message = self._latest[key]
        start, end = self._of(message)[1][key]
        text = text_of(message).whole
        around = clip(text[max(start - 50, 0) : end + 50], 280)
        return Loss(source, self._position, text[start:end], f"{message.role}: …{around}…")

    def _read_to(self, end: int) -> None:
        for message in self._messages[self._position : end]:
            keys = self._of(message)[1].keys()
            self._holders.update(keys)
            self._latest.update(dict.fromkeys(keys, message))
            if message.role != "assistant":
                (self._pinned if message.role in SYSTEM_ROLES else self._given).update(keys)
        self._position = end

    def _of(self, message: Message) -> tuple[str, dict[str, tuple[int, int]]]:
        if message.digest not in self._read:
            text = text_of(message).whole
            self._read[message.digest] = text.lower(), {key: (start, end) for key, start, end, _ in mentions(text)}
        return self._read[message.digest]


def stands_in(key: str, text: str) -> bool:
    """As a file's name does in its path, but not 300 in 1300."""
    return key in text and re.search(rf"(?<!\w){re.escape(key)}(?!\w)", text, re.ASCII) is not None
