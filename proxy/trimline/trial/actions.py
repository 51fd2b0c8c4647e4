"""Reduces a model's answer to the things that must be the same for two answers to agree.

For tool calls, those are the tools and their arguments. For a text, they are its numbers, ids and names, and whether it
is a refusal. A short text that has none of those is compared by its words.
"""

import re
from collections.abc import Hashable, Iterator
from decimal import Decimal
from typing import NamedTuple

from msgspec.structs import astuple

from trimline.formats import ApiFormat
from trimline.formats.body import BadRequest, UnknownShape
from trimline.formats.message import Call
from trimline.replay.mentions import has_word, json_leaves, mentions
from trimline.text import exact_json
from trimline.text.cues import is_small_talk
from trimline.text.values import numbers
from trimline.transforms.repeats import without_commentary

REFUSAL = "refusal"  # the gist of every short refusal

_REFUSES = re.compile(
    r"\b(?:I|we)(?:['’]m| am| are)? (?:really |currently )?(?:can['’]?t|cannot|can not|won['’]t|unable|not able"
    r"|not sure|(?:do not|don['’]t) (?:know|have|see|recall|remember)|(?:could not|couldn['’]t) find|have no)\b"
    r"|수(?:가|는)? 없|모르겠|알지 못|기억(?:나지|하지)",
    re.IGNORECASE,
)
_SAYS_NO = re.compile(r"\W*(?:no\b[,.!]|no$|아니|아뇨)", re.IGNORECASE)
_MARKDOWN = re.compile(r"^\s*\d{1,2}[.)] |[*`]", re.MULTILINE)  # The numbers of a list are not values.
_LETTER = re.compile(r"[A-Za-z]")
_MAX_SHORT_ANSWER_WORDS = 30
_MAX_TINY_ANSWER_WORDS = 3
_MAX_EXACT_ARGUMENT_WORDS = 8  # A longer argument is prose or code, which is never written the same way twice.


class CallFailed(Exception):
    """A call got no answer that could be compared. If the failure `is_lasting`, every other call would fail too."""

    def __init__(self, cause: str, *, is_lasting: bool = False) -> None:
        super().__init__(cause)
        self.is_lasting = is_lasting


class ModelAction(NamedTuple):
    text: str
    calls: tuple[Call, ...] = ()
    values: frozenset[str] = frozenset()  # what it may have taken from the history, in lower case
    gist: Hashable = None  # equal for two actions that agree
    has_failed: bool = False  # The call failed, or its answer was unusable.

    @property
    def shown(self) -> str:
        return "\n".join(filter(None, [self.text, *(f"{call.name}({call.arguments})" for call in self.calls)]))


class ActionReader:
    """Reads the answers to one request. It uses the request's history to tell a name from an ordinary word."""

    def __init__(self, api_format: ApiFormat, history: str) -> None:
        self._api_format = api_format
        self._history, self._lower_history = history, history.lower()

    def action_in(self, answer: bytes) -> ModelAction:
        """Return what the model did. Raises CallFailed."""
        text, calls, refuses = read_turn(answer, self._api_format)
        if calls:
            gist = frozenset((call.name, frozenset(self._arguments(call))) for call in calls)
            return ModelAction(text, calls, frozenset(value for _, arguments in gist for _, value in arguments), gist)
        refuses = refuses or bool(_REFUSES.search(text))
        if refuses and len(text.split()) <= _MAX_SHORT_ANSWER_WORDS:
            return ModelAction(text, gist=REFUSAL)
        values = frozenset(self._values(text) or self._ordinary_words(text))
        return ModelAction(text, (), values, (refuses, bool(_SAYS_NO.match(text)), values))

    def _arguments(self, call: Call) -> Iterator[tuple[str, str]]:
        """Yield the path and the normalized value of each argument that matters."""
        parsed = exact_json.container_in(call.arguments)
        if isinstance(parsed, dict):
            parsed = without_commentary(parsed)
        for path, leaf in json_leaves(call.arguments if parsed is None else parsed):
            words = str(leaf).lower().split()
            if isinstance(leaf, exact_json.Number):
                yield path, _normalized_number(str(leaf))
            elif len(words) > _MAX_EXACT_ARGUMENT_WORDS:
                yield from ((path, value) for value in self._values(str(leaf)))
            elif words and leaf is not None:
                yield path, " ".join(words)

    def _values(self, text: str) -> set[str]:
        """Return the numbers, ids and names in a text."""
        text = _MARKDOWN.sub("", text)
        values = set(map(_normalized_number, numbers(text)))
        for key, start, end, kind in map(astuple, mentions(text)):
            word = text[start:end]
            if (kind == "id" and _LETTER.search(word)) or (kind in ("name", "word") and self._is_name(word, kind)):
                values.add(key)
        return values

    def _is_name(self, word: str, kind: str) -> bool:
        """Return whether a word is a name. The history decides at a sentence's start, or in a script without case."""
        if word.upper() == word.lower():
            return kind == "name" and word in self._history
        if kind == "name":
            return True
        if not word[0].isupper() or is_small_talk(word):
            return False
        literal = re.escape(word)  # It is a name if the history has it capitalized inside a sentence, or in quotes.
        return bool(re.search(rf'{literal}(?<=(?:[\w,:] |."){literal})\b', self._history))

    def _ordinary_words(self, text: str) -> set[str]:
        """Return the words on which a short answer without numbers or names depends, such as a colour."""
        length = len(text.split())
        if length > _MAX_SHORT_ANSWER_WORDS:
            return set()
        words = {each.key for each in mentions(text) if " " not in each.key and not is_small_talk(each.key)}
        return {word for word in words if length <= _MAX_TINY_ANSWER_WORDS or has_word(word, self._lower_history)}


def read_turn(answer: bytes, api_format: ApiFormat) -> tuple[str, tuple[Call, ...], bool]:
    """Return an answer's text, its calls, and whether the API flags it as a refusal. Raises CallFailed."""
    text = ""
    calls: tuple[Call, ...] = ()
    try:
        turn = api_format.answers.turn(exact_json.loads(answer.decode()))
        if turn.items:
            message = api_format.parse(b",".join(map(exact_json.encode, turn.items)))
            text, calls = "\n".join(message.texts).strip(), tuple(message.calls)
    except (LookupError, TypeError, AttributeError, ValueError, BadRequest, UnknownShape):
        raise CallFailed("the upstream's answer is not a model's turn") from None
    if turn.is_cut_off and (calls or not text):
        raise CallFailed("the answer was cut off. Raise --max-reply")
    if not (text or calls or turn.refuses):
        raise CallFailed("the answer was empty")
    return text, calls, turn.refuses


def _normalized_number(digits: str) -> str:
    """Return the same text for 30, 30.0 and 30.00."""
    return digits if "e" in digits.lower() else f"{Decimal(digits).normalize():f}"
