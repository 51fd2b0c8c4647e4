"""Says in one line how a call came out, and lists the records in a JSON result.

A text result is quoted from both its ends, with any line between them that tells of a failure. A file's or a page's
text is never quoted: it goes stale, may have been written by anyone, and can be fetched again. A JSON result gets a
line for each object, and a list comes with its count.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from trimline.conversation.context import StepContext
from trimline.text import exact_json, values
from trimline.text.spans import break_before, clip
from trimline.transforms import notices
from trimline.transforms.sentences import quoted_tokens
from trimline.transforms.summary.calls import Effect
from trimline.transforms.tool_results.tables import untabulate

DONE = "done"  # This stands for whatever a tool says to confirm an edit.

_MAX_READ_CHARS = 3000  # Only this much is read at either end of a result.
_MAX_WHOLE_CHARS = 200  # A result up to this long is quoted whole.
_END_CHARS = 90  # This much is quoted from each end of a longer one.
_MAX_LINE_CHARS = 140
_FAILURE_SCALE = 2  # A failure gets this many times as much.
_MIN_FILE_CHARS = 60  # A shorter result is not a file's text.
_MAX_ERROR_LINES = 12  # A failure to fetch something has no more lines than this.

_MAX_ROWS = 80
_MAX_FIELDS = 14
_MAX_COUNTS = 3
_MAX_VALUE_CHARS = 60
_MAX_COMPARED_ROWS = 5000
_RARITY = 8  # A value is unusual if the others in its column are on average this many times as common.

_HEAD_SHARE = 0.7  # When a text is shortened to its ends, its start gets this share of the room.
_NOTICE_TOKENS = 16
_MAX_CHARS_PER_TOKEN = 10  # No text has more on average.

_HEADING = re.compile(r"^#{1,6} .{1,100}$", re.MULTILINE)
_EXIT_CODE = re.compile(r"(?:return[ _]?code|exit(?:ed with)?[ _]?(?:code|status))[^\w\n]{1,4}?(-?\d{1,3})\b", re.I)
_OPENS_WITH_ERROR = re.compile(
    r"\W{0,12}(?:\w{0,12}_){0,2}(?:error|exception|failed|failure|fatal|traceback|오류|실패|에러"
    r"|(?:the )?user (?:denied|declined|rejected|refused))",
    re.IGNORECASE,
)
_UNFINISHED = re.compile(
    r"\b(?:(?:was|been|operation|command) (?:\w+ )?(?:cancell?ed|interrupted|killed|terminated|aborted)|timed out"
    r"|time limit|still running|(?:running|launched|started) in (?:the )?background|status\W{1,3}(?:running|timeout))\b"
    r"|^(?:\^C|killed$|cancell?ed\b|process running\b)|취소되|시간 초과|실행 중",
    re.IGNORECASE,
)
_CONFIRMS = re.compile(
    r"\b(?:success\w*|updated|applied|created|written|wrote|edited|modified|replaced|saved|patched|ok|done)\b"
    r"|완료|성공|(?:수정|저장|생성)(?:되었|했)",
    re.IGNORECASE,
)
_NEGATES = re.compile(r"\b(?:no|not|nothing|never|cannot|but|since|pending|0|fail\w*)\b|n't|실패|않|못", re.IGNORECASE)
_LAST_WORD = re.compile(r"\b[1-9]\d* failed\b|^(?:fatal|panic): |\bERROR\b.{0,20}\bfailed$")
_TELLS = re.compile(
    r"^(?:E\s+)?[\w.]*(?:Error|Exception): .*|^\s*(?:(?:ERROR|error|fatal|panic):|(?:--- )?FAIL(?:ED)?:?) .*"
    r"|^.{0,40}\b\d{1,5} (?:passed|failed).{0,60}$|^.{0,200}\b(?i:roll(?:ed |ing )?back|denied|refused|rejected)\b.*",
    re.MULTILINE,
)
_FAILED_TEST = re.compile(r"\bFAIL(?:ED)?\b|^not ok \d")  # Test runners put this anywhere in a line.
_ROW = re.compile(r"(?:\S{1,300}[:-])?\d+[:→\t-]")
_WRAPPER = re.compile(r"^</?\w{1,20}>|</\w{1,20}>$|\x1b\[[\d;]*m", re.MULTILINE)
_RULER = re.compile(r"([=\-_*#])\1{3,}")
# A tool's word that something is in view is false once the cut has passed it.
_CLAIMS_A_VIEW = re.compile(
    r"[(\[—–-]?[^.()\n—]*(?:in your context|no need to (?:re-?)?read|read it back)[^.)\n]*[.)]*"
)


class CallOutcome(NamedTuple):
    text: str
    verdict: str = ""  # This is FAILED, UNFINISHED or empty.

    def __str__(self) -> str:
        return f"{self.verdict}: {self.text}" if self.verdict else f"-> {self.text}"


def data_outcome(data: dict[str, Any] | list[Any], *, failed: bool) -> CallOutcome:
    failure = _failure_in(data) if isinstance(data, dict) else ""
    text = failure or ((_row_counts(data) or "a record") if data else exact_json.dumps(data))
    if isinstance(data, dict) and _is_unfinished(data):
        return CallOutcome(text, "UNFINISHED")
    return CallOutcome(text, "FAILED" if failure or failed else "")


def text_outcome(text: str, effect: Effect, *, failed: bool) -> CallOutcome:
    is_a_file = effect is Effect.FETCHES and text.count("\n") > _MAX_ERROR_LINES  # It was fetched, whatever it says.
    code = None if is_a_file else _EXIT_CODE.search(text[:120]) or _EXIT_CODE.search(text[-40:])
    lines = _lines(text, code)
    if failed or (code and code[1] != "0") or (_OPENS_WITH_ERROR.match(text) and not is_a_file):
        return CallOutcome(_quoted(text, lines, _FAILURE_SCALE) if lines or not code else f"exit {code[1]}", "FAILED")
    if _is_from_files(text, lines, effect):
        return CallOutcome(f"{_size(text)}, out of view")
    if any(_UNFINISHED.search(line[: 2 * _MAX_LINE_CHARS]) for line in (*lines[:3], *lines[-1:])):
        return CallOutcome(_quoted(text, lines, 1), "UNFINISHED")
    if effect in (Effect.EDITS, Effect.PLANS) and _says_done(lines):
        return CallOutcome(DONE)
    ends_in_failure = effect is Effect.RUNS and lines and _LAST_WORD.search(lines[-1][: 2 * _MAX_LINE_CHARS])
    return CallOutcome(_quoted(text, lines, 1), "FAILED" if ends_in_failure else "")


def _says_done(lines: list[str]) -> bool:
    """Return whether the tool confirms an edit. Any other reply is quoted, since not every API flags a failure."""
    if not lines:
        return True
    first = lines[0][: 2 * _MAX_LINE_CHARS]
    return bool(_CONFIRMS.search(first) and not _NEGATES.search(first) and not _TELLS.search("\n".join(lines[:3])))


def _is_from_files(text: str, lines: list[str], effect: Effect) -> bool:
    """Return whether a result is a file's text, or the many lines of files that a search matched."""
    if effect is Effect.SEARCHES:
        return len(text) > _MAX_WHOLE_CHARS and 2 * sum([_ROW.match(line) is not None for line in lines]) > len(lines)
    return effect is Effect.FETCHES and len(text) > _MIN_FILE_CHARS and bool(lines)


