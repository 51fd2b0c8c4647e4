"""Compares the beginnings of prompts: where one differs from another, what keeps changing, and how to repair that."""

import calendar
import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import takewhile, zip_longest
from operator import itemgetter
from typing import NamedTuple

from trimline.formats.breakpoints import remove_breakpoints
from trimline.formats.message import SYSTEM_ROLES, Message
from trimline.formats.params import RequestParams
from trimline.formats.parts import divided, objects_among
from trimline.prompt_cache.cache import Lookup

_COUNTING_ERROR = 0.05  # Our count of a prefix and the provider's may differ by this share of the prompt.
_MAX_RECENT_PREFIXES = 8
_MIN_SHARE_ALIKE = 0.7  # of a system prefix's characters, for it to count as a changed copy of another
_CONTEXT_CHARS = 30  # quoted on each side of a difference
_BYTES_PER_LINE = 60  # besides its characters

# A longer line, or one with several sentences, probably holds instructions, which should stay in the system prompt.
_MAX_LINE_CHARS = 300
_SECOND_SENTENCE = re.compile(r"[^\W\d]{2}[.!?。]\s+[^\W\d]+\s+[^\W\d]")
_CALENDAR_NAME = re.compile(rf"\b(?:{'|'.join([*calendar.day_name, *calendar.month_name[1:]])})\b")
_MAX_PATTERNS = 5
_MAX_COUNTED_PATTERNS = 100
_MIN_REPEATS = 2  # A line that changed only once was edited.
_NAMED_VALUE = re.compile(r"\D*?\w\W?[:=：>]\s?")  # as in "Time now: " and "<time>"
_WORDS_BEFORE_A_VALUE = re.compile(r"\W*[^\W\d]+\s(?:[^\W\dA-Z]+\s)*")  # A value begins with a digit or a capital.
_WHOLE_WORDS = re.compile(r"\D*[^\w]")


class Difference(NamedTuple):
    place: str  # in words
    before: str | None  # None if only the later text is known
    after: str
    is_in_tools: bool = False


class SystemPrefix(NamedTuple):
    """What comes before the conversation: the model's name, the tools and the system prompt."""

    model: str
    tools: tuple[str, ...]  # the JSON of each
    lines: tuple[str, ...]

    @classmethod
    def of(cls, params: RequestParams, messages: Sequence[Message]) -> "SystemPrefix":
        system = json.loads(params.system.raw or b"null")
        texts = divided(system if isinstance(system, str) else objects_among(system))[0]
        texts += [message.text for message in system_prefix_of(messages)]
        return cls(
            params.model, tool_lines(json.loads(params.tools.raw or b"null")), tuple("\n".join(texts).splitlines())
        )

    def difference_from(self, old: "SystemPrefix") -> Difference | None:
        """Return the first place at which a cache would not find this prefix, if it holds the old one."""
        if old.model != self.model:
            return Difference("the model's name", old.model, self.model)
        if found := first_difference(old.tools, self.tools, "tool definition {}"):
            return found._replace(is_in_tools=True)
        return first_difference(old.lines, self.lines, "line {} of the system prompt")

    def share_like(self, old: "SystemPrefix") -> float:
        """Return the share of this text that the old one has, in whole lines or else at its two ends."""
        known = {*old.tools, *old.lines}
        in_lines = sum([len(line) for line in self.tools + self.lines if line in known])
        old_text, new_text = "".join(old.tools + old.lines), "".join(self.tools + self.lines)
        at_ends = _common_length(old_text, new_text) + _common_length(old_text[::-1], new_text[::-1])
        return min(max(in_lines, at_ends) / max(len(new_text), 1), 1)


class Nearest(NamedTuple):
    difference: Difference
    share: float  # of the text that is alike


