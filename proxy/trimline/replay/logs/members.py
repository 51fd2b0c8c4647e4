"""Reads the members of a logged object, whose names and types each logger spells in its own way."""

import contextlib
import re
from functools import lru_cache
from typing import Any

from trimline.text import exact_json
from trimline.wire.dialects.parts import Json

_JSON = re.compile(r'\s*(?:[\[{]|"[\[{])')
_REPLY = re.compile(r"(?:^|[._])(?:response|outputs?|completion|choices)(?:$|\.|_?body|_?messages)", re.IGNORECASE)
# Members that say more about the object that has them, by their plain names.
_ANNEXES = (
    "config",  # Gemini
    "generationconfig",
    "modelparameters",  # Langfuse, LiteLLM
    "extra",  # LangSmith
    "invocationparams",
    "options",
    "llminvocationparameters",  # OpenInference
    "modelrequestparameters",  # Pydantic AI
    "metadata",
)


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """In lower case, with letters only: `topP` and `top_p` are one name."""
    return re.sub("[^a-z]", "", name.lower())


def by_plain_name(record: Json) -> Json:
    return {plain_name(name): value for name, value in record.items() if is_stated(value)}


def is_stated(value: Any) -> bool:
    """Zero and false are values. Null and emptiness are how loggers write that there is none."""
    return value not in (None, "", [], {})


def first_stated(record: Json, *names: str) -> Any:
    return next((record[name] for name in names if is_stated(record.get(name))), None)


def is_reply(name: str) -> bool:
    return bool(_REPLY.search(name))


def looks_like_json(text: str) -> bool:
    return bool(_JSON.match(text))


def decoded(value: Any) -> Any:
    """The object or list that a string holds, however often it was encoded. Any other value stays as it is."""
    with contextlib.suppress(ValueError):
        while isinstance(value, str) and looks_like_json(value):
            value = exact_json.loads(value)
    return value


def decoded_object(value: Any) -> Json:
    value = decoded(value)
    return value if isinstance(value, dict) else {}


def with_annexes(record: Json) -> list[Json]:
    """The object, and then those in which it keeps its parameters and metadata. Each by plain names."""
    members = by_plain_name(record)
    places = [members]
    for name in _ANNEXES:
        if name in members:
            places += with_annexes(decoded_object(members[name]))
    return places
