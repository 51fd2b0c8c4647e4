"""Recognises the ways in which a tool's text says that something failed, or did not finish."""

import re

_EXIT_CODE = re.compile(r"(?:return[ _]?code|exit(?:ed with)?[ _]?(?:code|status))[^\w\n]{1,4}?(-?\d{1,3})\b", re.I)
_OPENS_WITH_ERROR = re.compile(
    r"\W{0,12}(?:\w{0,12}_){0,2}(?:error|exception|failed|failure|fatal|traceback|오류|실패|에러"
    r"|(?:the )?user (?:denied|declined|rejected|refused))",
    re.IGNORECASE,
)
_STATES_A_FAILURE = re.compile(
    r"^(?:E\s+)?[\w.]*(?:Error|Exception): |^\s*(?:ERROR|error|fatal|panic):|\bFAIL(?:ED)?\b|^not ok \d"
    r"|\b[1-9]\d* failed\b|\bERROR\b.{0,20}\bfailed$"
)
_MAY_STATE_A_FAILURE = re.compile("rror|Exception|ERROR|FAIL|fa[ti]|panic|not ok")  # This is much quicker to rule out.
_UNFINISHED = re.compile(
    r"\b(?:(?:was|been|operation|command) (?:\w+ )?(?:cancell?ed|interrupted|killed|terminated|aborted)|timed out"
    r"|time limit|still running|(?:running|launched|started) in (?:the )?background|status\W{1,3}(?:running|timeout))\b"
    r"|^(?:\^C|killed$|cancell?ed\b|(?:process|script) running\b)|취소되|시간 초과|실행 중",
    re.IGNORECASE,
)

# A line with one of these words, in lower case, may report a failure.
FAILURE_WORDS = re.compile(
    r"fail|error|fatal|panic|exception|traceback|assert|denied|refused|rejected|timed out|not ok|critical|[✗✘❌]"
    r"|roll(?:ed |ing )?back|실패|오류|에러|예외|거부"
    r"|失败|失敗|错误|錯誤|エラー|fehler|erreur|échec|fall[oó]|falh|ошибк"
)


def exit_code_in(text: str) -> int:
    """Return the first exit code that the text states, or 0 if it states none."""
    match = _EXIT_CODE.search(text)
    return int(match[1]) if match else 0


def opens_with_error(text: str) -> bool:
    return _OPENS_WITH_ERROR.match(text) is not None


def states_a_failure(line: str) -> bool:
    """Return whether a line reports a failure in one of the forms that compilers and test runners use."""
    return _MAY_STATE_A_FAILURE.search(line) is not None and _STATES_A_FAILURE.search(line) is not None


def is_unfinished(line: str) -> bool:
    """Return whether a line says that a command was stopped, or is still running."""
    return _UNFINISHED.search(line) is not None