def _is_unfinished(data: dict[str, Any]) -> bool:
    """Return whether a command was stopped. A status counts only beside output, as a cancelled order is just data."""
    is_output = not data.keys().isdisjoint(("stdout", "output"))
    has_stopped = is_output and data.get("status") in ("cancelled", "canceled", "running", "killed", "timeout")
    return has_stopped or data.get("interrupted") is True or data.get("timed_out") is True


def _failure_in(data: dict[str, Any]) -> str:
    if error := data.get("error") or data.get("errors"):
        error = error.get("message", error) if isinstance(error, dict) else error
        return clip(error if isinstance(error, str) else exact_json.dumps(error), _MAX_LINE_CHARS)
    codes = [str(data[key]) for key in ("returncode", "exit_code", "exitCode") if data.get(key) is not None]
    if codes and codes[0] != "0":
        return f"exit {clip(codes[0], 8)}"
    refused = data.get("success") is False or data.get("ok") is False or data.get("status") in ("error", "failed")
    return clip(str(data.get("message") or "refused"), _MAX_LINE_CHARS) if refused else ""


def _lines(text: str, code: re.Match[str] | None) -> list[str]:
    """Return the lines near the ends of a result that say anything."""
    if len(text) > 2 * _MAX_READ_CHARS:
        text = f"{text[:_MAX_READ_CHARS]}\n{text[-_MAX_READ_CHARS:].partition(' ')[2]}"
    if code:
        text = re.sub(rf"(?m)^\W{{0,2}}{re.escape(code[0])}\S{{0,14}}$", "", text)
    if "context" in text or "read" in text.lower():
        text = _CLAIMS_A_VIEW.sub("", text)
    return list(filter(None, (_RULER.sub("", line).strip() for line in _WRAPPER.sub("", text).splitlines())))


