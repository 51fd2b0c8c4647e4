"""Tells which passages are in another language than a question, since a word search says nothing about those.

A language in Latin letters is known by its function words, and any other by its script. Where a text is too short to
tell, the result is the set of all the languages that it may be in.
"""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from trimline.text.cues import language_files

Languages = frozenset[str]

# These are ranges of characters, for use between the brackets of a regular expression.
HANGUL = "가-힣"
KANA = "\u3040-\u30ff"
HAN = "\u3400-\u9fff"
THAI = "\u0e00-\u0e7f"
_LATIN = "a-zA-ZÀ-ÖØ-öø-ɏḀ-ỿ"

_LATIN_WORD = re.compile(f"[{_LATIN}]+")
_OTHER_WORD = re.compile(rf"[^\W\d_{_LATIN}]+")
_SENTENCE_START = re.compile(r"(?:^|[.:!?¿\n])\W{0,8}\w")
_KANA_LETTER = re.compile(f"[{KANA}]")
HANGUL_LETTER = re.compile(f"[{HANGUL}]")
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI")
_UNLISTED = "unlisted"  # This stands for any language in Latin letters whose function words are not known here.
_SAMPLE_CHARS = 500
_MIN_PROSE_WORDS = 20  # Only words in lower case count, which names and headings are not.
_MIN_FUNCTION_SHARE = 0.12  # Prose in a listed language has two or three times this share of function words.


def foreign_passages(question: str, passages: Sequence[str], best_match: int) -> list[int]:
    """Return the indexes of the passages that are not in the question's language.

    An unclear passage is taken to be in the language of most others, and an unclear question in that of its best match.
    """
    found = [_languages_of(passage, is_passage=True) for passage in passages]
    clear = Counter([languages for languages in found if len(languages) == 1])
    for commonest, _ in clear.most_common(1):
        found = [languages & commonest or languages for languages in found]

    asked = _languages_of(question, is_passage=False)
    asked = asked & found[best_match] or asked
    return [index for index, languages in enumerate(found) if asked and languages and asked.isdisjoint(languages)]


def _languages_of(text: str, *, is_passage: bool) -> Languages:
    """Return the languages with the most words in the text, or none if it has no letters.

    A passage needs more evidence than a question, because a list of names contains some function words by chance.
    """
    text = unicodedata.normalize("NFKC", text[:_SAMPLE_CHARS])
    latin = _LATIN_WORD.findall(text)
    by_word = _languages_by_word()
    # Only a sentence's first letter is lowered, so "Los" in "Los Gatos" does not count as a Spanish article.
    lowered = _SENTENCE_START.sub(lambda start: start[0].lower(), text)
    words = _LATIN_WORD.findall(lowered)
    votes = Counter([language for word in words for language in by_word.get(word, ())])
    by_script = _words_by_script(text)
    prose_words = sum(map(str.islower, latin))
    if prose_words >= _MIN_PROSE_WORDS and max(votes.values(), default=0) < _MIN_FUNCTION_SHARE * prose_words:
        votes = Counter({_UNLISTED: prose_words // 2})

    votes += by_script
    most = max(votes.values(), default=0)
    min_words = max(2, _MIN_FUNCTION_SHARE * len(latin)) if is_passage else 1
    if most >= min_words or (most and not latin):
        return frozenset([language for language, count in votes.items() if count == most])
    return _latin_languages().union(by_script) if latin else frozenset()


def _words_by_script(text: str) -> Counter[str]:
    words: Counter[str] = Counter()
    if text.isascii():
        return words
    is_japanese = _KANA_LETTER.search(text)
    is_korean = HANGUL_LETTER.search(text)
    for word in _OTHER_WORD.findall(text):
        script = unicodedata.name(word[0], "").partition(" ")[0]
        if script == "CJK" and is_korean:  # Korean spells out a term in Chinese characters beside it.
            continue
        if script in _UNSPACED_SCRIPTS:
            words["JAPANESE" if is_japanese else script] += (len(word) + 1) // 2
        else:
            words[script] += 1
    return words


@functools.cache
def _languages_by_word() -> dict[str, list[str]]:
    languages: dict[str, list[str]] = {}
    for code, file in language_files().items():
        for word in file.get("function_words", "").split():
            languages.setdefault(word, []).append(code)
    return languages


@functools.cache
def _latin_languages() -> Languages:
    return frozenset([_UNLISTED]).union(*_languages_by_word().values())
