"""What a model did in one turn, reduced to what must be the same: its calls, or its numbers, names and refusals."""

import re
from collections.abc import Hashable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from trimline.replay.mentions import mentions
from trimline.replay.used_values import stands_in
from trimline.steps.repeats import without_remarks
from trimline.text import exact_json
from trimline.text.cues import is_small_talk
from trimline.text.values import numbers
from trimline.wire.body import BadRequest, UnknownShape
from trimline.wire.dialects import Dialect
from trimline.wire.message import Call

_REFUSAL = re.compile(
    r"\b(?:I|we)(?:['’]m| am| are)? (?:really |currently )?(?:can['’]?t|cannot|can not|won['’]t|unable|not able"
    r"|not sure|(?:do not|don['’]t) (?:know|have|see|recall|remember)|(?:could not|couldn['’]t) find|have no)\b"
    r"|수(?:가|는)? 없|모르겠|알지 못|기억(?:나지|하지)",
    re.IGNORECASE,
)
_NO = re.compile(r"\W*(?:no\b[,.!]|no$|아니|아뇨)", re.IGNORECASE)
_DECORATION = re.compile(r"^\s*\d{1,2}[.)] |[*`]", re.MULTILINE)  # a list's numbers say nothing
_LETTER = re.compile(r"[A-Za-z]")
_SHORT, _SHORTEST = 30, 3  # words of an answer
_LONGEST_EXACT = 8  # words of an argument. A longer one is prose or code, which is never written twice alike


class Unusable(Exception):
    """The answer says nothing that could be compared. With the cause."""


class Action(NamedTuple):
    text: str
    calls: tuple[Call, ...]
    values: frozenset[str]  # in lower case, that it may have taken from the history
    gist: Hashable  # the same for two that agree
    has_failed: bool = False  # the call was refused, or its answer says nothing

    @property
    def shown(self) -> str:
        return "\n".join([*filter(None, [self.text]), *(f"{call.name}({call.arguments})" for call in self.calls)])


class Reader:
    """Of the answers to one request. Its history tells a name from a word."""

    def __init__(self, dialect: Dialect, history: str) -> None:
        self._dialect, self._history, self._lower = dialect, history, history.lower()

    def action_in(self, answer: bytes) -> Action:
        """Raises Unusable."""
        text, calls, refuses = read_turn(answer, self._dialect)
        if calls:
            arguments = [(call.name, frozenset(self._arguments(call))) for call in calls]
            values = {value for _, pairs in arguments for _, value in pairs}
            return Action(text, calls, frozenset(values), frozenset(arguments))
        refuses = refuses or _REFUSAL.search(text) is not None
        if refuses and len(text.split()) <= _SHORT:
            return Action(text, (), frozenset(), "refusal")
        values = self._values(text) or self._plain_words(text)
        return Action(text, (), frozenset(values), (refuses, _NO.match(text) is not None, frozenset(values)))

    def _arguments(self, call: Call) -> Iterator[tuple[str, str]]:
        """Those that matter, each by its path."""
        parsed = exact_json.container_in(call.arguments)
        if isinstance(parsed, dict):
            parsed = without_remarks(parsed)
        for path, leaf in _leaves(call.arguments if parsed is None else parsed, ""):
            if isinstance(leaf, exact_json.Number):
                yield path, _number(str(leaf))
            elif len(words := str(leaf).lower().split()) > _LONGEST_EXACT:
                yield from ((path, value) for value in self._values(str(leaf)))
            elif words and leaf is not None:
                yield path, " ".join(words)

    def _values(self, text: str) -> set[str]:
        """Its numbers, ids and names."""
        text = _DECORATION.sub("", text)
        values = set(map(_number, numbers(text)))
        for key, start, end, kind in mentions(text):
            word = text[start:end]
            if (kind == "id" and _LETTER.search(word)) or (kind in ("name", "word") and self._is_a_name(word, kind)):
                values.add(key)
        return values

    def _is_a_name(self, word: str, kind: str) -> bool:
        """Where no capital tells, at a sentence's start or in a script that has none, the history must."""
        if word.upper() == word.lower():
            return kind == "name" and word in self._history
        if kind == "name" or not word[0].isupper() or is_small_talk(word):
            return kind == "name"
        literal = re.escape(word)
        return re.search(rf'{literal}(?<=(?:[\w,:] |.")' + literal + r")\b", self._history) is not None

    def _plain_words(self, text: str) -> set[str]:
        """A short answer with no number or name turns on its words, such as a colour."""
        if (length := len(text.split())) > _SHORT:
            return set()
        words = {key for key, *_ in mentions(text) if " " not in key and not is_small_talk(key)}
        return {word for word in words if length <= _SHORTEST or stands_in(word, self._lower)}


def read_turn(answer: bytes, dialect: Dialect) -> tuple[str, tuple[Call, ...], bool]:
    """Its text, its calls, and whether the API marks it as a refusal. Raises Unusable."""
    try:
        turn = dialect.answers.turn(exact_json.loads(answer.decode()))
        said = dialect.parse(b",".join(map(exact_json.encode, turn.items))) if turn.items else None
    except (LookupError, TypeError, AttributeError, ValueError, BadRequest, UnknownShape):
        raise Unusable("the upstream's answer is not a model's turn") from None
    text, calls = ("\n".join(said.texts).strip(), tuple(said.calls)) if said else ("", ())
    if turn.is_cut_off and (calls or not text):
        raise Unusable("the answer was cut off. Raise --max-reply")
    if not (text or calls or turn.refuses):
        raise Unusable("the answer was empty")
    return text, calls, turn.refuses


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, f"{path}.{name}")
    elif isinstance(value, list):
        for number, item in enumerate(value):
            yield from _leaves(item, f"{path}.{number}")
    else:
        yield path, value


def _number(digits: str) -> str:
    """The same for 30, 30.0 and 30.00."""
    return digits if "e" in digits.lower() else f"{Decimal(digits).normalize():f}"
