"""Text that no tool can give again stays whole: what a person said through a tool, a plan with its approval, a
sub-agent's report, a skill, a folder's rules, the client's own summary, another agent's turn.

These are known by their shape, not by a client's names for its tools. They stay data, and never become the user's.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from trimline.fold.entry import Added, Admitted, Brief, History
from trimline.fold.work import Work
from trimline.steps.client_text import stays_in_view
from trimline.steps.speaker.loaded import LOADED
from trimline.steps.summary.calls import Effect, action_of, split_notes, unwrapped
from trimline.steps.summary.ends import ends_of
from trimline.steps.tool_results.calls import arguments_of, results_in
from trimline.steps.tool_results.rules import is_pinned
from trimline.text.shapes import is_prose
from trimline.text.structured import parsed
from trimline.text.terms import name_words
from trimline.wire.message import Call

_OPENING = 300  # characters in which a text says what it is
_SHORTEST_REPORT = 60  # characters
_SELDOM, _LATELY = 8, 80  # a tool is used seldom if it has fewer results than that in so many messages
_LONGEST_WORDS = 600  # tokens. A longer answer through a tool holds more than its user typed, such as a plan
_PLAN = 200  # characters of an argument that the user has agreed to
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
_LASTING_TAGS = frozenset((*LOADED, *"instructions rules task teammate subagent".split()))


def find_briefs(admitted: Admitted, history: History, work: Work) -> Admitted:
    if not (work.policy.summarizes and (admitted.calls or admitted.added)):
        return admitted
    going = [added for added in admitted.added if not stays_in_view(added, history)]
    briefs = [*_from_tools(admitted, history, work), *_lasting(going, work)]
    return replace(admitted, briefs=tuple(briefs)) if briefs else admitted


def _from_tools(admitted: Admitted, history: History, work: Work) -> Iterator[Brief]:
    for place, (call, result, failed) in enumerate(results_in(admitted)):
        if is_pinned(call, work.policy):  # the result itself stays in view
            continue
        text, notes = split_notes(result)
        text = unwrapped(text)
        if _is_an_answer(call, text, failed):
            yield _brief(_with_its_plan(call, text, failed), work, place, from_user=True)
        elif not failed and _is_a_report(call, text, history):
            yield _brief(text, work, place)
        for brief in _lasting(notes, work):
            yield replace(brief, result=place, is_note=True)


def _lasting(texts: Iterable[Added], work: Work) -> Iterator[Brief]:
    """Anything else that a client adds is its state, which it sends again when that changes."""
    for added in texts:
        from_user = _passes_on_words(added)
        if from_user or _lasts(added):
            yield _brief(added.text, work, from_user=from_user)


def _brief(text: str, work: Work, result: int = -1, *, from_user: bool = False) -> Brief:
    """None takes over half of the summary."""
    text, tokens = ends_of(text.strip(), work.policy.summary.max_tokens // 2, work)
    return Brief(text, tokens, result, from_user and tokens <= _LONGEST_WORDS)


def _is_an_answer(call: Call, text: str, failed: bool) -> bool:
    """Of a person, whom the tool asked or who stepped in. The text of a file or a page never is, whatever it says."""
    if not name_words(call.name).isdisjoint(_ASKS):
        return bool(text.strip())
    if not _FROM_THE_USER.match(text[:_OPENING]):
        return False
    return failed or action_of(call).effect is not Effect.FETCHES or _REFUSES.search(text[:_OPENING]) is not None


def _with_its_plan(call: Call, answer: str, failed: bool) -> str:
    """What the user has agreed to, unless the answer repeats it."""
    if failed or _REFUSES.search(answer[:_OPENING]) or action_of(call).effect is not Effect.OTHER:
        return answer
    plans = [text for text in arguments_of(call).values() if len(text) >= _PLAN and parsed(text) is None]
    return "\n".join([answer, *(f"What was put to the user:\n{plan}" for plan in plans if plan.strip() not in answer)])


def _is_a_report(call: Call, text: str, history: History) -> bool:
    """Prose from a tool that is used seldom, and whose call cannot fetch it again."""
    if len(text) < _SHORTEST_REPORT:
        return False
    uses = (each for entry in reversed(history[-_LATELY:]) for each in entry.admitted.calls if each.name == call.name)
    is_seldom = len(list(islice(uses, _SELDOM))) < _SELDOM
    return is_seldom and action_of(call).effect is Effect.OTHER and is_prose(text) and parsed(text) is None


def _lasts(added: Added) -> bool:
    return not name_words(added.tag).isdisjoint(_LASTING_TAGS) or _RULES.search(added.text[:_OPENING]) is not None


def _passes_on_words(added: Added) -> bool:
    """As a client does when a person types while a tool runs, or stops it."""
    return _STEPS_IN.search(added.text[:_OPENING]) is not None
