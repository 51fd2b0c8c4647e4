"""The sentences that a person typed, and which of them a conversation's last request no longer shows."""

import heapq
import re
from collections.abc import Hashable, Iterator, Sequence, Set
from typing import NamedTuple

from trimline.engine.report import Report
from trimline.replay.mentions import mentions
from trimline.text import conditions
from trimline.text.cues import is_small_talk
from trimline.text.spans import sentences

_WORD = re.compile(r"\w+")
_RUN = 6  # words. A sentence is in view if each such run of it is, which takes one pass to find out
_MOST_EXAMPLES = 12


class Sentence(NamedTuple):
    source: str
    said_in: int  # the index of the message
    text: str


def typed_sentences(source: str, report: Report) -> list[Sentence]:
    """Once each, where it was last said, and without small talk."""
    said = {
        text: Sentence(source, index, text)
        for index, entry in enumerate(report.view.history if report.view else ())
        if entry.admitted.by_person
        for words in entry.admitted.own_words
        for text in sentences(words)
        if _WORD.search(text) and not is_small_talk(text)
    }
    return list(said.values())


class UserSentences:
    """Of one policy."""

    def __init__(self) -> None:
        self._counts: dict[Hashable, tuple[int, int]] = {}  # a later request of a conversation replaces an earlier
        self._telling: dict[str, tuple[tuple[int, ...], Sentence]] = {}

    def add(self, conversation: Hashable, source: str, report: Report, lost_values: Set[str]) -> None:
        said = typed_sentences(source, report)
        gone = _out_of_view(said, report) if report.after else []
        self._counts[conversation] = len(said), len(gone)
        self._telling |= {sentence.text: (_weight(sentence.text, lost_values), sentence) for sentence in gone}
        self._telling = dict(heapq.nlargest(_MOST_EXAMPLES, self._telling.items(), key=lambda item: item[1][0]))

    @property
    def said(self) -> int:
        return sum(said for said, _ in self._counts.values())

    @property
    def gone(self) -> int:
        return sum(gone for _, gone in self._counts.values())

    @property
    def examples(self) -> list[Sentence]:
        return [sentence for _, sentence in self._telling.values()]


def _out_of_view(said: Sequence[Sentence], report: Report) -> list[Sentence]:
    wanted = [set(_runs(words, min(len(words), _RUN))) for words in (_WORD.findall(each.text) for each in said)]
    missing: set[tuple[str, ...]] = set().union(*wanted)
    sizes = set(map(len, missing))
    for message in report.forwarded:
        # The summary and recall stand in user and system messages. An assistant's echo is not the person's word.
        if message.role != "assistant":
            words = _WORD.findall(message.text)
            for size in sizes:
                missing.difference_update(_runs(words, size))
    return [sentence for sentence, runs in zip(said, wanted, strict=True) if not missing.isdisjoint(runs)]


def _runs(words: list[str], size: int) -> Iterator[tuple[str, ...]]:
    return zip(*(words[offset:] for offset in range(size)), strict=False)


def _weight(sentence: str, lost_values: Set[str]) -> tuple[int, ...]:
    """Statements come first: those that an answer missed, then those like a rule, then those with names and ids."""
    found = list(mentions(sentence))
    return (
        not sentence.endswith(("?", "？")),
        any(mention.key in lost_values for mention in found),
        conditions.judge(sentence).strength,
        sum(mention.kind in ("id", "name") for mention in found),
    )
