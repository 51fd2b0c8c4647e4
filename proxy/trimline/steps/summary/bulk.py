"""Facts from tools and from the client. Bulk gets one line: the call, and how it came out. A brief stays whole.

Edits of one file share a line until a command runs, and calls that repeat do until something changes. So no line puts
a test before the fix that made it pass. Of the to-do lists only the latest counts.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice

import msgspec

from trimline.fold.entry import Admitted, Brief, History
from trimline.fold.work import Work
from trimline.steps import notices
from trimline.steps.summary import names
from trimline.steps.summary.calls import Action, Effect, action_of, split_notes, unwrapped
from trimline.steps.summary.ends import ends_of
from trimline.steps.summary.fact import Fact, Position, Tier, Voice
from trimline.steps.summary.outcomes import DONE, Outcome, data_outcome, text_outcome
from trimline.steps.summary.records import records
from trimline.steps.tool_results.calls import arguments_of, results_in
from trimline.steps.tool_results.rules import is_pinned
from trimline.text.spans import clip
from trimline.text.structured import data_in
from trimline.wire.message import Call

# Places in a message. What tools gave comes first, then what the client added, then what a person typed.
_RESULTS, _ADDED = -(10**9), -(10**6)
_PLACES = 1000  # for the facts of one result
_NOTES = 500  # among those, of the client's notes after it

_LONGEST_RESULT = 500_000  # characters that are read as data
_MOST_RECORDS, _MOST_TEXTS = 80, 3
_LONGEST_VALUE, _LONGEST_TEXT = 60, 500  # characters of a field in a record, and of one that gets its own line
_BOILERPLATE = 60  # characters of an outcome, from which it is not repeated
_LEAST_OF_A_BRIEF = 60  # tokens
_AS_ABOVE = "(the same text as above)"


class Detail(msgspec.Struct, frozen=True, gc=False):
    text: str
    tokens: int
    is_chief: bool  # the first row of data, or an unusual one


class Step(msgspec.Struct, frozen=True, gc=False):
    """One call with its result."""

    action: Action
    outcome: Outcome
    call_tokens: int
    outcome_tokens: int
    details: tuple[Detail, ...]


def steps_of(admitted: Admitted, work: Work) -> tuple[Step, ...]:
    return work.note(_read_steps, admitted) if admitted.steps else ()


def bulk_facts(history: History, indexes: Sequence[int], work: Work) -> list[Fact]:
    groups: dict[Hashable, list[tuple[Position, Step]]] = {}
    commands = changes = 0
    for index in indexes:
        admitted = history[index].admitted
        briefed = {brief.result for brief in admitted.briefs if not brief.is_note}
        for number, step in enumerate(steps_of(admitted, work)):
            if number not in briefed:
                key = _line_key(step, history[index].last_user, commands, changes)
                groups.setdefault(key, []).append(((index, _RESULTS + _PLACES * number), step))
            commands += step.action.effect is Effect.RUNS
            changes += step.action.changes
    facts: list[Fact] = []
    outcomes: set[Outcome] = set()
    for group in sorted(groups.values(), key=lambda group: group[-1][0]):
        facts += _line(group, outcomes, len(history), work)
    return facts


def bulk_in_full(history: History, indexes: Sequence[int], work: Work) -> list[Fact]:
    """Return a fact for each call with all its arguments and its whole result, and the client's lasting text."""
    facts = []
    for index in indexes:
        admitted = history[index].admitted
        results = [*admitted.message.served_calls(), *results_in(admitted)]
        for number, ((call, text, _), step) in enumerate(zip(results, steps_of(admitted, work), strict=True)):
            outcome = step.outcome
            if text.strip() and not is_pinned(call, work.policy):
                outcome = outcome._replace(text=text.strip())
            line = f"{call.name}({call.arguments}) {outcome}"
            facts.append(Fact(Voice.CALL, line, work.count(line), (index, _RESULTS + _PLACES * number), Tier.STEP))
        for number, brief in enumerate(admitted.briefs):
            if brief.result < 0:
                facts.append(_brief_fact(admitted, index, number, brief, brief.text, brief.tokens, work))
    return facts


def brief_facts(
    history: History, indexes: Sequence[int], earlier: str, room: int, allowance: int, work: Work
) -> list[Fact]:
    """Each text once: none that the `earlier` sections hold. If they are more than `room`, the longest give way."""
    latest: dict[str, tuple[int, int, Brief]] = {}
    for index in indexes:
        for number, brief in enumerate(history[index].admitted.briefs):
            key = f"{index} {number}" if brief.from_user else brief.text
            latest[key] = (index, number, brief)
    facts = []
    most = _level([brief.tokens for _, _, brief in latest.values() if not brief.from_user], room, allowance)
    for index, number, brief in latest.values():
        text, tokens = brief.text, brief.tokens
        if not brief.from_user and notices.quoted(text) in earlier:
            text, tokens = _AS_ABOVE, work.count(_AS_ABOVE)
        elif not brief.from_user and tokens > most:
            text, tokens = ends_of(text, most, work)
        facts.append(_brief_fact(history[index].admitted, index, number, brief, text, tokens, work))
    return facts


