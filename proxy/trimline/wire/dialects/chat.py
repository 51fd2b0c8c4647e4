"""OpenAI's chat completions, as it and the servers that copy it speak them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from trimline.text import exact_json
from trimline.wire.body import UnknownShape, parse, peek
from trimline.wire.dialects.base import (
    ATTACHMENT_TOKENS,
    LOW_DETAIL_TOKENS,
    MARKERS,
    Dialect,
    Json,
    Reply,
    Usage,
    as_objects,
    as_text,
    stated_count,
    surrounded,
)
from trimline.wire.message import SYSTEM_ROLES, Block, Call, Count, Message, Result, describe

_RESULT_ROLES = ("tool", "function")
ROLES = {role: role for role in (*SYSTEM_ROLES, *_RESULT_ROLES, "user", "assistant")}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error"}


class Chat(Dialect):
    name = "chat"
    route = "/chat/completions"
    history_field = "messages"
    tool_fields = ("tools", "functions")
    reply_fields = ("max_completion_tokens", "max_tokens")
    stream_end = b"[DONE]"

    def read(self, raw: bytes, count: Count) -> Message:
        fields = peek(raw, 2)
        role = ROLES.get(as_text(fields.get("role"))) if isinstance(fields, dict) else None
        if role is None:
            raise UnknownShape
        content = fields.get("content")
        parts = [] if isinstance(content, str) else as_objects(content)
        texts = [content] if isinstance(content, str) else [part["text"] for part in parts if _is_text(part)]
        others = [part for part in parts if not _is_text(part)]
        calls = _calls(fields)
        # Anthropic's own tool blocks pair up by another dialect's rules.
        if (calls and role != "assistant") or any(part.get("type") in ("tool_use", "tool_result") for part in others):
            raise UnknownShape
        other_tokens = sum([_attachment_tokens(part, count) for part in others])
        if isinstance(reasoning := fields.get("reasoning_content"), str):
            other_tokens += count(reasoning)
        answers = as_text(fields.get("tool_call_id")) or None
        return describe(
            raw,
            role,
            count,
            name=as_text(fields.get("name")),
            texts=texts,
            attachments=len(others),
            calls=calls,
            results=[Result(answers, 0, len(texts))] if role in _RESULT_ROLES else [],
            signed=role == "assistant" and _is_signed(fields, parts),
            markers=sum([marker in holder for holder in (fields, *parts) for marker in MARKERS]),
            other_tokens=other_tokens,
            sent=as_text(fields.get("timestamp") or fields.get("created_at")),
        )

    def with_texts(self, raw: bytes, texts: Sequence[str | None]) -> bytes:
        fields = parse(raw, 2)
        if isinstance(fields["content"], str):
            fields["content"] = texts[0]
        else:
            replacements = iter(texts)
            parts = [(part, next(replacements) if _is_text(part) else "") for part in fields["content"]]
            fields["content"] = [
                {**part, "text": text} if _is_text(part) else part for part, text in parts if text is not None
            ]
        return exact_json.encode(fields)

    def with_blocks(self, raw: bytes, blocks: Sequence[Block]) -> bytes:
        fields = parse(raw, 2)
        return exact_json.encode(fields | {"content": surrounded(fields.get("content"), blocks, "text")})

    def system_message(self, text: str) -> bytes:
        return exact_json.encode({"role": "system", "content": text})

    def metadata(self, raw: bytes) -> bytes:
        fields = parse(raw, 2)
        content = fields.pop("content", None)
        others = [part for part in content if not _is_text(part)] if isinstance(content, list) else []
        return exact_json.encode([fields, others])

    def usage(self, stated: Json) -> Usage:
        cached = stated_count(stated.get("prompt_tokens_details"), "cached_tokens")
        cached = cached or stated_count(stated, "prompt_cache_hit_tokens", "cache_read_input_tokens")
        return Usage(stated_count(stated, "prompt_tokens"), cached, stated_count(stated, "completion_tokens"))

    def error_body(self, status: int, code: str, message: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        return json.dumps({"error": {"message": message, "type": kind, "param": None, "code": code}}).encode()

    def error_event(self, body: bytes) -> bytes:
        return b"data: %b\n\n" % body

    def summary_call(self, model: str, prompt: str, params: Mapping[str, Any]) -> Json:
        return {**params, "model": model, "messages": [{"role": "user", "content": prompt}]}

    def summary_reply(self, body: Any) -> Reply:
        choice = body["choices"][0]
        message = choice["message"]
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content if part.get("type") == "text")
        ended = choice.get("finish_reason") in ("stop", "end_turn", "eos", None)
        return Reply(content, ended and not message.get("tool_calls") and not message.get("refusal"))


def _is_text(part: Json) -> bool:
    return part.get("type") == "text" and isinstance(part.get("text"), str)


def _calls(fields: Json) -> list[Call]:
    calls = []
    legacy = [{"function": fields["function_call"]}] if fields.get("function_call") else []
    for call in as_objects(fields.get("tool_calls")) or legacy:
        target = call.get("function") or call.get("custom")
        if not isinstance(target, dict):
            raise UnknownShape
        arguments = as_text(target.get("arguments", target.get("input")))
        calls.append(Call(as_text(call.get("id")) or None, as_text(target.get("name")), arguments))
    return calls


def _is_signed(fields: Json, parts: list[Json]) -> bool:
    """Claude's thinking blocks, in the places where LiteLLM, OpenRouter and others carry them."""
    extra = fields.get("provider_specific_fields")
    holders = [parts, fields.get("thinking_blocks"), fields.get("reasoning_details"), fields.get("content_blocks")]
    holders.append(extra.get("thinking_blocks") if isinstance(extra, dict) else None)
    return any(
        block.get("signature")
        or block.get("type") == "redacted_thinking"
        or "anthropic" in as_text(block.get("format"))
        for holder in holders
        if isinstance(holder, list)
        for block in holder
        if isinstance(block, dict)
    )


def _attachment_tokens(part: Json, count: Count) -> int:
    if isinstance(words := part.get("refusal") or part.get("thinking"), str):
        return count(words)
    image = part.get("image_url")
    return LOW_DETAIL_TOKENS if isinstance(image, dict) and image.get("detail") == "low" else ATTACHMENT_TOKENS
