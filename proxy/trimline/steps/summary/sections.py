"""The summary is a log: which sections it has after a move, and how many tokens each may take.

This is arithmetic on allowances. With real sizes, a cold request would have to write every earlier summary.
"""

from collections.abc import Iterable
from itertools import accumulate

from trimline.fold.entry import History, Worth, growth, totals_before
from trimline.fold.standing import Cut, Point, Section
from trimline.policy.schema import Policy
from trimline.steps.cut.sizes import pinned_tokens, tokens_at
from trimline.wire.message import MESSAGE_OVERHEAD

SHARE = 0.38  # of what went: the most that the summary takes under `auto`. Above it, a move in a chat would seldom pay
_FRAME = 70  # tokens of a section's heading, fence and closing
_NOTICE = 14  # tokens of the notice that a section is when nothing fits its allowance
_LEAST_FIRST, _LEAST_LATER = 900, 300  # tokens that a section may take although they are more than its share
_TINY = 200  # tokens of messages, which are not worth a heading of their own
_MAX_OVERESTIMATE = 2  # times the real size of messages that are quoted in full
_PLENTY = 2000  # tokens
_OF_THE_WINDOW = 4  # the summary takes at most this part of what the window leaves

Span = tuple[int, int]


def sections_after(
    cut: Cut, at: int, request: tuple[int, ...], held: tuple[int, ...], point: Point
) -> tuple[Section, ...]:
    """The earlier sections and a new one, or else, once the summary is full, fewer that cover it all again.

    The `held` messages stay behind the cut, so they earn the summary no room.
    """
    history, policy = point.history, point.premises.policy
    floor, most = history[-1].floor, _most_tokens(at, (*request, *held), point)
    if not policy.summary_is_a_log:
        if policy.has_fixed_limit:
            return (Section(floor, at, most),)
        replaced = growth(history, floor, at, "tokens") - tokens_at(history, (*request, *held))
        return (Section(floor, at, max(min(most, replaced - _framing(history, floor, at, len(request))), 0)),)

    asked = [index for index in request if history[index].original.role == "user"]
    spans = [(floor, asked[0]), (asked[-1] + 1, at)] if asked else [(floor, at)]
    spans = [span for span in spans if growth(history, *span, "messages")]
    log = _Log(history, spans, held, most, policy)
    overlaps = any(section.start <= index < section.end for section in cut.sections for index in asked)
    if not cut.sections or overlaps or log.words_fit_only_now(cut.sections):
        return log.written_anew(most)
    if sections := log.extended(cut):
        return sections
    return log.written_anew(log.with_room_to_grow())


def words_will_fit_later(cut: Cut, point: Point) -> bool:
    """Whether this cut leaves too little room for words that will have it once more has gone with them.

    They will if the conversation goes on like the part that stays, and that is mostly bulk.
    """
    history, most = point.history, point.premises.policy.summary.max_tokens
    words = sum([_worth(history, section.start, section.end).words for section in cut.sections]) + _FRAME
    if words <= sum([section.allowance for section in cut.sections]):
        return False
    staying = _worth(history, cut.at, len(history)).words
    return words + staying <= most and staying < SHARE * growth(history, cut.at, len(history), "tokens")


def may_fit_whole(history: History, indexes: Iterable[int], room: int) -> bool:
    """Return whether these messages, quoted in full, may fit so many tokens. Only writing them out can tell."""
    sizes = accumulate(_worth(history, index, index + 1).whole for index in indexes)
    return all(size <= _MAX_OVERESTIMATE * room for size in sizes)