def _brief_fact(admitted: Admitted, index: int, number: int, brief: Brief, text: str, tokens: int, work: Work) -> Fact:
    tier = Tier.TYPED if brief.from_user else Tier.BRIEF
    if brief.result < 0:
        return Fact(Voice.CLIENT, text, tokens, (index, _ADDED + number), tier, index)
    place, step = _RESULTS + _PLACES * brief.result, steps_of(admitted, work)[brief.result]
    if brief.is_note:
        return Fact(Voice.CALL, f"after that result: {text}", tokens + 4, (index, place + _NOTES + number), tier, index)
    line = f"{step.action.shown} {step.outcome._replace(text=text)}"
    return Fact(Voice.CALL, line, step.call_tokens + tokens + 2, (index, place), tier, index)


def _level(sizes: list[int], room: int, allowance: int) -> int:
    """The most that each may take, so that all fit and the shorter ones stay whole. Then none takes over half."""
    if sum(sizes) <= room:
        return room
    for place, size in enumerate(sorted(sizes)):
        if size > (level := room // (len(sizes) - place)):
            return max(min(level, allowance // 2), _LEAST_OF_A_BRIEF)
        room -= size
    return room


def _line_key(step: Step, request: int, commands: int, changes: int) -> Hashable:
    """`commands` and `changes` count those before this step."""
    action, outcome = step.action, step.outcome
    if action.effect is Effect.PLANS:
        return Effect.PLANS
    if action.effect is Effect.EDITS and outcome.text == DONE:
        return request, commands, action.shown
    return request, changes, action.shown, outcome, step.details


def _line(group: list[tuple[Position, Step]], outcomes: set[Outcome], end: int, work: Work) -> Iterator[Fact]:
    """It stands where the last of its calls did. `outcomes` holds those that have been written."""
    position, step = group[-1]
    action, outcome, tokens = step.action, step.outcome, step.call_tokens + step.outcome_tokens
    times = f" ×{len(group)}" if len(group) > 1 and action.effect is not Effect.PLANS else ""
    if outcome in outcomes and len(outcome.text) >= _BOILERPLATE and not outcome.verdict:
        outcome = outcome._replace(text=f"as before ({clip(outcome.text, _BOILERPLATE // 2)})")
        tokens = step.call_tokens + work.count(str(outcome))
    outcomes.add(step.outcome)

    index, covers = position[0], tuple([each[0] for each, _ in group[:-1]])
    line = f"{action.shown}{times} {outcome}"
    yield Fact(Voice.CALL, line, tokens + len(times), position, _tier_of(step), index, covers=covers)
    for place, detail in enumerate(step.details, 1):
        tier, score = Tier.CHANGE if detail.is_chief else Tier.DETAIL, index - end * (place - 1) / _MOST_RECORDS
        at = (index, position[1] + place)
        yield Fact(Voice.UNDER_A_CALL, detail.text, detail.tokens, at, tier, score, needs=(position,))


def _tier_of(step: Step) -> Tier:
    if step.action.effect is Effect.PLANS:
        return Tier.BRIEF
    if step.action.changes:
        return Tier.CHANGE
    return Tier.FAILURE if step.outcome.verdict else Tier.STEP


def _read_steps(admitted: Admitted, work: Work) -> tuple[Step, ...]:
    work.spend(min(len(admitted.message.raw), _LONGEST_RESULT))
    steps = [_step(*served, work) for served in admitted.message.served_calls()]
    for number, (call, text, failed) in enumerate(results_in(admitted)):
        said = split_notes(text)[0]
        is_running = any(result.is_running for result in admitted.message.results[number : number + 1])
        said = said if said.strip() else admitted.message.in_words(number)
        steps.append(_step(call, said, failed, work, is_running=is_running))
    return tuple(steps)


def _step(call: Call, text: str, failed: bool, work: Work, *, is_running: bool = False) -> Step:
    action = action_of(call)
    data = data_in(text) if len(text) < _LONGEST_RESULT else None
    if data is None:
        text = unwrapped(text)
        outcome = text_outcome(text, action.effect, failed=failed)
        details = [(line, False) for line in _names(call, text, action, outcome) if line]
    else:
        outcome = data_outcome(data, failed=failed)
        rows = list(islice(records(data), _MOST_RECORDS))
        details = [(line, is_unusual or not place) for place, (line, is_unusual) in enumerate(rows)]
        texts = [item for item in data.values() if isinstance(item, str)] if isinstance(data, dict) else []
        details += [(clip(item, _LONGEST_TEXT), True) for item in texts if len(item) > _LONGEST_VALUE][:_MOST_TEXTS]
    if is_running:
        outcome = Outcome("still running" if outcome.text == DONE else outcome.text, "UNFINISHED")
    if is_pinned(call, work.policy):  # the result itself stays in view
        details = []
    counted = tuple([Detail(line, work.counter.count(line) + 1, is_chief) for line, is_chief in details])
    return Step(action, outcome, work.counter.count(action.shown), work.counter.count(str(outcome)), counted)


def _names(call: Call, result: str, action: Action, outcome: Outcome) -> Iterator[str]:
    line = f"{action.shown} {outcome}"
    if action.effect is Effect.FETCHES:
        yield names.defined_in(result)
    if action.effect is Effect.RUNS:
        script = "\n".join(arguments_of(call).values())
        yield names.defined_in(script)
        yield names.files_named_in(script, line)
    if action.effect in (Effect.SEARCHES, Effect.RUNS):
        yield names.files_in(result, line)