class PrefixChanges:
    """What has changed among the system prefixes of one team."""

    def __init__(self) -> None:
        self.tools_change_order = False
        self.line = 0  # the first line of the system prompt that differed in the latest change, counted from 1
        self._patterns: Counter[str] = Counter()
        self._recent: dict[Hashable, SystemPrefix] = {}  # The latest is last.

    @property
    def size(self) -> int:
        """The bytes of memory that it takes."""
        lines = [prefix.tools + prefix.lines for prefix in self._recent.values()]
        return sum([_BYTES_PER_LINE * len(each) + sum(map(len, each)) for each in lines])

    def is_recent(self, key: Hashable) -> bool:
        return key in self._recent

    def compare_with_recent(self, key: Hashable, prefix: SystemPrefix) -> Nearest | None:
        """Remember a new prefix under a key, and compare it with the recent one of which it is a changed copy."""
        others = [each for each in reversed(self._recent.values()) if each.model == prefix.model]
        self._recent[key] = prefix
        if len(self._recent) > _MAX_RECENT_PREFIXES:
            del self._recent[next(iter(self._recent))]
        share, nearest = max(
            [(prefix.share_like(each), each) for each in others], key=itemgetter(0), default=(0, prefix)
        )
        difference = self.compare(nearest, prefix) if share >= _MIN_SHARE_ALIKE else None
        return difference and Nearest(difference, share)

    def compare(self, old: SystemPrefix, new: SystemPrefix) -> Difference | None:
        """Note what changed from one prefix to the other, and return the first difference."""
        difference = new.difference_from(old)
        if difference and old.model == new.model:
            self.add_tools(old.tools, new.tools)
            self.add_lines(old.lines, new.lines)
        return difference

    def add_tools(self, old: Sequence[str], new: Sequence[str]) -> None:
        common = set(old) & set(new)
        self.tools_change_order |= [each for each in old if each in common] != [each for each in new if each in common]

    def add_lines(self, old: Sequence[str], new: Sequence[str]) -> None:
        """Note two versions of a system prompt."""
        pairs = enumerate(zip_longest(old, new), 1)
        self.line = next((number for number, (before, after) in pairs if before != after), self.line)
        if len(self._patterns) > _MAX_COUNTED_PATTERNS:
            self._patterns = Counter(dict(self._patterns.most_common(_MAX_COUNTED_PATTERNS // 2)))
        stable = set(old) & set(new)
        changed = [[line for line in lines if line not in stable] for lines in (old, new)]
        if not len(changed[0]) == len(changed[1]) <= _MAX_PATTERNS:
            return
        for before, after in zip(*changed, strict=True):
            if max(len(before), len(after)) > _MAX_LINE_CHARS or _SECOND_SENTENCE.search(after):
                continue
            for pattern in _patterns_for(before, after):
                matches = re.compile(pattern).search
                if matches(before) and matches(after) and not any(map(matches, stable)):
                    self._patterns[pattern] += 1
                    break

    def patterns(self) -> list[str]:
        """Return a pattern for each line that keeps changing."""
        repeated = [pattern for pattern, count in self._patterns.most_common() if count >= _MIN_REPEATS]
        starts = [pattern.removesuffix(".*") for pattern in repeated]
        widest = [each for each in repeated if sum(map(each.startswith, starts)) == 1]
        return widest[:_MAX_PATTERNS]


def is_a_miss(expected: float, found: float, lookup: Lookup) -> bool:
    """Return whether the cache found less than expected by more than an error in counting."""
    pricing = lookup.pricing
    return expected >= pricing.minimum and expected - found > max(_COUNTING_ERROR * lookup.tokens, 2 * pricing.block)


def system_prefix_of(messages: Sequence[Message]) -> list[Message]:
    return list(takewhile(lambda message: message.role in SYSTEM_ROLES, messages))


def tool_lines(tools: object) -> tuple[str, ...]:
    """Return the JSON of each definition in a list of tools, from which the cache breakpoints are removed."""
    remove_breakpoints(tools)
    return tuple([json.dumps(tool, ensure_ascii=False, separators=(",", ":")) for tool in objects_among(tools)])


def first_difference(old: Sequence[str], new: Sequence[str], place: str) -> Difference | None:
    """Quote the first texts that differ. Their number, counted from 1, is put into `place`."""
    for number, (before, after) in enumerate(zip_longest(old, new, fillvalue=""), 1):
        if before != after:
            at = _common_length(before, after)
            return Difference(place.format(number), quoted_around(before, at), quoted_around(after, at))
    return None


def quoted_around(text: str, at: int = _CONTEXT_CHARS) -> str:
    start, end = max(at - _CONTEXT_CHARS, 0), at + _CONTEXT_CHARS
    return f"{'…' * bool(start)}{text[start:end]}{'…' * (end < len(text))}"


def _patterns_for(before: str, after: str) -> Iterator[str]:
    """Yield patterns that may match both lines. The first has least of the value, which may change in other ways."""
    common = before[: _common_length(before, after)]
    for label in (_NAMED_VALUE, _WORDS_BEFORE_A_VALUE, _WHOLE_WORDS):
        if (match := label.match(common)) and any(map(str.isalpha, match[0])) and not _CALENDAR_NAME.search(match[0]):
            yield f"^{_escaped(match[0])}.*"
    shape = re.sub(r"\d+", r"\\d+", _CALENDAR_NAME.sub(r"\\w+", _escaped(after)))
    yield f"^{shape}$"


def _common_length(old: str, new: str) -> int:
    """Return how many characters the two texts share at their start."""
    return bisect_left(range(min(len(old), len(new))), True, key=lambda at: old[: at + 1] != new[: at + 1])


def _escaped(text: str) -> str:
    return re.escape(text).replace("\\ ", " ")
