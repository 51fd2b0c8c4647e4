"""How a call came out: what failed, a short result whole, a test run's verdict, or else the result's size."""

import re
from typing import Any, NamedTuple

from trimline.steps import notices
from trimline.steps.summary.records import counts
from trimline.text import exact_json
from trimline.text.spans import clip

_TAIL = 3000
_LONGEST_ERROR = 140
_EXIT_CODE = re.compile(r"(?:return|exit(?:ed with)?)[ _]?(?:code|status)\W{1,4}?(-?\d{1,3})\b", re.IGNORECASE)
_OPENS_WITH_ERROR = re.compile(
    r"\W{0,12}(?:\w{0,12}_){0,2}(?:error|exception|failed|failure|fatal|traceback|오류|실패|에러)", re.IGNORECASE
)
_ERROR_LINE = re.compile(r"Error\b|Exception\b|[Ee]rror:|FAILED|not found|No such|No module|denied")
_RAISED = re.compile(
    r"^(?:E\s+)?[\w.]*(?:Error|Exception): .*|^(?:(?:ERROR|error|fatal|panic):|(?:--- )?FAIL(?:ED)?:?) .*", re.MULTILINE
)
_UNDONE = re.compile(r"^.{0,200}\b(?:roll(?:ed |ing )?back|aborted|discarded|denied|refused|rejected)\b.*", re.M | re.I)
_VERDICT = re.compile(r"^(?:OK\b.{0,30}|FAILED \(.{0,40}|.{0,40}\b\d{1,5} (?:passed|failed).{0,60})$", re.MULTILINE)
_WRAPPER = re.compile(r"^</?\w{1,20}>|</\w{1,20}>$", re.MULTILINE)


class Outcome(NamedTuple):
    text: str
    failed: bool = False
    quoted: bool = False  # the text is the whole result

    def __str__(self) -> str:
        return f"FAILED: {self.text}" if self.failed else f"-> {self.text}"


def json_outcome(data: dict[str, Any] | list[Any]) -> Outcome:
    if failure := _json_failure(data) if isinstance(data, dict) else "":
        return Outcome(failure, failed=True)
    return Outcome((counts(data) or "a record") if data else exact_json.dumps(data))


def _json_failure(data: dict[str, Any]) -> str:
    if error := data.get("error") or data.get("errors"):
        error = error.get("message", error) if isinstance(error, dict) else error
        return clip(error if isinstance(error, str) else exact_json.dumps(error), _LONGEST_ERROR)
    codes = [str(data[key]) for key in ("returncode", "exit_code", "exitCode") if data.get(key) is not None]
    if codes and codes[0] != "0":
        return f"exit {clip(codes[0], 8)}"
    refused = data.get("success") is False or data.get("ok") is False or data.get("status") in ("error", "failed")
    return clip(str(data.get("message") or "refused"), _LONGEST_ERROR) if refused else ""


def text_outcome(text: str, longest: int, *, failed: bool, ran: bool, acted: bool) -> Outcome:
    """A result of up to `longest` characters is quoted. `ran` says that it is a program's output, and not a file.

    If the call `acted`, its last line is quoted too: a step can fail in any words and still exit 0.
    """
    code = _EXIT_CODE.search(text[:120]) or _EXIT_CODE.search(text[-40:])
    lines = text.strip().count("\n") + 1
    shown = text[:_TAIL] + text[_TAIL:][-_TAIL:]
    shown = _WRAPPER.sub("", re.sub(r"(?m)^\W{0,2}" + re.escape(code[0]) + r"\S{0,14}$", "", shown) if code else shown)
    shown = shown.strip()
    if failed or (code and code[1] != "0") or _OPENS_WITH_ERROR.match(text):
        errors = [line for line in shown[-_TAIL:].splitlines() if _ERROR_LINE.search(line)]
        cause = errors[-1] if errors else f"exit {code[1]} {shown.rpartition(chr(10))[2]}" if code else shown
        return Outcome(clip(cause, _LONGEST_ERROR), failed=True)
    if len(shown) <= longest:
        return Outcome(" / ".join(filter(None, map(str.strip, shown.splitlines()))) or "no output", quoted=True)
    size = notices.counted(lines, "lines") if lines > 1 else f"{len(text)} characters"
    telling = [*_RAISED.findall(shown[-_TAIL:])[-2:], *_VERDICT.findall(shown[-300:])[-1:]] if ran else []
    telling += _UNDONE.findall(shown)[-1:] if acted else []
    telling += [shown[-300:].rpartition("\n")[2]] if acted and lines > 1 and not telling else []
    quoted = " / ".join(clip(line.strip("= "), _LONGEST_ERROR) for line in dict.fromkeys(telling))
    return Outcome(f"{size}, among them: {quoted}" if quoted else size)
