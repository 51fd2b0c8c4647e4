"""Makes facts from tool use and from the client's text. Preserved text stays whole, and any other call gets one line.

The line shows the call and how it came out. Edits of one file share a line until a command runs, and calls that repeat
share one until something changes. So no line puts a test before the fix that made it pass. Only the latest to-do list
counts.
"""

import re
from collections.abc import Hashable, Sequence
from itertools import islice

import msgspec
from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.conversation.entry import History, PreservedText, ProcessedMessage, Source
from trimline.formats.message import Call
from trimline.text import exact_json, values
from trimline.text.notable import defined_in
from trimline.text.spans import clip
from trimline.text.structured import data_in, unwrapped
from trimline.transforms import notices
from trimline.transforms.client_text import kind_of
from trimline.transforms.preserved import shortened_quotation
from trimline.transforms.sentences import quoted_tokens
from trimline.transforms.summary.budget import DATA_RESULT_TOKENS, TEXT_RESULT_TOKENS
from trimline.transforms.summary.facts import Fact, Position, Tier, Voice
from trimline.transforms.summary.outcomes import DONE, UNFINISHED, CallOutcome, data_verdict, text_outcome
from trimline.transforms.tool_results.calls import arguments_of, results_in
from trimline.transforms.tool_results.clear import excerpt_tokens
from trimline.transforms.tool_results.effects import CallDescription, Effect, describe_call, split_notes
from trimline.transforms.tool_results.excerpt import excerpt, size_of
from trimline.transforms.tool_results.rules import is_pinned
from trimline.transforms.tool_results.shorten import equal_share
from trimline.transforms.tool_results.tables import tabulate

# These are places within a message. What tools gave comes first, then what the client added, then what a person typed.
_RESULTS, _ADDED = -(10**9), -(10**6)
_PLACES = 1000  # The facts of one result have this many places.
_AFTER_THE_LINE = 500  # Among those, the preserved texts that follow its line start here.

_MAX_DATA_CHARS = 500_000  # A longer result is not read as data.
_DATA_DIVISOR = 4  # One result takes at most a quarter of the summary.
_MAX_ARGUMENTS_CHARS = 8000  # Longer arguments are never quoted whole.
_MIN_BOILERPLATE_CHARS = 60  # An outcome of this length is not spelled out a second time.
_MIN_PRESERVED_TOKENS = 60
_AS_ABOVE = "(the same text as above)"

_MAX_READ_CHARS = 30_000  # Only this much of a text is searched for names.
_MAX_NAMES = 8
_OPENS_A_LINE = re.compile(r"^[ \t]*(?:File \")?(?:\./)?([\w@./-]{3,160})(?=[:\"]|[ \t\r]*$)", re.MULTILINE)


class Detail(msgspec.Struct, frozen=True, gc=False):
    """A line under a call, such as its data."""

    text: str
    tokens: int
    tier: Tier


class ToolStep(msgspec.Struct, frozen=True, gc=False):
    """A call with its result."""

    action: CallDescription
    outcome: CallOutcome
    call_tokens: int
    outcome_tokens: int
    details: tuple[Detail, ...]


def steps_of(processed: ProcessedMessage, context: StepContext) -> tuple[ToolStep, ...]:
    return context.memoize(_read_steps, processed) if processed.result_count else ()


def bulk_facts(history: History, indexes: Sequence[int], context: StepContext) -> list[Fact]:
    """Return the facts of the calls in these messages, except those whose results are preserved."""
    groups: dict[Hashable, list[tuple[Position, ToolStep]]] = {}
    commands = changes = 0
    for index in indexes:
        processed = history[index].processed
        if not processed.result_count:
            continue
        preserved_results = [preserved.result for preserved in processed.preserved if preserved.source is Source.RESULT]
        for number, step in enumerate(steps_of(processed, context)):
            if number not in preserved_results:
                key = _line_key(step, history[index].last_user, commands, changes)
                group = groups[key] = groups.pop(key, [])  # The groups stay in the order of their last steps.
                group.append(((index, _RESULTS + _PLACES * number), step))
            commands += step.action.effect is Effect.RUNS
            changes += step.action.changes
    facts: list[Fact] = []
    outcomes: set[CallOutcome] = set()
    for group in groups.values():
        facts += _line(group, outcomes, context)
    return facts


def bulk_in_full(history: History, indexes: Sequence[int], context: StepContext) -> list[Fact]:
    """Return a fact for each call with all its arguments and its whole result, and the client's lasting text."""
    facts = []
    for index in indexes:
        processed = history[index].processed
        results = [*processed.message.served_calls(), *results_in(processed)]
        for number, ((call, text, _), step) in enumerate(zip(results, steps_of(processed, context), strict=True)):
            outcome = step.outcome
            if text.strip() and not is_pinned(call, context.policy):
                outcome = outcome._replace(text=text.strip())
            line = f"{call.name}({call.arguments}) {outcome}"
            facts.append(Fact(Voice.CALL, line, context.count(line), (index, _RESULTS + _PLACES * number), Tier.STEP))
    of_messages = [each for each in _latest_preserved(history, indexes) if each[2].result < 0]
    return facts + [_preserved_fact(history, *each, context) for each in of_messages]


