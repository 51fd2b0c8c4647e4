"""Writes objects that share their keys as columns and rows, so that each key is spelled once. This is `compact`."""

from typing import Any

_TABLE_OVERHEAD_CHARS = 30  # A table's own keys take this much.
_KEY_PUNCTUATION_CHARS = 3  # A key has two quotes and a colon.


def tabulate(value: Any) -> Any:
    """Return the value with a table wherever one is shorter, at any depth."""
    if type(value) is list:
        return _from_rows(value) or _from_groups(value) or [tabulate(item) for item in value]
    if type(value) is dict:
        return _from_map(value) or {key: tabulate(item) for key, item in value.items()}
    return value


def _from_groups(groups: list[Any]) -> dict[str, Any] | None:
    """Return one table for several lists of objects, such as the flights of each journey."""
    if len(groups) < 2 or not all(type(group) is list for group in groups):
        return None
    table = _from_rows([each for group in groups for each in group])
    if table is None:
        return None
    rows = iter(table["rows"])
    return {"columns": table["columns"], "row_groups": [[next(rows) for _ in group] for group in groups]}


def _from_map(objects: dict[str, Any]) -> dict[str, Any] | None:
    """Return a table for objects that are stored by key. The keys are left out if a column repeats them."""
    table = _from_rows(list(objects.values()))
    if table is None:
        return None
    rows_by_key = dict(zip(objects, table["rows"], strict=True))
    for index, column in enumerate(table["columns"]):
        if all(row[index] == key for key, row in rows_by_key.items()):
            return {"keyed_by": column, **table}
    return {"columns": table["columns"], "rows_by_key": rows_by_key}


def _from_rows(objects: list[Any]) -> dict[str, Any] | None:
    """Return a table if all objects have the same keys, and spelling those once saves more than the table costs."""
    if len(objects) < 2 or not _have_same_keys(objects):
        return None
    if not any("." in key for key in objects[0]):
        flat = [_flat(each) for each in objects]
        if _have_same_keys(flat):
            objects = flat
    columns = list(objects[0])
    saved = (len(objects) - 1) * sum(len(column) + _KEY_PUNCTUATION_CHARS for column in columns)
    if saved < _TABLE_OVERHEAD_CHARS:
        return None
    return {"columns": columns, "rows": [[tabulate(each[column]) for column in columns] for each in objects]}


def _have_same_keys(objects: list[Any]) -> bool:
    return all(type(each) is dict and each.keys() == objects[0].keys() for each in objects)


def _flat(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return an object with its nested objects as dotted keys, unless a dot in a key would make that ambiguous."""
    flat = {}
    for key, value in nested.items():
        if type(value) is dict and value and all(type(name) is str and "." not in name for name in (*value, key)):
            flat.update(_flat(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def untabulate(table: dict[str, Any]) -> list[dict[str, Any]] | dict[str, dict[str, Any]] | None:
    """Return the rows of a table as objects with flat keys, or None if this is not a table."""
    columns = table.get("columns")
    if not isinstance(columns, list) or not all(isinstance(column, str) for column in columns):
        return None
    if isinstance(rows_by_key := table.get("rows_by_key"), dict):
        return {key: each for key, row in rows_by_key.items() for each in _objects(columns, [row])}
    if isinstance(groups := table.get("row_groups"), list):
        return [each for group in groups for each in _objects(columns, group)]
    return _objects(columns, table.get("rows")) or None


def _objects(columns: list[str], rows: Any) -> list[dict[str, Any]]:
    """Return the rows as objects. Anything that is not a row, such as a notice of omitted rows, is skipped."""
    if not isinstance(rows, list):
        return []
    return [dict(zip(columns, row, strict=False)) for row in rows if isinstance(row, list)]
