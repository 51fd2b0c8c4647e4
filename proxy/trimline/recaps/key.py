"""The key of a stored recap, format 1, spelled out. Nothing here may change without a new format and a migration.

It names its own settings, and reads and counts a message by its own rules, so that no new setting, dialect or counting
rule orphans anything. A setting that changes what the model writes must be added here, and only where it is not at its
default.
"""

import hashlib
from collections.abc import Iterable

from trimline.fold.entry import Admitted
from trimline.fold.work import Work
from trimline.policy.schema import SummarySettings
from trimline.recaps.store import FORMAT_VERSION
from trimline.wire.body import skim
from trimline.wire.message import digest_of

_SETTINGS = ("max_tokens", "placement", "carry", "model", "instructions", "window", "timeout", "params")


def store_key(settings: SummarySettings, covered: bytes, scope: bytes) -> str:
    """`covered` is from `covered_digest`. `scope` stands for the team, the credential and the upstream."""
    spelled = ", ".join(f"{name}={getattr(settings, name)!a}" for name in _SETTINGS)
    settings_digest = hashlib.sha256(f"SummarySettings({spelled})".encode()).digest()
    return hashlib.sha256(b"%d%b%b%b" % (FORMAT_VERSION, settings_digest, covered, scope)).hexdigest()


def covered_digest(messages: Iterable[Admitted], work: Work) -> bytes:
    return hashlib.sha256(b"".join([work.note(_message_digest, message) for message in messages])).digest()


def _message_digest(admitted: Admitted, work: Work) -> bytes:
    message = admitted.message
    texts = message.texts
    said = [*texts, *[words for call in message.calls for words in (call.name, call.arguments)]]
    tokens = 4 + 3 * len(message.calls) + sum(map(work.count, said))
    tokens += 1 + work.count(message.name) if message.name else 0
    fields = skim(b"[%b]" % message.raw, 1)[0]
    others = [part for part in fields["content"] if not _is_text(part)] if type(fields.get("content")) is list else []
    for part in others:
        words, image = part.get("refusal") or part.get("thinking"), part.get("image_url")
        is_small = isinstance(image, dict) and image.get("detail") == "low"
        tokens += work.count(words) if isinstance(words, str) else 85 if is_small else 765
    if isinstance(reasoning := fields.get("reasoning_content"), str):
        tokens += work.count(reasoning)
    return digest_of(f"{message.role} {len(texts)} {len(others)} {tokens}", [message.name, *said])


def _is_text(part: dict[str, object]) -> bool:
    return part.get("type") == "text" and isinstance(part.get("text"), str)
