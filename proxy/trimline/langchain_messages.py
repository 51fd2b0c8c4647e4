"""Converts LangChain's message objects to chat messages, and back. It is imported only if a caller passes one."""

from typing import Any

from langchain_core.messages import convert_to_messages, convert_to_openai_messages

from trimline.formats.breakpoints import breakpoint_fields
from trimline.formats.parts import is_text, objects_among


def as_chat(messages: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return the chat messages, and an object for each: the caller's own, unless that held several messages."""
    chat: list[Any] = []
    objects: list[Any] = []
    for message in messages:
        parts = _converted(message)
        chat += parts
        objects += [message] if len(parts) == 1 else convert_to_messages(parts)
    return chat, objects


def from_chat(chat: dict[str, Any], original: Any = None) -> Any:
    """Return a LangChain message. It keeps those fields of the original that chat lacks, such as its id."""
    (message,) = convert_to_messages([chat])
    if not isinstance(original, type(message)):
        return message
    if _converted(original) == [chat]:
        return original
    return original.model_copy(update={"content": message.content})


def _converted(message: Any) -> list[Any]:
    """Return a message as chat messages, with the cache breakpoints that LangChain's converter leaves out."""
    marked = [block for block in objects_among(getattr(message, "content", None)) if breakpoint_fields(block)]
    chat: list[Any] = convert_to_openai_messages([message], text_format="block" if marked else "string")
    parts = [part for each in chat for part in objects_among(each.get("content"))]
    for block in marked:
        same = [part for part in parts if is_text(part) and part["text"] == block.get("text")]
        (same or parts or chat)[-1].update(breakpoint_fields(block))
    return chat
