"""Reads a session that `opencode export` wrote, which is one object with the session's `info` and its `messages`.

A message has its own `info` and a list of `parts`. Each of the assistant's messages answers one request, and holds the
results of its tool calls too. The export is the same for every provider, and is converted to the Messages format.
"""

from collections.abc import Iterator
from typing import NamedTuple

from trimline.formats import MESSAGES
from trimline.formats.breakpoints import CACHE_CONTROL, Breakpoint
from trimline.formats.parts import Json, as_text, inner
from trimline.replay.logs.records import unix_time
from trimline.replay.logs.usage import usage_in
from trimline.replay.transcript import BadLine, LoggedReply, Transcript
from trimline.text import exact_json


class _Turn(NamedTuple):
    """One message of the export, as later requests sent it."""

    items: list[Json]
    model: str = ""
    reply: LoggedReply | None = None  # None if it is not billed in this conversation


def is_export(record: object) -> bool:
    return isinstance(record, dict) and as_text(inner(record, "info").get("id")).startswith("ses_")


def read_export(source: str, export: Json, billed: set[int]) -> Iterator[Transcript | BadLine]:
    """Yield the conversations with replies that are not yet in `billed`, and add those replies' keys to it."""
    if as_text(export["info"].get("title")).startswith("[redacted:"):
        yield BadLine(source, "this OpenCode export has no text. Export the session again without --sanitize")
        return
    try:
        conversations = _conversations(export["messages"])
    except (KeyError, TypeError, AttributeError) as error:
        fault = f'"{error.args[0]}" is missing' if isinstance(error, KeyError) else "a field has the wrong type"
        yield BadLine(source, f"this OpenCode export is damaged: {fault}. Export the session again")
        return
    for turns in conversations:
        yield from _transcripts(source, turns, billed)


def _conversations(messages: list[Json]) -> list[list[_Turn]]:
    """Split the session at each compaction. The summary comes first, and then the recent turns that OpenCode kept."""
    turns: list[_Turn] = []
    positions: dict[str, int] = {}  # by the id of a message
    conversations: list[list[_Turn]] = [[]]
    for message in messages:
        info = message["info"]
        positions[info["id"]] = len(turns)
        turns.append(_turn(info, message["parts"]))
        if info.get("summary") is True and info.get("finish") and not info.get("error"):
            asked = positions[info["parentID"]]
            kept = asked
            for part in messages[asked]["parts"]:
                kept = positions.get(part.get("tail_start_id"), kept)
            conversations.append([_Turn(turn.items) for turn in (turns[asked], turns[-1], *turns[kept:asked])])
        else:
            conversations[-1].append(turns[-1])
    return conversations


def _transcripts(source: str, turns: list[_Turn], billed: set[int]) -> Iterator[Transcript]:
    """Yield a conversation once for each model that replied in it."""
    items = [item for turn in turns for item in turn.items]
    answers = [turn for turn in turns if turn.items and turn.items[0]["role"] == "assistant"]
    by_model: dict[str, dict[int, LoggedReply]] = {}
    for number, turn in enumerate(answers):
        key = hash((turn.reply, exact_json.encode(turn.items[0])))  # A fork repeats a reply under a new id.
        if turn.reply and key not in billed:
            billed.add(key)
            by_model.setdefault(turn.model, {})[number] = turn.reply
    for model, replies in by_model.items():
        fields = {"model": model}
        if "claude" in model:
            fields |= Breakpoint(CACHE_CONTROL).written()
        yield Transcript(source, fields, items, api_format=MESSAGES, replies=replies, agent="opencode")


def _turn(info: Json, parts: list[Json]) -> _Turn:
    blocks = [block for block in map(_block, parts) if block]
    has_failed = "error" in info and info["error"]["name"] != "MessageAbortedError"
    if has_failed or not blocks:
        return _Turn([])
    items = [{"role": info["role"], "content": blocks}]
    if results := [_result(part) for part in parts if part["type"] == "tool"]:
        items.append({"role": "user", "content": results})
    if not any(part["type"] == "step-start" for part in parts):  # No model wrote it.
        return _Turn(items)
    tokens = info["tokens"]
    usage = usage_in([{"usage": tokens | {"output_reasoning": tokens["reasoning"]}}])
    return _Turn(items, as_text(info["modelID"]), LoggedReply(unix_time(info["time"]["created"]), usage))


def _block(part: Json) -> Json | None:
    """Return a part as a content block, or None if the model never reads it."""
    kind = part["type"]
    if kind == "text" and part["text"] and not part.get("ignored"):
        return {"type": "text", "text": part["text"]}
    if kind == "reasoning":
        return {"type": "thinking", "thinking": part["text"], **inner(inner(part, "metadata"), "anthropic")}
    if kind == "tool":
        return {"type": "tool_use", "id": part["callID"], "name": part["tool"], "input": part["state"]["input"]}
    if kind == "compaction":
        return {"type": "text", "text": "What did we do so far?"}
    return None


def _result(call: Json) -> Json:
    state = call["state"]
    result = {"type": "tool_result", "tool_use_id": call["callID"]}
    if state["status"] == "completed":
        return result | {"content": state["output"]}
    return result | {"content": state.get("error", "The call was interrupted."), "is_error": True}
