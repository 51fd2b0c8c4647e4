"""The beginning of a view as segments of a prompt, from its cut alone. Two outlines show what a move leaves cached."""

from msgspec.structs import replace

from trimline.fold.standing import Cut, Point, Section
from trimline.pricing.prompt_cache import Segment
from trimline.steps.cut.sizes import pinned_tokens
from trimline.steps.notices import CUT_TOKENS


def outlines(before: Cut, after: Cut, point: Point) -> tuple[list[Segment], list[Segment]]:
    """Of the views of two cuts, from the pinned messages up to where the kept part starts.

    A segment's content is a `Section` for a part of the summary, which counts by its allowance, and the index for a
    message.
    """
    current = outline(after, point)
    if before.removed:
        return outline(before, point), current
    # Until now everything was sent, and so the view began with the first message that is not pinned.
    history = point.history
    first = next((index for index in range(after.floor, after.at) if not history[index].pinned), after.at)
    return [_pinned(before, after.at, point), _message(first, point)], current


def outline(cut: Cut, point: Point) -> list[Segment]:
    request = {index: _message(index, point) for index in cut.request}
    if cut.sections:
        segments = _in_order(cut.sections, request)
        segments[-1] = replace(segments[-1], marked=bool(point.premises.mark))
    else:
        segments = [Segment(("notice", cut.point), CUT_TOKENS), *request.values()]
    return [_pinned(cut, cut.at, point), *segments]


def _message(index: int, point: Point) -> Segment:
    return Segment(index, point.history[index].admitted.message.tokens)


def _in_order(sections: tuple[Section, ...], messages: dict[int, Segment]) -> list[Segment]:
    places = {(index, index): segment for index, segment in messages.items()}
    places |= {(section.start, section.end): Segment(section, section.allowance) for section in sections}
    return [places[place] for place in sorted(places)]


def _pinned(cut: Cut, end: int, point: Point) -> Segment:
    """All else that stands ahead of the summary. A model's recap is counted with it, since each move rewrites that."""
    premises, tokens = point.premises, pinned_tokens(point, end)
    recap = cut.point if premises.policy.summary.model else None
    is_marked = premises.fixed_marked and tokens == premises.opening
    return Segment(("pinned", tokens, cut.held, recap), 0 if premises.system_follows_user else tokens, is_marked)
