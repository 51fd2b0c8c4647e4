"""Search terms: stems for spaced scripts, character pairs for Korean, Chinese and Japanese. No dictionary."""

import functools
import re
import threading
import unicodedata

import Stemmer

from trimline.text.spans import break_before

_SLICE = 20_000
_HANGUL = "가-힣"
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f"  # kana, Han, Thai
_WORD = re.compile(rf"[{_HANGUL}]{{1,40}}|[{_UNSPACED}]{{1,200}}|[^\W_{_HANGUL}{_UNSPACED}]{{1,40}}")
_WORD_OR_LETTER = re.compile(rf"[{_HANGUL}{_UNSPACED}]|[^\W_{_HANGUL}{_UNSPACED}]+")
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


def name_words(name: str) -> set[str]:
    """Of a tool's or a tag's name, in any casing."""
    return {word.lower() for word in _NAME_WORD.findall(name[:200])}


def _pairs(word: str) -> list[str]:
    return [word[i : i + 2] for i in range(len(word) - 1)]


@functools.lru_cache(maxsize=20_000)
def _spaced_terms(word: str) -> tuple[str, ...]:
    if word in STOP_WORDS:
        return ()
    if "가" <= word[0] <= "힣":
        # A particle is attached to its noun, so a one-syllable noun shows only as a word's first syllable.
        return (word[0], *_pairs(word))
    if not word.isascii() and word[0] < "\u0250":
        word = "".join(c for c in unicodedata.normalize("NFD", word) if not unicodedata.combining(c))
    with _stemmer_lock:
        return (_stemmer.stemWord(_IRREGULAR.get(word, word)),)


def term_counts(text: str) -> dict[str, int]:
    counts: dict[str, int] = {}
    start = 0
    while start < len(text):
        end = len(text) if len(text) - start <= _SLICE else break_before(text, start, start + _SLICE)
        piece, start = text[start:end], end
        plain = piece.isascii()
        piece = (piece if plain else unicodedata.normalize("NFKC", piece)).lower()
        for word in (_ASCII_WORD if plain else _WORD).findall(piece):
            unspaced = not plain and _IS_UNSPACED.match(word)
            for term in (*word, *_pairs(word)) if unspaced else _spaced_terms(word):
                counts[term] = counts.get(term, 0) + 1
    return counts


def wording_of(text: str) -> tuple[str, ...]:
    """Return all its words in order. Korean, Chinese and Japanese join words, so there each letter counts as one."""
    return tuple(_WORD_OR_LETTER.findall(unicodedata.normalize("NFKC", text).lower()))


def spelled_out(counts: dict[str, int]) -> str:
    """Each term as often as it came, with a space on either side. That takes a tenth of the table's memory."""
    return "".join([f" {term}" * count for term, count in counts.items()]) + " "
