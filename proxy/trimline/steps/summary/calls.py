"""Reads one tool call and its result: what was done, whether it failed, and the labelled values that it showed."""

import re
from itertools import islice
from typing import Any

import msgspec

from trimline.steps import notices
from trimline.steps.summary.outcomes import json_outcome, text_outcome
from trimline.steps.summary.records import records
from trimline.text import exact_json, values
from trimline.text.spans import clip
from trimline.text.structured import data_in
from trimline.text.terms import name_words
from trimline.wire.message import Call

_HEAD, _TAIL = 12_000, 3000  # characters of a long result or argument that are read
_MOST_RECORDS, _MOST_NAMES = 80, 120
# Characters of a result that is quoted whole. A file's text never is: it goes stale, and may be anyone's.
_SHORT_FILE, _SHORT_OUTPUT, _SHORT_PROSE, _ANSWER = 60, 160, 500, 2000
_MOST_TASKS = 40

_READS = frozenset(
    "get search list find read open view browse lookup fetch query show describe grep glob check cat ls".split()
)
_CHANGES = frozenset(
    "add apply book cancel create delete edit insert move remove replace save send set update write".split()
)
_ASKS = frozenset("ask question questions clarify clarification human elicit".split())
_PROGRESS = ("status", "state", "done", "completed")
_CHECKBOX = re.compile(r"^\s*(?:[-*] )?\[[ xX~-]\] .+", re.MULTILINE)
_WRITES = re.compile(
    r"sed -i|(?<![\d&=-])>>? ?(?!/dev)[\w./]|\bgit (?:commit|apply|checkout|push"
    r"|stash)|\b(?:rm|mv|patch|install) |\.write"
)
_ONLY_SHOWS = re.compile(
    r"\W*(?:cd \S+ && )?(?:cat|sed -n|head|tail|nl|ls|find|grep|rg|wc|pwd|tree|git (?:diff|log|show|status))\b"
)
_DEFINITION = re.compile(r"(?:def|class|function|func|fn) (\w{3,60})")
_LINE_NUMBER = re.compile(r"(?:^|[\s:])(\d{1,6})[:\t-]\s*(?:async )?$")
_CODE_LIKE = re.compile(r"[=(){}\[\]\t<>|]")
_LABELLED = re.compile(r"[A-Z][A-Za-z ]{2,30}: #?")
_TAG = re.compile(r"</?\w{1,20}>")


class Step(msgspec.Struct, frozen=True, gc=False):
    tool: str
    line: str
    matters: bool  # it changed something, or failed
    lasts: bool  # it holds a person's answer, or a finding in prose
    tasks: bool  # it wrote a to-do list
    subject: str  # the file that the call was about
    returned: tuple[str, ...]  # identifiers in a result short enough to stand in `line`
    used: tuple[str, ...]  # identifiers in the arguments
    seen: tuple[str, ...]  # paths and names in a plain-text result
    records: tuple[tuple[str, tuple[str, ...], bool], ...]  # labelled values, their identifiers, and if they stand out
    defined: dict[str, str]  # names, and the lines where they are defined


def _ends(text: str) -> str:
    if len(text) <= _HEAD + _TAIL:
        return text
    return text[:_HEAD].rpartition(" ")[0] + "\n" + text[-_TAIL:].partition(" ")[2]


