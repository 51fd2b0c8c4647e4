"""The calls, results and links among the items of OpenAI's Responses."""

from trimline.text import exact_json
from trimline.wire.dialects.parts import Json, as_text, documents_among, in_words, inner, objects_among
from trimline.wire.dialects.served import terminal_output
from trimline.wire.links import Links, links_of
from trimline.wire.message import Call, Result

_BOOKKEEPING = ("type", "id", "call_id", "caller", "status", "execution")
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation", "code")


def call_in(item: Json) -> Call | None:
    """None for a tool that the provider ran itself, whose result is in the same item or turn."""
    kind = as_text(item.get("type"))
    key = item.get("id") if kind == "mcp_approval_request" else item.get("call_id")
    if not key or item.get("execution") == "server" or not kind.endswith(("_call", "_request")):
        return None
    arguments = next((item[field] for field in _ARGUMENTS if field in item), "")
    name = as_text(item.get("name")) or kind.removesuffix("_call")
    return Call(as_text(key), name, as_text(arguments), may_wait=True, is_async=item.get("async") is True)


def links_in(items: list[Json], by_the_provider: list[Json], attached: list[Json]) -> Links:
    """Of a program and the calls that it makes, an MCP call and its approval, and a server's tool and its output."""
    defines = [item.get("id") for item in items if item.get("type") == "mcp_approval_request"]
    refers = [item.get("approval_request_id") or inner(item, "caller").get("caller_id") for item in items]
    for item in by_the_provider:
        (refers if as_text(item.get("type")).endswith("_output") else defines).append(item.get("call_id"))
    return links_of(defines, refers, documents=documents_among(attached))


def result_in_words(item: Json) -> str:
    """For a result with no text."""
    if item.get("type") == "mcp_approval_response":
        verdict = "approval given; not the call's result" if item.get("approve") else "user declined"
        return ": ".join(filter(None, (verdict, as_text(item.get("reason")))))
    output = item.get("output")
    parts = [output] if isinstance(output, dict) else objects_among(output)
    if item.get("type") == "shell_call_output" and any("stdout" in part or "stderr" in part for part in parts):
        return _shell_output(parts)
    if parts or "output" in item:
        return in_words(parts)
    said = {key: value for key, value in item.items() if key not in _BOOKKEEPING}
    return exact_json.dumps(said) if said else ""


def _shell_output(commands: list[Json]) -> str:
    outcomes = [inner(command, "outcome") for command in commands]
    code = next(filter(None, [each.get("exit_code") for each in outcomes]), 0)
    timed_out = ["timed out" for each in outcomes if each.get("type") == "timeout"][:1]
    return terminal_output(code, *timed_out, *(each.get(name) for each in commands for name in ("stdout", "stderr")))


def result_in(item: Json, texts: int) -> Result:
    answers = item.get("call_id") or item.get("approval_request_id") or item.get("id")
    status = item.get("status")
    is_running = status in ("in_progress", "running")
    return Result(as_text(answers), 0, texts, status == "failed", may_be_late=True, is_running=is_running)
