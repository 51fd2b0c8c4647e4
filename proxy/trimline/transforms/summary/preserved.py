"""Finds preserved text: text that no tool can give again, and that the summary therefore quotes whole.

That is what a person said through a tool, a plan with its approval, a sub-agent's report, a skill, a folder's rules,
the client's own summary, or another agent's turn. These are known by their shape, and not by a client's names for its
tools. They stay fenced as data, and never become the user's own words.
"""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.conversation.entry import ClientText, History, PreservedText, ProcessedMessage
from trimline.formats.message import Call
from trimline.text.search import name_words
from trimline.text.shapes import is_prose
from trimline.text.structured import parsed
from trimline.transforms.client_text import stays_in_view
from trimline.transforms.speaker.tags import UNTAGGED_KINDS
from trimline.transforms.summary.calls import Effect, describe_call, split_notes, unwrapped
from trimline.transforms.summary.outcomes import shortened_to_ends
from trimline.transforms.tool_results.calls import arguments_of, results_in
from trimline.transforms.tool_results.rules import is_pinned

_LABEL_CHARS = 300  # A text says what it is within this much of its start.
_MIN_REPORT_CHARS = 60
_MAX_RECENT_USES = 8  # A tool with this many recent results is routine, and its results are not reports.
_RECENT_MESSAGES = 80
_MAX_TYPED_TOKENS = 600  # A longer answer through a tool holds more than its user typed, such as a plan.
_MIN_PLAN_CHARS = 200  # An argument of this length that the user agreed to is a plan.

_ASKS = frozenset("ask question questions clarify clarification human elicit".split())
_FROM_THE_USER = re.compile(
    r"\W*[^\n]{0,80}?(?:\buser\b(?: [\w'’]+){0,3} (?:said|says|sent|answer|repl|respon|wrote|chose|select|provid|want"
    r"|approv|accept|declin|reject|refus|denie|cancel)|\b(?:rejected|denied|declined) by (?:the )?user|사용자[가의] )",
    re.IGNORECASE,
)
_STEPS_IN = re.compile(
    r"\buser (?:has )?(?:sent|said|wrote|typed|interrupted)\b|\b(?:interrupt|abort|cancell?)ed by (?:the )?user"
)
_REFUSES = re.compile(r"declin|reject|refus|denie|n't want|거[부절]", re.IGNORECASE)
_RULES = re.compile(r"(?i:contents|instructions|rules)\b.{0,200}(?:\b[A-Z]{4,}(?:\.local)?\.md|\.\w*rules)|\.md instr")
_LASTING_TAGS = frozenset((*UNTAGGED_KINDS, *"instructions rules task teammate subagent".split()))


def find_preserved_text(processed: ProcessedMessage, history: History, context: StepContext) -> ProcessedMessage:
    if not (context.policy.summarizes and (processed.calls or processed.added)):
        return processed
    preserved = _from_tools(processed, history, context)
    if processed.added:
        preserved += _lasting([added for added in processed.added if not stays_in_view(added, history)], context)
    return replace(processed, preserved=tuple(preserved)) if preserved else processed


def _from_tools(processed: ProcessedMessage, history: History, context: StepContext) -> list[PreservedText]:
    found = []
    for place, (call, result, failed) in enumerate(results_in(processed)):
        if is_pinned(call, context.policy):  # The result itself stays in view.
            continue
        text, notes = split_notes(result)
        text = unwrapped(text)
        if _is_an_answer(call, text, failed):
            found.append(_preserve(_with_its_plan(call, text, failed), context, place, from_user=True))
        elif not failed and _is_a_report(call, text, history):
            found.append(_preserve(text, context, place))
        if notes:
            found += [replace(note, result=place, is_note=True) for note in _lasting(notes, context)]
    return found


def _lasting(texts: Iterable[ClientText], context: StepContext) -> Iterator[PreservedText]:
    """Yield the client's texts that last. Anything else is its state, which it sends again when that changes."""
    for tag, text in texts:
        # A client passes on a person's words when they type while a tool runs, or stop it.
        from_user = _STEPS_IN.search(text[:_LABEL_CHARS]) is not None
        if from_user or not name_words(tag).isdisjoint(_LASTING_TAGS) or _RULES.search(text[:_LABEL_CHARS]):
            yield _preserve(text, context, from_user=from_user)


def _preserve(text: str, context: StepContext, result: int = -1, *, from_user: bool = False) -> PreservedText:
    """Return the text as preserved text, shortened if it would take over half of the summary."""
    text, tokens = shortened_to_ends(text.strip(), context.policy.summary.max_tokens // 2, context)
    return PreservedText(text, tokens, result, from_user and tokens <= _MAX_TYPED_TOKENS)


def _is_an_answer(call: Call, text: str, failed: bool) -> bool:
    """Return whether a result is from a person who was asked or stepped in. A file's or a page's text never is."""
    if not name_words(call.name).isdisjoint(_ASKS):
        return bool(text.strip())
    label = text[:_LABEL_CHARS]
    names_the_user = "user" in label.casefold() or "사용자" in label  # This is much quicker than the pattern.
    if not (names_the_user and _FROM_THE_USER.match(label)):
        return False
    return failed or describe_call(call).effect is not Effect.FETCHES or _REFUSES.search(label) is not None


def _with_its_plan(call: Call, answer: str, failed: bool) -> str:
    """Return the user's answer with the plan that they agreed to, unless the answer repeats it."""
    if failed or _REFUSES.search(answer[:_LABEL_CHARS]) or describe_call(call).effect is not Effect.OTHER:
        return answer
    plans = [text for text in arguments_of(call).values() if len(text) >= _MIN_PLAN_CHARS and parsed(text) is None]
    return "\n".join([answer, *(f"What was put to the user:\n{plan}" for plan in plans if plan.strip() not in answer)])


def _is_a_report(call: Call, text: str, history: History) -> bool:
    """Return whether a result is prose from a tool that is seldom used, and whose call cannot fetch it again."""
    if len(text) < _MIN_REPORT_CHARS:
        return False
    uses = 0
    for entry in reversed(history[-_RECENT_MESSAGES:]):
        for earlier in entry.processed.calls:
            uses += earlier.name == call.name
        if uses >= _MAX_RECENT_USES:
            return False
    return describe_call(call).effect is Effect.OTHER and is_prose(text) and parsed(text) is None
