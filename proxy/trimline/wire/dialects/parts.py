"""Reading and editing lists of content parts, which all three APIs have in much the same form."""

from collections.abc import Iterator, Sequence
from typing import Any

from trimline.text import exact_json
from trimline.wire.body import UnknownShape
from trimline.wire.marks import MARK_FIELDS, mark_fields
from trimline.wire.message import SYSTEM_ROLES, Block, Count

Json = dict[str, Any]

RESULT_ROLES = ("tool", "function")
ROLES = {role: role for role in (*SYSTEM_ROLES, *RESULT_ROLES, "user", "assistant")}  # so that messages share each name

_TEXT_TYPES = ("text", "input_text", "output_text")
_ATTACHMENT_TOKENS, _LOW_DETAIL_TOKENS = 765, 85  # a 1024-pixel square on gpt-4o
_DOCUMENT_TYPES = ("document", "container_upload", "file", "input_file")
_LONGEST_TYPE, _MOST_TYPES = 40, 3
_SEALED = 5  # characters of a token, once its text is encrypted and written in base64
_MEDIA = frozenset(("image", "audio", "video", "file", "screenshot"))
_UNREAD_FIELDS = frozenset(("type", "id", "signature", "data", "format", "status", *MARK_FIELDS))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else exact_json.dumps(value)


def as_objects(value: object) -> list[Json]:
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise UnknownShape
    return value


def is_text(part: Json) -> bool:
    return part.get("type") in _TEXT_TYPES and isinstance(part.get("text"), str)


def types_in(history: object) -> list[object]:
    """Of all the content parts in a history whose shape has not been checked."""
    types = []
    for message in objects_among(history):
        types += [part.get("type") for part in objects_among(message.get("content"))]
    return types


def objects_among(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def inner(holder: Json, field: str) -> Json:
    value = holder.get(field)
    return value if isinstance(value, dict) else {}


def documents_among(parts: Sequence[Json]) -> int:
    return sum([part.get("type") in _DOCUMENT_TYPES for part in parts])


def in_words(parts: Sequence[Json]) -> str:
    """Stands for a result that has these parts and no text."""
    kinds = dict.fromkeys([as_text(part.get("type"))[:_LONGEST_TYPE] or "data" for part in parts])
    return f"(not text: {', '.join(list(kinds)[:_MOST_TYPES])})" if parts else ""


def divided(content: object) -> tuple[list[str], list[Json]]:
    """Its texts, and its other parts."""
    if isinstance(content, str):
        return [content], []
    parts = as_objects(content)
    return [part["text"] for part in parts if is_text(part)], [part for part in parts if not is_text(part)]


def tokens_in(value: object, count: Count) -> int:
    """Of a part that is not plain text: an allowance for media, else its words.

    Signatures have no weight. What a server's tool gave does, although it is encrypted.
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
    if kind == "text":  # a document's source, whose data is plain text
        read.append(value.get("data"))
    sealed = [item for key, item in value.items() if "encrypted" in key] if kind.endswith("_result") else []
    return tokens_in(read, count) + sum([len(as_text(item)) // _SEALED for item in sealed])


def _is_media(kind: str) -> bool:
    if kind in ("base64", "url"):
        return True
    return not _MEDIA.isdisjoint(kind.split("_")) and "search" not in kind


def with_texts(content: Any, texts: Iterator[str | None]) -> Any:
    """Takes as many of `texts` as the content has. A removed part leaves its cache mark to a neighbour."""
    if not isinstance(content, list):
        return next(texts) if isinstance(content, str) else content
    kept: list[Json] = []
    loose: Json = {}  # the mark of a removed part that had none before it
    for part in content:
        if part.get("type") == "tool_result" and "content" in part:
            part = part | {"content": with_texts(part["content"], texts)}
        elif is_text(part):
            if (text := next(texts)) is None:
                if kept:
                    kept[-1] = kept[-1] | (mark_fields(part) | mark_fields(kept[-1]))
                else:
                    loose = mark_fields(part) or loose
                continue
            part = part | {"text": text}
        kept.append(part | (loose | mark_fields(part)))
        loose = {}
    return kept


def without_texts(content: Any) -> list[Json]:
    """What no edit may change. Marks are counted apart."""
    if not isinstance(content, list):
        return []
    rest = []
    for part in content:
        if "tool_use_id" in part:
            part = part | {"content": without_texts(part.get("content"))}
        if not is_text(part):
            rest.append({key: value for key, value in part.items() if key not in MARK_FIELDS})
    return rest


def as_parts(content: Any, kind: str) -> list[Json]:
    if isinstance(content, list):
        return content
    if content and content.strip():
        return [{"type": kind, "text": content}]
    return []


def surrounded(content: Any, blocks: Sequence[Block], kind: str) -> list[Json]:
    """A message's content with the blocks as parts of this `kind`."""
    before = [{"type": kind, "text": spaced(block)} for block in blocks if not block.follows]
    after = [{"type": kind, "text": spaced(block)} for block in blocks if block.follows]
    return [*before, *as_parts(content, kind), *after]


def spaced(block: Block) -> str:
    return f"\n\n{block.text}" if block.follows else f"{block.text}\n\n"


def is_signed(block: object) -> bool:
    """Claude's thinking. Gateways put a vendor's name where another model's has no signature."""
    if not isinstance(block, dict):
        return False
    if form := as_text(block.get("format")):
        return "anthropic" in form or (form == "unknown" and bool(block.get("signature")))
    return block.get("type") == "redacted_thinking" or (
        ("thinking" in block or "text" in block) and block.get("signature") not in (None, "", "mistral")
    )
