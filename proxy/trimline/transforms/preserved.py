"""Finds preserved text: text that no tool can give again. Clearing spares it, and a summary quotes it whole.

That is what a person said through a tool, a plan, a sub-agent's report, a skill, a task's description, people's
comments, and the client's own notes. These are known by their shape, and not by a client's names for its tools. In
doubt, a text is preserved.

A summary fences all of it as data, except what the client itself reports that a person typed.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.conversation.entry import ClientText, History, PreservedText, ProcessedMessage, Source, latest_first
from trimline.formats.message import Call
from trimline.text.search import name_words
from trimline.text.shapes import is_prose, is_writing
from trimline.text.structured import parsed, unwrapped
from trimline.text.terminal import without_wrapper
from trimline.transforms.client_text import kind_of, stays_in_view
from trimline.transforms.sentences import quoted_tokens
from trimline.transforms.speaker.tags import UNTAGGED_KINDS
from trimline.transforms.tool_results.calls import arguments_of, results_in
from trimline.transforms.tool_results.effects import CallDescription, Effect, describe_call, split_notes
from trimline.transforms.tool_results.rules import is_pinned
from trimline.transforms.tool_results.shorten import within_tokens
from trimline.transforms.tool_results.tables import untabulate

_LABEL_CHARS = 300  # A text says what it is within this much of its start.
_MIN_REPORT_CHARS = 60
_MIN_BRIEF_CHARS = 200  # An argument of this length, in sentences, is a plan or a sub-agent's brief.
_MAX_RECENT_WRITINGS = 8  # A tool that has lately given this many writings is a source to look things up in.
_RECENT_MESSAGES = 80
_RECENT_REQUESTS = 3
_MAX_TYPED_TOKENS = 600  # A longer answer through a tool holds more than its user typed, such as a plan.
_MAX_DATA_CHARS = 500_000
_MAX_OBJECTS = 200  # Only this many objects in data are looked at.

_ASKS = frozenset("ask question questions clarify clarification human elicit".split())
_PEOPLE = frozenset("user human".split())
_FROM_THE_USER = re.compile(
    r"\W*[^\n]{0,80}?(?:\buser\b(?: [\w'’]+){0,3} (?:said|says|sent|answer|repl|respon|wrote|chose|select|provid|want"
    r"|approv|accept|declin|reject|refus|denie|cancel)|\b(?:rejected|denied|declined) by (?:the )?user|사용자[가의] )",
    re.IGNORECASE,
)
_OPENS_WITH_THE_USER = re.compile(r"(?:error: )?(?:the )?user\b|사용자", re.IGNORECASE)
_STEPS_IN = re.compile(
    r"\buser (?:has )?(?:sent|said|wrote|typed|interrupted)\b|\b(?:interrupt|abort|cancell?)ed by (?:the )?user"
)
_REFUSES = re.compile(r"declin|reject|refus|denie|n't want|거[부절]", re.IGNORECASE)
_RULES = re.compile(r"(?i:contents|instructions|rules)\b.{0,200}(?:\b[A-Z]{4,}(?:\.local)?\.md|\.\w*rules)|\.md instr")
_LASTING_TAGS = frozenset((*UNTAGGED_KINDS, *"instructions rules task teammate subagent".split()))

# These words in a path, an address or a tool's name show that the document there directs the work.
_DIRECTIONS = frozenset(
    "plan plans skill skills task tasks todo spec specs issue issues ticket agents rules instructions".split()
)
_MARKDOWN_NAME = re.compile(r"(?<![\w-])[\w-]+(?=\.md\b)")
_DELEGATES = frozenset("agent subagent delegate".split())
_TEXT_KEYS = frozenset("body text description content message comment note".split())
_AUTHOR_KEYS = frozenset("author user from sender reviewer commenter creator".split())
_TITLE_KEYS = frozenset("title summary subject".split())


def find_preserved_text(processed: ProcessedMessage, history: History, context: StepContext) -> ProcessedMessage:
    policy = context.policy
    if not ((policy.summarizes or policy.clear_beyond) and (processed.calls or processed.added)):
        return processed
    found, writers = [], []
    for place, (call, result, failed) in enumerate(results_in(processed)):
        if is_pinned(call, policy):  # The result itself stays in view.
            continue
        text, notes = split_notes(result)
        text = without_wrapper(unwrapped(text))
        if _is_an_answer(call, text, failed):
            found += _answer(call, text, failed, place, context)
        elif not failed:
            action = describe_call(call)
            is_writing = _is_writing(text, call, action, history, context)
            writers += [call.name] * is_writing
            is_rare = is_writing and (_asks_for_directions(call, action) or not _is_routine(call, history))
            found += _from_a_tool(call, action, text, is_rare, place, context)
        found += _from_the_client(notes, context, place)
    found += _from_the_client([added for added in processed.added if not stays_in_view(added, history)], context)
    return replace(processed, preserved=tuple(found), writers=tuple(writers)) if found or writers else processed


def _preserve(
    text: str, source: Source, context: StepContext, result: int, *, from_user: bool = False
) -> PreservedText:
    """Return the text as preserved text, shortened if it would take over half of the summary."""
    text, max_tokens = text.strip(), context.policy.summary.max_tokens // 2
    tokens = quoted_tokens(text, context)
    if tokens > max_tokens and context.policy.summarizes:
        text, tokens = shortened_quotation(text, max_tokens, context)
    return PreservedText(text, tokens, source, result, from_user and tokens <= _MAX_TYPED_TOKENS)


def shortened_quotation(text: str, max_tokens: int, context: StepContext) -> tuple[str, int]:
    """Return a text that is shortened to about `max_tokens` with its indents, and its tokens as it is quoted."""
    context.spend(3 * len(text))
    tokens = context.count(text)
    shortened = context.shared(
        within_tokens, text, max_tokens * tokens // (tokens + text.count("\n") + 1), context.counter
    )
    return shortened, quoted_tokens(shortened, context)


# The client's notes


def _from_the_client(texts: Iterable[ClientText], context: StepContext, result: int = -1) -> Iterator[PreservedText]:
    """Yield the client's texts. One that only states how things stand gets its kind, as a later one replaces it."""
    for added in texts:
        label = added.text[:_LABEL_CHARS]
        # A client passes on a person's words when they type while a tool runs, or stop it.
        from_user = _STEPS_IN.search(label) is not None
        lasts = from_user or not name_words(added.tag).isdisjoint(_LASTING_TAGS) or _RULES.search(label)
        preserved = _preserve(added.text, Source.CLIENT, context, result, from_user=from_user)
        yield preserved if lasts else replace(preserved, kind=kind_of(added))