def _quoted(text: str, lines: list[str], scale: int) -> str:
    whole = " / ".join(lines)
    if len(whole) <= scale * _MAX_WHOLE_CHARS:
        return whole or "no output"
    head = clip(whole, scale * _END_CHARS)
    tail = whole[-scale * _END_CHARS :]
    tail = tail.partition(" / ")[2] or tail.partition(" ")[2] or tail
    found = [*_failed_tests(text), *_TELLS.findall("\n".join(lines))]
    telling = [clip(line, _MAX_LINE_CHARS) for line in dict.fromkeys(found)]
    between = [line for line in telling if line not in head and line not in tail][-scale - 1 :]
    return f"{_size(text)}: {head.removesuffix('…').rstrip()} … {' … '.join([*between, tail])}"


def _failed_tests(text: str) -> list[str]:
    """Return the lines that report a failed test, wherever they are. Without them, a long run would look green."""
    if "FAIL" not in text and "not ok" not in text:
        return []
    lines = (_WRAPPER.sub("", line[: 2 * _MAX_LINE_CHARS]).strip() for line in text.splitlines())
    return [_RULER.sub("", line).strip() for line in lines if _FAILED_TEST.search(line)]


def _size(text: str) -> str:
    lines = notices.original_count(text.strip().split("\n"), "lines")
    return notices.counted(lines, "lines") if lines > 1 else f"{len(text)} characters"


def records(value: Any, path: str = "") -> Iterator[tuple[str, bool]]:
    """Yield a line of each object's short fields, with those of plain objects inside it, and whether it is unusual."""
    value = _rows_or(value)
    if isinstance(value, list):
        if not path and (short := _short(value)):
            yield short, False
        unusual = _unusual(value)
        for index in list(dict.fromkeys([*unusual, *range(min(len(value), _MAX_ROWS))]))[:_MAX_ROWS]:
            if isinstance(value[index], dict | list):
                yield from ((line, index in unusual) for line, _ in records(value[index], path))
        return
    fields, nested = [], []
    for name, item in islice(value.items(), 200):
        key = clip(name, 40)
        plain = isinstance(item, dict) and len(item) <= 6 and not any(isinstance(x, dict | list) for x in item.values())
        if plain and len(value) <= _MAX_FIELDS and not values.DIGIT.search(key):
            fields += [f"{key}.{clip(inner, 40)}={short}" for inner, x in item.items() if (short := _short(x))]
        elif short := _short(item):
            fields += [] if key == "…" else [f"{key}={short}"]
        elif isinstance(item, dict | list):
            nested.append((f"{path}.{key}".lstrip(".")[-80:], item))
    for start in range(0, len(fields), _MAX_FIELDS):
        # A continued line repeats the first field, which is usually the row's identifier.
        line = ", ".join([*(fields[:1] if start else ()), *fields[start : start + _MAX_FIELDS]])
        yield f"{path}: {line}" if path else line, False
    for inner_path, item in nested:
        yield from records(item, inner_path)


