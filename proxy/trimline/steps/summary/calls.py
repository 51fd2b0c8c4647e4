"""Reads one tool call and its result: what was done, whether it failed, and the labelled values that it showed."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from trimline.steps import marks
from trimline.steps.tool_results.tables import untabulate
from trimline.text import exact_json, values
from trimline.text.spans import clip
from trimline.wire.message import Call

_HEAD, _TAIL = 12_000, 3000  # characters of a long result or argument that are read
_MOST_RECORDS, _MOST_FIELDS, _MOST_NAMES = 80, 14, 120
_LONGEST_VALUE = 60

_EXIT_CODE = re.compile(r"(?:return|exit)[ _]?(?:code|status)\W{1,4}?(-?\d{1,3})\b", re.IGNORECASE)
_OPENS_WITH_ERROR = re.compile(
    r"\W{0,12}(?:error|exception|failed|failure|fatal|traceback|오류|실패|에러)", re.IGNORECASE
)
_ERROR_LINE = re.compile(r"Error\b|Exception\b|[Ee]rror:|FAILED|not found|No such|denied")
_VERDICT = re.compile(r"^(?:OK\b.{0,30}|FAILED \(.{0,40}|=* ?\d{1,5} (?:passed|failed).{0,60})$", re.MULTILINE)
_READS = re.compile(
    r"get|search|list|find|read|view|look|fetch|query|show|think|calculat|grep|glob|check", re.IGNORECASE
)
_WRITES = re.compile(
    r"sed -i|(?<![\d&=-])>>? ?(?!/dev)[\w./]|\bgit (?:commit|apply|checkout|push"
    r"|stash)|\b(?:rm|mv|patch|install) |\.write"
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
    subject: str  # the file that the call was about
    returned: tuple[str, ...]  # identifiers in a result short enough to stand in `line`
    used: tuple[str, ...]  # identifiers in the arguments
    seen: tuple[str, ...]  # paths and names in a plain-text result
    records: tuple[tuple[str, tuple[str, ...]], ...]  # labelled values, each with its identifiers
    defined: dict[str, str]  # names, and the lines where they are defined

    @property
    def size(self) -> int:
        records = sum(200 + 4 * len(text) for text, _ in self.records)
        return 600 + 90 * (len(self.used) + len(self.seen) + len(self.defined)) + records


def _ends(text: str) -> str:
    if len(text) <= _HEAD + _TAIL:
        return text
    return text[:_HEAD].rpartition(" ")[0] + "\n" + text[-_TAIL:].partition(" ")[2]


def read_step(call: Call, text: str) -> Step:
    tool = clip(call.name, 64)
    parsed = exact_json.container_in(call.arguments)
    members = parsed if isinstance(parsed, dict) else {"": call.arguments}
    arguments = {key: _ends(item if isinstance(item, str) else exact_json.dumps(item)) for key, item in members.items()}
    written = "\n".join(islice(arguments.values(), 50))
    used = values.identifiers(written)[:_MOST_NAMES]
    command = arguments.get("command") or arguments.get("cmd")
    if command:
        first, heredoc, _ = command.partition("<<")
        shown = clip(first, 110) + (" <<…" if heredoc else "")
    else:
        shown = clip(
            ", ".join(f"{key}={clip(item, 90)}".lstrip("=") for key, item in islice(arguments.items(), 20)), 260
        )
    changes = bool(_WRITES.search(command)) if command else not _READS.search(tool)
    files = [value for value in used if values.is_path(value) and "." in value[-6:]]

    size = marks.counted(text.strip().count("\n") + 1, "lines") if "\n" in text.strip() else f"{len(text)} characters"
    seen: list[str] = []
    defined: dict[str, str] = {}
    data = exact_json.container_in(text) if len(text) < 500_000 else None
    if data is not None:
        failure, outcome = _json_failure(data), "" if data else text.strip()[:4]
        records = list(islice(_records(data, ""), _MOST_RECORDS))
        text = (
            "\n".join(item for item in data.values() if isinstance(item, str) and len(item) > 200)
            if isinstance(data, dict)
            else ""
        )
    else:
        failure, outcome = _text_outcome(_ends(text))
        records = []
    if text := _ends(text):
        found = values.identifiers(text)
        seen = [value for value in found if "_" in value or values.is_path(value)][:_MOST_NAMES]
        records += _amounts(
            [value for value in found if "_" not in value and not values.is_path(value)], text, bool(command)
        )
        defined = _definitions(text)
    ending = f" FAILED: {failure}" if failure else f" -> {outcome or size}"
    return Step(
        tool=tool,
        line=f"{tool}({shown}){ending}",
        matters=changes or bool(failure),
        subject=files[0] if files else "",
        returned=tuple(values.identifiers(outcome)),
        used=tuple(used),
        seen=tuple(dict.fromkeys([*defined, *seen])),
        records=tuple((record, tuple(values.identifiers(record))) for record in records if record not in ending),
        defined=defined,
    )


def _json_failure(data: dict[str, Any] | list[Any]) -> str:
    if not isinstance(data, dict):
        return ""
    if error := data.get("error") or data.get("errors"):
        error = error.get("message", error) if isinstance(error, dict) else error
        return clip(error if isinstance(error, str) else exact_json.dumps(error), 100)
    codes = [str(data[key]) for key in ("returncode", "exit_code", "exitCode") if data.get(key) is not None]
    if codes and codes[0] != "0":
        return f"exit {clip(codes[0], 8)}"
    refused = data.get("success") is False or data.get("ok") is False or data.get("status") in ("error", "failed")
    return clip(str(data.get("message") or "refused"), 100) if refused else ""


def _text_outcome(text: str) -> tuple[str, str]:
    """What failed, or else a result that is short enough to quote."""
    code = _EXIT_CODE.search(text[:60]) or _EXIT_CODE.search(text[-40:])
    if (code and code[1] != "0") or _OPENS_WITH_ERROR.match(text):
        errors = [line for line in text[-_TAIL:].splitlines() if _ERROR_LINE.search(line)]
        if errors or not code:
            return clip(errors[-1] if errors else text, 100), ""
        last_line = _TAG.sub("\n", text[code.end() :][-300:]).strip().rpartition("\n")[2]
        return f"exit {code[1]} {clip(last_line, 80)}".strip(), ""
    if verdicts := _VERDICT.findall(text[-300:]):
        return "", str(verdicts[-1]).strip("= ")
    return "", clip(text, _LONGEST_VALUE) if len(text) <= _LONGEST_VALUE and not code else ""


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


def _short(value: Any) -> str:
    """A scalar, or a list of them, as it is carried. Empty for anything else."""
    if isinstance(value, list):
        items = [] if any(isinstance(item, dict | list) for item in value[:20]) else list(map(_short, value[:20]))
        return f"[{', '.join(filter(None, items))}{', …' if len(value) > 20 else ''}]" if any(items) else ""
    if isinstance(value, dict) or value is None:
        return ""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if len(text) > _LONGEST_VALUE and (" " in text or len(text) > 2 * _LONGEST_VALUE):
        return ""
    return " ".join(text.split())


def _records(value: Any, path: str) -> Iterator[str]:
    """One line for each object: its short fields, with those of the plain objects inside it, each under its key."""
    if isinstance(value, dict) and (rows := untabulate(value)) is not None:
        value = rows
    if isinstance(value, list):
        if not path and (short := _short(value)):
            yield short
        for item in value[:_MOST_RECORDS]:
            if isinstance(item, dict | list):
                yield from _records(item, path)
        return
    fields, nested = [], []
    for name, item in islice(value.items(), 200):
        key = clip(name, 40)
        plain = isinstance(item, dict) and len(item) <= 6 and not any(isinstance(x, dict | list) for x in item.values())
        if plain and len(value) <= _MOST_FIELDS and not values.DIGIT.search(key):
            fields += [f"{key}.{clip(inner, 40)}={short}" for inner, x in item.items() if (short := _short(x))]
        elif short := _short(item):
            if key != "…":
                fields.append(f"{key}={short}")
        elif isinstance(item, dict | list):
            nested.append((f"{path}.{key}".lstrip(".")[-80:], item))
    for start in range(0, len(fields), _MOST_FIELDS):
        # A continued line repeats the first field, which is usually the row's identifier.
        repeated = fields[:1] if start else []
        line = ", ".join(repeated + fields[start : start + _MOST_FIELDS])
        yield f"{path}: {line}" if path else line
    for inner_path, item in nested:
        yield from _records(item, inner_path)
