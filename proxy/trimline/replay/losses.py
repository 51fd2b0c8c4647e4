"""Measures what a policy takes out of view, in two ways.

- Values: a logged reply used an id, amount, name or rare phrase from its history. Would that still have been in view?
- Sentences: a person typed a sentence. Is it still whole in the conversation's last request?
"""

import heapq
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import dataclass
from statistics import NormalDist

from msgspec.structs import astuple

from trimline.byte_cache import ByteCache
from trimline.engine.report import Report
from trimline.formats.message import SYSTEM_ROLES, Message
from trimline.replay.mentions import Mention, has_word, mentions, text_of
from trimline.text import cues
from trimline.text.spans import clip, sentences

MAX_EXAMPLES = 12

_Z = NormalDist().inv_cdf(0.95)
_MIN_VALUES = 30
_MAX_PROVABLE_SHARE = 0.99  # No number of values can prove a share of 1.
_MAX_RARE_MESSAGES = 3  # Wording that occurs in more messages is the conversation's ordinary language.
_BYTES_PER_KEY = 120
_WORD = re.compile(r"\w+")


@dataclass
class LostValue:
    """An example of a lost value. The fields are named in the JSON report."""

    source: str
    used_in: int  # the index of the reply
    value: str
    stated: str  # the words around the value where it last occurred


@dataclass
class UserSentence:
    """A sentence that a person typed. The fields are named in the JSON report."""

    source: str
    said_in: int  # the index of the message
    text: str


class Evidence:
    """Counts the values that replies used. A value that one conversation uses many times is one distinct value."""

    def __init__(self) -> None:
        self.uses = 0
        self._values: dict[Hashable, set[int]] = {}

    def add(self, conversation: Hashable, values: Iterable[str]) -> None:
        for value in values:
            self.uses += 1
            self._values.setdefault(conversation, set()).add(hash(value))

    @property
    def conversations(self) -> int:
        return len(self._values)

    @property
    def values(self) -> int:
        return sum(map(len, self._values.values()))


def lower_bound(share: float, count: int) -> float:
    """Return Wilson's one-sided 95% lower bound for a share that was measured on `count` values."""
    spread = _Z * math.sqrt(count * share * (1 - share) + _Z**2 / 4)
    return max((count * share + _Z**2 / 2 - spread) / (count + _Z**2), 0)


def values_needed(share: float) -> int:
    """Return the fewest values whose lower bound reaches `share` if none of them is lost."""
    share = min(share, _MAX_PROVABLE_SHARE)
    return max(math.ceil(_Z**2 * share / (1 - share)), _MIN_VALUES)


class UsedValues:
    """Finds the values that the replies of one conversation took from their history. Ask about the replies in order."""

    def __init__(self, source: str, messages: Sequence[Message], instructions: str, cache: ByteCache) -> None:
        """`cache` keeps what each message mentions, as a log of single requests has each message many times."""
        self._source, self._messages, self._cache = source, messages, cache
        self._position = 0
        self._texts: dict[bytes, str] = {}  # in lower case
        self._message_counts: Counter[str] = Counter()
        self._latest: dict[str, int] = {}  # the index of the last message that mentions each key
        self._always_sent = {each.key for each in mentions(instructions)}  # These would flatter every policy.
        self._from_users_or_tools: set[str] = set()

    def used_by(self, reply: int) -> list[str]:
        """Return the values that the message at this index took from the messages before it."""
        for index, message in enumerate(self._messages[self._position : reply], self._position):
            keys = self._keys_in(message)
            self._message_counts.update(keys)
            self._latest.update(dict.fromkeys(keys, index))
            if message.role in SYSTEM_ROLES:
                self._always_sent.update(keys)
            elif message.role != "assistant":
                self._from_users_or_tools.update(keys)
        self._position = reply

        text = text_of(self._messages[reply])
        found = list(mentions(text.whole))
        self._remember_keys(self._messages[reply], found)
        used: dict[str, None] = {}
        taken_until = 0
        for key, start, end, kind in map(astuple, found):
            if start < taken_until or key not in self._latest or key in self._always_sent:
                continue
            # A phrase that only the assistant has used is just its manner of speaking.
            is_distinctive = kind == "name" or (kind == "phrase" and key in self._from_users_or_tools)
            is_rare = self._message_counts[key] <= _MAX_RARE_MESSAGES
            if kind == "id" or start >= text.arguments_start or (is_distinctive and is_rare):
                used[key] = None
                taken_until = end
        return list(used)

    def lost(self, used: list[str], report: Report) -> list[str]:
        """Return those of the used values that a rewrite's forwarded messages do not contain."""
        as_it_came = report.view.kept if report.view else {}
        originals = report.before
        used = [key for key in used if as_it_came.get(index := self._latest[key]) is not originals[index]]
        for message in reversed(report.forwarded) if used else ():
            text = self._lowered(message)
            if found := [key for key in used if key in text]:
                used = [key for key in used if key not in found or not self._is_mentioned(key, message)]
            if not used:
                break
        return used

    def example(self, key: str) -> LostValue:
        """Describe a value that the reply which was last asked about has used."""
        message = self._messages[self._latest[key]]
        text = text_of(message).whole
        start, end = {each.key: (each.start, each.end) for each in mentions(text)}[key]
        quote = clip(text[max(start - 50, 0) : end + 50], 280)
        return LostValue(self._source, self._position, text[start:end], f"{message.role}: …{quote}…")

    def _lowered(self, message: Message) -> str:
        if message.digest not in self._texts:
            self._texts[message.digest] = text_of(message).whole.lower()
        return self._texts[message.digest]

    def _is_mentioned(self, key: str, message: Message) -> bool:
        return has_word(key, self._lowered(message)) or key in self._keys_in(message)

    def _keys_in(self, message: Message) -> Set[str]:
        keys: Set[str] | None = self._cache.get((UsedValues, message.digest))
        return self._remember_keys(message, mentions(text_of(message).whole)) if keys is None else keys

    def _remember_keys(self, message: Message, found: Iterable[Mention]) -> Set[str]:
        keys = {mention.key for mention in found}
        self._cache.put((UsedValues, message.digest), keys, _BYTES_PER_KEY * len(keys))
        return keys


