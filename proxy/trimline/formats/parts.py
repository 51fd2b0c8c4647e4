"""Reads and edits lists of content parts, which all three APIs have in much the same form."""

from collections.abc import Iterator, Sequence
from typing import Any

from trimline.formats.body import UnknownShape
from trimline.formats.breakpoints import BREAKPOINT_FIELDS, breakpoint_fields
from trimline.formats.message import SYSTEM_ROLES, Block, Count
from trimline.text import exact_json

Json = dict[str, Any]

RESULT_ROLES = ("tool", "function")
ROLES = {role: role for role in (*SYSTEM_ROLES, *RESULT_ROLES, "user", "assistant")}  # Messages share these strings.

_TEXT_TYPES = ("text", "input_text", "output_text")
_ATTACHMENT_TOKENS, _LOW_DETAIL_TOKENS = 765, 85  # a 1024-pixel square on gpt-4o
_DOCUMENT_TYPES = ("document", "container_upload", "file", "input_file")
_PICTURE_TYPES = ("image", "image_url", "input_image")
_MAX_TYPE_CHARS = 40
_MAX_TYPES = 3
_ENCRYPTED_CHARS_PER_TOKEN = 5  # in base64
_MEDIA = frozenset(("image", "audio", "video", "file", "screenshot"))
_UNREAD_FIELDS = frozenset(("type", "id", "signature", "data", "format", "status", *BREAKPOINT_FIELDS))


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else exact_json.dumps(value)


def as_objects(value: object) -> list[Json]:
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise UnknownShape
    return value


def is_text(part: Json) -> bool:
    return part.get("type") in _TEXT_TYPES and isinstance(part.get("text"), str)


def is_loaded(tool: Json) -> bool:
    """Return whether a tool's definition is in the prompt. A deferred one is not, until the model searches for it."""
    return not tool.get("defer_loading")


def types_in(history: object) -> list[object]:
    """Return the type of every content part in a history whose shape has not been checked."""
    types = []
    for message in objects_among(history):
        types += [part.get("type") for part in objects_among(message.get("content"))]
    return types


def objects_among(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def inner(holder: Json, field: str) -> Json:
    """Return the object in a field, or an empty one if the field holds anything else."""
    value = holder.get(field)
    return value if isinstance(value, dict) else {}


def documents_among(parts: Sequence[Json]) -> int:
    return sum([part.get("type") in _DOCUMENT_TYPES for part in parts])


def in_words(parts: Sequence[Json]) -> str:
    """Return the words that stand for a result which has these parts and no text."""
    kinds = dict.fromkeys([as_text(part.get("type"))[:_MAX_TYPE_CHARS] or "data" for part in parts])
    return f"(not text: {', '.join(list(kinds)[:_MAX_TYPES])})" if parts else ""


def divided(content: object) -> tuple[list[str], list[Json]]:
    """Return the texts of a message's content, and its other parts."""
    if isinstance(content, str):
        return [content], []
    parts = as_objects(content)
    return [part["text"] for part in parts if is_text(part)], [part for part in parts if not is_text(part)]


def tokens_in(value: object, count: Count) -> int:
    """Return the tokens of a part that is not plain text. Media count as a fixed number.

    Signatures count as nothing. The result of a server's tool does count, although it is encrypted.
    """
    if isinstance(value, str):
        return count(value)
    if isinstance(value, list):
        return sum([tokens_in(item, count) for item in value])
    if not isinstance(value, dict):
        return 0
    kind = as_text(value.get("type"))
    if _is_media(kind):
        holder = value["image_url"] if isinstance(value.get("image_url"), dict) else value
        return _LOW_DETAIL_TOKENS if holder.get("detail") == "low" else _ATTACHMENT_TOKENS
    read = [item for key, item in value.items() if key not in _UNREAD_FIELDS and "encrypted" not in key]
    if kind == "text":  # This is a document's source, whose data is plain text.
        read.append(value.get("data"))
    encrypted = [item for key, item in value.items() if "encrypted" in key] if kind.endswith("_result") else []
    return tokens_in(read, count) + sum([len(as_text(item)) // _ENCRYPTED_CHARS_PER_TOKEN for item in encrypted])


def _is_media(kind: str) -> bool:
    if kind in ("base64", "url"):
        return True
    return not _MEDIA.isdisjoint(kind.split("_")) and "search" not in kind


def with_texts(content: Any, texts: Iterator[str | None]) -> Any:
    """Return the content with each text replaced by the next of `texts`.

    None removes a part, whose cache breakpoint then moves to a neighbour.
    """
    if not isinstance(content, list):
        return next(texts) if isinstance(content, str) else content
    kept: list[Json] = []
    loose: Json = {}  # the breakpoint of a removed part that had no part before it
    for part in content:
        if part.get("type") == "tool_result" and "content" in part:
            part = part | {"content": with_texts(part["content"], texts)}
        elif is_text(part):
            text = next(texts)
            if text is None:
                if kept:
                    kept[-1] = kept[-1] | (breakpoint_fields(part) | breakpoint_fields(kept[-1]))
                else:
                    loose = breakpoint_fields(part) or loose
                continue
            part = part | {"text": text}
        kept.append(part | (loose | breakpoint_fields(part)))
        loose = {}
    return kept


def without_pictures(content: Any, notice: Json) -> Any:
    """Return the content with this text part in place of each picture, whose cache breakpoint it takes over."""
    if not isinstance(content, list):
        return content
    return [notice | breakpoint_fields(part) if part.get("type") in _PICTURE_TYPES else part for part in content]


def without_texts(content: Any) -> list[Json]:
    """Return the parts that no edit may change, without their cache breakpoints."""
    if not isinstance(content, list):
        return []
    rest = []
    for part in content:
        if "tool_use_id" in part:
            part = part | {"content": without_texts(part.get("content"))}
        if not is_text(part):
            rest.append({key: value for key, value in part.items() if key not in BREAKPOINT_FIELDS})
    return rest


def as_parts(content: Any, kind: str) -> list[Json]:
    if isinstance(content, list):
        return content
    if content and content.strip():
        return [{"type": kind, "text": content}]
    return []


def surrounded(content: Any, blocks: Sequence[Block], kind: str) -> list[Json]:
    """Return a message's content with the blocks added as parts of this `kind`."""
    before = [{"type": kind, "text": spaced(block)} for block in blocks if not block.follows]
    after = [{"type": kind, "text": spaced(block)} for block in blocks if block.follows]
    return [*before, *as_parts(content, kind), *after]


def spaced(block: Block) -> str:
    return f"\n\n{block.text}" if block.follows else f"{block.text}\n\n"


def is_signed(block: object) -> bool:
    """Return whether a block is Claude's signed thinking. For other models, gateways put a vendor's name there."""
    if not isinstance(block, dict):
        return False
    if form := as_text(block.get("format")):
        return "anthropic" in form or (form == "unknown" and bool(block.get("signature")))
    if block.get("type") == "redacted_thinking":
        return True
    return ("thinking" in block or "text" in block) and block.get("signature") not in (None, "", "mistral")


def first_of(holder: Json, fields: Sequence[str]) -> Any:
    """Return the value of the first of these fields that the object has, or an empty string."""
    for field in fields:
        if field in holder:
            return holder[field]
    return ""
