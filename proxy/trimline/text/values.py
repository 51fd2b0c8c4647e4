"""The values in a text that a paraphrase loses: numbers, amounts, dates, names and identifiers."""

import re
import string

_NUMBER = re.compile(r"\d{1,40}(?:,\d{3}(?!\d)){0,12}(?:\.\d{1,40})?")
_MONEY = re.compile(
    r"[$€£¥₩] ?\d|\b(?:usd|eur|gbp|krw|jpy) ?\d|[\d십백천만억] ?(?:원|달러|유로|위안|엔|円|元|块|€)"
    r"|\d ?[만억](?![가-힣])|\d만(?:까지|으로)"
    r"|(?:\dk?|hundred|thousand|million|ty) ?(?:dollars?|bucks|euros?|pounds|won|yen|usd|eur|gbp|krw|grand|quid)\b",
    re.IGNORECASE,
)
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
_NAME = re.compile(
    r"(?<=[a-z,] )[A-Z][a-z]{1,30}|[가-힣]{2,4} ?(?:씨|님|팀장|과장|대리|부장|교수)|[\"“「][^\"”」]{2,40}[\"”」]"
)
_INTRODUCTION = re.compile(
    r"(?:[Mm]y|[Hh]is|[Hh]er|'s) name|\bI(?:['’]m| am) [A-Z]|[Tt]his is [A-Z]|\b(?:named|called) [A-Z]"
    r"|\bI (?:live|work)\b"
    r"|이름은|성함|라고 (?:합니다|해요|불러)|저는 [가-힣]{2,4}(?:입니다|이에요|예요)|我叫|と申します"
)
_IDENTIFIER_BYTES = bytes(
    byte if (chr(byte).isalnum() and byte < 128) or chr(byte) in "_./-@" else ord(" ") for byte in range(256)
)
_FILE_NAME = re.compile(
    r"[\w.-]{2,}\.(?:py|js|ts|tsx|go|rs|java|rb|cpp|md|txt|json|ya?ml|toml|cfg|ini|csv|sql|sh|html)"
)
_WORD_BYTES = frozenset(f"{string.ascii_letters}{string.digits}_".encode())
DIGIT = re.compile(r"\d")


def numbers(text: str) -> set[str]:
    """Every number, spelled so that 1,200.50 and 1200.5 are the same one."""
    found = set()
    for start in range(0, len(text), 50_000):
        for number in _NUMBER.findall(text, max(start - 100, 0), start + 50_000):
            plain = number.replace(",", "")
            found.add((plain.rstrip("0").rstrip(".") if "." in plain else plain).lstrip("0") or "0")
    return found


def has_money(text: str) -> bool:
    return _MONEY.search(text) is not None


def calendar_date(text: str) -> str:
    match = _DATE.search(text) if DIGIT.search(text) else None
    return match.group() if match else ""


def has_date(text: str) -> bool:
    return bool(calendar_date(text)) or _RELATIVE_DATE.search(text) is not None


def has_name(sentence: str) -> bool:
    return _NAME.search(sentence) is not None


def introduces(sentence: str) -> bool:
    """Whether the speaker says who they, or someone close to them, are."""
    return _INTRODUCTION.search(sentence) is not None


def identifiers(text: str) -> list[str]:
    """Paths, ids, amounts and names from code, once each and in order: words that must be repeated exactly."""
    found: dict[str, None] = {}
    data = text.encode("utf-8", "replace").replace(b"</", b" ").replace(b"://", b" ")
    for word in dict.fromkeys(data.translate(_IDENTIFIER_BYTES).split()):
        if not word.isalpha() and 2 < len(word) <= 160:
            value = word.decode().rstrip("./-@").removeprefix("./").lstrip("-@")
            value = value if is_path(value) and not value.startswith("...") else value.lstrip(".")
            if len(value.strip("_")) > 2 and ("_" in value or is_path(value) or DIGIT.search(value) or "@" in value):
                found[value] = None
    return list(found)


def is_path(value: str) -> bool:
    return "/" in value or ("." in value and _FILE_NAME.fullmatch(value) is not None)


def stands_in(value: str, text: str | bytearray) -> bool:
    """Whether `text`, which may be UTF-8, holds the value whole: 30 does not stand in 130."""
    data = text.encode("utf-8", "replace") if isinstance(text, str) else text
    wanted = value.encode("utf-8", "replace")
    start = data.find(wanted)
    while start >= 0:
        end = start + len(wanted)
        if not (start and data[start - 1] in _WORD_BYTES) and not (end < len(data) and data[end] in _WORD_BYTES):
            return True
        start = data.find(wanted, end)
    return False