class SentenceLosses:
    """Counts the typed sentences that one policy takes out of view, and keeps the most telling as examples."""

    def __init__(self) -> None:
        self.typed: Counter[Hashable] = Counter()  # Both are by conversation, and count its longest request.
        self.gone: Counter[Hashable] = Counter()
        self._examples: dict[str, tuple[tuple[int, ...], UserSentence]] = {}
        self._lost_values: dict[Hashable, set[str]] = {}  # by conversation, until its last request

    def note_lost_values(self, conversation: Hashable, values: Set[str]) -> None:
        if values:
            self._lost_values.setdefault(conversation, set()).update(values)

    def add(self, conversation: Hashable, source: str, report: Report) -> None:
        """Count the sentences of what may be a conversation's last request."""
        lost_values = self._lost_values.pop(conversation, set())
        typed = _typed_sentences(source, report)
        if len(typed) < self.typed[conversation]:
            return
        gone = _out_of_view(typed, report) if report.removes_text else []
        self.typed[conversation] = len(typed)
        self.gone[conversation] = len(gone)
        self._examples |= {sentence.text: (_importance(sentence.text, lost_values), sentence) for sentence in gone}
        self._examples = dict(heapq.nlargest(MAX_EXAMPLES, self._examples.items(), key=lambda item: item[1][0]))

    @property
    def examples(self) -> list[UserSentence]:
        return [sentence for _, sentence in self._examples.values()]


def _typed_sentences(source: str, report: Report) -> list[UserSentence]:
    """Return each sentence once, with the last message that says it. Small talk is left out."""
    typed = {}
    for index, entry in enumerate(report.view.history if report.view else ()):
        if not entry.processed.by_person:
            continue
        for words in entry.processed.own_words:
            for text in sentences(words):
                if _WORD.search(text) and not cues.is_small_talk(text):
                    typed[text] = UserSentence(source, index, text)
    return list(typed.values())


def _out_of_view(typed: Sequence[UserSentence], report: Report) -> list[UserSentence]:
    # The summary and recall are in user and system messages. An assistant's echo is not the person's own word.
    in_view = "".join(_words_of(message.text) for message in report.forwarded if message.role != "assistant")
    return [sentence for sentence in typed if _words_of(sentence.text) not in in_view]


def _words_of(text: str) -> str:
    """Return the text without its punctuation, and with one space on each side of each word."""
    return f" {' '.join(_WORD.findall(text))} "


def _importance(sentence: str, lost_values: Set[str]) -> tuple[int, ...]:
    """Rank statements above questions. Then prefer those with a lost value, then rules, then many names and ids."""
    found = list(mentions(sentence))
    return (
        not sentence.endswith(("?", "？")),
        any(mention.key in lost_values for mention in found),
        cues.judge(sentence).strength,
        sum(mention.kind in ("id", "name") for mention in found),
    )
