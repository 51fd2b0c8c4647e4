"""A chat history as each API spells it, and each provider's rules, written apart from the product's own checks."""

import hashlib
import json
from itertools import pairwise

from tests.support.messages import text_of
from trimline.formats import MESSAGES, RESPONSES

MARK = {"cache_control": {"type": "ephemeral"}}


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def plain(value):
    """Without cache marks, and with each string as one block."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {k: v for k, v in value.items() if k not in ("cache_control", "prompt_cache_breakpoint")}
    return {k: plain(blocks(v) if k == "content" else v) for k, v in fields.items()}


def seal(prefix):
    """Names what a provider had read when it wrote a turn, its own earlier reasoning aside."""
    read = [
        m | {"content": [b for b in m["content"] if "signature" not in b]} if "content" in m else m
        for m in plain(prefix)
    ]
    return hashlib.sha256(json.dumps([m for m in read if m.get("type") != "reasoning"]).encode()).hexdigest()


def ids_of(message, index):
    return [f"{index}_{call['id']}" for call in message.get("tool_calls", [])]


class Messages:
    api_format, field = MESSAGES, "messages"

    @staticmethod
    def request(history, seals, **fields):
        turns, asked = [], 0
        for index, message in enumerate(history):
            role, text = message["role"], text_of(message)
            if role == "assistant":
                asked, uses = index, zip(ids_of(message, index), message.get("tool_calls", []), strict=True)
                content = [{"type": "thinking", "thinking": "", "signature": seals[index]}] if index in seals else []
                content += blocks(text) if text else []
                content += [{"type": "tool_use", "id": i, "name": c["function"]["name"], "input": {}} for i, c in uses]
                turns.append({"role": role, "content": content})
            elif role == "tool":
                turns += [{"role": "user", "content": []}] if index == asked + 1 else []
                result = {"type": "tool_result", "tool_use_id": f"{asked}_{message['tool_call_id']}", "content": text}
                turns[-1]["content"].append(result)
            elif role == "user":
                turns.append({"role": role, "content": text})
                turns += [{"role": "system", "content": "Use metric units."}] if len(turns) == 1 else []
        *others, last = blocks(turns[-1]["content"])
        turns[-1]["content"] = [*others, last | MARK]
        system = [{"type": "text", "text": "Be brief.", **MARK}]
        return {"model": "claude-opus-5-5", "max_tokens": 500, "system": system, "messages": turns, **fields}

    @staticmethod
    def check(sent, got):
        """Returns whether each thinking block is still bound to what stands before it."""
        turns = plain(got["messages"])
        assert turns[0]["role"] == "user" and got["system"] == sent["system"]
        assert sum(turn["role"] == "system" for turn in turns) == 1
        for before, turn in pairwise([*turns, {"role": "assistant", "content": []}]):
            uses = [block["id"] for block in before["content"] if block["type"] == "tool_use"]
            assert sorted(uses) == sorted(b["tool_use_id"] for b in turn["content"] if b["type"] == "tool_result")
            assert before["content"] and all(block.get("text", "-").strip() for block in before["content"])
            assert turn["role"] != "system" or before["role"] == "user"
            assert before["role"] != "system" or turn["role"] == "assistant"
        assert 2 <= json.dumps(got).count('"cache_control"') <= 4
        return [
            b["signature"] == seal(turns[:n]) for n, m in enumerate(turns) for b in m["content"] if "signature" in b
        ]


class Responses:
    api_format, field = RESPONSES, "input"

    @staticmethod
    def request(history, seals, **fields):
        items, asked = [{"type": "additional_tools", "role": "developer", "tools": []}], 0
        for index, message in enumerate(history):
            role, text = message["role"].replace("system", "developer"), text_of(message)
            if role == "assistant":
                asked, uses = index, zip(ids_of(message, index), message.get("tool_calls", []), strict=True)
                turn = [{"type": "reasoning", "summary": [], "encrypted_content": seals.get(index, "")}]
                turn += [{"role": role, "content": [{"type": "output_text", "text": text}]}] if text else []
                turn += [{"type": "function_call", "call_id": i, **call["function"]} for i, call in uses]
                items += [item | {"id": f"{index}.{n}"} for n, item in enumerate(turn)]
            elif role == "tool":
                items.append(
                    {"type": "function_call_output", "call_id": f"{asked}_{message['tool_call_id']}", "output": text}
                )
            else:
                items.append({"role": role, "content": text})
        return {"model": "gpt-5.6", "input": items, **fields}

    @staticmethod
    def check(sent, got):
        items = got["input"]
        turns = {item["id"].split(".")[0] for item in items if "id" in item}
        assert [i for i in items if "id" in i] == [i for i in sent["input"] if i.get("id", "").split(".")[0] in turns]
        assert [i for i in items if i.get("role") == "developer"] == [
            i for i in sent["input"] if i.get("role") == "developer"
        ]
        calls, outputs = (
            [i["call_id"] for i in items if i.get("type") == f"function_call{end}"] for end in ("", "_output")
        )
        assert sorted(calls) == sorted(outputs)
        users = [item["content"] for item in items if item.get("role") == "user"]
        assert all(isinstance(content, str) or {p["type"] for p in content} == {"input_text"} for content in users)
        return [
            item["encrypted_content"] == seal(items[:n])
            for n, item in enumerate(items)
            if item.get("type") == "reasoning"
        ]
