"""Works out how much of a request a warm prompt cache would find, both untrimmed and as it is sent.

The previous request is taken to be the history up to the model's last turn. That request is not rendered again: what
was decided for it says how it differed from this one. What our own breakpoints find is known from the tracker.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trimline.conversation.decisions import Section, recall_stays
from trimline.formats.message import SYSTEM_ROLES, answered_requests
from trimline.pricing.cache_lookup import Segment, found, tokens_of
from trimline.pricing.price import NO_CACHE, Pricing
from trimline.prompt_cache.breakpoints import BreakpointPlan
from trimline.prompt_cache.prompt import Prompt, reach_of
from trimline.transforms.cut.cost import outline, outlines, price_of_summary_calls
from trimline.transforms.documents.select import SELECT_RULE
from trimline.transforms.view import PlacedMessage, View


class Reuse(NamedTuple):
    """The tokens that a warm prompt cache would find."""

    pricing: Pricing = NO_CACHE
    untrimmed: int = 0
    trimmed: int = 0
    model_summary: float = 0  # what the calls for this request's model summary should cost, in ordinary tokens
    # For a cache that needs breakpoints, the tokens up to the last one
    untrimmed_reach: int | None = None
    trimmed_reach: int | None = None
    by_our_breakpoints: int | None = None  # found in place of `trimmed`, where the client does not mark its end
    unaided: int = 0  # of `trimmed`, if the provider ignores the breakpoints that we add
    shared: int = 0  # the tokens with which both versions begin
    has_moved: bool = False

    @property
    def trimmed_as_marked(self) -> int:
        if self.by_our_breakpoints is None:
            return self.trimmed
        return max(self.by_our_breakpoints, min(self.trimmed, self.untrimmed_reach or 0))

    def against(self, marked: "Reuse") -> "Reuse":
        """Return the same with our cache breakpoints on the untrimmed version too, as `marked` describes it."""
        return self._replace(
            untrimmed=marked.trimmed_as_marked,
            untrimmed_reach=marked.trimmed_reach,
            trimmed=self.trimmed_as_marked,
            by_our_breakpoints=None,
        )

    @property
    def with_ends_marked(self) -> "Reuse":
        return self._replace(untrimmed_reach=None, trimmed_reach=None, by_our_breakpoints=None)


def reuse_of(prompt: Prompt, after: Sequence[PlacedMessage], plan: BreakpointPlan) -> Reuse:
    reuse = _with_ends_marked(prompt, after)._replace(shared=prompt.shared)
    if not prompt.inputs.needs_breakpoints:
        return reuse
    reach = reach_of(prompt.params, prompt.received)
    return reuse._replace(
        unaided=min(reuse.unaided, reach),
        untrimmed_reach=reach,
        trimmed_reach=reach_of(prompt.params, prompt.forwarded, plan.breakpoints),
        by_our_breakpoints=plan.found,
    )


def _with_ends_marked(prompt: Prompt, after: Sequence[PlacedMessage]) -> Reuse:
    fixed, pricing = prompt.params.fixed_tokens, prompt.inputs.pricing
    before, view = prompt.received, prompt.view
    point = next(answered_requests(before), 0)
    if not point:
        return Reuse(pricing)
    untrimmed = fixed + sum([message.tokens for message in before[:point]])
    if not (view and after):
        return Reuse(pricing, untrimmed, untrimmed, unaided=untrimmed)

    cut, earlier = view.cut, view.state_at(point).cut
    changed = _changed_since(point, view)
    has_moved = view.point.has_moved(cut) and bool(cut.removed or cut.max_result_tokens)
    if not (has_moved or changed):
        extended = fixed + sum([message.tokens for index, message in after if index is None or index < point])
        return Reuse(pricing, untrimmed, extended, unaided=extended)

    if has_moved:
        previous, current = (_in_real_sizes(each, fixed, view) for each in outlines(earlier, cut, view.point))
    else:
        previous = current = _up_to(point, fixed, view)
    previous = [replace(each, content=None) if each.content in changed else each for each in previous]
    unmarked = [replace(each, marked=False) if isinstance(each.content, Section) else each for each in previous]
    trimmed, unaided = (
        tokens_of(current[: found(each, current, pricing, keeps_end=not has_moved)]) for each in (previous, unmarked)
    )
    model_summary = price_of_summary_calls(earlier, cut, view.inputs) if has_moved else 0
    return Reuse(pricing, untrimmed, trimmed, model_summary, unaided=unaided, has_moved=has_moved)


def _changed_since(point: int, view: View) -> set[int]:
    """Return the messages that a new question has changed since the request of `point` messages."""
    history = view.history
    question = history[point - 1].last_user
    if question == history[-1].last_user:
        return set()
    selected = [index for index, rules in view.rules.items() if SELECT_RULE in rules]
    changed = {index for index in selected if history[index].original.role in SYSTEM_ROLES}
    if view.state_at(point).estimate.recall and not recall_stays(history, view.inputs):
        changed.add(question)
    if history[-1].last_wanting_whole_document >= point:
        changed |= view.restored
    return changed


def _up_to(point: int, fixed: int, view: View) -> list[Segment]:
    """Return the view's segments, as far as the request of `point` messages went."""
    if not view.cut.removed:
        return [_fixed(fixed, view), *(_message(index, view) for index in range(point))]
    head = _in_real_sizes(outline(view.cut, view.point), fixed, view)
    return [*head, *(_message(index, view) for index in range(view.cut.at, point))]


def _in_real_sizes(segments: list[Segment], fixed: int, view: View) -> list[Segment]:
    """Return an outline with everything that stands before it, and with the summary's real size."""
    pinned, *rest = segments
    opening: list[Segment] = []
    if not view.inputs.system_follows_user:
        opening = [_message(index, view) for index in range(view.conversation.system_prefix_length)]
        pinned = replace(pinned, tokens=pinned.tokens - view.inputs.system_prefix_tokens)
    written: dict[object, int] = {
        section: summary.tokens for section, summary in zip(view.cut.sections, view.summaries, strict=True)
    }
    rest = [replace(segment, tokens=written.get(segment.content, segment.tokens)) for segment in rest]
    return [_fixed(fixed, view), *opening, pinned, *rest]


def _fixed(tokens: int, view: View) -> Segment:
    return Segment("fixed", tokens, view.inputs.fixed_has_breakpoint)


def _message(index: int, view: View) -> Segment:
    """Return the segment of a message, without the text that was added to it."""
    message = view.history[index].processed.message if view.blocks.get(index) else view.kept[index]
    return Segment(index, message.tokens, bool(message.breakpoints))
