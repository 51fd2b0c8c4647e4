"""Reads the calls that a provider carries out within the model's turn: searches, code, and MCP tools."""

from trimline.formats.message import Call, ServerToolCall
from trimline.formats.parts import Json, as_text, first_of, in_words, inner, is_text, objects_among

_LATER = "(its result came later)"
_INPUTS = ("input", "arguments", "action", "code", "queries", "revised_prompt")


def served_in_blocks(blocks: list[Json]) -> list[ServerToolCall]:
    """Return the calls in Anthropic's blocks. A result that comes turns after its call is listed by itself."""
    served: dict[str, ServerToolCall] = {}
    for block in blocks:
        kind = as_text(block.get("type"))
        if kind.endswith("_tool_use"):
            served[as_text(block.get("id"))] = ServerToolCall(_call(block, kind), _LATER)
        elif kind.endswith("_tool_result"):
            key = as_text(block.get("tool_use_id"))
            call = served[key].call if key in served else _late(kind.removesuffix("_tool_result"))
            text, failed = _result_text(block.get("content"))
            served[key] = ServerToolCall(call, text, failed or block.get("is_error") is True)
    return list(served.values())


def served_in_items(items: list[Json]) -> list[ServerToolCall]:
    """Return the calls in OpenAI's items. Each item holds its own result, except for a program."""
    served = []
    for item in items:
        kind, failed = as_text(item.get("type")), bool(item.get("error")) or item.get("status") == "failed"
        if kind == "program":
            served.append(ServerToolCall(_call(item, kind), _LATER))
        elif kind == "program_output":
            served.append(ServerToolCall(_late("program"), as_text(item.get("result")), failed))
        elif kind.endswith("_call"):
            given = next(filter(None, map(item.get, ("error", "output", "outputs", "results"))), None)
            text = _result_text(given)[0] or f"{as_text(item.get('status')) or 'called'}; no result is in the history"
            served.append(ServerToolCall(_call(item, kind.removesuffix("_call")), text, failed))
    return served


def terminal_output(code: object, *streams: object) -> str:
    """Return a command's output as one text, after its exit code if that tells of a failure."""
    return "\n".join(filter(None, [f"exit code {as_text(code)}" if code else "", *map(as_text, streams)]))


def _call(item: Json, kind: str) -> Call:
    return Call(None, as_text(item.get("name")) or kind, as_text(first_of(item, _INPUTS)))


def _late(kind: str) -> Call:
    return Call(None, f"result of the earlier {kind}", "")


def _result_text(content: object) -> tuple[str, bool]:
    """Return a result as text, and whether it is an error."""
    if not isinstance(content, dict | list):
        return as_text(content), False
    parts = [content] if isinstance(content, dict) else objects_among(content)
    texts = []
    for part in parts:
        if error := part.get("error_code") or part.get("message") or inner(part, "error").get("message"):
            return as_text(error), True
        if is_text(part) or "logs" in part:
            texts.append(as_text(part.get("text") or part.get("logs")))
        elif "stdout" in part or "return_code" in part:
            texts.append(terminal_output(part.get("return_code"), part.get("stdout"), part.get("stderr")))
    if not texts:
        return in_words(parts), False
    return "\n".join(texts), False
