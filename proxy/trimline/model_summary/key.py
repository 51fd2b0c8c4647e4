"""The key of a stored summary, in format 1. Nothing here may change without a new format and a migration.

This file lists its own settings, and reads and counts a message by its own rules, so that no new setting, API format or
counting rule orphans what is stored. A new setting that changes what the model writes must be added to the key, but
only where it is not at its default.
"""

import hashlib
from collections.abc import Iterable

from trimline.config.schema import SummarySettings
from trimline.conversation.context import StepContext
from trimline.conversation.entry import ProcessedMessage
from trimline.formats.body import skim
from trimline.formats.message import digest_of
from trimline.formats.parts import objects_among
from trimline.storage.store import FORMAT_VERSION

_SETTINGS = ("max_tokens", "placement", "carry", "model", "instructions", "window", "timeout", "params")


def store_key(settings: SummarySettings, covered: bytes, scope: bytes) -> str:
    """Return the key. `covered` is from `covered_digest`, and `scope` is a hash of team, credential and upstream."""
    spelled = ", ".join(f"{name}={getattr(settings, name)!a}" for name in _SETTINGS)
    settings_digest = hashlib.sha256(f"SummarySettings({spelled})".encode()).digest()
    return hashlib.sha256(b"%d%b%b%b" % (FORMAT_VERSION, settings_digest, covered, scope)).hexdigest()


def covered_digest(messages: Iterable[ProcessedMessage], context: StepContext) -> bytes:
    return hashlib.sha256(b"".join([context.memoize(_message_digest, message) for message in messages])).digest()


def _message_digest(processed: ProcessedMessage, context: StepContext) -> bytes:
    message = processed.message
    texts = message.texts
    said = [*texts, *[words for call in message.calls for words in (call.name, call.arguments)]]
    tokens = 4 + 3 * len(message.calls) + sum(map(context.count, said))
    if message.name:
        tokens += 1 + context.count(message.name)
    fields = skim(b"[%b]" % message.raw, 1)[0]
    others = [part for part in objects_among(fields.get("content")) if not _is_text(part)]
    for part in others:
        words, image = part.get("refusal") or part.get("thinking"), part.get("image_url")
        if isinstance(words, str):
            tokens += context.count(words)
        elif isinstance(image, dict) and image.get("detail") == "low":
            tokens += 85
        else:
            tokens += 765
    if isinstance(reasoning := fields.get("reasoning_content"), str):
        tokens += context.count(reasoning)
    return digest_of(f"{message.role} {len(texts)} {len(others)} {tokens}", [message.name, *said])


def _is_text(part: dict[str, object]) -> bool:
    return part.get("type") == "text" and isinstance(part.get("text"), str)
