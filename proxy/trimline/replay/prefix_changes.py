"""Collects what changes in an app's tools and system prompt, and writes patterns for the lines that change."""

import calendar
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence

# A longer line, or one with several sentences, probably holds instructions, which should stay in the system prompt.
_MAX_LINE_CHARS = 300
_SECOND_SENTENCE = re.compile(r"[^\W\d]{2}[.!?。]\s+[^\W\d]+\s+[^\W\d]")
_CALENDAR_NAME = re.compile(rf"\b(?:{'|'.join([*calendar.day_name, *calendar.month_name[1:]])})\b")
_MAX_PATTERNS = 5
_MIN_REPEATS = 2  # A line that changed only once was edited.
_NAMED_VALUE = re.compile(r"\D*?\w\W?[:=：>]\s?")  # as in "Time now: " and "<time>"
_WORDS_BEFORE_A_VALUE = re.compile(r"\W*[^\W\d]+\s(?:[^\W\dA-Z]+\s)*")  # A value begins with a digit or a capital.
_WHOLE_WORDS = re.compile(r"\D*[^\w]")


class PrefixChanges:
    def __init__(self) -> None:
        self.tools_change_order = False
        self._patterns: Counter[str] = Counter()

    def add_tools(self, old: Sequence[str], new: Sequence[str]) -> None:
        common = set(old) & set(new)
        self.tools_change_order |= [each for each in old if each in common] != [each for each in new if each in common]

    def add_lines(self, old: Sequence[str], new: Sequence[str]) -> None:
        """Note two versions of a system prompt."""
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


def _patterns_for(before: str, after: str) -> Iterator[str]:
    """Yield patterns that may match both lines. The first has least of the value, which may change in other ways."""
    common = before[: common_length(before, after)]
    for label in (_NAMED_VALUE, _WORDS_BEFORE_A_VALUE, _WHOLE_WORDS):
        if (match := label.match(common)) and any(map(str.isalpha, match[0])) and not _CALENDAR_NAME.search(match[0]):
            yield f"^{_escaped(match[0])}.*"
    shape = re.sub(r"\d+", r"\\d+", _CALENDAR_NAME.sub(r"\\w+", _escaped(after)))
    yield f"^{shape}$"


def common_length(old: str, new: str) -> int:
    """Return how many characters the two texts share at their start."""
    return bisect_left(range(min(len(old), len(new))), True, key=lambda at: old[: at + 1] != new[: at + 1])


def _escaped(text: str) -> str:
    return re.escape(text).replace("\\ ", " ")
