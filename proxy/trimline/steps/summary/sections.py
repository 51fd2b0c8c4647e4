"""The summary is a log: which sections it has after a move, and how many tokens each may take.

This is arithmetic on allowances. With real sizes, a cold request would have to write every earlier summary.
"""

from trimline.steps.state import Cut, History, Section, Terms, totals_before
from trimline.wire.message import MESSAGE_OVERHEAD

_FRAME = 50  # tokens of a section's heading, fence and closing
_MARK = 14  # tokens of the mark that a section is when nothing fits its allowance
_LEAST_FIRST, _LEAST_LATER = 900, 300  # however little its messages seem worth
_TINY = 200  # tokens of messages, which are not worth a heading of their own
_LOOP = 3  # steps a turn
_OF_OLDER_STEPS = 0.65  # in a long stretch of a loop, they keep their line and lose some of their detail
_OF_THE_WINDOW = 4  # the summary takes at most this part of what the window leaves


def sections_after(cut: Cut, at: int, request: tuple[int, ...], history: History, terms: Terms) -> tuple[Section, ...]:
    """The earlier sections and a new one, or else, once the summary is full, fewer that cover it all again."""
    settings, most = terms.policy.summary, _most(history, at, request, terms)
    floor = history[-1].floor
    if settings.model or settings.placement == "system":  # those are one text
        return (_section(history, floor, at, most, most, leaving=request),)
    asked = [index for index in request if history[index].original.role == "user"]
    spans = [(floor, asked[0]), (asked[-1] + 1, at)] if asked else [(floor, at)]
    spans = [span for span in spans if _growth(history, *span, "messages")]
    sections, newly = list(cut.sections), 0
    for start, end in (gap for span in spans for gap in _gaps(cut.sections, *span)):
        if not _growth(history, start, end, "messages"):
            continue
        joins = next((each for each in sections if each.end == start and start not in cut.request), None)
        if joins and min(_growth(history, *part, "tokens") for part in (joins[:2], (start, end))) < _TINY:
            sections.remove(joins)
            sections.append(_section(history, joins.start, end, max(joins.allowance, _LEAST_FIRST), most))
        else:
            sections.append(_later_section(cut, history, start, end, most))
        newly += sections[-1].allowance
    overlaps = any(section.start <= index < section.end for section in cut.sections for index in asked)
    if cut.sections and not overlaps and sum([max(section.allowance, _MARK) for section in sections]) <= most:
        return tuple(sorted(sections))
    whole = [_section(history, *span, _LEAST_FIRST, most) for span in spans]
    if sum([section.allowance for section in whole]) > _TINY:  # the larger span pays for the smaller one's heading
        whole = [
            _later_section(cut, history, *s[:2], most) if _growth(history, *s[:2], "tokens") < _TINY else s
            for s in whole
        ]
    # Half is left free only if another move's section would fit there.
    most //= 2 if cut.sections and newly < most // 2 else 1
    return _within(whole, most)


def _within(sections: list[Section], most: int) -> tuple[Section, ...]:
    """Each has room for its mark, and they share the rest in proportion."""
    least = min(_MARK, most // max(len(sections), 1))
    beyond = [max(section.allowance - least, 0) for section in sections]
    wanted, free = sum(beyond), most - least * len(sections)
    if wanted <= free:
        return tuple(sections)
    return tuple(s._replace(allowance=least + more * free // wanted) for s, more in zip(sections, beyond, strict=True))


def _most(history: History, at: int, request: tuple[int, ...], terms: Terms) -> int:
    most = terms.policy.summary.max_tokens
    if terms.most_tokens is None:
        return most
    before = totals_before(history, at)
    taken = terms.fixed + before.admitted - before.tokens + sum([history[i].admitted.message.tokens for i in request])
    return min(most, max(terms.most_tokens - taken, 0) // _OF_THE_WINDOW)


def _growth(history: History, start: int, end: int, unit: str) -> int:
    return int(getattr(totals_before(history, end), unit) - getattr(totals_before(history, start), unit))


def _gaps(sections: tuple[Section, ...], start: int, end: int) -> list[tuple[int, int]]:
    gaps = []
    for section in (*(each for each in sections if start <= each.start < end), Section(end, end, 0)):
        if section.start > start:
            gaps.append((start, section.start))
        start = section.end
    return gaps


def _later_section(cut: Cut, history: History, start: int, end: int, most: int) -> Section:
    tokens = _growth(history, start, end, "tokens")
    if start in cut.request or tokens < _TINY:  # a request that was in view until now is quoted whole if it can be
        return Section(start, end, min(tokens + _FRAME, max(most // 4, _LEAST_LATER)))
    return _section(history, start, end, _LEAST_LATER, most)


def _section(history: History, start: int, end: int, least: int, most: int, leaving: tuple[int, ...] = ()) -> Section:
    """Never larger than what it replaces."""
    tokens = _growth(history, start, end, "tokens") - sum([history[i].admitted.message.tokens for i in leaving])
    replaced = tokens - MESSAGE_OVERHEAD * ((_growth(history, start, end, "messages") - len(leaving)) // 2 + 1)
    share = _growth(history, start, end, "share")
    if share > _LEAST_FIRST and _growth(history, start, end, "steps") > _LOOP * _growth(history, start, end, "turns"):
        share = _LEAST_FIRST + int((share - _LEAST_FIRST) * _OF_OLDER_STEPS)
    return Section(start, end, max(min(most, replaced, max(share + _FRAME, least)), 0))
