"""Works out what a call did from the shape of its name and arguments, and how the summary shows it."""

import re
from enum import Enum, auto
from itertools import islice
from typing import Any, NamedTuple

from trimline.conversation.entry import ClientText
from trimline.formats.message import Call
from trimline.text import exact_json
from trimline.text.search import name_words
from trimline.text.spans import clip
from trimline.transforms import notices
from trimline.transforms.tool_results.calls import arguments_of

_MAX_COMMAND_CHARS = 200
_MAX_ARGUMENT_CHARS = 120
_MAX_ALL_ARGUMENTS_CHARS = 260
_MAX_TASKS = 40
_NOTES_SEARCH_CHARS = 30_000  # A client's notes are looked for in this much of a result's end.

_READS = frozenset("get search list find read open view browse lookup fetch query show grep glob check cat ls".split())
_SEARCHES = frozenset("search find lookup query grep glob pattern".split())
_CHANGES = frozenset("add apply create delete edit insert move patch remove replace save set update write".split())
_PLACES_TO_WORK = frozenset("cwd workdir directory".split())
_PROGRESS = ("status", "state", "done", "completed")
_LOCATOR = re.compile(r"\w+://\S+|(?:[~.]{0,2}/|[A-Za-z]:\\).*|[\w@.-]+[/\\]\S*|[\w.-]+\.[A-Za-z]\w{0,4}")
_CHECKBOX = re.compile(r"^[ \t]*(?:[-*] )?\[[ xX~-]\] .+", re.MULTILINE)
_WRITES = re.compile(
    r"sed -i|(?<![\d&=-])>>? ?(?!/dev)[\w./]|\bgit (?:add|commit|apply|checkout|push|stash|merge|rebase|reset)"
    r"|\b(?:rm|mv|cp|patch|install) |\.write|apply_patch"
)
_SHOWS_A_FILE = re.compile(
    r"\W*(?:\w*sh\W+l?c\W+)?(?:cd \S+ && )?(?:(?:cat|sed -n|head|tail|nl)\b[^|;&\n]*+(?:\| ?)?)+"
)
_HEREDOC = re.compile(
    r"(?<!<)<<-? ?['\"]?(\w{1,40})['\"]?([^\n]{0,200})\n.*?(?:^[ \t]*\1$\s*|\Z)", re.DOTALL | re.MULTILINE
)
_CLOSING_NOTE = re.compile(r"</([a-z]+[-_](?:reminder|details|message|notification))>\s*\Z")


class Effect(Enum):
    FETCHES = auto()  # It gets a file or a page, which it can get again.
    SEARCHES = auto()  # It searches or looks at something, which it can do again.
    EDITS = auto()  # It edits a file.
    RUNS = auto()  # It runs a command.
    PLANS = auto()  # It writes a to-do list.
    OTHER = auto()


class CallDescription(NamedTuple):
    shown: str  # This is the call as the summary writes it, with its short arguments.
    effect: Effect
    changes: bool  # The call may change something, so it is not safe to repeat.
    subject: str = ""  # This names the file or the page that it fetches.


def describe_call(call: Call) -> CallDescription:
    tool, words, arguments = clip(call.name, 64), name_words(call.name), arguments_of(call)
    if tasks := next(filter(None, map(_tasks, arguments.values())), ""):
        return CallDescription(f"{tool}({tasks})", Effect.PLANS, False)
    command = arguments.get("command") or arguments.get("cmd") or ""
    if not command and "\n" in arguments.get("", ""):  # Free text of several lines is a script.
        command = arguments[""]
    subject = next((value for key, value in arguments.items() if _locates(key, value)), "")
    if command and not subject:
        return _describe_command(tool, command)

    words |= name_words(command)  # An editor tool takes its verb as an argument.
    shown = f"{tool}({_short_arguments(arguments, subject)})"
    if not words.isdisjoint(_CHANGES) or (subject and words.isdisjoint(_READS) and _has_long_text(arguments)):
        if subject and "://" not in subject:
            return CallDescription(f"{tool}({subject})", Effect.EDITS, True)
        return CallDescription(shown, Effect.OTHER, True)
    if not words.union(arguments).isdisjoint(_SEARCHES) or not any(arguments.values()):
        return CallDescription(shown, Effect.SEARCHES, words.isdisjoint(_READS) and not arguments)
    return CallDescription(shown, Effect.FETCHES if subject else Effect.OTHER, words.isdisjoint(_READS), subject)


def split_notes(result: str) -> tuple[str, list[ClientText]]:
    """Return what the tool gave, and the tagged notes that the client put after it."""
    notes: list[ClientText] = []
    while closing := _CLOSING_NOTE.search(result[-60:]):
        if (start := result.rfind(f"<{closing[1]}>", max(len(result) - _NOTES_SEARCH_CHARS, 0))) <= 0:
            break
        notes.insert(0, ClientText(closing[1], result[start:].rstrip()))
        result = result[:start].rstrip()
    return result, notes


def _describe_command(tool: str, command: str) -> CallDescription:
    shown = f"{tool}({clip(_HEREDOC.sub(_without_its_text, command), _MAX_COMMAND_CHARS)})"
    changes = _WRITES.search(command) is not None
    only_shows = not changes and _SHOWS_A_FILE.fullmatch(command.strip()) is not None
    return (
        CallDescription(shown, Effect.FETCHES, False, command)
        if only_shows
        else CallDescription(shown, Effect.RUNS, changes)
    )


def _without_its_text(heredoc: re.Match[str]) -> str:
    return f"<<…{heredoc[2]} ; " if heredoc.end() < heredoc.endpos else f"<<…{heredoc[2]}"


def _locates(key: str, value: str) -> bool:
    """Return whether an argument names the file or the page that the call is about."""
    is_a_place = len(value) < 400 and "\n" not in value and _LOCATOR.fullmatch(value) is not None
    return is_a_place and key not in ("command", "cmd") and name_words(key).isdisjoint(_PLACES_TO_WORK)


def _has_long_text(arguments: dict[str, str]) -> bool:
    return any("\n" in value for value in arguments.values())


def _short_arguments(arguments: dict[str, str], subject: str) -> str:
    pairs = [(key, value if value == subject else clip(value, _MAX_ARGUMENT_CHARS)) for key, value in arguments.items()]
    shown = clip(", ".join(f"{key}={value}".lstrip("=") for key, value in islice(pairs, 20)), _MAX_ALL_ARGUMENTS_CHARS)
    return shown if subject in shown else f"{shown}, on {subject}"


def _tasks(argument: str) -> str:
    """Return the argument as one line if it is a to-do list: checkboxes, or objects with a status and some words."""
    items = []
    if len(argument) > 20_000:
        return ""
    if isinstance(rows := exact_json.container_in(argument) if argument[:1] == "[" else None, list):
        are_tasks = all(isinstance(row, dict) and row.keys() & _PROGRESS for row in rows)
        if are_tasks and any(" " in _wording(row) for row in rows):
            items = [f"[{next(row[key] for key in _PROGRESS if key in row)}] {_wording(row)}" for row in rows]
    elif 2 * len(boxes := _CHECKBOX.findall(argument)) > argument.count("\n"):
        items = boxes
    more = [notices.omitted(len(items) - _MAX_TASKS, "items")] if len(items) > _MAX_TASKS else []
    return "; ".join([*(clip(item, 200) for item in items[:_MAX_TASKS]), *more])


def _wording(task: dict[str, Any]) -> str:
    texts = [value for key, value in task.items() if isinstance(value, str) and key not in _PROGRESS]
    return next((text for text in texts if " " in text), max(texts, key=len, default=""))
