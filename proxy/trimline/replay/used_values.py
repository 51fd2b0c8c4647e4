"""Which ids, paths and amounts a recorded answer took from its history, and whether a rewrite still shows them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from trimline.text import exact_json, values
from trimline.text.spans import clip
from trimline.wire.message import SYSTEM_ROLES, Message

_AMOUNT = re.compile(r"[$€£₩]\d{1,2}(?![,.]?\d)|(?<![\d,])\d{1,9}(?:,\d{3}){0,4}(?:[만천억]? ?원|[명박시월일개])")


class Loss(NamedTuple):
    source: str
    used_in: int  # the index of the message
    value: str
    stated: str  # the words around it where it last stood


class UsedValues:
    """For one conversation, whose messages recur in request after request."""

    def __init__(self) -> None:
        self._read: dict[bytes, tuple[str, frozenset[str]]] = {}

    def needed(self, history: Sequence[Message], answer: Message) -> list[str]:
        """Values that a system message holds are left out: they are pinned, and would flatter every policy."""
        used = self._of(answer)[1]
        seen: set[str] = set()
        pinned: set[str] = set()
        for message in history:
            (pinned if message.role in SYSTEM_ROLES else seen).update(used & self._of(message)[1])
        return sorted(seen - pinned)

    def lost(self, needed: list[str], forwarded: Sequence[Message]) -> list[str]:
        read = list(map(self._of, forwarded))
        missing = set(needed)
        for _, found in read:
            missing -= missing & found
        return [value for value in sorted(missing) if not any(values.stands_in(value, text) for text, _ in read)]

    def loss(self, source: str, history: Sequence[Message], value: str) -> Loss:
        message = next(message for message in reversed(history) if value in self._of(message)[1])
        text = self._of(message)[0]
        start = text.find(value)
        around = text[max(start - 50, 0) : start + len(value) + 50]
        return Loss(source, len(history), value, f"{message.role}: …{clip(around, 280)}…")

    def _of(self, message: Message) -> tuple[str, frozenset[str]]:
        if message.digest not in self._read:
            arguments = [exact_json.container_in(call.arguments) or call.arguments for call in message.calls]
            text = "\n".join([*message.texts, *_leaves(arguments)])
            self._read[message.digest] = text, frozenset([*values.identifiers(text), *_AMOUNT.findall(text)])
        return self._read[message.digest]


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield str(value)
