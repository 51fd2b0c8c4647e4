"""Works out which sections the summary has after a move, and how many tokens each may take.

Each message gets a `SummaryBudget` as it arrives, from its token counts alone, since every request waits for this.
Sections are then planned by arithmetic on those budgets. With the sections' real sizes, a worker that has not seen a
conversation would have to write every earlier summary.
"""

from collections.abc import Iterable, Iterator
from itertools import accumulate

from msgspec.structs import replace

from trimline.config.schema import Policy
from trimline.conversation.context import StepContext
from trimline.conversation.decisions import Cut, RequestPoint, Section
from trimline.conversation.entry import History, ProcessedMessage, SummaryBudget, growth, totals_before
from trimline.conversation.links import between
from trimline.formats.message import MESSAGE_OVERHEAD, SYSTEM_ROLES
from trimline.text.spans import Span
from trimline.transforms.cut.positions import pinned_tokens, tokens_at
from trimline.transforms.sentences import MAX_WHOLE_TOKENS, spoken, spoken_tokens
from trimline.transforms.summary.speech import answer_limit
from trimline.transforms.tool_results.calls import results_in
from trimline.transforms.tool_results.clear import excerpt_tokens

# These are the tokens that the parts of a summary are expected to take.
_LINE_TOKENS = 8  # A quotation comes with its speaker, and a gap or a date.
_FENCE_TOKENS = 12  # A fence closes before a person's words, and opens again after them.
_OFFER_TOKENS = 300  # The questions that end a long answer are quoted if the user takes them up.
_CALL_TOKENS = 50
TEXT_RESULT_TOKENS = 50
DATA_RESULT_TOKENS = 300
_FRAME_TOKENS = 70  # A section has a heading, a fence and a closing.
_NOTICE_TOKENS = 14  # A section in which nothing fits is only a notice.

_RECENT_MESSAGES = 20

_MAX_SHARE = 0.38  # Under `auto`, a summary above this share of what it replaces would seldom let a chat's move pay.
_MIN_FIRST_SECTION_TOKENS = 900  # A section may take these minimums although they are more than its share.
_MIN_LATER_SECTION_TOKENS = 300
_MIN_SPAN_TOKENS = 200  # Fewer tokens of messages do not deserve a heading of their own.
_MIN_SPARE_TOKENS = 2000  # A fixed limit sets room aside for later sections only if this much is spare.
_MAX_OVERESTIMATE = 2  # The budget for quoting messages in full is at most this many times their real size.
_WINDOW_DIVISOR = 4  # The summary takes at most a quarter of what the window leaves.


def note_summary_budget(processed: ProcessedMessage, history: History, context: StepContext) -> ProcessedMessage:
    """Note how many tokens of a summary the message needs."""
    if not context.policy.summarizes or processed.message.role in SYSTEM_ROLES:
        return processed
    weigh = _weigh_user_message if processed.by_person else _weigh_answer
    budget = weigh(processed, history, context)
    if context.policy.has_fixed_limit:
        budget = replace(budget, whole=_tokens_in_full(processed, context))
    return replace(processed, summary_budget=budget)


def _tokens_in_full(processed: ProcessedMessage, context: StepContext) -> int:
    message = processed.message
    if processed.calling or processed.result_count or processed.preserved:
        line_breaks = message.raw.count(b"\\n")  # Each is followed by an indent.
        return message.tokens + line_breaks + _FENCE_TOKENS * max(processed.result_count, 1)
    return spoken_tokens(processed, spoken(processed), context) + _LINE_TOKENS


def _weigh_answer(processed: ProcessedMessage, history: History, context: StepContext) -> SummaryBudget:
    message = processed.message
    answer = 0
    if limit := answer_limit(processed, history, len(history), context):
        tokens = spoken_tokens(processed, spoken(processed), context)
        answer = tokens if context.policy.has_fixed_limit else min(tokens + MESSAGE_OVERHEAD, limit)
        answer += _LINE_TOKENS
        if MAX_WHOLE_TOKENS < limit < tokens:
            answer += _OFFER_TOKENS
    calls = (_CALL_TOKENS + TEXT_RESULT_TOKENS) * message.served
    if processed.calling:
        calls += _CALL_TOKENS * max(len(message.calls), 1)
    return SummaryBudget(answers=answer, bulk=min(message.tokens + _FENCE_TOKENS * message.served, calls))


def _weigh_user_message(processed: ProcessedMessage, history: History, context: StepContext) -> SummaryBudget:
    typed = preserved = notes = bulk = 0
    if text := spoken(processed):
        typed = spoken_tokens(processed, text, context) + _LINE_TOKENS
        if history and history[-1].totals.results:
            typed += _FENCE_TOKENS
    for each in processed.preserved:
        if each.from_user:
            typed += each.tokens + _LINE_TOKENS + _FENCE_TOKENS
        elif each.kind:  # Only the latest of a kind is quoted, so a note that keeps coming needs room only once.
            notes += 0 if _has_come_lately(each.kind, history) else each.tokens + _LINE_TOKENS + _FENCE_TOKENS
        else:
            preserved += each.tokens + _LINE_TOKENS + _FENCE_TOKENS
    if processed.calls:
        for call, text, _ in results_in(processed):
            usual = DATA_RESULT_TOKENS if text.startswith(("{", "[")) else TEXT_RESULT_TOKENS
            bulk += excerpt_tokens(call, text, usual, context)
        bulk = min(processed.message.tokens, bulk)
    return SummaryBudget(typed, preserved, notes, bulk)


