"""The kinds of value that a setting can hold. Each knows how it is read from text, and its JSON Schema."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

_UP_TO = re.compile(r"\sup\s+to\s", re.IGNORECASE)
_AUTO_ABOVE = re.compile(r"auto\s+(?:above\s+)?(.*)", re.IGNORECASE)
_QUANTITY = re.compile(r"(\d{1,3}(?:[,_ ]\d{3})+|\d{1,15})(\.\d{1,9})?\s*(k(?![bi]))?\s*([a-z%]*)")

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "second": 1, "seconds": 1, "m": 60, "min": 60, "minutes": 60}
_MINUTES = {"m": 1, "min": 1, "minutes": 1, "h": 60, "hour": 60, "hours": 60}
_LONG_SECONDS = {"s": 1} | {unit: 60 * minutes for unit, minutes in _MINUTES.items()}
_LONG_SECONDS |= dict.fromkeys(("d", "day", "days"), 24 * 3600)
_BYTES = {"": 1, "b": 1, "kb": 2**10, "kib": 2**10, "mb": 2**20, "mib": 2**20, "gb": 2**30, "gib": 2**30}


@dataclass(frozen=True)
class Scalar:
    parse: Callable[[str], Any]  # It raises ValueError with what was expected.
    schema: dict[str, Any]
    secret: bool = False  # The value is never quoted in an error.


@dataclass(frozen=True)
class ListOf:
    item: "Kind"
    bare: bool = False  # A single item is shown without the list.


@dataclass(frozen=True)
class MapOf:
    value: "Kind"


@dataclass(frozen=True)
class Group:
    """A mapping whose keys are the settings of a dataclass."""

    cls: type
    shorthand: str | None = None  # the key that a bare value stands for

    @property
    def settings(self) -> dict[str, dataclasses.Field[Any]]:
        return {field.name: field for field in dataclasses.fields(self.cls) if field.metadata}


@dataclass(frozen=True)
class NameOr:
    """The name of a group that is defined elsewhere, or the group itself."""

    group: Group


@dataclass(frozen=True)
class AnyJson:
    """A value that is passed on to a provider as it is."""


Kind = Scalar | ListOf | MapOf | Group | NameOr | AnyJson


def setting(kind: Kind, doc: str, default: Any = None) -> Any:
    """Declare a dataclass field as a key of the YAML file. `doc` is shown in editors."""
    metadata = {"kind": kind, "doc": doc}
    if isinstance(kind, MapOf):
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


class Amount(NamedTuple):
    size: float
    unit: str  # messages, turns, steps, tokens or %, or else a word such as auto
    max_tokens: int = 0  # the N of "up to N tokens", or 0 if there is no such cap

    @property
    def is_auto(self) -> bool:
        """True for `auto`, and for `auto above N tokens`, whose `size` is N."""
        return self.unit == "auto"

    def __str__(self) -> str:
        if self.max_tokens:
            return f"{self._replace(max_tokens=0)} up to {self.max_tokens} tokens"
        if not self.size:
            return self.unit
        if self.is_auto:
            return f"auto above {self.size} tokens"
        count = f"{self.size:.10g}"
        unit = self.unit.removesuffix("s") if self.size == 1 else self.unit
        return f"{count}%" if unit == "%" else f"{count} {unit}"


AUTO, OFF = Amount(0, "auto"), Amount(0, "off")


def _quantity(text: str) -> tuple[float, str]:
    """Split text such as "4k tokens" into its number and its unit. The unit is "?" if it cannot be read."""
    match = _QUANTITY.fullmatch(" ".join(text.lower().split()))
    if not match:
        return 0, "?"
    digits, fraction, thousands, unit = match.groups("")
    number = float(re.sub(r"\D", "", digits) + fraction)
    return number * 1000 if thousands else number, unit


def _quantity_schema(*examples: str) -> dict[str, Any]:
    return {"type": ["number", "string"], "pattern": r"^\s*\d|\$\{", "examples": list(examples)}


def amount(*examples: str, bare: str | None, words: tuple[Amount, ...] = ()) -> Scalar:
    """Return the kind of a count in one of the units that the examples use, or of one of the `words`.

    `bare` is the unit of a number that is written without one.
    """
    named = {word.unit: word for word in words}
    schema = _quantity_schema(*examples)
    schema["pattern"] += "".join(f"|^{_any_case(word)}$" for word in named)
    if OFF in words:
        named |= {"false": OFF, "no": OFF}
        schema["type"].append("boolean")
    units = {_quantity(example)[1] for example in examples}

    def parse(text: str) -> Amount:
        if text.lower() in named:
            return named[text.lower()]
        count, unit = _quantity(text)
        if unit == "%" and unit in units and 0 < count <= 100:
            return Amount(count, unit)
        plural = unit.removesuffix("s") + "s" if unit else bare
        if plural and plural in units and count >= 1 and count.is_integer():
            return Amount(int(count), plural)
        raise ValueError("a positive amount such as " + " or ".join(f'"{each}"' for each in (*examples, *words)))

    return Scalar(parse, schema)


def capped(plain: Scalar) -> Scalar:
    """Return the kind of an `amount` that may be followed by a cap in tokens."""

    def parse(text: str) -> Amount:
        own, *cap = _UP_TO.split(text, maxsplit=1)
        parsed: Amount = plain.parse(own)
        if not cap:
            return parsed
        max_tokens, unit = _quantity(cap[0])
        if unit not in ("", "token", "tokens") or max_tokens < 1 or parsed.unit == "tokens":
            raise ValueError('turns, steps or messages with a cap in tokens, such as "1 turn up to 30000 tokens"')
        return parsed._replace(max_tokens=int(max_tokens))

    return Scalar(parse, plain.schema)


def with_floor(plain: Scalar) -> Scalar:
    """Return the kind of an `amount` whose `auto` may be followed by the length from which it applies."""

    def parse(text: str) -> Amount:
        match = _AUTO_ABOVE.fullmatch(text)
        if not match:
            parsed: Amount = plain.parse(text)
            return parsed
        min_tokens, unit = _quantity(match[1])
        if unit not in ("", "token", "tokens") or min_tokens < 1:
            raise ValueError('a length in tokens after auto, such as "auto above 80000 tokens"')
        return AUTO._replace(size=int(min_tokens))

    return Scalar(parse, plain.schema | {"pattern": rf"{plain.schema['pattern']}|^{_any_case('auto')}\s"})


def _any_case(word: str) -> str:
    """Return a pattern for the word in any letter case. JSON Schema's patterns take no flags."""
    return "".join(f"[{letter}{letter.upper()}]" for letter in word)


