"""OpenAI's chat completions, as it and the servers that copy it speak them."""

from collections.abc import Mapping, Sequence
from typing import Any

from trimline.text import exact_json
from trimline.wire.body import UnknownShape, parse, peek
from trimline.wire.dialects.base import Dialect, Fields, Reply, Stale, Usage, stated_count
from trimline.wire.dialects.messages import THINKING_TYPES, binds_thinking
from trimline.wire.dialects.parts import (
    Json,
    as_objects,
    as_text,
    divided,
    is_signed,
    is_text,
    marked,
    markers_in,
    spaced,
    tokens_in,
)
from trimline.wire.message import SYSTEM_ROLES, Block, Call, Count, Message, Result, describe

_RESULT_ROLES = ("tool", "function")
ROLES = {role: role for role in (*SYSTEM_ROLES, *_RESULT_ROLES, "user", "assistant")}
# Gateways send the same reasoning under several of these names, and the model reads it once.
_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
_BLOCK_LISTS = ("content", "thinking_blocks", "reasoning_details", "content_blocks")
_FINISHED = ("stop", "end_turn", "eos", "eos_token", "stop_sequence", "")


class Chat(Dialect):
    name = "chat"
    route = "/chat/completions"
    history_field = "messages"
    fixed_fields = ("tools", "functions")
    reply_fields = ("max_completion_tokens", "max_tokens")
    stream_ends = (b"\ndata: [DONE]", b"\ndata:[DONE]")
    alternates = True

    def stale_thinking(self, fields: Fields, model: str) -> Stale:
        """No gateway is known to pass on the field that has the provider drop it. Gemini needs its own back."""
        return "strip" if binds_thinking(fields, model) and "gemini" not in model.lower() else "keep"

    def read(self, raw: bytes, count: Count) -> Message:
        fields = peek(raw, 2)
        role = ROLES.get(as_text(fields.get("role"))) if isinstance(fields, dict) else None
        if role is None:
            raise UnknownShape
        (texts, others), calls = divided(fields.get("content")), _calls(fields)
        # Anthropic's own tool blocks pair up by another dialect's rules.
        if (calls and role != "assistant") or any(part.get("type") in ("tool_use", "tool_result") for part in others):
            raise UnknownShape
        reasoning = next(filter(None, (tokens_in(fields[name], count) for name in _REASONING if name in fields)), 0)
        answers = as_text(fields.get("tool_call_id")) or None
        return describe(
            raw,
            role,
            count,
            name=as_text(fields.get("name")),
            texts=texts,
            attachments=sum([part.get("type") not in THINKING_TYPES for part in others]),
            calls=calls,
            results=[Result(answers, 0, len(texts))] if role in _RESULT_ROLES else [],
            signed=role == "assistant" and any(is_signed(block) for blocks in _block_lists(fields) for block in blocks),
            markers=len(markers_in(fields)) if b"cache_" in raw else 0,
            other_tokens=(tokens_in(others, count) if others else 0) + reasoning,
            sent=as_text(fields.get("timestamp") or fields.get("created_at")),
        )

    def with_blocks(self, raw: bytes, blocks: Sequence[Block]) -> bytes:
        """A string stays one, which every server takes. So does a marked part that will be a string next time."""
        fields = parse(raw, 2)
        content: Any = fields.get("content") or ""
        is_marked_string = (
            isinstance(content, list) and len(content) == 1 and is_text(content[0]) and marked(content[0])
        )
        if any(block.marker for block in blocks) or not (is_marked_string or isinstance(content, str)):
            return super().with_blocks(raw, blocks)
        before, after = ("".join(spaced(block) for block in blocks if block.follows == side) for side in (False, True))
        text = f"{before}{content[0]['text'] if is_marked_string else content}{after}"
        return exact_json.encode(fields | {"content": [content[0] | {"text": text}] if is_marked_string else text})

    def without_thinking(self, raw: bytes) -> bytes:
        fields = parse(raw, 2)
        for blocks in _block_lists(fields):
            blocks[:] = [block for block in blocks if not is_signed(block)]
        fields = {key: value for key, value in fields.items() if key not in _BLOCK_LISTS or value != []}
        return exact_json.encode({"content": None} | fields) if fields.get("content") or _calls(fields) else raw

    def usage(self, stated: Sequence[Json]) -> Usage:
        """The last one stated: some servers send a running total with every chunk."""
        usage, details = stated[-1], stated[-1].get("prompt_tokens_details")
        cached = stated_count(details, "cached_tokens")
        cached = cached or stated_count(usage, "prompt_cache_hit_tokens", "cache_read_input_tokens")
        written = stated_count(details, "cache_write_tokens") or stated_count(usage, "cache_creation_input_tokens")
        return Usage(stated_count(usage, "prompt_tokens"), cached, stated_count(usage, "completion_tokens"), written)

    def error_event(self, body: bytes) -> bytes:
        return b"data: %b\n\n" % body

    def summary_call(self, model: str, prompt: str, most_tokens: int, params: Mapping[str, Any]) -> Json:
        return {**params, "model": model, "messages": [{"role": "user", "content": prompt}]}

    def summary_reply(self, body: Any) -> Reply:
        choice = body["choices"][0]
        message = choice["message"]
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content if part.get("type") == "text")
        ended = as_text(choice.get("finish_reason")).lower() in _FINISHED
        return Reply(content, ended and not message.get("tool_calls") and not message.get("refusal"))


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


def _block_lists(fields: Json) -> list[list[Any]]:
    """The places where LiteLLM, OpenRouter and others carry Claude's thinking blocks."""
    extra = fields.get("provider_specific_fields")
    holders = [*map(fields.get, _BLOCK_LISTS), extra.get("thinking_blocks") if isinstance(extra, dict) else None]
    return [holder for holder in holders if isinstance(holder, list)]
