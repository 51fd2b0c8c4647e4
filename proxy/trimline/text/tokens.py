"""Token counts: tiktoken where its vocabulary is at hand, an estimate elsewhere."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import tiktoken
import tiktoken.load
import tiktoken.registry

ENCODINGS = ("o200k_base", "cl100k_base")
_SLICE = 8192  # tiktoken slows down, then panics, on very long runs without a break
_NEAR, _SHORTEST_PIECE = 200, 500  # characters
_MOST_NAMES = 2000
_LINE_END = re.compile(r"\n(?=[\w#*<`-])")


@dataclass(frozen=True)
class TokenCounter:
    name: str
    count_slice: Callable[[str], int]
    adds_up_by_line: bool = False  # no token of its reaches from a line's end into the next line's first word

    def count(self, text: str) -> int:
        if len(text) <= _SLICE:
            return self.count_slice(text)
        return sum(map(self.count_slice, slices(text)))

    @functools.cached_property
    def count_name(self) -> Callable[[str], int]:
        """For the few words that recur among all requests, such as the names of tools."""
        return functools.lru_cache(maxsize=_MOST_NAMES)(self.count_slice)

    def pieces(self, text: str) -> list[str]:
        """Whose counts add up to that of the text. They are a few lines each, where the counter allows."""
        if not self.adds_up_by_line:
            return list(slices(text))
        return [piece for part in slices(text) for piece in _runs_of_lines(part)]


def _runs_of_lines(text: str) -> Iterator[str]:
    start = 0
    while match := _LINE_END.search(text, start + _SHORTEST_PIECE):
        yield text[start : match.end()]
        start = match.end()
    yield text[start:]


def slices(text: str) -> Iterator[str]:
    """The parts in which a text is counted. Each ends before a space, if one is near."""
    start = 0
    while start < len(text):
        end = start + _SLICE
        if end < len(text) and (space := text.rfind(" ", end - _NEAR, end)) > 0:
            end = space
        yield text[start:end]
        start = end


def _byte_class(byte: int) -> int:
    if byte >= 0x80:
        return ord("-" if byte < 0xC0 else "2" if byte < 0xE0 else "3")
    char = chr(byte)
    if char.isalnum():
        return ord("a" if char.islower() else "A" if char.isupper() else "0")
    return ord(" " if char.isspace() else ".")


_BYTE_CLASSES = bytes(map(_byte_class, range(256)))
# Tokens per character class and per word start, fitted to o200k_base on prose, code, JSON and Korean.
# "2" and "3" are characters of two, and of three or four, UTF-8 bytes.
_WEIGHTS = {
    b"a": 0.09, b"A": 0.62, b"0": 0.31, b".": 0.32, b" ": 0.14, b"2": 0.35, b"3": 0.77,
    b" a": 0.56, b" 0": 1.85, b" .": 0.89, b".a": 0.53, b".0": 1.27,
}  # fmt: skip


def _estimate(text: str) -> int:
    classes = text.encode("utf-8", "replace").translate(_BYTE_CLASSES)
    return int(sum([classes.count(pattern) * weight for pattern, weight in _WEIGHTS.items()]) + 0.99)


ESTIMATE = TokenCounter("estimate", _estimate)


def exact_counter(encoding: tiktoken.Encoding) -> TokenCounter:
    return TokenCounter(encoding.name, lambda text: len(encoding.encode_ordinary(text)), adds_up_by_line=True)


class Tokenizers:
    """The counters of one process. They never change, because the cut depends on the counts."""

    def __init__(self, counters: Mapping[str, TokenCounter]) -> None:
        self._counters = counters
        self.default = counters.get(ENCODINGS[0], ESTIMATE)

    def for_model(self, model: str) -> TokenCounter:
        """Models that tiktoken does not know, other vendors' included, are counted as OpenAI's current ones."""
        return self._counters.get(_encoding_of(model[-100:]), self.default)


@functools.lru_cache(maxsize=256)
def _encoding_of(model: str) -> str:
    try:
        return tiktoken.encoding_name_for_model(model.rpartition("/")[2])
    except KeyError:
        return ENCODINGS[0]