def _scaled(units: Mapping[str, float], example: str, *, whole: bool, least: float) -> Scalar:
    def parse(text: str) -> float:
        count, unit = _quantity(text)
        value = count * units.get(unit, 0)
        is_fraction = whole and not unit and count % 1
        if unit not in units or value < least or is_fraction:
            expected = "a value" if least < 1 or "" not in units else f"at least {least:g},"
            raise ValueError(f'{expected} such as "{example}"')
        return int(value) if whole else value

    return Scalar(parse, _quantity_schema(example))


def tokens(least: int) -> Scalar:
    return _scaled({"": 1, "token": 1, "tokens": 1}, "2000", whole=True, least=least)


def choice(*options: str) -> Scalar:
    def parse(text: str) -> str:
        # A YAML 1.1 tool that re-saves the file writes `off` as `false`.
        word = {"false": "off"}.get(text.lower(), text.lower())
        if word not in options:
            raise ValueError("one of " + ", ".join(options))
        return word

    return Scalar(parse, {"enum": [*options, False] if "off" in options else list(options)})


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError("true or false")
    return text.lower() in ("true", "yes", "on")


def _share(text: str) -> float:
    count, unit = _quantity(text)
    if unit != "%" or count > 100:
        raise ValueError('a share from "0%" to "100%", such as "10%"')
    return count


