"""`trimline explain FILE --id ID`: what the model saw in one recorded request. Nothing is worked out again."""

import gzip
import json
import os
from typing import Any

from trimline.cli.inputs import open_input
from trimline.cli.terminal import Failure, say, say_json
from trimline.engine.report import shown
from trimline.text import exact_json
from trimline.wire.body import BadRequest, Item, UnknownShape, joined
from trimline.wire.dialects import CHAT, DIALECTS
from trimline.wire.dialects.parts import as_text

_ABOUT = ("id", "time", "team", "user", "model", "policy", "policy_version", "outcome", "reasons")


def look_up(name: str, wanted: str, *, as_json: bool) -> int:
    record = _find(name, wanted)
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
        raise Failure(f"{name}: the history of {wanted} is damaged") from None
    for key, value in about.items():
        say(f"{key}: {' '.join(as_text(value).split())}")
    say(f"\nThe model saw these {len(forwarded):,} messages, for {len(received):,} that the client sent.")
    turns = [(message.role, shown(message)) for message in messages]
    if dialect.system_field and (system := record.get(dialect.system_field)):
        turns.insert(0, (dialect.system_field, as_text(system)))
    for role, text in turns:
        say("\n".join([f"\n{role}:", *(f"  | {line}" for line in text.splitlines())]))
    return 0


def _find(name: str, wanted: str) -> dict[str, Any]:
    """In the file, or in the one that it was last rotated to."""
    for path in (name, *filter(os.path.isfile, [f"{name}.1"])):
        with open_input(path) as file:
            for line in gzip.GzipFile(fileobj=file) if path.endswith(".gz") else file:
                try:
                    record = exact_json.loads(line.decode("utf-8-sig")) if json.dumps(wanted).encode() in line else None
                except ValueError:
                    continue
                if isinstance(record, dict) and record.get("id") == wanted:
                    return record
    raise Failure(f'{name}: no recorded request has the id "{wanted}". It is the X-Trimline-Request-Id of the answer.')
