"""A provider whose model reads one file after another. It streams as the real APIs do, and refuses what they would."""

import hashlib
import json
import math
from typing import NamedTuple

from aiohttp import web

from tests.support.linked import dangling
from tests.support.meter import MARKS
from tests.support.servers import open_stream
from trimline.formats.params import is_newer_claude
from trimline.formats.parts import tokens_in
from trimline.text.tokens import ESTIMATE

BINDING_BETA = "thinking-binding-controls-2026-08-01"
DONE = "All parts are read."


class ProxyError(Exception):
    pass


def require(condition, message):
    if not condition:
        raise ProxyError(message)


def blocks(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def unmarked(value):
    """Neither a cache mark nor the spelling of a one-block content is part of the prefix."""
    if isinstance(value, list):
        return list(map(unmarked, value))
    if not isinstance(value, dict):
        return value
    for field in ("content", "output"):
        if isinstance(value.get(field), str):
            value = value | {field: [{"type": "text", "text": value[field]}]}
    value = value | {"type": "text"} if value.get("type") == "input_text" else value
    return {key: unmarked(each) for key, each in value.items() if key not in MARKS}


def marks(value):
    if isinstance(value, list):
        return [mark for each in value for mark in marks(each)]
    return [*marks(value.get("content")), *filter(None, [value.get("cache_control")])] if type(value) is dict else []


def seal(*prefix):
    return hashlib.sha256(json.dumps(unmarked(list(prefix)), sort_keys=True).encode()).hexdigest()


class Accepted(NamedTuple):
    body: dict
    history: list
    reasoning: list  # for each turn's reasoning, whether it reached the model


class Provider:
    """`call(number)` gives the name and arguments of the call that reads that file. A turn ends after `steps` calls."""

    def __init__(self, call, steps, root="", window=math.inf, ratio=1):
        """The model counts `ratio` tokens for each of Trimline's."""
        self.call, self.steps, self.root, self.window, self.ratio = call, steps, root, window, ratio
        self.accepted, self.refused, self.compactions = [], [], []
        self._turns = []  # the items of each Responses answer

    async def __call__(self, request, body):
        api = {"/v1/messages": self._messages, "/v1/responses": self._responses}.get(
            request.path.removeprefix(self.root)
        )
        if request.method != "POST" or not api:
            return web.json_response({"error": {"type": "not_found_error", "message": "Not found"}}, status=404)
        compacts = b"CRITICAL: Respond with TEXT ONLY" in body or b"CONTEXT CHECKPOINT COMPACTION" in body
        self.compactions += [json.loads(body)] * compacts
        is_a_side_call = b'"tools":[]' in body.replace(b" ", b"") or b'tools"' not in body  # as for a title
        if is_a_side_call and not compacts:
            return web.json_response({"error": {"type": "not_found_error", "message": "Not scripted"}}, status=404)
        number = len(self.accepted) + 1
        call = self.call(number) if number % (self.steps + 1) and not compacts else None
        try:
            events = list(api(json.loads(body), request.headers, number, call))
        except ProxyError as refusal:
            self.refused.append(str(refusal))
            error = {"type": "invalid_request_error", "message": str(refusal)}
            return web.json_response({"type": "error", "error": error}, status=400)
        response = await open_stream(request)
        for event in events:
            await response.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
        return response

    def check(self, path, body, headers):
        """Raises Refusal, for a request outside the script."""
        next((self._messages if path.endswith("/messages") else self._responses)(body, headers, 0, None))

    def _tokens(self, body):
        tokens = round(self.ratio * tokens_in(body, ESTIMATE.count))
        require(tokens <= self.window, f"prompt is too long: {tokens} tokens > {self.window} maximum")
        return tokens

    def _messages(self, body, headers, number, call):
        check_order(body["messages"])
        check_references(body["messages"])
        check_breakpoints(body)
        self.accepted.append(Accepted(body, body["messages"], check_thinking(body, headers)))
        usage = {"input_tokens": self._tokens(body), "output_tokens": 1}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": body["model"], "content": []}
        yield {"type": "message_start", "message": message | {"stop_reason": None, "usage": usage}}
        yield {"type": "ping"}
        signature = {"type": "signature_delta", "signature": signature_for(body, len(body["messages"]))}
        content = [({"type": "thinking", "thinking": "", "signature": ""}, signature)]
        if call:
            use = {"type": "tool_use", "id": f"toolu_{number}", "name": call[0], "input": {}}
            content.append((use, {"type": "input_json_delta", "partial_json": json.dumps(call[1])}))
        else:
            content.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": DONE}))
        for index, (block, delta) in enumerate(content):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 30}}
        yield {"type": "message_stop"}

    def _responses(self, body, headers, number, call):
        items = body["input"]
        check_pairs(items, self._turns)
        check_references(items)
        tools = [item for item in items if item.get("type") == "additional_tools"]
        require(body.get("tools") or tools or not call, "No tool is defined.")

        def sealed(end):
            return seal(body.get("instructions"), body.get("tools"), items[:end])

        held = [item["encrypted_content"] == sealed(i) for i, item in enumerate(items) if "encrypted_content" in item]
        self.accepted.append(Accepted(body, items, held))  # stale reasoning is dropped, and not refused
        reasoning = {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": sealed(len(items))}
        if call:
            kind, delta = "function_call_arguments", json.dumps(call[1])
            item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}", "name": call[0]}
            opened, item = item | {"arguments": ""}, item | {"arguments": delta, "status": "completed"}
        else:
            kind, delta = "output_text", DONE
            opened = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": []}
            item = opened | {"content": [{"type": "output_text", "text": DONE, "annotations": []}]}
        self._turns.append((reasoning["id"], item["id"]))
        tokens = self._tokens(body)
        usage = {"input_tokens": tokens, "output_tokens": 30, "total_tokens": tokens + 30}
        usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 10}
        response = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": body["model"]}
        whole = response | {"status": "completed", "output": [reasoning, item], "usage": usage}
        events = [
            ("created", {"response": response | {"status": "in_progress", "output": []}}),
            ("output_item.added", {"output_index": 0, "item": reasoning}),
            ("output_item.done", {"output_index": 0, "item": reasoning}),
            ("output_item.added", {"output_index": 1, "item": opened}),
            (f"{kind}.delta", {"output_index": 1, "content_index": 0, "item_id": item["id"], "delta": delta}),
            ("output_item.done", {"output_index": 1, "item": item}),
            ("completed", {"response": whole}),
        ]
        for position, (name, fields) in enumerate(events):
            yield {"type": f"response.{name}", "sequence_number": position, **fields}


