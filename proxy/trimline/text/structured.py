"""Finds the data in a tool's result, as tools really send it: JSON, Python's `str(dict)`, or either in MCP's wrapper.

The wrapper is a list of `{"type": "text", "text": ...}` parts, alone or under the key `content`.
"""

import ast
import re
from collections.abc import Sequence
from typing import Any

from trimline.text import exact_json
from trimline.text.exact_json import Number

Data = dict[str, Any] | list[Any]

_MAX_LITERAL_CHARS = 2**19  # Python's parser holds the interpreter lock until it is done.
# This rules out any backslash that Python would warn about, which `repr` never writes.
_PLAIN_ESCAPES = re.compile(r"""(?:[^\\]++|\\[\\'"nrtxuU])*+""")


def data_in(text: str) -> Data | None:
    """Return the object or list that a result holds, or None if it holds only prose. Numbers are `Number`s."""
    value = parsed(text)
    parts = text_parts(value)
    if not parts:
        return value
    found = [data for part in parts if (data := data_in(part["text"])) is not None]
    if found:
        return found if len(found) > 1 else found[0]
    structured = isinstance(value, dict) and value.get("structuredContent")
    return structured if isinstance(structured, dict) else None


def parsed(text: str) -> Data | None:
    """Return the object or list that the text spells, with any MCP wrapper still on, or None."""
    if not exact_json.looks_like_container(text):
        return None
    value = exact_json.container_in(text)
    if value is not None or len(text) > _MAX_LITERAL_CHARS or not _PLAIN_ESCAPES.fullmatch(text):
        return value
    try:
        source = text.strip()
        value = _literal(ast.parse(source, mode="eval").body, source.encode().splitlines())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, dict | list) else None


def unwrapped(text: str) -> str:
    """Return the text inside an MCP wrapper, or the text itself if it has none."""
    parts = text_parts(parsed(text)) if '"text"' in text[:200] else []
    return joined([part["text"] for part in parts]) if parts else text


def joined(parts: Sequence[str]) -> str:
    """Return a result's parts as one text. If each is a record, as many MCP tools send them, they become one list."""
    if len(parts) > 1 and all(part.startswith("{") and part.rstrip().endswith("}") for part in parts):
        return f"[{','.join(parts)}]"
    return "\n".join(parts)


def text_parts(value: Any) -> list[dict[str, Any]]:
    """Return the parts of an MCP wrapper that hold a `text`. There are none if `value` is not such a wrapper."""
    parts = value.get("content") if isinstance(value, dict) else value
    if not isinstance(parts, list) or not all(isinstance(part, dict) and "type" in part for part in parts):
        return []
    texts = [part for part in parts if part["type"] == "text" and isinstance(part.get("text"), str)]
    return texts if all(part.keys() <= {"type", "text", "annotations", "meta", "_meta"} for part in texts) else []


def _literal(node: ast.expr | None, lines: list[bytes]) -> Any:
    """Return the JSON value of a Python literal. What JSON lacks, such as `Decimal('1.10')`, becomes a string."""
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