def _lifetime(text: str) -> str:
    """Return a lifetime as the providers write it."""
    count, unit = _quantity(text)
    minutes = count * _MINUTES.get(unit, 0)
    if minutes % 1 or not 5 <= minutes <= 12 * 60:
        raise ValueError('a time from "5m" to "12h", such as "1h"')
    return f"{minutes:g}m" if minutes % 60 else f"{minutes / 60:g}h"


def _price(text: str) -> float:
    if not re.fullmatch(r"\$?(?:\d{1,6}\.?\d*|\.\d+)(?:[eE]-\d{1,2})?", text):
        raise ValueError('dollars per million tokens, such as "0.25"')
    return float(text.removeprefix("$"))


def _matching(pattern: str, expected: str, *, secret: bool = False) -> Scalar:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(expected)
        return text

    return Scalar(parse, {"type": ["string", "number"]}, secret)


def upstream_url(text: str) -> str:
    if text.lower() == "echo":
        return "echo"
    parts = _url_parts(text)
    is_http = parts and parts.scheme in ("http", "https") and parts.hostname
    if not (parts and is_http) or "@" in parts.netloc or re.search(r"\s", text):
        raise ValueError('a base URL such as "https://api.openai.com/v1", with no user name in it, or "echo"')
    return parts._replace(path=parts.path.rstrip("/"), fragment="").geturl()


def host_in(address: str) -> str:
    """Return the host's name in a URL or in HOST:PORT, in lower case. It is empty if there is none."""
    try:
        return (urlsplit(address if "://" in address else f"//{address}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _host(text: str) -> str:
    name = host_in(text)
    if not re.fullmatch(r"(?!\.)[a-z0-9_.:*-]+", name):
        raise ValueError('one host name in ASCII, such as "llm.example.com" or "*.example.com"')
    return name


def _store(text: str) -> str:
    is_valid = re.fullmatch(r"(?:rediss?|unix)://\S+|sqlite:///.+|(?!.*://|rediss?:).+", text)
    if is_valid and text.startswith(("redis://", "rediss://")):
        parts = _url_parts(text)
        is_valid = re.fullmatch(r"/?\d*/?", parts.path) if parts else None
    if not is_valid:
        raise ValueError('"redis://HOST:PORT/DB", with numbers for PORT and DB, or the path of a SQLite file')
    return text


def _url_parts(text: str) -> SplitResult | None:
    """Return the parts of a URL, or None if it is malformed or has an impossible port."""
    try:
        parts = urlsplit(text)
        return None if parts.port == 0 else parts
    except ValueError:
        return None


def _pattern(text: str) -> str:
    try:
        if re.compile(text).match(""):
            raise ValueError("a regular expression that does not match empty text")
    except re.error as error:
        raise ValueError(f"a regular expression ({error})") from None
    return text


TEXT = _matching(r"(?s).+", "some text")
FLAG = Scalar(_flag, {"type": ["boolean", "string"]})
COUNT = _scaled({"": 1}, "1000", whole=True, least=1)
DURATION = _scaled(_SECONDS, "30s", whole=False, least=0.001)
RETENTION = _scaled(_LONG_SECONDS, "7d", whole=False, least=1)
SIZE = _scaled(_BYTES, "64 MB", whole=True, least=0)
LIFETIME = Scalar(_lifetime, _quantity_schema("1h"))
SHARE = Scalar(_share, _quantity_schema("10%"))
PRICE = Scalar(_price, {"type": ["number", "string"]})
HOST = Scalar(_host, {"type": ["string"]})
PATTERN = Scalar(_pattern, {"type": ["string"]})
URL = Scalar(upstream_url, {"type": ["string"]}, secret=True)
SECRET = _matching(r"[!-~]+", "a key of printable ASCII without spaces", secret=True)
HEADER_VALUE = _matching(r"[ -~]+", "one line of printable ASCII", secret=True)
TEAM_KEY = _matching(
    r"(?i:sha256:[0-9a-f]{64})|(?!(?i:sha256:))[!-~]+",
    'a key without spaces, or "sha256:" and 64 hex digits',
    secret=True,
)
STORE = Scalar(_store, {"type": ["string", "number"]}, secret=True)