# A person's answers


def _is_an_answer(call: Call, text: str, failed: bool) -> bool:
    """Return whether a result is from a person who was asked or stepped in. A file's or a page's text never is."""
    if not name_words(call.name).isdisjoint(_ASKS):
        return bool(text.strip())
    label = text[:_LABEL_CHARS]
    names_the_user = "user" in label.casefold() or "사용자" in label  # This is much quicker than the pattern.
    if not (names_the_user and _FROM_THE_USER.match(label)):
        return False
    return failed or describe_call(call).effect is not Effect.FETCHES or _REFUSES.search(label) is not None


def _answer(call: Call, text: str, failed: bool, place: int, context: StepContext) -> list[PreservedText]:
    """Return a person's answer, with the plan that they agreed to unless the answer repeats it.

    Any tool could print "The user said". So the words count as typed only if the call asks a person, or if the client
    has flagged the call as refused.
    """
    label, words = text[:_LABEL_CHARS], name_words(call.name)
    is_reported = _OPENS_WITH_THE_USER.match(label) is not None
    refuses = failed or _REFUSES.search(label) is not None
    frame, typed = text, ""
    if words & _ASKS and (is_reported or words & _PEOPLE):
        frame, typed = "answered", text
    elif failed and is_reported and _REFUSES.search(label) and ":" in label[len("error:") :]:
        end = label.index(":", len("error:")) + 1
        frame, typed = text[:end], text[end:]

    found = [_preserve(frame, Source.RESULT, context, place, from_user=True)]
    if typed.strip():
        found.append(_preserve(typed, Source.PERSON, context, place, from_user=True))
    if not refuses and describe_call(call).effect is Effect.OTHER:
        plans = [plan for plan in _briefs_in(call) if plan.strip() not in text]
        found += [_preserve(plan, Source.ARGUMENT, context, place) for plan in plans]
    return found


# Plans, reports, tasks and comments


