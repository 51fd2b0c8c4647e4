"""What a message mentions: ids, amounts, names and phrases, in any script and with no dictionary.

This shares no code with the summarizer's extractor, or replay would be blind to just what that misses.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from trimline.text import exact_json
from trimline.text.terms import STOP_WORDS
from trimline.wire.message import Message

_UNSPACED = "\u3041-\u3096\u3400-\u9fff\u0e00-\u0eff"  # hiragana, Han, Thai, Lao
_LETTER = rf"[^\W_가-힣ァ-ー{_UNSPACED}]"
_TOKEN = re.compile(
    r"(?P<amount>(?:[$€£₩]\d{1,2}(?![,.]?\d)|\d{1,9}(?:,\d{3}){0,4}(?:[만천억]? ?원|[명박시월일개円元])))"
    rf"|(?P<unspaced>[{_UNSPACED}]+)|(?P<korean>[가-힣]+)|(?P<katakana>[ァ-ー]+)"
    rf"|(?:{_LETTER}|[_\u0300-\u036f\u0900-\u0963\u0981-\u0dff]|(?<=\w)[-./@](?={_LETTER}|_)|(?<=\d),(?=\d{{3}}))+"
)
_ID = re.compile(r"[\d_/@]|\w\w\.\w")
_PARTICLES = re.compile(r"(?:입니다|이에요|예요|에서|에게|으로|까지|부터|이랑|[은는이가을를에의로와과도만]){1,3}$")
_PREDICATE = re.compile(r"(?:니다|니까|[어아해세네게까나데가래워려여]요|죠|[하되있없시으리][는며면고지신실]|[할될])$")
_RUN = 4  # characters that stand for a word in a script without spaces
_LONGEST_WORD, _LONGEST_ARGUMENT = 200, 80


class Mention(NamedTuple):
    key: str  # the same in any case and with any particle
    start: int
    end: int
    kind: str  # id, name, phrase, or a word that is too plain to count by itself


class Text(NamedTuple):
    whole: str
    arguments: int  # where the short arguments of calls begin, of which every word was chosen


def text_of(message: Message) -> Text:
    leaves = list(_leaves([exact_json.container_in(call.arguments) or call.arguments for call in message.calls]))
    prose = "\n".join([*message.texts, *(leaf for leaf in leaves if len(leaf) > _LONGEST_ARGUMENT)])
    return Text("\n".join([prose, *(leaf for leaf in leaves if len(leaf) <= _LONGEST_ARGUMENT)]), len(prose))


def mentions(text: str) -> Iterator[Mention]:
    """In the order of their ends. They overlap: a phrase follows its first word and precedes its second."""
    previous = None
    for match in _TOKEN.finditer(text):
        if match.lastgroup == "unspaced":
            size = min(_RUN, len(match[0]))
            for start in range(match.start(), match.end() - size + 1) if size > 1 else ():
                yield Mention(text[start : start + size], start, start + size, "phrase" if size == _RUN else "word")
        elif word := _word(match):
            if previous and text[previous.end : word.start] == " " and "id" not in (previous.kind, word.kind):
                yield Mention(f"{previous.key} {word.key}", previous.start, word.end, "phrase")
            yield word
            previous = word


def _word(match: re.Match[str]) -> Mention | None:
    word, start = match[0], match.start()
    if len(word) > _LONGEST_WORD or word.lower() in STOP_WORDS:
        return None
    if match.lastgroup == "korean":
        word = word[:2] + _PARTICLES.sub("", word[2:])
        if len(word) < 2 or _PREDICATE.search(word):
            return None
        kind = "name" if len(word) > 2 else "word"
    elif match.lastgroup == "amount" or (len(word) > 2 and _ID.search(word)):
        kind = "id"
    elif len(word) < 3:
        return None
    else:
        before = match.string[max(start - 2, 0) : start]
        mid_sentence = before[1:] == " " and (before[0].isalnum() or before[0] == ",")
        kind = "name" if match.lastgroup == "katakana" or (word[0].isupper() and mid_sentence) else "word"
    return Mention(word.lower(), start, start + len(word), kind)


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
