"""Finds what a message mentions: ids, amounts, names and phrases, in any script and with no dictionary.

This deliberately shares no code with the summary's extractor. Otherwise replay would miss exactly what that misses.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from trimline.formats.message import Message
from trimline.text import exact_json
from trimline.text.search import STOP_WORDS

_UNSPACED = "\u3041-\u3096\u3400-\u9fff\u0e00-\u0eff"  # hiragana, Han, Thai, Lao
_LETTER = rf"[^\W_가-힣ァ-ー{_UNSPACED}]"
_TOKEN = re.compile(
    r"(?![\s!-#%-+:-?\[-^`{-~])(?:"  # No token begins with one of these, and saying so saves much time.
    r"(?P<amount>(?:[$€£₩]\d{1,2}(?![,.]?\d)|\d{1,9}(?:,\d{3}){0,4}(?:[만천억]? ?원|[명박시월일개円元])))"
    rf"|(?P<unspaced>[{_UNSPACED}]+)|(?P<korean>[가-힣]+)|(?P<katakana>[ァ-ー]+)"
    rf"|(?:{_LETTER}++|[_\u0300-\u036f\u0900-\u0963\u0981-\u0dff]|(?<=\w)[-./@](?={_LETTER}|_)|(?<=\d),(?=\d{{3}}))+)"
)
_ASCII_WORD = re.compile(r"\w", re.ASCII)
_ID = re.compile(r"[\d_/@]|\w\w\.\w")
_PARTICLES = re.compile(r"(?:입니다|이에요|예요|에서|에게|으로|까지|부터|이랑|[은는이가을를에의로와과도만]){1,3}$")
_PREDICATE = re.compile(r"(?:니다|니까|[어아해세네게까나데가래워려여]요|죠|[하되있없시으리][는며면고지신실]|[할될])$")
_RUN_CHARS = 4  # In a script without spaces, this many characters stand for a word.
_MAX_WORD_CHARS = 200
_MAX_CACHED_WORDS = 2**15
_MAX_SHORT_ARGUMENT_CHARS = 80


class Mention(msgspec.Struct, gc=False):
    key: str  # the same in upper and lower case, and with any Korean particle
    start: int
    end: int
    kind: str  # "id", "name", "phrase", or "word" for one that is too ordinary to count by itself


class MessageText(NamedTuple):
    whole: str
    arguments_start: int  # where the short arguments of tool calls begin. Each of their words counts as a value.


def text_of(message: Message) -> MessageText:
    """Return a message's texts and long arguments, followed by its short arguments."""
    parsed = [exact_json.container_in(call.arguments) or call.arguments for call in message.calls]
    arguments = [str(leaf) for _, leaf in json_leaves(parsed) if leaf is not None and not isinstance(leaf, bool)]
    prose = "\n".join([*message.texts, *(each for each in arguments if len(each) > _MAX_SHORT_ARGUMENT_CHARS)])
    short = [each for each in arguments if len(each) <= _MAX_SHORT_ARGUMENT_CHARS]
    return MessageText("\n".join([prose, *short]), len(prose))


def json_leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each scalar in a JSON value, after its dotted path."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from json_leaves(item, f"{path}.{key}")
    else:
        yield path, value


def has_word(key: str, text: str) -> bool:
    """Return whether the text has the key as whole words. A file's name is found in its path, but 300 not in 1300."""
    start = -1
    while (start := text.find(key, start + 1)) >= 0:
        end = start + len(key)
        if not _ASCII_WORD.search(text[start - 1 : start] + text[end : end + 1]):
            return True
    return False


def mentions(text: str) -> Iterator[Mention]:
    """Yield the mentions in the order of their ends. They overlap: a phrase comes between its two words."""
    previous = None
    for match in _TOKEN.finditer(text):
        if match.lastgroup == "unspaced":
            size = min(_RUN_CHARS, len(match[0]))
            kind = "phrase" if size == _RUN_CHARS else "word"
            if size > 1:
                for start in range(match.start(), match.end() - size + 1):
                    yield Mention(text[start : start + size], start, start + size, kind)
        elif word := _word(match[0], match.lastgroup):
            key, length, kind = word
            start = match.start()
            if kind == "capital":
                is_mid_sentence = (
                    start > 1 and text[start - 1] == " " and (text[start - 2].isalnum() or text[start - 2] == ",")
                )
                kind = "name" if is_mid_sentence else "word"
            if (
                previous
                and previous.end + 1 == start
                and text[previous.end] == " "
                and "id" not in (previous.kind, kind)
            ):
                yield Mention(f"{previous.key} {key}", previous.start, start + length, "phrase")
            previous = Mention(key, start, start + length, kind)
            yield previous


@functools.lru_cache(_MAX_CACHED_WORDS)
def _word(word: str, script: str | None) -> tuple[str, int, str] | None:
    """Return a word's key, length and kind. A "capital" is a name unless it begins a sentence."""
    if len(word) > _MAX_WORD_CHARS or word.lower() in STOP_WORDS:
        return None
    if script == "korean":
        word = word[:2] + _PARTICLES.sub("", word[2:])
        if len(word) < 2 or _PREDICATE.search(word):
            return None
        kind = "name" if len(word) > 2 else "word"
    elif script == "amount" or (len(word) > 2 and _ID.search(word)):
        kind = "id"
    elif len(word) < 3:
        return None
    elif script == "katakana":
        kind = "name"
    else:
        kind = "capital" if word[0].isupper() else "word"
    return word.lower(), len(word), kind
