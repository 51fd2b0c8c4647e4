"""Finds the cue words in a text. The words are data: `languages/` has a file for each language.

A file has `phrases` or `patterns`, under the names of the cues. Phrases are whole words, with commas between. One
that opens with ^ counts only at the start of a sentence, after any `filler` words, and of two that start alike the
longer one counts. Patterns are regular expressions, for scripts whose words have no space around them.
A language in Latin letters also lists its commonest `function_words`, by which `text/language.py` recognises it.
"""

import functools
import re
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum, auto
from importlib import resources
from typing import Any, NamedTuple

_SENTENCE_END = re.compile(r"[.!?;:]\s|\n")
_WORD = re.compile(r"\w+")
_WORD_OR_COMMA = re.compile(r"\w+(?:'\w+)?|,")
_LONGEST_PHRASE = 5  # words
_LONGEST_SMALL_TALK = 80  # characters


class Cue(StrEnum):
    RULE = auto()  # lays something down by itself
    BOUND = auto()  # does so only beside an amount or a date: "max" is also a dog's name
    WISH = auto()  # a preference, or who the speaker is
    CHANGE = auto()  # changes or lifts something said earlier
    AMENDMENT = auto()  # does so only beside an amount or a date
    NUMBER = auto()
    OBJECTION = auto()  # a no
    ASSENT = auto()  # a yes
    CHOICE = auto()  # picks from a list by position
    PRONOUN = auto()  # points to what was just said
    NEGATION = auto()
    FIRST_PERSON = auto()
    SECOND_PERSON = auto()
    POLITE = auto()  # makes a question a request
    QUESTION = auto()  # an ending that needs no question mark
    ANNOUNCEMENT = auto()  # the speaker says what they will do next
    IDIOM = auto()  # only looks like one of the others
    FILLER = auto()
    SMALL_TALK = auto()  # a word of a greeting, thanks or acknowledgement


class _Lexicon(NamedTuple):
    phrases: dict[str, set[Cue]]
    first_words: frozenset[str]  # of those phrases
    patterns: dict[Cue, re.Pattern[str]]
    fillers: frozenset[str]
    small_talk: re.Pattern[str]  # for one word


def cues_in(text: str) -> set[Cue]:
    lexicon, text = load_lexicon(), _folded(text)
    found: set[Cue] = set()
    for sentence in _SENTENCE_END.split(text):
        found.update(_phrases_in(_WORD_OR_COMMA.findall(sentence), lexicon))
    if not text.isascii():
        text = lexicon.patterns[Cue.IDIOM].sub("", text)
        found.update(cue for cue, pattern in lexicon.patterns.items() if pattern.search(text))
    return found


def ends_as_a_question(text: str) -> bool:
    return not text.isascii() and load_lexicon().patterns[Cue.QUESTION].search(_folded(text)) is not None


def is_small_talk(text: str) -> bool:
    """Whether it holds nothing to carry forward or to search for."""
    return len(text) < _LONGEST_SMALL_TALK and all(
        map(load_lexicon().small_talk.fullmatch, _WORD.findall(text.lower()))
    )


def is_pleasantry(text: str) -> bool:
    """Return whether the text is small talk that cannot be a yes to a question, such as a greeting or thanks."""
    return is_small_talk(text) and Cue.ASSENT not in cues_in(text)


def _folded(text: str) -> str:
    """macOS saves Korean as separate letters, and word processors curl apostrophes."""
    return unicodedata.normalize("NFKC", text).lower().replace("’", "'")


def _phrases_in(words: list[str], lexicon: _Lexicon) -> Iterator[Cue]:
    opening = next((place for place, word in enumerate(words) if word not in lexicon.fillers), 0)
    found = []
    for place, word in enumerate(words):
        if word in lexicon.first_words:
            length, cues = _longest_phrase(words[place : place + _LONGEST_PHRASE], place == opening, lexicon)
            found.append((range(place, place + length), cues))
    idioms = {place for places, cues in found if Cue.IDIOM in cues for place in places}
    for places, cues in found:
        if Cue.IDIOM in cues or idioms.isdisjoint(places):
            yield from cues


def _longest_phrase(words: list[str], opens: bool, lexicon: _Lexicon) -> tuple[int, set[Cue]]:
    for length in range(len(words), 0, -1):
        phrase = " ".join(words[:length])
        cues = lexicon.phrases.get(phrase, set())
        if opens and (as_opening := lexicon.phrases.get(f"^{phrase}")):
            has_object = words[length : length + 1] not in ([], [","])  # "No nuts" is an order, and "No, thanks" is not
            cues = cues | (as_opening if has_object else as_opening - {Cue.RULE})
        if cues:
            return length, cues
    return 0, set()


@functools.cache
def language_files() -> dict[str, dict[str, Any]]:
    """Return the contents of each file in `languages/`, by the language's code."""
    files = sorted(resources.files(__package__).joinpath("languages").iterdir(), key=str)
    return {file.name.removesuffix(".toml"): tomllib.loads(file.read_text(encoding="utf-8")) for file in files}


@functools.cache
def load_lexicon() -> _Lexicon:
    listed: dict[Cue, list[str]] = defaultdict(list)
    patterns: dict[Cue, list[str]] = defaultdict(list)
    for language in language_files().values():
        for name, text in language.get("phrases", {}).items():
            listed[Cue(name)] += [" ".join(phrase.split()) for phrase in text.split(",")]
        for name, text in language.get("patterns", {}).items():
            patterns[Cue(name)].append(text)

    fillers = frozenset((",", *listed.pop(Cue.FILLER)))
    small_talk = _any_of([*listed.pop(Cue.SMALL_TALK), *patterns.pop(Cue.SMALL_TALK)])
    phrases: dict[str, set[Cue]] = {}
    for cue, each in listed.items():
        for phrase in each:
            phrases.setdefault(phrase, set()).add(cue)
    first_words = frozenset(phrase.removeprefix("^").split()[0] for phrase in phrases)
    return _Lexicon(phrases, first_words, {cue: _any_of(each) for cue, each in patterns.items()}, fillers, small_talk)


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.VERBOSE)
