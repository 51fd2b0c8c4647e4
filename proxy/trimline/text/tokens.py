"""Counts tokens: with tiktoken where its vocabulary is at hand, and by an estimate elsewhere."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import tiktoken

ENCODINGS = ("o200k_base", "cl100k_base")
_SLICE_CHARS = 8192  # tiktoken slows down, and then panics, on very long runs without a break.
_MAX_SPACE_DISTANCE = 200  # A slice ends at a space, if there is one within this many characters.
_MIN_PIECE_CHARS = 500
_MAX_CACHED_NAMES = 2000
_LINE_END = re.compile(r"\n(?=[\w#*<`-])")
# The estimate charges for each character by its class, and for each start of a word. The weights were fitted to
# o200k_base on prose, code, JSON and Korean. "2" and "3" are characters of two, and of three or four, UTF-8 bytes.
_WEIGHTS = {
    b"a": 0.09, b"A": 0.62, b"0": 0.31, b".": 0.32, b" ": 0.14, b"2": 0.35, b"3": 0.77,
    b" a": 0.56, b" 0": 1.85, b" .": 0.89, b".a": 0.53, b".0": 1.27,
}  # fmt: skip


@dataclass(frozen=True)
class TokenCounter:
    name: str
    count_slice: Callable[[str], int]
    adds_up_by_line: bool = False  # No token reaches from a line's end into the next line's first word.

    def count(self, text: str) -> int:
        if len(text) <= _SLICE_CHARS:
            return self.count_slice(text)
        return sum(map(self.count_slice, slices(text)))

    @functools.cached_property
    def count_name(self) -> Callable[[str], int]:
        """A cached counter for the few words that recur among all requests, such as the names of tools."""
        return functools.lru_cache(maxsize=_MAX_CACHED_NAMES)(self.count_slice)

    def pieces(self, text: str) -> list[str]:
        """Return pieces whose counts add up to the text's. They are a few lines each, where the counter allows."""
        if not self.adds_up_by_line:
            return list(slices(text))
        return [piece for part in slices(text) for piece in _runs_of_lines(part)]


def _runs_of_lines(text: str) -> Iterator[str]:
    start = 0
    while match := _LINE_END.search(text, start + _MIN_PIECE_CHARS):
        yield text[start : match.end()]
        start = match.end()
    yield text[start:]


def slices(text: str) -> Iterator[str]:
    """Yield the parts in which a text is counted."""
    start = 0
    while start < len(text):
        end = start + _SLICE_CHARS
        space = text.rfind(" ", end - _MAX_SPACE_DISTANCE, end)
        if end < len(text) and space > 0:
            end = space
        yield text[start:end]
        start = end


def _ascii_class(char: str) -> str:
    """Return the character that stands for this one's class in `_WEIGHTS`."""
    if char.isalpha():
        return "a" if char.islower() else "A"
    if char.isdigit():
        return "0"
    return " " if char.isspace() else "."


# After ASCII come the bytes that continue a UTF-8 character, and then those that begin one of two, or more, bytes.
_BYTE_CLASSES = "".join(_ascii_class(chr(byte)) for byte in range(128)).encode() + b"-" * 64 + b"2" * 32 + b"3" * 32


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
        """Return a model's counter. A model that tiktoken does not know is counted as OpenAI's current ones are."""
        return self._counters.get(_encoding_of(model[-100:]), self.default)


@functools.lru_cache(maxsize=256)
def _encoding_of(model: str) -> str:
    try:
        return tiktoken.encoding_name_for_model(model.rpartition("/")[2])
    except KeyError:
        return ENCODINGS[0]
