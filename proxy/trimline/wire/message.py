"""One chat message: what the steps need to know of it, and the two ways to edit its text."""

import hashlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from trimline.text import exact_json
from trimline.text.tokens import TokenCounter
from trimline.wire.body import UnknownShape, parse

SYSTEM_ROLES = ("system", "developer")
RESULT_ROLES = ("tool", "function")
MESSAGE_OVERHEAD = 4  # three tokens of framing and one for the role
ROLES = {role: role for role in (*SYSTEM_ROLES, *RESULT_ROLES, "user", "assistant")}
_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_SLICE = 2**18
_UNCOUNTED = TokenCounter("none", lambda text: 0)
_ATTACHMENT_TOKENS, _LOW_DETAIL_TOKENS = 765, 85  # a 1024-pixel square on gpt-4o


class Call(msgspec.Struct, frozen=True, gc=False):
    id: str | None
    name: str
    arguments: str


class Message(msgspec.Struct, frozen=True, gc=False):
    raw: bytes
    role: str
    name: str
    texts: tuple[str, ...]  # the content if it is a string, else each text part
    attachments: int
    calls: tuple[Call, ...]
    answers: str | None  # the id of the call that this result answers
    signed: bool  # holds thinking that is bound to everything before it
    markers: int  # prompt-cache markers
    tokens: int
    fingerprint: bytes  # of the exact bytes
    digest: bytes  # of what was said: the same however it is spelled and wherever the cache markers stand
    envelope: bytes  # of everything but the text

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    @property
    def size(self) -> int:
        calls = sum([250 + sys.getsizeof(call.arguments) for call in self.calls])
        return 450 + len(self.raw) + sum(map(sys.getsizeof, self.texts)) + calls


def digest_of(messages: Iterable[Message]) -> bytes:
    return _hash(b"".join([message.digest for message in messages]))


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _string(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else exact_json.dumps(value)


def _is_text(part: dict[str, Any]) -> bool:
    return part.get("type") == "text" and isinstance(part.get("text"), str)


def _objects(value: object) -> list[dict[str, Any]]:
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise UnknownShape
    return value


def _calls(fields: dict[str, Any]) -> tuple[Call, ...]:
    calls = []
    legacy = [{"function": fields["function_call"]}] if fields.get("function_call") else []
    for call in _objects(fields.get("tool_calls")) or legacy:
        target = call.get("function") or call.get("custom")
        if not isinstance(target, dict):
            raise UnknownShape
        arguments = _string(target.get("arguments", target.get("input")))
        calls.append(Call(_string(call.get("id")) or None, _string(target.get("name")), arguments))
    return tuple(calls)


def _is_signed(fields: dict[str, Any], parts: list[dict[str, Any]]) -> bool:
    """Claude's thinking blocks, in the places where LiteLLM, OpenRouter and others carry them."""
    extra = fields.get("provider_specific_fields")
    holders = [parts, fields.get("thinking_blocks"), fields.get("reasoning_details"), fields.get("content_blocks")]
    holders.append(extra.get("thinking_blocks") if isinstance(extra, dict) else None)
    return any(
        block.get("signature")
        or block.get("type") == "redacted_thinking"
        or "anthropic" in _string(block.get("format"))
        for holder in holders
        if isinstance(holder, list)
        for block in holder
        if isinstance(block, dict)
    )


def _attachment_tokens(part: dict[str, Any], counter: TokenCounter) -> int:
    if isinstance(words := part.get("refusal") or part.get("thinking"), str):
        return counter.count(words)
    image = part.get("image_url")
    return _LOW_DETAIL_TOKENS if isinstance(image, dict) and image.get("detail") == "low" else _ATTACHMENT_TOKENS


def read_message(raw: bytes, counter: TokenCounter) -> Message:
    return _describe(raw, parse(raw, 2), counter)


def _describe(raw: bytes, fields: Any, counter: TokenCounter) -> Message:
    role = ROLES.get(_string(fields.get("role"))) if isinstance(fields, dict) else None
    if role is None:
        raise UnknownShape
    content = fields.get("content")
    parts = [] if isinstance(content, str) else _objects(content)
    texts = (content,) if isinstance(content, str) else tuple(part["text"] for part in parts if _is_text(part))
    others = [part for part in parts if not _is_text(part)]
    calls = _calls(fields)
    # Anthropic's own tool blocks pair up by rules that the checks here do not know.
    if (calls and role != "assistant") or any(part.get("type") in ("tool_use", "tool_result") for part in others):
        raise UnknownShape
    name = _string(fields.get("name"))
    said = [*texts, *[words for call in calls for words in (call.name, call.arguments)]]
    tokens = MESSAGE_OVERHEAD + sum(map(counter.count, texts))
    for call in calls:
        tokens += 3 + counter.count_phrase(call.name) + counter.count(call.arguments)
    for part in others:
        tokens += _attachment_tokens(part, counter)
    if name:
        tokens += 1 + counter.count(name)
    if isinstance(reasoning := fields.get("reasoning_content"), str):
        tokens += counter.count(reasoning)
    digest = hashlib.sha256(f"{role} {len(texts)} {len(others)} {tokens}".encode())
    for words in (name, *said):
        digest.update(b"\xff")
        for start in range(0, len(words), _SLICE):
            digest.update(words[start : start + _SLICE].encode("utf-8", "surrogatepass"))
    rest = [] if role == "assistant" else [{key: value for key, value in fields.items() if key != "content"}, others]
    return Message(
        raw=raw,
        role=role,
        name=name,
        texts=texts,
        attachments=len(others),
        calls=calls,
        answers=_string(fields.get("tool_call_id")) or None,
        signed=role == "assistant" and _is_signed(fields, parts),
        markers=sum([marker in holder for holder in (fields, *parts) for marker in _MARKERS]),
        tokens=tokens,
        fingerprint=_hash(raw),
        digest=digest.digest(),
        envelope=_hash(exact_json.encode(rest)) if rest else b"",
    )


def new_message(fields: dict[str, Any], counter: TokenCounter) -> Message:
    return _describe(exact_json.encode(fields), fields, counter)


def with_texts(message: Message, texts: Sequence[str | None], counter: TokenCounter) -> Message:
    """Replace each of `message.texts`. None removes that part."""
    fields = parse(message.raw, 2)
    if isinstance(fields["content"], str):
        fields["content"] = texts[0]
    else:
        replacements = iter(texts)
        parts = [(part, next(replacements) if _is_text(part) else "") for part in fields["content"]]
        fields["content"] = [
            {**part, "text": text} if _is_text(part) else part for part, text in parts if text is not None
        ]
    return new_message(fields, counter)


def with_preface(message: Message, preface: str, tokens: int) -> Message:
    """A string stays a string, and a list gains a first text part. `tokens` is the preface's count."""
    fields = parse(message.raw, 2)
    content = fields.get("content")
    if isinstance(content, list):
        fields["content"] = [{"type": "text", "text": f"{preface}\n\n"}, *content]
    else:
        fields["content"] = f"{preface}\n\n{content or ''}"
    return msgspec.structs.replace(new_message(fields, _UNCOUNTED), tokens=message.tokens + tokens)
