"""Finds the earlier questions and answers that only look as if they answered the user's question.

"How do I get to the museum?" shares most of its words with "How do I get to the harbour?", and its answer would
mislead. Where two questions are worded alike, the words in which they differ are their subjects. Such a question and
its answer are a near miss for any later question that does not name that subject.
"""

import operator
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise, takewhile

from trimline.steps.recall.passages import Index
from trimline.text.terms import term_counts, wording_of

Wording = tuple[str, ...]

_CLAUSE = re.compile(r"[^,.:;!?。，！？\n]+")
_MAX_QUESTION_CHARS = 600  # at the end of a message
# These words ask for something, and are no part of it. English question words are stop words, and so have no terms.
_ASKING = re.compile(
    r"\b(?:ask|earlier|mention|please|recap|remember|remind|repeat|sa(?:y|id)|tell|told"
    r"|아까|다시|뭐|뭔|무엇|언제|어디|얼마|어떻|누구|몇|되나|됐|했|말해|말씀|알려|줘|주세요|좀)(?:s|ed|[가-힣]*)\b",
    re.IGNORECASE,
)
# Particles and endings join a Korean word, so only its first two syllables say what it is about.
_KOREAN_ENDING = re.compile(r"(?<=[가-힣]{2})[가-힣]+")
_MIN_SHARED = 0.5  # of a question's wording, with which a look-alike begins and ends
_MIN_NAMED = 0.5  # of the terms of a subject


def near_misses(index: Index, question: str, query: frozenset[str], postings: Iterable[dict[int, int]]) -> set[int]:
    """Return the places of the passages that must not come back. `postings` has the holders of each query term."""
    terms: dict[Wording, set[str]] = {}
    asked_in: dict[Wording, list[int]] = defaultdict(list)
    for place, passage in enumerate(index.passages):
        if passage.wording:
            wording = tuple(passage.wording.split())
            terms[wording] = index.terms_of(place)
            asked_in[wording].append(index.messages[place])
    if not asked_in:
        return set()
    question = question[-_MAX_QUESTION_CHARS:]
    own = {wording_of(clause): clause for clause in [question, *_CLAUSE.findall(question)]}
    terms |= {wording: set(term_counts(clause)) for wording, clause in own.items()}

    found: set[int] = set()
    rare = [holders.keys() for holders in postings if holders]
    for wording, others in _look_alikes(terms).items():
        subjects = [subject for other in others if (subject := terms[wording] - terms[other])]
        if not subjects or all(len(subject & query) >= _MIN_NAMED * len(subject) for subject in subjects):
            continue
        for message in asked_in.get(wording, ()):
            exchange = [*index.places_of(message), *index.places_of(message + 1)]
            places = {place for place in exchange if not index.passages[place].pasted}
            said = set().union(*map(index.terms_of, places))
            if rivals := [own[other] for other in others if other in own]:
                is_relevant = any(_asked_about(rival) <= said for rival in rivals)
            else:  # the question may be about all of them, or about something that only this answer has
                is_relevant = _asked_about(question) <= said or any(holders <= places for holders in rare)
            if not is_relevant:
                found |= places
    return found


def _asked_about(question: str) -> set[str]:
    """Return the terms of a question that an exchange must hold in order to answer it."""
    question = unicodedata.normalize("NFKC", question)
    return set(term_counts(_KOREAN_ENDING.sub("", _ASKING.sub(" ", question))))


def _look_alikes(wordings: Iterable[Wording]) -> dict[Wording, set[Wording]]:
    """Return the wordings that are most like each one, among those that are like it at all."""
    found: dict[Wording, set[Wording]] = defaultdict(set)
    for first, second in _neighbours(list(wordings)):
        shared = _shared_start(first, second) + _shared_start(first[::-1], second[::-1])
        if shared >= _MIN_SHARED * max(len(first), len(second)):
            found[first].add(second)
            found[second].add(first)
    return found


def _shared_start(first: Wording, second: Wording) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second)))


def _neighbours(wordings: list[Wording]) -> Iterator[tuple[Wording, Wording]]:
    """Sorting puts each wording beside the one that begins most like it, and then beside the one that ends so."""
    yield from pairwise(sorted(wordings))
    yield from pairwise(sorted(wordings, key=lambda wording: wording[::-1]))
