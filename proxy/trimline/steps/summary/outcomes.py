"""How a call came out, in one line: from both ends of its result, and any line between that tells of a failure.

A file's or a page's text is never quoted: it goes stale, may be anyone's, and can be fetched again.
"""

import re
from typing import Any, NamedTuple

from trimline.steps import notices
from trimline.steps.summary.calls import Effect
from trimline.steps.summary.records import counts
from trimline.text import exact_json
from trimline.text.spans import clip

DONE = "done"  # stands for whatever a tool says to confirm an edit
_READ = 3000  # characters at either end
_WHOLE, _END, _LINE = 200, 90, 140  # characters of a result that is quoted whole, of each end, and of one line
_OF_A_FAILURE = 2  # times as many
_TINY_FILE = 60  # characters, too few to be a file's text
_LONGEST_ERROR = 12  # lines of a failure to fetch something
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
_DOUBT = re.compile(r"\b(?:no|not|nothing|never|cannot|but|since|pending|0|fail\w*)\b|n't|실패|않|못", re.IGNORECASE)
_LAST_WORD = re.compile(r"\b[1-9]\d* failed\b|^(?:fatal|panic): |\bERROR\b.{0,20}\bfailed$")
_TELLS = re.compile(
    r"^(?:E\s+)?[\w.]*(?:Error|Exception): .*|^\s*(?:(?:ERROR|error|fatal|panic):|(?:--- )?FAIL(?:ED)?:?) .*"
    r"|^.{0,40}\b\d{1,5} (?:passed|failed).{0,60}$|^.{0,200}\b(?i:roll(?:ed |ing )?back|denied|refused|rejected)\b.*",
    re.MULTILINE,
)
_ROW = re.compile(r"(?:\S{1,300}[:-])?\d+[:→\t-]")
_WRAPPER = re.compile(r"^</?\w{1,20}>|</\w{1,20}>$|\x1b\[[\d;]*m", re.MULTILINE)
_RULER = re.compile(r"([=\-_*#])\1{3,}")
# A tool's word that something is in view is false once the cut has passed it.
_CLAIMS_A_VIEW = re.compile(
    r"[(\[—–-]?[^.()\n—]*(?:in your context|no need to (?:re-?)?read|read it back)[^.)\n]*[.)]*"
)


class Outcome(NamedTuple):
    text: str
    verdict: str = ""  # FAILED or UNFINISHED

    def __str__(self) -> str:
        return f"{self.verdict}: {self.text}" if self.verdict else f"-> {self.text}"


def data_outcome(data: dict[str, Any] | list[Any], *, failed: bool) -> Outcome:
    failure = _failure_in(data) if isinstance(data, dict) else ""
    text = failure or ((counts(data) or "a record") if data else exact_json.dumps(data))
    if isinstance(data, dict) and _is_unfinished(data):
        return Outcome(text, "UNFINISHED")
    return Outcome(text, "FAILED" if failure or failed else "")


def text_outcome(text: str, effect: Effect, *, failed: bool) -> Outcome:
    is_a_file = effect is Effect.FETCHES and text.count("\n") > _LONGEST_ERROR  # whatever that says, it was fetched
    code = None if is_a_file else _EXIT_CODE.search(text[:120]) or _EXIT_CODE.search(text[-40:])
    lines = _lines(text, code)
    if failed or (code and code[1] != "0") or (_OPENS_WITH_ERROR.match(text) and not is_a_file):
        return Outcome(_quoted(text, lines, _OF_A_FAILURE) if lines or not code else f"exit {code[1]}", "FAILED")
    if _is_from_files(text, lines, effect):
        return Outcome(f"{_size(text)}, out of view")
    if any(_UNFINISHED.search(line[: 2 * _LINE]) for line in (*lines[:3], *lines[-1:])):
        return Outcome(_quoted(text, lines, 1), "UNFINISHED")
    if effect in (Effect.EDITS, Effect.PLANS) and _says_done(lines):
        return Outcome(DONE)
    ends_in_failure = effect is Effect.RUNS and lines and _LAST_WORD.search(lines[-1][: 2 * _LINE])
    return Outcome(_quoted(text, lines, 1), "FAILED" if ends_in_failure else "")


def _says_done(lines: list[str]) -> bool:
    """Only the tool's own word for it counts. Any other reply is quoted, since not every API flags a failure."""
    if not lines:
        return True
    first = lines[0][: 2 * _LINE]
    return bool(_CONFIRMS.search(first) and not _DOUBT.search(first) and not _TELLS.search("\n".join(lines[:3])))


def _is_from_files(text: str, lines: list[str], effect: Effect) -> bool:
    """A file's text, or the many rows of files that a search matched."""
    if effect is Effect.SEARCHES:
        return len(text) > _WHOLE and 2 * sum([_ROW.match(line) is not None for line in lines]) > len(lines)
    return effect is Effect.FETCHES and len(text) > _TINY_FILE and bool(lines)


def _is_unfinished(data: dict[str, Any]) -> bool:
    """A status counts only beside a command's output. A cancelled order is a record like any other."""
    is_output = not data.keys().isdisjoint(("stdout", "output"))
    has_stopped = is_output and data.get("status") in ("cancelled", "canceled", "running", "killed", "timeout")
    return has_stopped or data.get("interrupted") is True or data.get("timed_out") is True


def _failure_in(data: dict[str, Any]) -> str:
    if error := data.get("error") or data.get("errors"):
        error = error.get("message", error) if isinstance(error, dict) else error
        return clip(error if isinstance(error, str) else exact_json.dumps(error), _LINE)
    codes = [str(data[key]) for key in ("returncode", "exit_code", "exitCode") if data.get(key) is not None]
    if codes and codes[0] != "0":
        return f"exit {clip(codes[0], 8)}"
    refused = data.get("success") is False or data.get("ok") is False or data.get("status") in ("error", "failed")
    return clip(str(data.get("message") or "refused"), _LINE) if refused else ""


def _lines(text: str, code: re.Match[str] | None) -> list[str]:
    """Those near its ends that say anything."""
    if len(text) > 2 * _READ:
        text = f"{text[:_READ]}\n{text[-_READ:].partition(' ')[2]}"
    if code:
        text = re.sub(rf"(?m)^\W{{0,2}}{re.escape(code[0])}\S{{0,14}}$", "", text)
    if "context" in text or "read" in text.lower():
        text = _CLAIMS_A_VIEW.sub("", text)
    return list(filter(None, (_RULER.sub("", line).strip() for line in _WRAPPER.sub("", text).splitlines())))


def _quoted(text: str, lines: list[str], scale: int) -> str:
    whole = " / ".join(lines)
    if len(whole) <= scale * _WHOLE:
        return whole or "no output"
    head = clip(whole, scale * _END)
    tail = whole[-scale * _END :]
    tail = tail.partition(" / ")[2] or tail.partition(" ")[2] or tail
    telling = [clip(line, _LINE) for line in dict.fromkeys(_TELLS.findall("\n".join(lines)))]
    between = [line for line in telling if line not in head and line not in tail][-scale - 1 :]
    return f"{_size(text)}: {head.removesuffix('…').rstrip()} … {' … '.join([*between, tail])}"


def _size(text: str) -> str:
    lines = text.strip().count("\n") + 1
    return notices.counted(lines, "lines") if lines > 1 else f"{len(text)} characters"
