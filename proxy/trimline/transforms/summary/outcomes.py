"""Says in one line how a call came out.

A result is quoted as an excerpt. A file's or a page's text is never quoted: it goes stale, may have been written by
anyone, and can be fetched again.
"""

import re
from typing import Any, NamedTuple

from trimline.text import failures
from trimline.text.structured import Data
from trimline.text.terminal import without_wrapper
from trimline.text.tokens import TokenCounter
from trimline.transforms.tool_results.effects import Effect
from trimline.transforms.tool_results.excerpt import excerpt, size_of, tidied

DONE = "done"  # This stands for whatever a tool says to confirm an edit.
FAILED, UNFINISHED = "FAILED", "UNFINISHED"

_FAILURE_SCALE = 2  # A failure gets this many times as many tokens.
_MAX_READ_CHARS = 280  # Only this much of a line is searched for a verdict.
_EXIT_CODE_CHARS = 120  # An exit code stands within this much of a result's start, or in its last line.
_MAX_CONFIRMATION_CHARS = 1000
_MIN_FILE_CHARS = 60  # A shorter result is not a file's text.
_MIN_HITS_CHARS = 200  # Fewer hits of a search in files are quoted.
_MAX_ERROR_LINES = 12  # A failure to fetch something has no more lines than this.

_CONFIRMS = re.compile(
    r"\b(?:success\w*|updated|applied|created|written|wrote|edited|modified|replaced|saved|patched|ok|done)\b"
    r"|완료|성공|(?:수정|저장|생성)(?:되었|했)",
    re.IGNORECASE,
)
_NEGATES = re.compile(r"\b(?:no|not|nothing|never|cannot|but|since|pending|0|fail\w*)\b|n't|실패|않|못", re.IGNORECASE)
_ROW = re.compile(r"(?:\S{1,300}[:-])?\d+[:→\t-]")


class CallOutcome(NamedTuple):
    text: str
    verdict: str = ""  # This is FAILED, UNFINISHED or empty.

    def __str__(self) -> str:
        return f"{self.verdict}: {self.text}" if self.verdict else f"-> {self.text}"


def data_verdict(data: Data, *, failed: bool) -> str:
    fields = data if isinstance(data, dict) else {}
    if _has_stopped(fields):
        return UNFINISHED
    return FAILED if failed or _has_failed(fields) else ""


def text_outcome(result: str, effect: Effect, failed: bool, max_tokens: int, counter: TokenCounter) -> CallOutcome:
    text = without_wrapper(result)
    lines = [line[:_MAX_READ_CHARS].strip() for line in text.strip().split("\n")]
    is_a_file = effect is Effect.FETCHES and len(lines) > _MAX_ERROR_LINES  # It was fetched, whatever it says.
    code = failures.exit_code_in(text[:_EXIT_CODE_CHARS]) or failures.exit_code_in(lines[-1])
    size = size_of(text)

    verdict = ""
    if failed or (not is_a_file and (code or failures.opens_with_error(text))):
        verdict = FAILED
        max_tokens *= _FAILURE_SCALE
    elif _is_from_files(text, lines, effect):
        return CallOutcome(f"{size}, out of view")
    elif any(map(failures.is_unfinished, (*lines[:3], lines[-1]))):
        verdict = UNFINISHED
    elif effect in (Effect.EDITS, Effect.PLANS) and _says_done(tidied(text[:_MAX_CONFIRMATION_CHARS]).split("\n")):
        return CallOutcome(DONE)
    elif effect is Effect.RUNS and failures.states_a_failure(lines[-1]):
        verdict = FAILED

    quoted = excerpt(text, max_tokens, counter) if text.strip() else "no output"
    line = quoted.replace("\n…\n", " … ").replace("\n", " / ")
    return CallOutcome(f"{size}: {line}" if "…" in line else line, verdict)


def _says_done(lines: list[str]) -> bool:
    """Return whether the tool confirms an edit. Any other reply is quoted, since not every API flags a failure."""
    confirms = not lines[0] or (_CONFIRMS.search(lines[0]) and not _NEGATES.search(lines[0]))
    return bool(confirms) and not any(map(failures.states_a_failure, lines[:3]))


def _is_from_files(text: str, lines: list[str], effect: Effect) -> bool:
    """Return whether a result is a file's text, or the many lines of files that a search matched."""
    if effect is Effect.SEARCHES:
        return len(text) > _MIN_HITS_CHARS and 2 * sum([_ROW.match(line) is not None for line in lines]) > len(lines)
    return effect is Effect.FETCHES and len(text) > _MIN_FILE_CHARS


def _has_stopped(data: dict[str, Any]) -> bool:
    """Return whether a command was stopped. A status counts only beside output, as a cancelled order is just data."""
    is_output = not data.keys().isdisjoint(("stdout", "output"))
    has_stopped = is_output and data.get("status") in ("cancelled", "canceled", "running", "killed", "timeout")
    return has_stopped or data.get("interrupted") is True or data.get("timed_out") is True


def _has_failed(data: dict[str, Any]) -> bool:
    codes = [str(data[key]) for key in ("returncode", "exit_code", "exitCode") if data.get(key) is not None]
    refused = data.get("success") is False or data.get("ok") is False or data.get("status") in ("error", "failed")
    return bool(data.get("error") or data.get("errors") or refused or codes[:1] not in ([], ["0"]))