def _row_counts(value: Any) -> str:
    """Return the lengths of the lists of rows, so that the few rows that a summary quotes are not taken for all."""
    found = sorted(islice(_lists(value, ""), 200), key=lambda each: -each[1])[:_MAX_COUNTS]
    return ", ".join(f"{notices.counted(count, 'rows')} in {path}".removesuffix(" in ") for path, count in found)


def _lists(value: Any, path: str) -> Iterator[tuple[str, int]]:
    rows = _rows_or(value)
    if isinstance(rows, list) or rows is not value:
        if len(rows) > 20 or not _short(rows):
            yield path, notices.original_count(rows, "rows")
    elif isinstance(value, dict):
        for key, item in islice(value.items(), 200):
            yield from _lists(item, f"{path}.{clip(key, 40)}".lstrip("."))


def _rows_or(value: Any) -> Any:
    rows = untabulate(value) if isinstance(value, dict) else None
    return value if rows is None else rows


def _unusual(items: list[Any]) -> list[int]:
    """Return the rows with a rare value in a column whose values mostly repeat, such as a status."""
    rows = {index: item for index, item in enumerate(items[:_MAX_COMPARED_ROWS]) if isinstance(item, dict)}
    rarity: Counter[int] = Counter()
    for key in list(dict.fromkeys(key for row in rows.values() for key in row))[:40] if len(rows) > 4 else ():
        cells = {index: _short(row.get(key)) or str(bool(row.get(key))) for index, row in rows.items()}
        spread = Counter(cells.values())
        if 1 < len(spread) <= max(len(rows) // 4, 2):
            usual = sum([count * count for count in spread.values()]) / len(rows)
            rarity.update({index: 1 for index, cell in cells.items() if spread[cell] <= max(usual / _RARITY, 1)})
    return [index for index, _ in rarity.most_common(_MAX_ROWS // 4)]


def _short(value: Any) -> str:
    """Return a scalar, or a list of scalars, as the summary writes it. Anything else gives an empty string."""
    if isinstance(value, list):
        items = [] if any(isinstance(item, dict | list) for item in value[:20]) else list(map(_short, value[:20]))
        return f"[{', '.join(filter(None, [*items, '…'] if len(value) > 20 else items))}]" if any(items) else ""
    if isinstance(value, dict) or value is None:
        return ""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if len(text) > _MAX_VALUE_CHARS and (" " in text or len(text) > 2 * _MAX_VALUE_CHARS):
        return ""
    return " ".join(text.split())


def shortened_to_ends(text: str, max_tokens: int, context: StepContext) -> tuple[str, int]:
    """Return the two ends of a text within `max_tokens` as quoted, and their tokens. The tail keeps its heading."""
    room = min(len(text), _MAX_CHARS_PER_TOKEN * max_tokens)
    while True:
        shortened = text if room == len(text) else _within(text, room)
        tokens = quoted_tokens(shortened, context)
        if tokens <= max_tokens or not room:
            return shortened, tokens
        room = int(room * max(max_tokens - _NOTICE_TOKENS, 0) / tokens * 0.95)


def _within(text: str, room: int) -> str:
    head = text[: break_before(text, 0, int(room * _HEAD_SHARE))]
    tail = text[len(text) - (room - len(head)) :]
    tail = tail.partition("\n")[2] or tail.partition(" ")[2]
    gone = text[len(head) : len(text) - len(tail)]
    heading = [] if tail.startswith("#") or not tail else [f"{each}\n…" for each in _HEADING.findall(gone)[-1:]]
    return "\n".join(filter(None, [head.rstrip(), notices.omitted(len(gone), "characters"), *heading, tail]))
