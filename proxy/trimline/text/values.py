"""Finds the values in a text that a paraphrase would lose: numbers, dates and identifiers."""

import re

_SLICE_CHARS = 50_000
_SLICE_OVERLAP_CHARS = 100
_MAX_IDENTIFIER_CHARS = 160

DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"\d{1,40}(?:,\d{3}(?!\d)){0,12}(?:\.\d{1,40})?")
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"(?=[\dADFJMNOS])(?:(?<!\w)(?:\d{{4}}[-/.] ?\d{{1,2}}[-/.] ?\d{{1,2}}|\d{{1,2}}/\d{{1,2}}/\d{{2,4}}"
    rf"|{_DAY} (?:of )?{_MONTH}\b(?:,? \d{{4}})?|{_MONTH}\.? {_DAY}\b(?:,? \d{{4}})?|{_MONTH},? \d{{4}})"
    r"|(?:\d{4}[년年] ?)?\d{1,2}[월月] ?\d{1,2}[일日])"
)
_RELATIVE_DATE = re.compile(
    r"\b(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|tomorrow|tonight|noon|midnight|eod|end of|next (?:week|month))\b"
    r"|[월화수목금토일]요일|내일|모레|다음 ?[주달]|이번 ?[주달]|[주월연]말",
    re.IGNORECASE,
)
_IDENTIFIER_BYTES = bytes(
    byte if (chr(byte).isalnum() and byte < 128) or chr(byte) in "_./-@" else ord(" ") for byte in range(256)
)
_FILE_NAME = re.compile(
    r"[\w.-]{2,}\.(?:py|js|ts|tsx|go|rs|java|rb|cpp|md|txt|json|ya?ml|toml|cfg|ini|csv|sql|sh|html)"
)


def numbers(text: str) -> set[str]:
    """Return every number in the text, spelled so that 1,200.50 and 1200.5 are the same."""
    found = set()
    for start in range(0, len(text), _SLICE_CHARS):
        for number in _NUMBER.findall(text, max(start - _SLICE_OVERLAP_CHARS, 0), start + _SLICE_CHARS):
            plain = number.replace(",", "")
            if "." in plain:
                plain = plain.rstrip("0").rstrip(".")
            found.add(plain.lstrip("0") or "0")
    return found


def calendar_date(text: str) -> str:
    """Return the first date in the text as it is written, or an empty string."""
    match = DIGIT.search(text) and _DATE.search(text)
    return match[0] if match else ""


def has_date(text: str) -> bool:
    return bool(calendar_date(text)) or _RELATIVE_DATE.search(text) is not None


def identifiers(text: str) -> list[str]:
    """Return the words that must be repeated exactly, once each and in order: paths, ids, amounts and names in code."""
    found: dict[str, None] = {}
    data = text.encode("utf-8", "replace").replace(b"</", b" ").replace(b"://", b" ")
    for word in dict.fromkeys(data.translate(_IDENTIFIER_BYTES).split()):
        if word.isalpha() or len(word) > _MAX_IDENTIFIER_CHARS:
            continue
        value = word.decode().rstrip("./-@").removeprefix("./").lstrip("-@")
        if value.startswith("...") or not is_path(value):
            value = value.lstrip(".")
        if len(value.strip("_")) > 2 and ("_" in value or is_path(value) or DIGIT.search(value) or "@" in value):
            found[value] = None
    return list(found)


def is_path(value: str) -> bool:
    return "/" in value or ("." in value and _FILE_NAME.fullmatch(value) is not None)
