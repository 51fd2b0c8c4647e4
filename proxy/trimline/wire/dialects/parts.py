"""Reading and editing lists of content parts, which all three APIs have in much the same form."""

from collections.abc import Iterator, Sequence
from typing import Any

from trimline.text import exact_json
from trimline.wire.body import UnknownShape
from trimline.wire.message import Block, Count

Json = dict[str, Any]

CACHE_CONTROL, CACHE_BREAKPOINT = "cache_control", "prompt_cache_breakpoint"  # Anthropic's mark, and OpenAI's
FOR_AN_HOUR = "cache_control for an hour"
MARKER_FIELDS = (CACHE_CONTROL, CACHE_BREAKPOINT)
_MARKS: dict[str, Json] = {
    "": {},
    CACHE_CONTROL: {CACHE_CONTROL: {"type": "ephemeral"}},
    FOR_AN_HOUR: {CACHE_CONTROL: {"type": "ephemeral", "ttl": "1h"}},
    CACHE_BREAKPOINT: {CACHE_BREAKPOINT: {"mode": "explicit"}},
}
_TEXT_TYPES = ("text", "input_text", "output_text")
_ATTACHMENT_TOKENS, _LOW_DETAIL_TOKENS = 765, 85  # a 1024-pixel square on gpt-4o
_MEDIA = ("image", "audio", "video", "file", "screenshot")
_UNREAD_FIELDS = frozenset(("type", "id", "signature", "data", "format", "status", *MARKER_FIELDS))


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


def divided(content: object) -> tuple[list[str], list[Json]]:
    """Its texts, and its other parts."""
    if isinstance(content, str):
        return [content], []
    parts = as_objects(content)
    return [part["text"] for part in parts if is_text(part)], [part for part in parts if not is_text(part)]


def tokens_in(value: object, count: Count) -> int:
    """Of a part that is not plain text: an allowance for media, else its words. Signatures have no weight."""
    if isinstance(value, list):
        return sum([tokens_in(item, count) for item in value])
    if not isinstance(value, dict):
        return count(value) if isinstance(value, str) else 0
    kind = as_text(value.get("type"))
    if kind in ("base64", "url") or (any(media in kind.split("_") for media in _MEDIA) and "search" not in kind):
        holder = value["image_url"] if isinstance(value.get("image_url"), dict) else value
        return _LOW_DETAIL_TOKENS if holder.get("detail") == "low" else _ATTACHMENT_TOKENS
    read = [item for key, item in value.items() if key not in _UNREAD_FIELDS and "encrypted" not in key]
    return tokens_in([*read, value.get("data") if kind == "text" else None], count)


def marked(holder: Json) -> Json:
    return {field: holder[field] for field in MARKER_FIELDS if holder.get(field)}


def markers_in(value: object) -> list[Json]:
    """The cache marks on a message, an item or a part, and on the parts inside it, in order."""
    if isinstance(value, list):
        return [mark for item in value for mark in markers_in(item)]
    if not isinstance(value, dict):
        return []
    return [*markers_in(value.get("content") or value.get("output")), *filter(None, [marked(value)])]


def with_texts(content: Any, texts: Iterator[str | None]) -> Any:
    """Takes as many of `texts` as the content has. A removed part leaves its cache mark to a neighbour."""
    if not isinstance(content, list):
        return next(texts) if isinstance(content, str) else content
    kept: list[Json] = []
    loose: Json = {}
    for part in content:
        if part.get("type") == "tool_result" and "content" in part:
            part = part | {"content": with_texts(part["content"], texts)}
        elif is_text(part):
            if (text := next(texts)) is None:
                if kept:
                    kept[-1] = kept[-1] | (marked(part) | marked(kept[-1]))
                else:
                    loose = marked(part) or loose
                continue
            part = part | {"text": text}
        kept.append(part | (loose | marked(part)))
        loose = {}
    return kept


def without_texts(content: Any) -> list[Json]:
    """What no edit may change. Marks are counted apart."""
    parts = [part for part in content if not is_text(part)] if isinstance(content, list) else []
    parts = [
        part | {"content": without_texts(part.get("content"))} if "tool_use_id" in part else part for part in parts
    ]
    return [{key: value for key, value in part.items() if key not in MARKER_FIELDS} for part in parts]


def as_parts(content: Any, kind: str) -> list[Json]:
    return (
        content
        if isinstance(content, list)
        else [{"type": kind, "text": content}]
        if content and content.strip()
        else []
    )


def surrounded(content: Any, blocks: Sequence[Block], kind: str) -> list[Json]:
    """A message's content with the blocks as parts of this `kind`."""
    parts = [{"type": kind, "text": spaced(block), **_MARKS[block.marker]} for block in blocks]
    sides = [
        [part for part, block in zip(parts, blocks, strict=True) if block.follows == side] for side in (False, True)
    ]
    return [*sides[0], *as_parts(content, kind), *sides[1]]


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