def preserved_facts(
    history: History, indexes: Sequence[int], earlier: str, room: int, budget: int, context: StepContext
) -> list[Fact]:
    """Return a fact for each preserved text. If together they exceed `room`, the longest are shortened.

    A text that the `earlier` sections hold is not quoted again.
    """
    latest = _latest_preserved(history, indexes)
    sizes = [preserved.tokens for _, _, preserved in latest if not (preserved.from_user or preserved.kind)]
    max_tokens = equal_share(sizes, room)
    if sum(sizes) > room:
        max_tokens = max(min(max_tokens, budget // 2), _MIN_PRESERVED_TOKENS)
    facts = []
    for index, number, preserved in latest:
        text, tokens = preserved.text, preserved.tokens
        if not preserved.from_user and notices.quoted(text) in earlier:
            text, tokens = _AS_ABOVE, context.count(_AS_ABOVE)
        elif not (preserved.from_user or preserved.kind) and tokens > max_tokens:
            text, tokens = shortened_quotation(text, max_tokens, context)
        quoted = replace(preserved, text=text, tokens=tokens)
        facts.append(_preserved_fact(history, index, number, quoted, context))
    return facts


def _latest_preserved(history: History, indexes: Sequence[int]) -> list[tuple[int, int, PreservedText]]:
    """Return each preserved text once, with its message and its number there. A note replaces those of its kind."""
    latest: dict[str, tuple[int, int, PreservedText]] = {}
    for index in indexes:
        for number, preserved in enumerate(history[index].processed.preserved):
            key = f"{index} {number}" if preserved.from_user else preserved.kind or preserved.text
            latest[key] = (index, number, preserved)
    for added in history[-1].processed.added:  # That message stays in view.
        latest.pop(kind_of(added), None)
    return list(latest.values())


def _preserved_fact(history: History, index: int, number: int, preserved: PreservedText, context: StepContext) -> Fact:
    text, tokens = preserved.text, preserved.tokens
    tier = Tier.TYPED if preserved.from_user else Tier.NOTE if preserved.kind else Tier.PRESERVED
    if preserved.result < 0:
        return Fact(Voice.CLIENT, text, tokens, (index, _ADDED + number), tier, index)

    processed = history[index].processed
    place = processed.message.served + preserved.result
    step, line = steps_of(processed, context)[place], (index, _RESULTS + _PLACES * place)
    after = (index, line[1] + _AFTER_THE_LINE + number)
    if preserved.source is Source.PERSON:
        speaker = f"user (through {processed.calls[preserved.result].name})"
        return Fact(Voice.RELAYED, text, tokens + context.count(speaker), after, tier, index, speaker, needs=(line,))
    if preserved.source is Source.ARGUMENT:
        return Fact(Voice.UNDER_A_CALL, f"in full: {text}", tokens + 3, after, tier, index, needs=(line,))
    if preserved.source is Source.CLIENT:
        return Fact(Voice.CALL, f"after that result: {text}", tokens + 4, after, tier, index)
    quoted = f"{step.action.shown} {step.outcome._replace(text=text)}"
    return Fact(Voice.CALL, quoted, step.call_tokens + tokens + 2, line, tier, index)


def _line_key(step: ToolStep, request: int, commands: int, changes: int) -> Hashable:
    """Return a key that is equal for steps which share a line. `commands` and `changes` count those before it."""
    action, outcome = step.action, step.outcome
    if action.effect is Effect.PLANS:
        return Effect.PLANS
    if action.effect is Effect.EDITS and outcome.text == DONE:
        return request, commands, action.shown
    return request, changes, action.shown, outcome, step.details


def _line(group: list[tuple[Position, ToolStep]], seen: set[CallOutcome], context: StepContext) -> list[Fact]:
    """Return the facts of a group of steps, at the last one's position. `seen` holds the outcomes so far."""
    *repeats, (position, step) = group
    action, outcome, tokens = step.action, step.outcome, step.call_tokens + step.outcome_tokens
    times = f" ×{len(group)}" if repeats and action.effect is not Effect.PLANS else ""
    if outcome in seen and len(outcome.text) >= _MIN_BOILERPLATE_CHARS and not outcome.verdict:
        outcome = CallOutcome(f"as before ({clip(outcome.text, _MIN_BOILERPLATE_CHARS // 2)})")
        tokens = step.call_tokens + context.count(str(outcome))
    seen.add(step.outcome)

    index = position[0]
    covers = tuple([each[0] for each, _ in repeats]) if repeats else ()
    line = f"{action.shown}{times} {outcome}"
    facts = [Fact(Voice.CALL, line, tokens + len(times), position, _tier_of(step), index, covers=covers)]
    for place, detail in enumerate(step.details, 1):
        at = (index, position[1] + place)
        facts.append(Fact(Voice.UNDER_A_CALL, detail.text, detail.tokens, at, detail.tier, index, needs=(position,)))
    return facts


def _tier_of(step: ToolStep) -> Tier:
    if step.action.effect is Effect.PLANS:
        return Tier.PRESERVED
    if step.action.changes:
        return Tier.CHANGE
    return Tier.FAILURE if step.outcome.verdict else Tier.STEP


def _read_steps(processed: ProcessedMessage, context: StepContext) -> tuple[ToolStep, ...]:
    context.spend(min(len(processed.message.raw), _MAX_DATA_CHARS))
    steps = [_step(*served, context) for served in processed.message.served_calls()]
    for number, (call, text, failed) in enumerate(results_in(processed)):
        said = split_notes(text)[0]
        is_running = any(result.is_running for result in processed.message.results[number : number + 1])
        said = said if said.strip() else processed.message.in_words(number)
        steps.append(_step(call, said, failed, context, is_running=is_running))
    return tuple(steps)


def _step(call: Call, text: str, failed: bool, context: StepContext, *, is_running: bool = False) -> ToolStep:
    action = describe_call(call)
    data = data_in(text) if len(text) < _MAX_DATA_CHARS else None
    if data is None:
        text = unwrapped(text)
        max_tokens = excerpt_tokens(call, text, TEXT_RESULT_TOKENS, context)
        outcome = context.shared(text_outcome, text, action.effect, failed, max_tokens, context.counter)
        details = [(line, Tier.DETAIL) for line in _names(call, text, action.effect, f"{action.shown} {outcome}")]
    else:
        max_tokens = min(DATA_RESULT_TOKENS, context.policy.summary.max_tokens // _DATA_DIVISOR)
        quoted = context.shared(excerpt, exact_json.dumps(tabulate(data)), max_tokens, context.counter)
        outcome, details = CallOutcome(quoted, data_verdict(data, failed=failed)), []
        if context.count(quoted) > TEXT_RESULT_TOKENS and not outcome.verdict:  # The call's line must fit without it.
            outcome, details = CallOutcome(size_of(data)), [(quoted, Tier.CHANGE)]
    if is_running:
        outcome = CallOutcome("still running" if outcome.text == DONE else outcome.text, UNFINISHED)
    if is_pinned(call, context.policy):  # The result itself stays in view.
        details = []
    if "…" in action.shown and action.effect is not Effect.PLANS and len(call.arguments) <= _MAX_ARGUMENTS_CHARS:
        arguments = "\n".join([f"{name}={value}".lstrip("=") for name, value in arguments_of(call).items()])
        details.append((f"in full: {arguments}", Tier.ARGUMENTS))
    counted = tuple([Detail(line, quoted_tokens(line, context) + 1, tier) for line, tier in details])
    return ToolStep(action, outcome, context.counter.count(action.shown), context.counter.count(str(outcome)), counted)


def _names(call: Call, result: str, effect: Effect, line: str) -> list[str]:
    """Return the names that a reader needs beyond the call's `line`: what code defines, and which files are involved.

    Files count anywhere in a script or a patch. In a result they must open a line, as in a listing or a traceback.
    """
    result = result[:_MAX_READ_CHARS]
    script = "\n".join(arguments_of(call).values())[:_MAX_READ_CHARS] if effect is Effect.RUNS else ""
    script = script.replace("\\n", "\n")  # A patch may stand in a string.
    code = result if effect is Effect.FETCHES else script
    listing = result if effect in (Effect.SEARCHES, Effect.RUNS) else ""
    defined = [each.split()[-1] for each in map(defined_in, code.splitlines()) if each]
    found = {
        "defines": [name for name in defined if not name.startswith("__")],
        "names the files": _files_among(values.identifiers(script), line),
        "files": _files_among(_OPENS_A_LINE.findall(listing), line),
    }
    return [_listed(label, names) for label, names in found.items() if names]


def _files_among(names: list[str], already: str) -> list[str]:
    return [name for name in names if values.is_path(name) and "." in name[-6:] and name not in already]


def _listed(label: str, names: list[str]) -> str:
    distinct = dict.fromkeys(names)
    more = f" and {len(distinct) - _MAX_NAMES} more" if len(distinct) > _MAX_NAMES else ""
    return f"{label}: {', '.join(islice(distinct, _MAX_NAMES))}{more}"
