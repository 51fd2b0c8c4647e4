"""What a call did, by the shape of its name and its arguments, and how it is written in the log."""

import re
from enum import Enum, auto
from itertools import islice
from typing import Any, NamedTuple

from trimline.fold.entry import Added
from trimline.steps import notices
from trimline.steps.tool_results.calls import arguments_of
from trimline.text import exact_json
from trimline.text.spans import clip
from trimline.text.structured import parsed, text_parts
from trimline.text.terms import name_words
from trimline.wire.message import Call

_LONGEST_COMMAND, _LONGEST_ARGUMENT, _LONGEST_ARGUMENTS = 200, 120, 260  # characters
_MOST_TASKS = 40
_NOTES = 30_000  # characters at a result's end in which a client's notes are looked for

_READS = frozenset("get search list find read open view browse lookup fetch query show grep glob check cat ls".split())
_SEARCHES = frozenset("search find lookup query grep glob pattern".split())
_CHANGES = frozenset("add apply create delete edit insert move patch remove replace save set update write".split())
_PLACES_TO_WORK = frozenset("cwd workdir directory".split())
_PROGRESS = ("status", "state", "done", "completed")
_LOCATOR = re.compile(r"\w+://\S+|(?:[~.]{0,2}/|[A-Za-z]:\\).*|[\w@.-]+[/\\]\S*|[\w.-]+\.[A-Za-z]\w{0,4}")
_CHECKBOX = re.compile(r"^[ \t]*(?:[-*] )?\[[ xX~-]\] .+", re.MULTILINE)
_WRITES = re.compile(
    r"sed -i|(?<![\d&=-])>>? ?(?!/dev)[\w./]|\bgit (?:add|commit|apply|checkout|push|stash|merge|rebase|reset)"
    r"|\b(?:rm|mv|cp|patch|install) |\.write"
)
_SHOWS_A_FILE = re.compile(r"\W*(?:cd \S+ && )?(?:(?:cat|sed -n|head|tail|nl)\b[^|;&\n]*+(?:\| ?)?)+")
_HEREDOC = re.compile(
    r"(?<!<)<<-? ?['\"]?(\w{1,40})['\"]?([^\n]{0,200})\n.*?(?:^[ \t]*\1$\s*|\Z)", re.DOTALL | re.MULTILINE
)
_CLOSING_NOTE = re.compile(r"</([a-z]+[-_](?:reminder|details|message|notification))>\s*\Z")


class Effect(Enum):
    FETCHES = auto()  # a file or a page, which it can fetch again
    SEARCHES = auto()  # or looks at something, which it can do again
    EDITS = auto()  # a file
    RUNS = auto()  # a command
    PLANS = auto()  # it writes a to-do list
    OTHER = auto()


class Action(NamedTuple):
    shown: str  # the call, with its short arguments
    effect: Effect
    changes: bool


def action_of(call: Call) -> Action:
    tool, words, arguments = clip(call.name, 64), name_words(call.name), arguments_of(call)
    if tasks := next(filter(None, map(_tasks, arguments.values())), ""):
        return Action(f"{tool}({tasks})", Effect.PLANS, False)
    command = arguments.get("command") or arguments.get("cmd") or ""
    subject = next((value for key, value in arguments.items() if _locates(key, value)), "")
    if command and not subject:
        return _of_a_command(tool, command)

    words |= name_words(command)  # an editor tool takes its verb as an argument
    shown = f"{tool}({_short_arguments(arguments, subject)})"
    if not words.isdisjoint(_CHANGES) or (subject and words.isdisjoint(_READS) and _has_long_text(arguments)):
        if subject and "://" not in subject:
            return Action(f"{tool}({subject})", Effect.EDITS, True)
        return Action(shown, Effect.OTHER, True)
    if not words.union(arguments).isdisjoint(_SEARCHES) or not any(arguments.values()):
        return Action(shown, Effect.SEARCHES, words.isdisjoint(_READS) and not arguments)
    return Action(shown, Effect.FETCHES if subject else Effect.OTHER, words.isdisjoint(_READS))


def split_notes(result: str) -> tuple[str, list[Added]]:
    """What the tool gave, and the tagged notes that the client put after it."""
    notes: list[Added] = []
    while closing := _CLOSING_NOTE.search(result[-60:]):
        if (start := result.rfind(f"<{closing[1]}>", max(len(result) - _NOTES, 0))) <= 0:
            break
        notes.insert(0, Added(closing[1], result[start:].rstrip()))
        result = result[:start].rstrip()
    return result, notes


def unwrapped(result: str) -> str:
    """The text in MCP's envelope, if it is in one."""
    parts = text_parts(parsed(result)) if '"text"' in result[:200] else []
    return "\n".join(part["text"] for part in parts) if parts else result


def _of_a_command(tool: str, command: str) -> Action:
    shown = f"{tool}({clip(_HEREDOC.sub(_without_its_text, command), _LONGEST_COMMAND)})"
    changes = _WRITES.search(command) is not None
    only_shows = not changes and _SHOWS_A_FILE.fullmatch(command.strip()) is not None
    return Action(shown, Effect.FETCHES if only_shows else Effect.RUNS, changes)


def _without_its_text(heredoc: re.Match[str]) -> str:
    return f"<<…{heredoc[2]} ; " if heredoc.end() < heredoc.endpos else f"<<…{heredoc[2]}"


def _locates(key: str, value: str) -> bool:
    is_a_place = len(value) < 400 and "\n" not in value and _LOCATOR.fullmatch(value) is not None
    return is_a_place and key not in ("command", "cmd") and name_words(key).isdisjoint(_PLACES_TO_WORK)


def _has_long_text(arguments: dict[str, str]) -> bool:
    return any("\n" in value for value in arguments.values())


def _short_arguments(arguments: dict[str, str], subject: str) -> str:
    pairs = [(key, value if value == subject else clip(value, _LONGEST_ARGUMENT)) for key, value in arguments.items()]
    shown = clip(", ".join(f"{key}={value}".lstrip("=") for key, value in islice(pairs, 20)), _LONGEST_ARGUMENTS)
    return shown if subject in shown else f"{shown}, on {subject}"


def _tasks(argument: str) -> str:
    """A to-do list, known by its shape: checkboxes, or objects that each have a status and some words."""
    items = []
    if len(argument) > 20_000:
        return ""
    if isinstance(rows := exact_json.container_in(argument) if argument[:1] == "[" else None, list):
        are_tasks = all(isinstance(row, dict) and row.keys() & _PROGRESS for row in rows)
        if are_tasks and any(" " in _wording(row) for row in rows):
            items = [f"[{next(row[key] for key in _PROGRESS if key in row)}] {_wording(row)}" for row in rows]
    elif 2 * len(boxes := _CHECKBOX.findall(argument)) > argument.count("\n"):
        items = boxes
    more = [notices.omitted(len(items) - _MOST_TASKS, "items")] if len(items) > _MOST_TASKS else []
    return "; ".join([*(clip(item, 200) for item in items[:_MOST_TASKS]), *more])


def _wording(task: dict[str, Any]) -> str:
    texts = [value for key, value in task.items() if isinstance(value, str) and key not in _PROGRESS]
    return next((text for text in texts if " " in text), max(texts, key=len, default=""))
