"""The summary is a log: which sections it has after a move, and how many tokens each may take.

This is arithmetic on allowances. With real sizes, a cold request would have to write every earlier summary.
"""

from trimline.fold.entry import History, growth
from trimline.fold.standing import Cut, Point, Section
from trimline.steps.cut.sizes import pinned_tokens, tokens_at
from trimline.wire.message import MESSAGE_OVERHEAD

_FRAME = 50  # tokens of a section's heading, fence and closing
_NOTICE = 14  # tokens of the notice that a section is when nothing fits its allowance
_LEAST_FIRST, _LEAST_LATER = 900, 300  # tokens of allowance, however little its messages seem worth
_TINY = 200  # tokens of messages, which are not worth a heading of their own
_LOOP = 3  # steps a turn
_OF_OLDER_STEPS = 0.65  # in a long stretch of a loop, they keep their line and lose some of their detail
_OF_THE_WINDOW = 4  # the summary takes at most this part of what the window leaves
_FOR_A_REQUEST = 4  # and a request that has just left the view, at most this part of the summary

Span = tuple[int, int]


def sections_after(cut: Cut, at: int, request: tuple[int, ...], point: Point) -> tuple[Section, ...]:
    """The earlier sections and a new one, or else, once the summary is full, fewer that cover it all again."""
    history, settings = point.history, point.premises.policy.summary
    log, floor = _Log(history, cut, _most_tokens(at, request, point)), history[-1].floor
    if settings.model or settings.placement == "system":  # those are one text
        return (log.section(floor, at, least=log.most, leaving=request),)

    asked = [index for index in request if history[index].original.role == "user"]
    spans = [(floor, asked[0]), (asked[-1] + 1, at)] if asked else [(floor, at)]
    spans = [span for span in spans if growth(history, *span, "messages")]
    sections, added = log.extended(spans)
    overlaps = any(section.start <= index < section.end for section in cut.sections for index in asked)
    if cut.sections and not overlaps and log.fits(sections):
        return tuple(sorted(sections))

    # Half is left free only if another move's section would fit there.
    half = log.most // 2
    return _within(log.rewritten(spans), half if cut.sections and added < half else log.most)


class _Log:
    """The summary as it stood under `cut`, which may take `most` tokens after the move."""

    def __init__(self, history: History, cut: Cut, most: int) -> None:
        self._history, self._cut, self.most = history, cut, most

    def extended(self, spans: list[Span]) -> tuple[list[Section], int]:
        """With sections for what it does not yet cover, and the allowances of those."""
        sections, added = list(self._cut.sections), 0
        for start, end in (gap for span in spans for gap in _gaps(self._cut.sections, *span)):
            if not growth(self._history, start, end, "messages"):
                continue
            last = next((each for each in sections if each.end == start), None)
            if last and self._joins(last, start, end):
                sections.remove(last)
                sections.append(self.section(last.start, end, least=max(last.allowance, _LEAST_FIRST)))
            else:
                sections.append(self._later_section(start, end))
            added += sections[-1].allowance
        return sections, added

    def rewritten(self, spans: list[Span]) -> list[Section]:
        """One section for each span."""
        sections = [self.section(*span, least=_LEAST_FIRST) for span in spans]
        if sum([section.allowance for section in sections]) > _TINY:  # the larger pays for the smaller one's heading
            for place, span in enumerate(spans):
                if self._is_tiny(*span):
                    sections[place] = self._later_section(*span)
        return sections

    def fits(self, sections: list[Section]) -> bool:
        return sum([max(section.allowance, _NOTICE) for section in sections]) <= self.most

    def section(self, start: int, end: int, least: int, leaving: tuple[int, ...] = ()) -> Section:
        """Never larger than what it replaces. The messages at `leaving` stay in view."""
        history = self._history
        tokens = growth(history, start, end, "tokens") - tokens_at(history, leaving)
        exchanges = (growth(history, start, end, "messages") - len(leaving)) // 2 + 1
        replaced = tokens - MESSAGE_OVERHEAD * exchanges
        worth = growth(history, start, end, "worth")
        if worth > _LEAST_FIRST and growth(history, start, end, "steps") > _LOOP * growth(history, start, end, "turns"):
            worth = _LEAST_FIRST + int((worth - _LEAST_FIRST) * _OF_OLDER_STEPS)
        wanted = max(worth + _FRAME, least)
        return Section(start, end, max(min(self.most, replaced, wanted), 0))

    def _later_section(self, start: int, end: int) -> Section:
        """A request that was in view until now is quoted whole if it can be."""
        if start in self._cut.request or self._is_tiny(start, end):
            whole = growth(self._history, start, end, "tokens") + _FRAME
            return Section(start, end, min(whole, max(self.most // _FOR_A_REQUEST, _LEAST_LATER)))
        return self.section(start, end, least=_LEAST_LATER)

    def _joins(self, last: Section, start: int, end: int) -> bool:
        return start not in self._cut.request and (self._is_tiny(last.start, last.end) or self._is_tiny(start, end))

    def _is_tiny(self, start: int, end: int) -> bool:
        return growth(self._history, start, end, "tokens") < _TINY


def _most_tokens(at: int, request: tuple[int, ...], point: Point) -> int:
    premises = point.premises
    most = premises.policy.summary.max_tokens
    if premises.most_tokens is None:
        return most
    taken = premises.fixed + pinned_tokens(point, at) + tokens_at(point.history, request)
    return min(most, max(premises.most_tokens - taken, 0) // _OF_THE_WINDOW)


def _gaps(sections: tuple[Section, ...], start: int, end: int) -> list[Span]:
    """The parts of a span that no section covers."""
    gaps = []
    for section in (*(each for each in sections if start <= each.start < end), Section(end, end, 0)):
        if section.start > start:
            gaps.append((start, section.start))
        start = section.end
    return gaps


def _within(sections: list[Section], most: int) -> tuple[Section, ...]:
    """Each has room for its notice, and they share the rest in proportion."""
    least = min(_NOTICE, most // max(len(sections), 1))
    beyond = [max(section.allowance - least, 0) for section in sections]
    wanted, free = sum(beyond), most - least * len(sections)
    if wanted <= free:
        return tuple(sections)
    return tuple(s._replace(allowance=least + more * free // wanted) for s, more in zip(sections, beyond, strict=True))
