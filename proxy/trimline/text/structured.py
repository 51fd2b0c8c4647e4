"""The data in a tool's result, as tools really send it: JSON, Python's `str(dict)`, or either in MCP's envelope."""

import ast
import re
from typing import Any

from trimline.text import exact_json
from trimline.text.exact_json import Number

Data = dict[str, Any] | list[Any]

_LONGEST_LITERAL = 2**19  # characters: Python's parser holds the interpreter until it is done
# A backslash that Python would warn about, which `repr` never writes.
_PLAIN_ESCAPES = re.compile(r"""(?:[^\\]++|\\[\\'"nrtxuU])*+""")


def data_in(text: str) -> Data | None:
    """The object or list that a result holds. Numbers are `exact_json.Number`. None if it holds only prose."""
    value = parsed(text)
    if not (parts := text_parts(value)):
        return value
    found = [data for part in parts if (data := data_in(part["text"])) is not None]
    if not found and isinstance(value, dict) and isinstance(structured := value.get("structuredContent"), dict):
        return structured
    return found if len(found) > 1 else next(iter(found), None)


def parsed(text: str) -> Data | None:
    """The object or list that `text` spells, with any envelope still on."""
    if not looks_like_data(text):
        return None
    value = exact_json.container_in(text)
    if value is not None or len(text) > _LONGEST_LITERAL or not _PLAIN_ESCAPES.fullmatch(text):
        return value
    try:
        source = text.strip()
        value = _literal(ast.parse(source, mode="eval").body, source.encode().splitlines())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, dict | list) else None


def looks_like_data(text: str) -> bool:
    return text[:200].lstrip()[:1] in ("{", "[")


def text_parts(value: Any) -> list[dict[str, Any]]:
    """The parts of MCP's envelope that hold a `text`, or none if `value` is no envelope."""
    parts = value.get("content") if isinstance(value, dict) else value
    if not isinstance(parts, list) or not all(isinstance(part, dict) and "type" in part for part in parts):
        return []
    texts = [part for part in parts if part["type"] == "text" and isinstance(part.get("text"), str)]
    return texts if all(part.keys() <= {"type", "text", "annotations", "meta", "_meta"} for part in texts) else []


def _literal(node: ast.expr | None, lines: list[bytes]) -> Any:
    """What JSON has no form for, such as `Decimal('1.10')`, becomes a string that spells it."""
    match node:
        case ast.Dict(keys=keys, values=values):
            names = [str(_literal(key, lines)) for key in keys]
            if len(set(names)) == len(names):
                return {name: _literal(value, lines) for name, value in zip(names, values, strict=True)}
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item, lines) for item in items]
        case ast.Constant(value=str() | bool() | None as value):
            return value
        case ast.Constant() | ast.UnaryOp() | ast.Call() | ast.Set() | ast.Name(id="nan" | "inf"):
            if node.lineno == node.end_lineno:
                spelled = lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode()
                is_number = re.fullmatch(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?", spelled)
                return Number(spelled) if is_number else spelled
    raise ValueError("not a Python literal")
