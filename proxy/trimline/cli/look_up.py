"""`trimline explain PATH --id ID`: what the model saw in one recorded request. Nothing is worked out again."""

import gzip
import json
import os
import zlib
from collections.abc import Iterator
from typing import Any

from trimline.cli.inputs import files_in, open_input
from trimline.cli.terminal import Failure, complain, say, say_json
from trimline.engine.report import shown
from trimline.text import exact_json
from trimline.wire.body import POLICY_VERSION, REFUSED, BadRequest, Item, UnknownShape, joined
from trimline.wire.dialects import CHAT, DIALECTS
from trimline.wire.dialects.parts import as_text

_ABOUT = ("id", "time", "team", "user", "model", "policy", POLICY_VERSION, "outcome", "reasons", REFUSED)


def look_up(name: str, wanted: str, *, as_json: bool) -> int:
    path, record = _find(name, wanted)
    dialect = DIALECTS.get(as_text(record.get("api")), CHAT)
    received = record.get(dialect.history_field, [])
    forwarded = record.get("forwarded", received)
    about = {key: record[key] for key in _ABOUT if record.get(key)}
    if as_json:
        say_json(exact_json.dumps(about | {"api": dialect.name, "received": received, "forwarded": forwarded}))
        return 0
    try:
        groups = dialect.group([Item(exact_json.encode(item)) for item in forwarded])
        messages = [dialect.read(joined(items), len) for items in groups]
    except (BadRequest, UnknownShape, TypeError):
        raise Failure(f"{path}: the history of {wanted} is damaged") from None
    for key, value in about.items():
        say(f"{key}: {' '.join(as_text(value).split())}")
    reader = "upstream refused" if REFUSED in record else "model saw"
    say(f"\nThe {reader} these {len(forwarded):,} messages, for {len(received):,} that the client sent.")
    turns = [(message.role, shown(message)) for message in messages]
    if dialect.system_field and (system := record.get(dialect.system_field)):
        turns.insert(0, (dialect.system_field, as_text(system)))
    for role, text in turns:
        say("\n".join([f"\n{role}:", *(f"  | {line}" for line in text.splitlines())]))
    return 0


def _find(name: str, wanted: str) -> tuple[str, dict[str, Any]]:
    """With its file: any in a folder, or else the one named or the one that it was last rotated to."""
    spelled = json.dumps(wanted).encode()
    for path in (*files_in(name), *filter(os.path.isfile, [f"{name}.1"])):
        for line in _lines(path):
            record = _parsed(line) if spelled in line else None
            if isinstance(record, dict) and record.get("id") == wanted:
                return path, record
    where = " in any file of this folder" if os.path.isdir(name) else ""
    raise Failure(
        f'{name}: no recorded request{where} has the id "{wanted}". It is the X-Trimline-Request-Id of the answer.'
    )


def _lines(path: str) -> Iterator[bytes]:
    """A damaged file does not end the search, since another may hold the request."""
    with open_input(path) as file:
        try:
            yield from gzip.GzipFile(fileobj=file) if path.lower().endswith(".gz") else file
        except (OSError, EOFError, zlib.error) as error:
            complain(f"{path}: the rest of the file cannot be read: {error}")


def _parsed(line: bytes) -> Any:
    try:
        return exact_json.loads(line.decode("utf-8-sig"))
    except ValueError:
        return None
