"""The kinds of value that a setting can hold: how each is read from its text, and its JSON Schema."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Scalar:
    parse: Callable[[str], Any]  # raises ValueError with what was expected
    schema: dict[str, Any]
    secret: bool = False  # never quoted in an error


@dataclass(frozen=True)
class ListOf:
    item: "Kind"
    bare: bool = False  # a single item is written without the list


@dataclass(frozen=True)
class MapOf:
    value: "Kind"


@dataclass(frozen=True)
class Group:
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
    """Passed on to a provider as it is."""


Kind = Scalar | ListOf | MapOf | Group | NameOr | AnyJson


def setting(kind: Kind, doc: str, default: Any = None) -> Any:
    metadata = {"kind": kind, "doc": doc}
    if isinstance(kind, MapOf):
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


class Amount(NamedTuple):
    size: float
    unit: str  # messages, turns, steps, tokens or %; or the word that stands for no count, such as auto
    most: int = 0  # tokens, past which it does not count; 0 if it always does

    def __str__(self) -> str:
        if self.most:
            return f"{self._replace(most=0)} up to {self.most} tokens"
        if not self.size:
            return self.unit
        count = f"{self.size:.10g}"
        unit = self.unit.removesuffix("s") if self.size == 1 else self.unit
        return f"{count}%" if unit == "%" else f"{count} {unit}"


AUTO, OFF = Amount(0, "auto"), Amount(0, "off")

_UP_TO = re.compile(r"\sup\s+to\s", re.IGNORECASE)
_QUANTITY = re.compile(r"(\d{1,3}(?:[,_ ]\d{3})+|\d{1,15})(\.\d{1,9})?\s*(k(?![bi]))?\s*([a-z%]*)")


def _quantity(text: str) -> tuple[float, str]:
    match = _QUANTITY.fullmatch(" ".join(text.lower().split()))
    if not match:
        return 0, "?"
    return float(re.sub(r"\D", "", match[1]) + (match[2] or "")) * (1000 if match[3] else 1), match[4]


def _quantity_schema(*examples: str) -> dict[str, Any]:
    return {"type": ["number", "string"], "pattern": r"^\s*\d|\$\{", "examples": list(examples)}


def amount(*examples: str, bare: str | None, words: tuple[Amount, ...] = ()) -> Scalar:
    """A count in one of the units that the examples use, or one of the words."""
    named = {word.unit: word for word in words} | ({"false": OFF, "no": OFF} if OFF in words else {})
    units = {_quantity(example)[1] for example in examples}

    def parse(text: str) -> Amount:
        if text.lower() in named:
            return named[text.lower()]
        count, unit = _quantity(text)
        unit = (unit if unit == "%" else unit.removesuffix("s") + "s") if unit else bare or ""
        if unit not in units or not (0 < count <= 100 if unit == "%" else count >= 1 and count.is_integer()):
            raise ValueError(
                "a positive amount such as " + " or ".join(f'"{example}"' for example in (*examples, *words))
            )
        return Amount(count if unit == "%" else int(count), unit)

    schema = _quantity_schema(*examples)
    schema["pattern"] += "".join(f"|^{_any_case(word.unit)}$" for word in words)
    schema["type"] += ["boolean"] if OFF in words else []
    return Scalar(parse, schema)


def capped(plain: Scalar) -> Scalar:
    """An `amount`, which may be followed by a cap in tokens."""

    def parse(text: str) -> Amount:
        own, *cap = _UP_TO.split(text, maxsplit=1)
        parsed: Amount = plain.parse(own)
        if not cap:
            return parsed
        most, unit = _quantity(cap[0])
        if unit not in ("", "token", "tokens") or most < 1 or parsed.unit == "tokens":
            raise ValueError('turns, steps or messages with a cap in tokens, such as "1 turn up to 30000 tokens"')
        return parsed._replace(most=int(most))

    return Scalar(parse, plain.schema)


def _any_case(word: str) -> str:
    """JSON Schema's patterns take no flags."""
    return "".join(f"[{letter}{letter.upper()}]" for letter in word)


