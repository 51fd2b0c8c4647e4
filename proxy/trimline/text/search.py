"""Ranks passages against a query by BM25.

A term is a word's stem in scripts that have spaces, and a character or a pair of characters in Korean, Chinese,
Japanese and Thai. No dictionary is needed.
"""

import functools
import math
import re
import threading
import unicodedata
from collections.abc import Sequence

import Stemmer

from trimline.text.language import HAN, HANGUL, HANGUL_LETTER, KANA, THAI
from trimline.text.spans import break_before

_K1, _B = 1.0, 0.4  # These are BM25's usual parameters, for repeated terms and for a passage's length.
_MAX_QUERY_CHARS = 1200
_SLICE_CHARS = 20_000

_UNSPACED = KANA + HAN + THAI
_WORD = re.compile(rf"[{HANGUL}]{{1,40}}|[{_UNSPACED}]{{1,200}}|[^\W_{HANGUL}{_UNSPACED}]{{1,40}}")
_WORD_OR_LETTER = re.compile(rf"[{HANGUL}{_UNSPACED}]|[^\W_{HANGUL}{_UNSPACED}]+")
_ASCII_WORD = re.compile(r"[a-z0-9]{1,40}")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]")

STOP_WORDS = frozenset(
    """a about after again all also am an and any are as at be because been before being both but by can could d did
    didn do does doesn doing don during each for from had has have having he her here hers him his how i if in into
    is isn it its just ll m me more most my no nor not of off on once only or other our out over own re s same she
    should so some such t than that the their them then there these they this those through to too under until up us
    ve very was wasn we were what when where which while who whom whose why will with would you your""".split()
)
# The stemmer leaves irregular forms alone, and a question says "did she buy" where the answer says "bought".
_IRREGULAR = dict(
    pair.split(":")
    for pair in """ate:eat became:become began:begin begun:begin bought:buy broke:break broken:break brought:bring
    built:build came:come caught:catch children:child chose:choose chosen:choose drew:draw drove:drive fell:fall
    felt:feel flew:fly fought:fight found:find gave:give given:give gone:go got:get grew:grow heard:hear held:hold
    kept:keep knew:know known:know led:lead left:leave lost:lose made:make men:man met:meet paid:pay ran:run
    rode:ride said:say sang:sing sung:sing saw:see seen:see sent:send shot:shoot sold:sell spent:spend spoke:speak
    taken:take taught:teach thought:think told:tell took:take went:go women:woman won:win wore:wear written:write
    wrote:write""".split()
)

_stemmer = Stemmer.Stemmer("english", 0)
_stemmer_lock = threading.Lock()


def name_words(name: str) -> frozenset[str]:
    """Return the words of a tool's or a tag's name, in lower case, whether it is in camelCase or snake_case."""
    return _words_of_name(name[:200])


@functools.lru_cache(maxsize=1024)
def _words_of_name(name: str) -> frozenset[str]:
    return frozenset(map(str.lower, _NAME_WORD.findall(name)))


def _pairs(word: str) -> list[str]:
    return [word[i : i + 2] for i in range(len(word) - 1)]


@functools.lru_cache(maxsize=20_000)
def _spaced_terms(word: str) -> tuple[str, ...]:
    if word in STOP_WORDS:
        return ()
    if HANGUL_LETTER.match(word):
        # A particle is attached to its noun, so a one-syllable noun shows only as a word's first syllable.
        return (word[0], *_pairs(word))
    if not word.isascii() and word[0] < "\u0250":  # Latin letters lose their accents.
        word = "".join(c for c in unicodedata.normalize("NFD", word) if not unicodedata.combining(c))
    with _stemmer_lock:
        return (_stemmer.stemWord(_IRREGULAR.get(word, word)),)


def term_counts(text: str) -> dict[str, int]:
    counts: dict[str, int] = {}
    start = 0
    while start < len(text):
        end = start + _SLICE_CHARS
        if end < len(text):
            end = break_before(text, start, end)
        for term in _terms_in(text[start:end]):
            counts[term] = counts.get(term, 0) + 1
        start = end
    return counts


def _terms_in(text: str) -> list[str]:
    if text.isascii():
        return [term for word in _ASCII_WORD.findall(text.lower()) for term in _spaced_terms(word)]
    terms: list[str] = []
    for word in _WORD.findall(unicodedata.normalize("NFKC", text).lower()):
        terms += (*word, *_pairs(word)) if _IS_UNSPACED.match(word) else _spaced_terms(word)
    return terms


def wording_of(text: str) -> tuple[str, ...]:
    """Return all the words of a text in order. In Korean, Chinese and Japanese each letter counts as a word."""
    return tuple(_WORD_OR_LETTER.findall(unicodedata.normalize("NFKC", text).lower()))


def terms_as_text(counts: dict[str, int]) -> str:
    """Return each term as often as it came, between spaces. This takes a tenth of the memory of the counts."""
    return "".join([f" {term}" * count for term, count in counts.items()]) + " "


def query_terms(question: str) -> frozenset[str]:
    """Return the terms of a question. A long message asks at its start or its end, so its middle is left out."""
    if len(question) > _MAX_QUERY_CHARS:
        question = f"{question[: _MAX_QUERY_CHARS // 2]} {question[-_MAX_QUERY_CHARS // 2 :]}"
    return frozenset(term_counts(question))


def bm25(query: frozenset[str], passages: Sequence[dict[str, int]]) -> list[float]:
    """Return the score of each passage, which is given by its term counts."""
    postings: dict[str, dict[int, int]] = {}
    for index, terms in enumerate(passages):
        for term in query.intersection(terms):
            postings.setdefault(term, {})[index] = terms[term]
    # The order of additions is fixed, so that every process gets the same floats.
    scores = scored([postings[term] for term in sorted(postings)], list(map(len, passages)))
    return [scores.get(index, 0.0) for index in range(len(passages))]


def scored(postings: Sequence[dict[int, int]], lengths: Sequence[int]) -> dict[int, float]:
    """Return the scores of the passages that hold any term. `postings` has each term's count in each passage."""
    scores: dict[int, float] = {}
    mean_length = sum(lengths) / max(len(lengths), 1)
    for holders in postings:
        weight = rarity(len(holders), len(lengths))
        for index, count in holders.items():
            damping = _K1 * (1 - _B + _B * lengths[index] / mean_length)
            scores[index] = scores.get(index, 0.0) + weight * count * (_K1 + 1) / (count + damping)
    return scores


def rarity(holders: int, passages: int) -> float:
    """Return the inverse document frequency of a term that `holders` of the passages hold."""
    return math.log(1 + (passages - holders + 0.5) / (holders + 0.5))


def best_first(scores: Sequence[float], floor: float = 0.0) -> list[int]:
    """Return the indexes of the scores above `floor` times the best one, the best first."""
    min_score = floor * max(scores, default=0.0)
    return sorted([i for i, score in enumerate(scores) if score > min_score], key=scores.__getitem__, reverse=True)
