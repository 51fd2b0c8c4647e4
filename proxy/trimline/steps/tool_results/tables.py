"""`compact`: writes objects that share their keys as columns and rows, so that each key is spelled once."""

from typing import Any

_TABLE_OVERHEAD = 30  # characters of the table's own keys


def _flat(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested objects become dotted columns, unless a dot in a key would make that ambiguous."""
    flat = {}
    for key, value in row.items():
        if type(value) is dict and value and all(type(name) is str and "." not in name for name in (*value, key)):
            flat.update(_flat(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def _columns(rows: list[Any]) -> tuple[list[str], list[list[Any]]] | None:
    if len(rows) < 2 or not all(type(row) is dict and row.keys() == rows[0].keys() for row in rows):
        return None
    if not any("." in key for key in rows[0]):
        flat = [_flat(row) for row in rows]
        if all(row.keys() == flat[0].keys() for row in flat):
            rows = flat
    columns = list(rows[0])
    if (len(rows) - 1) * sum(len(column) + 3 for column in columns) < _TABLE_OVERHEAD:
        return None
    return columns, [[tabulate(row[column]) for column in columns] for row in rows]


def tabulate(value: Any) -> Any:
    if type(value) is list:
        if table := _columns(value):
            return {"columns": table[0], "rows": table[1]}
        nested = len(value) > 1 and all(type(group) is list for group in value)
        if nested and (table := _columns([row for group in value for row in group])):
            rows = iter(table[1])
            return {"columns": table[0], "row_groups": [[next(rows) for _ in group] for group in value]}
        return [tabulate(item) for item in value]
    if type(value) is dict:
        if table := _columns(list(value.values())):
            columns, cells = table
            for index, column in enumerate(columns):
                if all(row[index] == key for key, row in zip(value, cells, strict=True)):
                    return {"keyed_by": column, "columns": columns, "rows": cells}
            return {"columns": columns, "rows_by_key": dict(zip(value, cells, strict=True))}
        return {key: tabulate(item) for key, item in value.items()}
    return value


def untabulate(table: dict[str, Any]) -> list[dict[str, Any]] | dict[str, dict[str, Any]] | None:
    """The rows of a table as objects with flat keys, or None if this is no table."""
    columns = table.get("columns")
    if not isinstance(columns, list) or not all(isinstance(column, str) for column in columns):
        return None

    def objects(rows: Any) -> list[dict[str, Any]]:
        lists = [row for row in rows if isinstance(row, list)] if isinstance(rows, list) else []
        return [dict(zip(columns, row, strict=False)) for row in lists]

    if isinstance(keyed := table.get("rows_by_key"), dict):
        return {key: row for key, cells in keyed.items() for row in objects([cells])}
    if isinstance(groups := table.get("row_groups"), list):
        return [row for group in groups for row in objects(group)]
    return objects(table.get("rows")) or None