def _scaled(units: Mapping[str, float], example: str, *, whole: bool, least: float) -> Scalar:
    def parse(text: str) -> float:
        count, unit = _quantity(text)
        if unit not in units or (value := count * units[unit]) < least or (whole and not unit and count % 1):
            raise ValueError(f'{"a value" if least < 1 else f"at least {least:g},"} such as "{example}"')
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


def _price(text: str) -> float:
    if not re.fullmatch(r"\$?(?:\d{1,6}\.?\d*|\.\d+)(?:[eE]-\d{1,2})?", text):
        raise ValueError('dollars per million tokens, such as "0.25"')
    return float(text.removeprefix("$"))


def _text(text: str) -> str:
    if not text:
        raise ValueError("some text")
    return text


def _matching(pattern: str, expected: str, *, secret: bool = False) -> Scalar:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(expected)
        return text

    return Scalar(parse, {"type": ["string", "number"]}, secret)


def upstream_url(text: str) -> str:
    expected = ValueError('a base URL such as "https://api.openai.com/v1", with no user name in it, or "echo"')
    if text.lower() == "echo":
        return "echo"
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        raise expected from None
    if not valid or re.search(r"\s", text):
        raise expected
    return parts._replace(path=parts.path.rstrip("/"), fragment="").geturl()


def host_in(address: str) -> str:
    """Return the host's name in a URL or in HOST:PORT, in lower case. It is empty if there is none."""
    try:
        return (urlsplit(address if "://" in address else f"//{address}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _host(text: str) -> str:
    if not re.fullmatch(r"(?!\.)[a-z0-9_.:*-]+", name := host_in(text)):
        raise ValueError('one host name in ASCII, such as "llm.example.com" or "*.example.com"')
    return name


def _store(text: str) -> str:
    expected = ValueError('"redis://HOST:PORT/DB", with numbers for PORT and DB, or the path of a SQLite file')
    if not re.fullmatch(r"(?:rediss?|unix)://\S+|sqlite:///.+|(?!.*://|rediss?:).+", text):
        raise expected
    if text.startswith(("redis://", "rediss://")):
        try:
            parts = urlsplit(text)
            valid = parts.port != 0 and re.fullmatch(r"/?\d*/?", parts.path)
        except ValueError:
            raise expected from None
        if not valid:
            raise expected
    return text


def _pattern(text: str) -> str:
    try:
        if re.compile(text).match(""):
            raise ValueError("a regular expression that does not match empty text")
    except re.error as error:
        raise ValueError(f"a regular expression ({error})") from None
    return text


_SECONDS = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "second": 1, "seconds": 1, "m": 60, "min": 60, "minutes": 60}
_BYTES = {"": 1, "b": 1, "kb": 2**10, "kib": 2**10, "mb": 2**20, "mib": 2**20, "gb": 2**30, "gib": 2**30}

TEXT = Scalar(_text, {"type": ["string", "number"]})
FLAG = Scalar(_flag, {"type": ["boolean", "string"]})
COUNT = _scaled({"": 1}, "1000", whole=True, least=1)
DURATION = _scaled(_SECONDS, "30s", whole=False, least=0.001)
SIZE = _scaled(_BYTES, "64 MB", whole=True, least=0)
SHARE = Scalar(_share, _quantity_schema("10%"))
PRICE = Scalar(_price, {"type": ["number", "string"]})
HOST = Scalar(_host, {"type": "string"})
PATTERN = Scalar(_pattern, {"type": "string"})
URL = Scalar(upstream_url, {"type": "string"}, secret=True)
SECRET = _matching(r"[!-~]+", "a key of printable ASCII without spaces", secret=True)
HEADER_VALUE = _matching(r"[ -~]+", "one line of printable ASCII", secret=True)
TEAM_KEY = _matching(
    r"(?i:sha256:[0-9a-f]{64})|(?!(?i:sha256:))[!-~]+",
    'a key without spaces, or "sha256:" and 64 hex digits',
    secret=True,
)
STORE = Scalar(_store, {"type": ["string", "number"]}, secret=True)
