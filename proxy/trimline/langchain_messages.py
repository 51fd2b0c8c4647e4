"""LangChain's message objects as chat messages, and back. Imported only once a caller has passed one."""

from typing import Any

from langchain_core.messages import convert_to_messages, convert_to_openai_messages

from trimline.wire.dialects.parts import is_text, objects_among
from trimline.wire.marks import mark_fields


def as_chat(messages: list[Any]) -> tuple[list[Any], list[Any]]:
    """The chat messages, and an object for each: the caller's own, unless that held several, as with tool results."""
    chat: list[Any] = []
    objects: list[Any] = []
    for message in messages:
        parts = _converted(message)
        chat += parts
        objects += [message] if len(parts) == 1 else convert_to_messages(parts)
    return chat, objects


def from_chat(chat: dict[str, Any], original: Any = None) -> Any:
    """A changed message keeps what chat has no field for, such as its id, status and artifact."""
    (message,) = convert_to_messages([chat])
    if not isinstance(original, type(message)):
        return message
    if _converted(original) == [chat]:
        return original
    return original.model_copy(update={"content": message.content})


def _converted(message: Any) -> list[Any]:
    """LangChain leaves out cache marks, which must be counted and kept."""
    marked = [block for block in objects_among(getattr(message, "content", None)) if mark_fields(block)]
    chat: list[Any] = convert_to_openai_messages([message], text_format="block" if marked else "string")
    parts = [part for each in chat for part in objects_among(each.get("content"))]
    for block in marked:
        same = [part for part in parts if is_text(part) and part["text"] == block.get("text")]
        (same or parts or chat)[-1].update(mark_fields(block))
    return chat