class _Log:
    """A summary of these spans, in at most `most` tokens."""

    def __init__(self, history: History, spans: list[Span], held: tuple[int, ...], most: int, policy: Policy) -> None:
        self._held = held
        self._worth = sum([_worth(history, *span) for span in spans], Worth())
        self._history, self._spans, self._most = history, spans, most
        self._carries = bool(policy.summary.carry)  # the size of those matches is unknown
        self._may_use_all = policy.has_fixed_limit
        self._is_whole = policy.has_fixed_limit and self._worth.whole <= _MAX_OVERESTIMATE * most
        self._share = most if self._may_use_all else int(SHARE * sum(map(self._tokens, spans)))

    def words_fit_only_now(self, sections: tuple[Section, ...]) -> bool:
        """Whether a section holds only excerpts of what was typed, although all of that would now fit."""
        if self._worth.typed + _FRAME * len(self._spans) > min(self._most, self._share):
            return False
        return any(_worth(self._history, start, end).typed > allowance for start, end, allowance in sections)

    def extended(self, cut: Cut) -> tuple[Section, ...]:
        """With sections for what it does not yet cover. None at all if those would not fit."""
        sections = list(cut.sections)
        for start, end in (gap for span in self._spans for gap in _gaps(cut.sections, *span)):
            if not growth(self._history, start, end, "messages"):
                continue
            last = next((each for each in sections if each.end == start), None)
            if last and start not in cut.request and (self._is_tiny(last.start, start) or self._is_tiny(start, end)):
                sections.remove(last)
                start = last.start
            sections.append(self._section(start, end, sections))
        fits = sum([max(section.allowance, _NOTICE) for section in sections]) <= self._most
        return tuple(sorted(sections)) if fits else ()

    def with_room_to_grow(self) -> int:
        """Return the tokens of all the words that fit, and half of the room that they leave, so that bulk shrinks.

        Later sections go into the other half, which lets the prompt cache keep this one. A fixed limit sets that room
        aside only if there is plenty.
        """
        worth = self._worth
        if self._is_whole or (self._may_use_all and self._most - worth.words - worth.answers < _PLENTY):
            return self._most
        needed = next(
            (size for size in (worth.words + worth.answers, worth.words, worth.typed) if size < self._most), 0
        )
        return (needed + self._most) // 2

    def written_anew(self, most: int) -> tuple[Section, ...]:
        """One section for each span. Their words come first, and they share the rest in proportion."""
        sections: list[Section] = []
        for span in sorted(self._spans, key=self._tokens, reverse=True):
            sections.append(self._section(*span, sections))
        most = min(most, sum([section.allowance for section in sections]))
        worths = [_worth(self._history, start, end) for start, end, _ in sections]
        words, typed = [worth.words + _FRAME for worth in worths], [worth.typed + _FRAME for worth in worths]
        notices = [min(_NOTICE, most // len(sections))] * len(sections)
        first = next(sizes for sizes in (words, typed, notices) if sum(sizes) <= most)

        beyond = [max(section.allowance - size, 0) for section, size in zip(sections, first, strict=True)]
        free = most - sum(first)
        shares = [more * free // sum(beyond) if more else 0 for more in beyond]
        sized = zip(sections, first, shares, strict=True)
        return tuple(sorted([section._replace(allowance=size + share) for section, size, share in sized]))

    def _section(self, start: int, end: int, others: list[Section]) -> Section:
        """It takes what it is worth, within its share and what the `others` have left of theirs."""
        history, tokens = self._history, self._tokens((start, end))
        worth = _worth(history, start, end)
        wanted = worth.all + _FRAME
        if self._may_use_all:  # results are quoted in full, or else in more detail than the average
            wanted = max(wanted + worth.bulk, worth.whole + _FRAME if self._is_whole else 0)
        if self._carries:
            wanted = max(wanted, int(SHARE * tokens))
        unused = self._share - sum([section.allowance for section in others])
        if self._may_use_all:
            room = self._most
        elif others:  # the room that they saved pays for this one's heading
            room = max(unused, int(SHARE * tokens), _LEAST_LATER)
        else:
            room = min(max(unused, _LEAST_FIRST), tokens - _framing(history, start, end))
        return Section(start, end, max(min(wanted, room, self._most), 0))

    def _is_tiny(self, start: int, end: int) -> bool:
        return self._tokens((start, end)) < _TINY

    def _tokens(self, span: Span) -> int:
        held = [index for index in self._held if index in range(*span)]
        return growth(self._history, *span, "tokens") - tokens_at(self._history, held)


def _worth(history: History, start: int, end: int) -> Worth:
    return totals_before(history, end).worth - totals_before(history, start).worth


def _framing(history: History, start: int, end: int, staying: int = 0) -> int:
    """Tokens by which a summary must be smaller than its messages, so that it saves however they are counted."""
    return MESSAGE_OVERHEAD * ((growth(history, start, end, "messages") - staying) // 2 + 1)


def _most_tokens(at: int, staying: tuple[int, ...], point: Point) -> int:
    premises = point.premises
    most = premises.policy.summary.max_tokens
    if premises.most_tokens is None:
        return most
    if point.history[at].original.links.documents:
        staying += (at,)
    taken = premises.fixed + pinned_tokens(point, at) + tokens_at(point.history, staying)
    return min(most, max(premises.most_tokens - taken, 0) // _OF_THE_WINDOW)


def _gaps(sections: tuple[Section, ...], start: int, end: int) -> list[Span]:
    """The parts of a span that no section covers."""
    gaps = []
    for section in (*(each for each in sections if start <= each.start < end), Section(end, end, 0)):
        if section.start > start:
            gaps.append((start, section.start))
        start = section.end
    return gaps
