"""Finds the cue words in a text, and judges from them whether it states a condition, such as "$300 at most".

The words are data: `languages/` has one file for each language. A file lists `phrases` or `patterns` under the names
of the cues.

- Phrases are whole words, separated by commas. A phrase that begins with ^ counts only at the start of a sentence,
  after any `filler` words. If two phrases start alike, the longer one counts.
- Patterns are regular expressions, for scripts whose words have no spaces around them.
- A language in Latin letters also lists its commonest `function_words`, by which `text/language.py` recognises it.
"""

import functools
import re
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum, StrEnum, auto
from importlib import resources
from typing import Any, NamedTuple

from trimline.text.values import DIGIT, has_date

_MAX_PHRASE_WORDS = 5
_MAX_SMALL_TALK_CHARS = 80
_QUESTION_ENDING_CHARS = 40

_SENTENCE_END = re.compile(r"[.!?;:]\s|\n")
_WORD = re.compile(r"\w+")
_WORD_OR_COMMA = re.compile(r"\w+(?:'\w+)?|,")
_QUESTION_MARK = re.compile(r"[?？؟][*\"'”)\s]*$")
_STATEMENT = re.compile(r"[.!。]\s")


class Cue(StrEnum):
    """A kind of word or phrase that shows what a sentence does."""

    RULE = auto()  # It states a condition by itself.
    BOUND = auto()  # It states a condition only beside an amount or a date, since "max" is also a dog's name.
    WISH = auto()  # It gives a preference, or says who the speaker is.
    CHANGE = auto()  # It changes or lifts something said earlier.
    AMENDMENT = auto()  # It changes something only beside an amount or a date.
    NUMBER = auto()
    OBJECTION = auto()
    ASSENT = auto()
    CHOICE = auto()  # It picks from a list by position.
    PRONOUN = auto()  # It points to what was just said.
    NEGATION = auto()
    FIRST_PERSON = auto()
    SECOND_PERSON = auto()
    POLITE = auto()  # It makes a question a request.
    QUESTION = auto()  # It is a verb ending that needs no question mark.
    ANNOUNCEMENT = auto()  # The speaker says what they will do next.
    IDIOM = auto()  # It only looks like one of the other cues.
    FILLER = auto()
    SMALL_TALK = auto()  # It is a word of a greeting, thanks or acknowledgement.


class Strength(IntEnum):
    """The force of a condition."""

    NONE = 0
    WISH = 1
    RULE = 2  # Something must or must never happen.
    LIMIT = 3  # A rule binds an amount or a date.


class Judgement(NamedTuple):
    strength: Strength
    revises: bool  # The text may change or lift something said earlier.
    cues: set[Cue]


class _Lexicon(NamedTuple):
    phrases: dict[str, set[Cue]]
    first_words: frozenset[str]  # The words with which a phrase can begin.
    patterns: dict[Cue, re.Pattern[str]]
    fillers: frozenset[str]
    small_talk: re.Pattern[str]  # This matches one word.


def judge(text: str) -> Judgement:
    """Return how strong a condition the text states. A question states none, unless it is a polite request."""
    cues = cues_in(text)
    if asks(text) and Cue.POLITE not in cues and not _STATEMENT.search(text):
        return Judgement(Strength.NONE, False, cues)
    is_limit = not cues.isdisjoint((Cue.RULE, Cue.BOUND, Cue.CHANGE, Cue.AMENDMENT)) and _has_amount(text, cues)
    revises = Cue.CHANGE in cues or (is_limit and Cue.AMENDMENT in cues)
    if is_limit:
        strength = Strength.LIMIT
    elif Cue.RULE in cues:
        strength = Strength.RULE
    elif Cue.WISH in cues or revises:
        strength = Strength.WISH
    else:
        strength = Strength.NONE
    return Judgement(strength, revises, cues)


def _has_amount(text: str, cues: set[Cue]) -> bool:
    return Cue.NUMBER in cues or DIGIT.search(text) is not None or has_date(unicodedata.normalize("NFKC", text))


def asks(text: str) -> bool:
    """Return whether the text ends in a question mark, or in a verb ending that makes a question without one."""
    ending = text[-_QUESTION_ENDING_CHARS:]
    if _QUESTION_MARK.search(ending):
        return True
    return not ending.isascii() and load_lexicon().patterns[Cue.QUESTION].search(_normalized(ending)) is not None


def is_small_talk(text: str) -> bool:
    """Return whether the text holds nothing to carry forward or to search for."""
    if len(text) >= _MAX_SMALL_TALK_CHARS:
        return False
    return all(map(load_lexicon().small_talk.fullmatch, _WORD.findall(text.lower())))


def is_pleasantry(text: str) -> bool:
    """Return whether the text is small talk that cannot be a yes to a question, such as a greeting or thanks."""
    return is_small_talk(text) and Cue.ASSENT not in cues_in(text)


def cues_in(text: str) -> set[Cue]:
    lexicon, text = load_lexicon(), _normalized(text)
    found: set[Cue] = set()
    for sentence in _SENTENCE_END.split(text):
        found.update(_phrases_in(_WORD_OR_COMMA.findall(sentence), lexicon))
    if not text.isascii():
        text = lexicon.patterns[Cue.IDIOM].sub("", text)
        found.update(cue for cue, pattern in lexicon.patterns.items() if pattern.search(text))
    return found


def _normalized(text: str) -> str:
    """Return the text in lower case, with macOS's separate Korean letters joined and curly apostrophes straight."""
    return unicodedata.normalize("NFKC", text).lower().replace("’", "'")


def _phrases_in(words: list[str], lexicon: _Lexicon) -> Iterator[Cue]:
    """Yield the cues among the words of one sentence. A phrase that overlaps an idiom does not count."""
    sentence_start = next((place for place, word in enumerate(words) if word not in lexicon.fillers), 0)
    found = []
    for place, word in enumerate(words):
        if word in lexicon.first_words:
            length, cues = _longest_phrase(words[place : place + _MAX_PHRASE_WORDS], place == sentence_start, lexicon)
            found.append((range(place, place + length), cues))
    idioms = {place for places, cues in found if Cue.IDIOM in cues for place in places}
    for places, cues in found:
        if Cue.IDIOM in cues or idioms.isdisjoint(places):
            yield from cues


def _longest_phrase(words: list[str], starts_sentence: bool, lexicon: _Lexicon) -> tuple[int, set[Cue]]:
    """Return the length and the cues of the longest phrase that the words begin with."""
    for length in range(len(words), 0, -1):
        phrase = " ".join(words[:length])
        cues = lexicon.phrases.get(phrase, set())
        if starts_sentence:
            at_start = lexicon.phrases.get(f"^{phrase}", set())
            has_object = words[length : length + 1] not in ([], [","])  # "No nuts" is an order, and "No, thanks" is not
            cues = cues | (at_start if has_object else at_start - {Cue.RULE})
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