def read_step(call: Call, text: str, failed: bool) -> Step:
    tool, words = clip(call.name, 64), name_words(call.name)
    parsed = exact_json.container_in(call.arguments)
    members = parsed if isinstance(parsed, dict) else {"": call.arguments}
    arguments = {key: _ends(item if isinstance(item, str) else exact_json.dumps(item)) for key, item in members.items()}
    used = values.identifiers("\n".join(islice(arguments.values(), 50)))[:_MOST_NAMES]
    files = [value for value in used if values.is_path(value) and "." in value[-6:]]
    command = arguments.get("command") or arguments.get("cmd")
    changes = bool(_WRITES.search(command)) if command else words.isdisjoint(_READS) or not words.isdisjoint(_CHANGES)
    tasks = next(filter(None, map(_tasks, members.values())), "")

    data = data_in(text) if len(text) < 500_000 else None
    is_answer, is_file = not words.isdisjoint(_ASKS), bool(files) and not (command or changes)
    found: list[tuple[str, bool]] = []
    if data is None or is_answer:
        longest = _ANSWER if is_answer else _SHORT_FILE if is_file else _SHORT_OUTPUT if command else _SHORT_PROSE
        acted = not _ONLY_SHOWS.match(command) if command else changes
        outcome = text_outcome(text, longest, failed=failed, ran=not is_file, acted=acted)
    else:
        outcome, found = json_outcome(data), list(islice(records(data), _MOST_RECORDS))
        outcome = outcome._replace(failed=outcome.failed or failed)
        texts = [item for item in data.values() if isinstance(item, str)] if isinstance(data, dict) else []
        found += [(clip(item, _SHORT_PROSE), changes) for item in texts if _SHORT_FILE < len(item) <= _SHORT_PROSE][:3]
        text = "\n".join(item for item in texts if len(item) > 200)
    text = _ends(text)
    names = values.identifiers(text)
    seen = [value for value in names if "_" in value or values.is_path(value) or (command and value[0].isalpha())]
    amounts = [value for value in names if "_" not in value and not values.is_path(value)]
    found += [] if outcome.quoted else [(amount, False) for amount in _amounts(amounts, text, bool(command))]
    defined = _definitions(text)
    line = f"{tool}({tasks or _shown(arguments, command, files)}) {outcome}"
    return Step(
        tool=tool,
        line=line,
        matters=changes or outcome.failed,
        lasts=is_answer or (outcome.quoted and not command and len(outcome.text) > _SHORT_FILE),
        tasks=bool(tasks),
        subject=files[0] if files else "",
        returned=tuple(values.identifiers(outcome.text)) if outcome.quoted else (),
        used=tuple(used),
        seen=tuple(dict.fromkeys([*defined, *seen[:_MOST_NAMES]])),
        records=tuple((text, tuple(values.identifiers(text)), odd) for text, odd in found if text not in line),
        defined=defined,
    )


def _shown(arguments: dict[str, str], command: str | None, files: list[str]) -> str:
    """With the files that it names, wherever among its arguments they stand."""
    if command:
        first, heredoc, _ = command.partition("<<")
        return f"{clip(first, 160)} <<…" if heredoc else clip(first, 160)
    shown = ", ".join(f"{key}={clip(item, 90)}".lstrip("=") for key, item in islice(arguments.items(), 20))
    shown = clip(shown, 260)
    return shown if not files or files[0] in shown else f"{shown}, on {files[0]}"


def _tasks(argument: Any) -> str:
    """A to-do list, known by its shape: checkboxes, or objects that each have a status and some words."""
    if isinstance(argument, str):
        items = _CHECKBOX.findall(argument) if len(argument) < 4000 else []
        items = items if 2 * len(items) > argument.count("\n") else []
    elif isinstance(argument, list) and all(isinstance(item, dict) and item.keys() & _PROGRESS for item in argument):
        items = [f"[{next(item[key] for key in _PROGRESS if key in item)}] {_wording(item)}" for item in argument]
        items = items if any(" " in _wording(item) for item in argument) else []
    else:
        items = []
    more = [notices.omitted(len(items) - _MOST_TASKS, "items")] if len(items) > _MOST_TASKS else []
    return "; ".join([*(clip(item, 200) for item in items[:_MOST_TASKS]), *more])


def _wording(item: dict[str, Any]) -> str:
    texts = [value for key, value in item.items() if isinstance(value, str) and key not in _PROGRESS]
    return next((text for text in texts if " " in text), max(texts, key=len, default=""))


def _definitions(text: str) -> dict[str, str]:
    defined = {}
    for match in islice(_DEFINITION.finditer(text), 40):
        line_start = text.rfind("\n", max(match.start() - 200, 0), match.start()) + 1
        if number := _LINE_NUMBER.search(text[max(line_start, match.start() - 60) : match.start()]):
            defined[match[1]] = number[1]
    return defined


def _amounts(found: list[str], text: str, from_shell: bool) -> list[str]:
    """Ids and amounts in prose, each with the few words around it that say what it is."""
    snippets: dict[str, None] = {}
    for value in [value for value in found if not (from_shell and value.isdigit())][:24]:
        start = text.find(value)
        before = text[max(start - 60, 0) : start].rpartition("\n")[2].rpartition(". ")[2]
        after = text[start + len(value) : start + len(value) + 30].partition("\n")[0].partition(". ")[0]
        if any(values.stands_in(value, snippet) for snippet in snippets) or _CODE_LIKE.search(
            _TAG.sub("", before + after)
        ):
            continue
        if from_shell and not (_LABELLED.fullmatch(before) or values.has_money(before[-2:] + value + after[:8])):
            continue  # most numbers in a shell's output belong to source code
        snippet = " ".join(before.split(" ")[-5:]) + value + " ".join(after.split(" ")[:2])
        snippets[_TAG.sub("", snippet).strip(" ,.")] = None
    return list(snippets)[: 4 if from_shell else 12]
