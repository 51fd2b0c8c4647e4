"""OpenAI's Chat Completions, as OpenAI and the servers that copy it speak them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from trimline.formats.answers import (
    AnswerFormat,
    ModelTurn,
    Reply,
    Said,
    Usage,
    data_line,
    deltas_of,
    openai_usage,
)
from trimline.formats.base import ApiFormat, Fields, PlainRequest
from trimline.formats.body import UnknownShape, parse, skim
from trimline.formats.breakpoints import (
    CACHE_BREAKPOINT,
    CACHE_CONTROL,
    breakpoint_fields,
    breakpoints_in,
    may_have_breakpoints,
)
from trimline.formats.message import NO_LINKS, Block, Call, Contents, Result, links_of
from trimline.formats.messages import THINKING_TYPES, binds_thinking
from trimline.formats.params import StaleThinking
from trimline.formats.parts import (
    RESULT_ROLES,
    ROLES,
    Json,
    as_objects,
    as_text,
    divided,
    documents_among,
    in_words,
    inner,
    is_signed,
    is_text,
    objects_among,
    spaced,
    tokens_in,
)
from trimline.text import exact_json

_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
_BLOCK_LISTS = ("content", "thinking_blocks", "reasoning_details", "content_blocks")
_PLAIN_REQUEST = msgspec.json.Decoder(PlainRequest)
_FINISHED = ("stop", "end_turn", "eos", "eos_token", "stop_sequence", "")


class ChatAnswers(AnswerFormat):
    stream_ends = (b"\ndata: [DONE]", b"\ndata:[DONE]")

    def usage(self, reported: Sequence[Json]) -> Usage:
        """Read the last usage, since some servers send a running total with every chunk."""
        return openai_usage(reported[-1], "prompt_tokens", "completion_tokens")

    def fragments(self, event: Json) -> Iterator[tuple[object, Said]]:
        for choice in objects_among(event.get("choices")):
            message, number = inner(choice, "delta") or inner(choice, "message"), as_text(choice.get("index"))
            parts = objects_among(message.get("content"))
            text = "".join([part["text"] for part in parts if is_text(part)]) if parts else message.get("content")
            yield number, Said("", as_text(text or message.get("refusal")))
            for place, call in enumerate(objects_among(message.get("tool_calls")) or [message]):
                target = inner(call, "function") or inner(call, "custom") or inner(call, "function_call")
                said = Said(as_text(target.get("name")), as_text(target.get("arguments", target.get("input"))))
                yield (number, as_text(call.get("index", call.get("id", place)))), said

    def error_event(self, body: bytes) -> bytes:
        return b"data: %b\n\n" % body

    def summary_call(self, model: str, prompt: str, max_tokens: int, params: Mapping[str, Any]) -> Json:
        return {**params, "model": model, "messages": [{"role": "user", "content": prompt}]}

    def summary_reply(self, body: Any) -> Reply:
        choice = body["choices"][0]
        message = choice["message"]
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content if part.get("type") == "text")
        ended = as_text(choice.get("finish_reason")).lower() in _FINISHED
        return Reply(content, ended and not message.get("tool_calls") and not message.get("refusal"))

    def turn(self, body: Any) -> ModelTurn:
        choice = body["choices"][0]
        message, ending = choice["message"], choice.get("finish_reason")
        refuses = bool(message.get("refusal")) or ending == "content_filter"
        content = message.get("content") or message.get("refusal")
        return ModelTurn([message | {"role": "assistant", "content": content}], ending == "length", refuses)

    def mock_answer(self, request: Json, text: str, tokens: int) -> Json | list[str]:
        head = {"id": "chatcmpl-echo", "object": "chat.completion", "created": int(time.time())}
        head["model"] = request.get("model")
        usage = {"prompt_tokens": tokens, "completion_tokens": tokens, "total_tokens": 2 * tokens}
        if not request.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            return head | {"choices": [choice], "usage": usage}

        head["object"] = "chat.completion.chunk"
        deltas = [{"role": "assistant"}, *({"content": delta} for delta in deltas_of(text))]
        choices: list[Json] = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
        events = [head | {"choices": [choice]} for choice in choices]
        options = request.get("stream_options")
        if isinstance(options, dict) and options.get("include_usage"):
            events.append(head | {"choices": [], "usage": usage})
        return [*map(data_line, events), "data: [DONE]"]


class Chat(ApiFormat):
    name = "chat"
    answers = ChatAnswers()
    route = "/chat/completions"
    history_field = "messages"
    tool_fields = ("tools", "functions")
    reply_fields = ("max_completion_tokens", "max_tokens")
    answer_fields = (
        *ApiFormat.answer_fields,
        *("function_call", "parallel_tool_calls", "response_format", "reasoning_effort", "reasoning", "verbosity"),
        *("stop", "frequency_penalty", "presence_penalty", "logit_bias", "chat_template_kwargs"),
    )
    hosted_fields = ("web_search_options", "search_parameters", "plugins")
    alternates = True
    breakpoint_kinds = (CACHE_CONTROL, CACHE_BREAKPOINT)

    def plain_request(self, data: bytes) -> PlainRequest | None:
        try:
            return _PLAIN_REQUEST.decode(data)
        except ValueError:
            return None

    def parse(self, raw: bytes) -> Contents:
        fields = skim(raw, 2)
        role = ROLES.get(as_text(fields.get("role"))) if isinstance(fields, dict) else None
        if role is None:
            raise UnknownShape
        texts, others = divided(fields.get("content"))
        types = [part.get("type") for part in others]
        if "tool_use" in types or "tool_result" in types:  # These are Anthropic's blocks, with other rules.
            raise UnknownShape
        calls = _calls(fields)
        if calls and role != "assistant":
            raise UnknownShape
        results = []
        if role in RESULT_ROLES:
            results.append(Result(as_text(fields.get("tool_call_id")) or None, 0, len(texts)))
        return Contents(
            role,
            texts,
            name=as_text(fields.get("name")),
            attachments=sum([kind not in THINKING_TYPES for kind in types]),
            calls=calls,
            results=results,
            others=[*others, *_reasoning(fields)],
            in_words=[in_words(others)] if results else (),
            links=links_of(documents=documents_among(others)) if others and role == "user" else NO_LINKS,
            breakpoints=breakpoints_in(fields) if may_have_breakpoints(raw) else (),
            sent=as_text(fields.get("timestamp") or fields.get("created_at")),
            signed=role == "assistant" and _has_signed_block(fields),
        )

    def with_blocks(self, raw: bytes, blocks: Sequence[Block]) -> bytes:
        """Keep a string a string, which every server accepts.

        A lone text part with a breakpoint also stays one part, because the client will send it as a string next time.
        """
        if any(block.may_be_marked for block in blocks):
            return super().with_blocks(raw, blocks)
        fields = parse(raw, 2)
        content: Any = fields.get("content") or ""
        before = "".join(spaced(block) for block in blocks if not block.follows)
        after = "".join(spaced(block) for block in blocks if block.follows)
        if isinstance(content, str):
            return exact_json.encode(fields | {"content": f"{before}{content}{after}"})
        part = content[0]
        if len(content) == 1 and is_text(part) and breakpoint_fields(part):
            return exact_json.encode(fields | {"content": [part | {"text": f"{before}{part['text']}{after}"}]})
        return super().with_blocks(raw, blocks)

    def can_hold_breakpoint(self, part: Json) -> bool:
        """Allow a breakpoint only on text, as some gateways demand."""
        return is_text(part) and super().can_hold_breakpoint(part)

    def stale_thinking(self, fields: Fields, model: str) -> StaleThinking:
        """Strip stale thinking, since no gateway is known to pass on the field that has the provider drop it."""
        return "strip" if binds_thinking(fields, model) else "keep"

    def without_thinking(self, raw: bytes) -> bytes:
        fields = parse(raw, 2)
        for blocks in _block_lists(fields):
            blocks[:] = [block for block in blocks if not is_signed(block)]
        fields = {key: value for key, value in fields.items() if key not in _BLOCK_LISTS or value != []}
        if not (fields.get("content") or _calls(fields)):
            return raw
        return exact_json.encode({"content": None} | fields)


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


def _reasoning(fields: Json) -> list[Any]:
    """Return the message's reasoning once, although gateways send it under several names."""
    for name in _REASONING:
        if name in fields and tokens_in(fields[name], len):
            return [fields[name]]
    return []


def _has_signed_block(fields: Json) -> bool:
    return any(is_signed(block) for blocks in _block_lists(fields) for block in blocks)


def _block_lists(fields: Json) -> list[list[Any]]:
    """Return the lists in which LiteLLM, OpenRouter and others carry Claude's thinking blocks."""
    holders = list(map(fields.get, _BLOCK_LISTS))
    if isinstance(extra := fields.get("provider_specific_fields"), dict):
        holders.append(extra.get("thinking_blocks"))
    return [holder for holder in holders if isinstance(holder, list)]
