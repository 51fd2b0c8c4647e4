"""LangChain's message objects as chat messages, and back. Imported only once a caller has passed one."""

from typing import Any

from langchain_core.messages import convert_to_messages, convert_to_openai_messages


def as_chat(messages: list[Any]) -> tuple[list[Any], list[Any]]:
    """The chat messages, and an object for each: the caller's own, unless that held several, as with tool results."""
    chat: list[Any] = []
    objects: list[Any] = []
    for message in messages:
        parts = convert_to_openai_messages([message])
        chat += parts
        objects += [message] if len(parts) == 1 else convert_to_messages(parts)
    return chat, objects


def from_chat(chat: dict[str, Any], original: Any = None) -> Any:
    """A changed message keeps what chat has no field for, such as its id, status and artifact."""
    (message,) = convert_to_messages([chat])
    if not isinstance(original, type(message)):
        return message
    if convert_to_openai_messages(original) == chat:
        return original
    return original.model_copy(update={"content": message.content})