def check_order(messages):
    roles = [message["role"] for message in messages]
    require(roles[0] == "user" and roles[-1] != "assistant", "The first and last turns must be the user's.")
    waiting = set()
    for index, message in enumerate(messages):
        content = blocks(message)
        if message["role"] == "system":
            # Several in a row are judged as one.
            placed = roles[index - 1] != "assistant" and roles[index + 1 : index + 2] != ["user"]
            require(placed, f"messages.{index}: a system message must stand between a user and an assistant message")
        else:
            require(content and all(b["text"].strip() for b in content if b["type"] == "text"), "Empty content.")
        answered = [block.get("tool_use_id") for block in content]
        paired = set(answered[: len(waiting)]) == waiting and not any(answered[len(waiting) :])
        require(paired, f"messages.{index}: tool_result blocks must come first, and answer the tool_use blocks before")
        waiting = {block["id"] for block in content if block["type"] == "tool_use"}


def check_breakpoints(body):
    found = marks([body.get("tools"), body.get("system"), body["messages"], body])
    require(len(found) <= 4, "A maximum of 4 blocks with cache_control may be provided.")
    hours = [mark.get("ttl") == "1h" for mark in found]
    require(hours == sorted(hours, reverse=True), "A 1h cache_control must not come after a 5m one.")
    thinking = [block for message in body["messages"] for block in blocks(message) if block["type"] == "thinking"]
    require(not marks(thinking), "cache_control cannot be set for thinking blocks.")


def signature_for(body, end):
    return seal(body.get("system"), body.get("tools"), body["messages"][:end])


def check_thinking(body, headers):
    binding = body.get("thinking", {}).get("block_binding", {})
    betas = [beta.strip() for value in headers.getall("anthropic-beta", []) for beta in value.split(",")]
    require(not binding or BINDING_BETA in betas, "thinking.block_binding: Extra inputs are not permitted")
    held = [
        block["signature"] == signature_for(body, index)
        for index, message in enumerate(body["messages"])
        for block in blocks(message)
        if block["type"] == "thinking"
    ]
    drops = binding.get("prefix_mismatch_behavior") == "drop_block"
    checks_binding = is_newer_claude(body["model"])
    require(drops or all(held) or not checks_binding, "The block is bound to a different conversation")
    return held


def check_pairs(items, turns):
    places = {item.get("id"): index for index, item in enumerate(items)}
    for reasoning, following in turns:
        if reasoning in places or following in places:
            paired = reasoning in places and places.get(following) == places[reasoning] + 1
            require(paired, f"Items {reasoning} and {following} must be provided together.")


def check_references(history):
    """By id, and not by place. Only a server's tool or a program may still be running."""
    faults, unanswered = dangling(history)
    require(not faults, f"These refer to nothing in the request: {faults}")
    calls = [
        each for item in history for each in (item, *blocks(item)) if each.get("type") in ("function_call", "tool_use")
    ]
    require(unanswered.isdisjoint(each.get("call_id") or each["id"] for each in calls), "A call has no output.")