def _has_come_lately(kind: str, history: History) -> bool:
    return any(each.kind == kind for entry in history[-_RECENT_MESSAGES:] for each in entry.processed.preserved)


def sections_after(
    cut: Cut, at: int, request: tuple[int, ...], held: tuple[int, ...], point: RequestPoint
) -> tuple[Section, ...]:
    """Return the sections after a move to `at`: the earlier ones and a new one, or fewer once the summary is full.

    The `request` and the `held` messages stay behind the cut, so they earn the summary no room.
    """
    history, policy = point.history, point.inputs.policy
    floor, staying = history[-1].floor, (*request, *held)
    max_tokens = _max_summary_tokens(at, staying, point)
    if not policy.summary_appends:
        if not policy.has_fixed_limit:
            replaced = growth(history, floor, at, "tokens") - tokens_at(history, staying)
            max_tokens = max(min(max_tokens, replaced - _min_saving(history, floor, at, len(request))), 0)
        return (Section(floor, at, max_tokens, _open_answer(history, floor, at)),)

    asked = [index for index in request if history[index].original.role == "user"]
    spans = [(floor, asked[0]), (asked[-1] + 1, at)] if asked else [(floor, at)]
    spans = [span for span in spans if growth(history, *span, "messages")]
    planner = _SectionPlanner(history, spans, held, max_tokens, policy)
    if not cut.sections:
        return planner.written_anew(max_tokens)
    covers_request = any(section.start <= index < section.end for section in cut.sections for index in asked)
    if covers_request or planner.words_fit_only_now(cut.sections):
        return planner.written_anew(max_tokens)
    return planner.extended(cut) or planner.written_anew(planner.tokens_leaving_room_to_grow())


def words_will_fit_later(cut: Cut, point: RequestPoint) -> bool:
    """Return whether this cut leaves too little room for words that will fit once more has gone with them.

    They will if the conversation goes on like the part that stays, and that part is mostly bulk.
    """
    history, max_tokens = point.history, point.inputs.policy.summary.max_tokens
    words, room = _FRAME_TOKENS, 0
    for start, end, budget, _ in cut.sections:
        words += _needs(history, start, end).words
        room += budget
    if words <= room:
        return False
    staying = _needs(history, cut.at, len(history)).words
    return words + staying <= max_tokens and staying < _MAX_SHARE * growth(history, cut.at, len(history), "tokens")


def may_fit_whole(history: History, indexes: Iterable[int], room: int) -> bool:
    """Return whether these messages, quoted in full, may fit so many tokens. Only writing them out can tell."""
    sizes = accumulate(_needs(history, index, index + 1).whole for index in indexes)
    return all(size <= _MAX_OVERESTIMATE * room for size in sizes)