def _from_a_tool(
    call: Call, action: CallDescription, text: str, is_rare_writing: bool, place: int, context: StepContext
) -> list[PreservedText]:
    """Return a result that is a writing or that answers a brief. A brief that gets only a few words is a plan."""
    briefs = _briefs_in(call) if action.effect is Effect.OTHER else []
    if len(text) < _MIN_REPORT_CHARS:
        return [_preserve(plan, Source.ARGUMENT, context, place) for plan in briefs]
    return [_preserve(text, Source.RESULT, context, place)] if briefs or is_rare_writing else []


def _briefs_in(call: Call) -> list[str]:
    arguments = arguments_of(call).values() if len(call.arguments) >= _MIN_BRIEF_CHARS else ()
    return [text for text in arguments if len(text) >= _MIN_BRIEF_CHARS and is_writing(text) and parsed(text) is None]


def _is_writing(text: str, call: Call, action: CallDescription, history: History, context: StepContext) -> bool:
    """Return whether somebody wrote this result for the work in hand, as opposed to code, a log or a search's hits."""
    if not _MIN_REPORT_CHARS <= len(text) <= _MAX_DATA_CHARS or action.effect in (Effect.SEARCHES, Effect.EDITS):
        return False
    if action.effect is Effect.FETCHES and not _directs_the_work(action.subject, history):
        return False
    data = parsed(text)
    if data is not None:
        return _holds_writing(data, len(text), call)
    if _asks_for_directions(call, action) or (action.effect is Effect.OTHER and context.shared(is_prose, text)):
        return True
    return len(text) >= _MIN_BRIEF_CHARS and context.shared(is_writing, text)


def _asks_for_directions(call: Call, action: CallDescription) -> bool:
    """Return whether a call says that it gets a skill, a task, a report or the like, whatever that looks like."""
    if action.effect is Effect.FETCHES:
        return any(name_words(name) & _DIRECTIONS for name in _MARKDOWN_NAME.findall(action.subject[:_LABEL_CHARS]))
    words = name_words(" ".join([call.name, *arguments_of(call)]))
    return action.effect is Effect.OTHER and not words.isdisjoint(_DIRECTIONS | _DELEGATES)


def _directs_the_work(place: str, history: History) -> bool:
    """Return whether a file or a page has the name of a plan or the like, or the user has lately pointed to it."""
    if not name_words(place).isdisjoint(_DIRECTIONS):
        return True
    names = [word.rpartition("/")[2] for word in place.rstrip("/").split() if "." in word or "/" in word]
    requests = islice(latest_first(history, "last_user"), _RECENT_REQUESTS)
    typed = "\n".join([words for index in requests for words in history[index].processed.own_words])
    return any(name in typed for name in names if name)


def _holds_writing(data: Any, chars: int, call: Call) -> bool:
    """Return whether data is mostly one writing, is one task with its description, or holds people's comments.

    A text that only repeats the call's own does not count.
    """
    for depth, row in islice(_objects_in(data), _MAX_OBJECTS):
        keys = {word for key in row for word in name_words(str(key)[:_LABEL_CHARS])}
        for key, item in row.items():
            is_text = str(key).lower() in _TEXT_KEYS
            value = _plain_text(item) if is_text and isinstance(item, dict) else item
            if not isinstance(value, str) or " " not in value or value[:_MIN_REPORT_CHARS] in call.arguments:
                continue
            is_described = is_text and not depth and not keys.isdisjoint(_TITLE_KEYS)
            if is_described or (is_text and keys & _AUTHOR_KEYS) or (2 * len(value) > chars and is_writing(value)):
                return True
    return False


def _plain_text(rich_text: dict[str, Any]) -> str:
    """Return the words of a text that is written as a tree, as Jira does."""
    return "".join([str(node.get("text", "")) for _, node in islice(_objects_in(rich_text), _MAX_OBJECTS)])


def _objects_in(value: Any, lists: int = 0) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object in a value, with the number of lists around it."""
    if isinstance(value, dict):
        rows = untabulate(value) or ()  # `compact` may have written objects as a table.
        for row in rows.values() if isinstance(rows, dict) else rows:
            yield lists + 1, row
        yield lists, value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects_in(item, lists + isinstance(value, list))


def _is_routine(call: Call, history: History) -> bool:
    recent = history[-_RECENT_MESSAGES:]
    return sum([entry.processed.writers.count(call.name) for entry in recent]) >= _MAX_RECENT_WRITINGS