class _SectionPlanner:
    """A planner of the sections that cover these spans of messages, in at most `max_tokens` together."""

    def __init__(
        self, history: History, spans: list[Span], held: tuple[int, ...], max_tokens: int, policy: Policy
    ) -> None:
        self._history = history
        self._spans = spans
        self._held = held
        self._max_tokens = max_tokens
        self._policy = policy
        self._may_be_whole = policy.has_fixed_limit and self._total().whole <= _MAX_OVERESTIMATE * max_tokens
        self._share = max_tokens if policy.has_fixed_limit else int(_MAX_SHARE * sum(map(self._tokens, spans)))

    def words_fit_only_now(self, sections: tuple[Section, ...]) -> bool:
        """Return whether a section holds only excerpts of what was typed, although all of that would now fit."""
        if self._total().typed + _FRAME_TOKENS * len(self._spans) > min(self._max_tokens, self._share):
            return False
        return any(_needs(self._history, start, end).typed > budget for start, end, budget, _ in sections)

    def extended(self, cut: Cut) -> tuple[Section, ...]:
        """Return the cut's sections with new ones for what they do not cover, or none at all if those would not fit."""
        sections = list(cut.sections)
        for start, end in [gap for span in self._spans for gap in _gaps(cut.sections, *span)]:
            if start >= end or not growth(self._history, start, end, "messages"):
                continue
            previous = {section.end: section for section in sections}.get(start)
            if previous and start not in cut.request:
                smaller = min(self._tokens((previous.start, start)), self._tokens((start, end)))
                if smaller < _MIN_SPAN_TOKENS:
                    sections.remove(previous)
                    start = previous.start
            sections.append(self._section(start, end, sections))
        fits = sum([max(section.budget, _NOTICE_TOKENS) for section in sections]) <= self._max_tokens
        return tuple(sorted(sections)) if fits else ()

    def tokens_leaving_room_to_grow(self) -> int:
        """Return the tokens of all the words that fit, and half of the room that they leave, so that bulk shrinks.

        Later sections go into the other half, which lets the prompt cache keep this one.
        """
        total, max_tokens = self._total(), self._max_tokens
        speech = total.words + total.answers
        if self._may_be_whole or (self._policy.has_fixed_limit and max_tokens - speech < _MIN_SPARE_TOKENS):
            return max_tokens
        fitting = [size for size in (speech, total.words, total.typed) if size < max_tokens]
        return (max(fitting, default=0) + max_tokens) // 2

    def written_anew(self, max_tokens: int) -> tuple[Section, ...]:
        """Return one section for each span. Their words come first, and they share the rest in proportion."""
        if len(self._spans) == 1:
            section = self._section(*self._spans[0], [])
            return (section._replace(budget=min(section.budget, max_tokens)),)
        sections: list[Section] = []
        for span in sorted(self._spans, key=self._tokens, reverse=True):
            sections.append(self._section(*span, sections))
        max_tokens = min(max_tokens, sum([section.budget for section in sections]))
        needs = [_needs(self._history, each.start, each.end) for each in sections]
        minimums = [each.words + _FRAME_TOKENS for each in needs]
        if sum(minimums) > max_tokens:
            minimums = [each.typed + _FRAME_TOKENS for each in needs]
        if sum(minimums) > max_tokens:
            minimums = [min(_NOTICE_TOKENS, max_tokens // len(sections))] * len(sections)

        wishes = [max(section.budget - minimum, 0) for section, minimum in zip(sections, minimums, strict=True)]
        free = max_tokens - sum(minimums)
        planned = [
            section._replace(budget=minimum + wish * free // max(sum(wishes), 1))
            for section, minimum, wish in zip(sections, minimums, wishes, strict=True)
        ]
        return tuple(sorted(planned))

    def _section(self, start: int, end: int, others: list[Section]) -> Section:
        """Return a section with the budget that it needs, within its share and what the `others` left of theirs."""
        tokens, needs = self._tokens((start, end)), _needs(self._history, start, end)
        answer = _open_answer(self._history, start, end)
        wanted = needs.all + _FRAME_TOKENS
        if answer is not None:
            wanted += self._history[answer].processed.message.tokens
        unused = self._share - sum([section.budget for section in others])
        if self._policy.has_fixed_limit:
            room = self._max_tokens
            wanted += needs.bulk  # Results are quoted in more detail than the average.
        elif others:  # The room that they saved pays for this one's heading.
            room = max(unused, int(_MAX_SHARE * tokens), _MIN_LATER_SECTION_TOKENS)
        else:
            room = min(max(unused, _MIN_FIRST_SECTION_TOKENS), tokens - _min_saving(self._history, start, end))
        if self._may_be_whole:
            wanted = max(wanted, needs.whole + _FRAME_TOKENS)
        if self._policy.summary.carry:  # The size of those matches is unknown.
            wanted = max(wanted, int(_MAX_SHARE * tokens))
        return Section(start, end, max(min(wanted, room, self._max_tokens), 0), answer)

    def _tokens(self, span: Span) -> int:
        """Return the tokens that the cut removes from a span."""
        tokens = growth(self._history, *span, "tokens")
        if self._held:
            tokens -= tokens_at(self._history, between(self._held, *span))
        return tokens

    def _total(self) -> SummaryBudget:
        return sum([_needs(self._history, *span) for span in self._spans], SummaryBudget())


def _open_answer(history: History, start: int, end: int) -> int | None:
    """Return the model's answer to which the user's latest request replies, if it is among these messages."""
    index = history[-1].last_user - 1
    while index >= start and history[index].original.role != "assistant" and not history[index].processed.calls:
        index -= 1
    is_an_answer = start <= index < end and history[index].original.role == "assistant"
    return index if is_an_answer and not history[index].processed.calling else None


def _needs(history: History, start: int, end: int) -> SummaryBudget:
    """Return the summary budget of the messages from `start` to `end`."""
    return totals_before(history, end).summary_budget - totals_before(history, start).summary_budget


def _min_saving(history: History, start: int, end: int, staying: int = 0) -> int:
    """Return the tokens by which a summary must be smaller than its messages to save, however they are counted."""
    return MESSAGE_OVERHEAD * ((growth(history, start, end, "messages") - staying) // 2 + 1)


def _max_summary_tokens(at: int, staying: tuple[int, ...], point: RequestPoint) -> int:
    inputs = point.inputs
    max_tokens = inputs.policy.summary.max_tokens
    if inputs.max_prompt_tokens is None:
        return max_tokens
    if point.history[at].original.links.documents:
        staying += (at,)
    taken = inputs.fixed_tokens + pinned_tokens(point, at) + tokens_at(point.history, staying)
    return min(max_tokens, max(inputs.max_prompt_tokens - taken, 0) // _WINDOW_DIVISOR)


def _gaps(sections: tuple[Section, ...], start: int, end: int) -> Iterator[Span]:
    """Yield the parts of a span before, between and after its sections. Some may be empty."""
    for section in [each for each in sections if start <= each.start < end]:
        yield start, section.start
        start = section.end
    yield start, end
