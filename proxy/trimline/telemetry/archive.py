"""The format of the requests that are recorded into the store, and how they are read back.

A body is a list of *pieces*: its fields, and then the items of its history. Each piece is stored once for a team, under
its hash. So that a long list is not stored again with every request, it is divided into *runs* that end where a hash
says so, and the runs into runs again. A request then adds only its new messages, and a short list of keys.

A request has two roots. Its *layout* lists the pieces that came and those that were forwarded, and is written when the
answer begins. Its *entry* is written when the answer has ended. It has the facts that a search needs, and its children
are the layout and the answer.
"""

import base64
import hashlib
import json
import math
import time
import zlib
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, NamedTuple

from trimline.engine.report import Report
from trimline.formats import CHAT, FORMATS, ApiFormat
from trimline.formats.answers import Said
from trimline.prompt_cache.changes import system_prefix_of
from trimline.storage.recordings import LISTED, Node, RecordingBackend
from trimline.telemetry.recording import recorded_fields

_LAYOUT, _PIECE, _RUN = "b", "p", "r"  # A key begins with one of these, or with LISTED.
_UNCOMPRESSED = (LISTED, _RUN)
_HASH_BYTES = 12
_RUN_ENDS = "ABCDEFGH"  # A run ends at a key that ends in one of these, which is one key in eight.
_MAX_RUN_LENGTH = 64
_PAGE_LENGTH = 500

Entry = dict[str, Any]  # It has the fields that a line of a recorded file has besides the request's, and a few more.
Nodes = dict[str, Node]  # by key. Each comes after its children, and none is compressed yet.


class Row(NamedTuple):
    """Says which of the next received messages became which of the next forwarded ones."""

    received: int
    forwarded: int
    rules: Sequence[str]


class RecordedBody(NamedTuple):
    fields: list[bytes]  # each as `"name":value`
    items: list[bytes]


class StoredRequest(NamedTuple):
    entry: Entry
    received: RecordedBody
    forwarded: RecordedBody
    rows: list[Row]  # The first is for the system messages that open the history.
    answer: list[Said]

    @property
    def api_format(self) -> ApiFormat:
        return FORMATS.get(self.entry.get("api", ""), CHAT)

    def body(self, recorded: RecordedBody) -> bytes:
        history = b'"%b":[%b]' % (self.api_format.history_field.encode(), b",".join(recorded.items))
        return b"{%b}" % b",".join([*recorded.fields, history])


def layout_nodes(
    request_id: str, at: float, received: bytes, forwarded: bytes, report: Report, api_format: ApiFormat
) -> Nodes:
    nodes: Nodes = {}
    children: list[str] = []
    bodies = []
    for data in [received] if forwarded is received else [received, forwarded]:
        body = api_format.split(data)
        fields = [b'"%b":%b' % (name.encode(), raw) for name, raw in recorded_fields(body, api_format).items()]
        keys = _in_runs([_add(nodes, _PIECE, bytes(piece)) for piece in (*fields, *body.items)], nodes)
        children += keys
        bodies.append({"keys": len(keys), "fields": len(fields)})
    layout = json.dumps({"bodies": bodies, "rows": _rows_of(report)}).encode()
    return nodes | {_LAYOUT + request_id: Node(_LAYOUT + request_id, children, layout, at)}


def entry_nodes(entry: Entry, answer: Sequence[Said]) -> Nodes:
    nodes: Nodes = {}
    key = LISTED + entry["id"]
    children = [_LAYOUT + entry["id"], _add(nodes, _PIECE, json.dumps(answer).encode())]
    return nodes | {key: Node(key, children, json.dumps(entry, separators=(",", ":")).encode(), entry["at"])}


def compressed(nodes: Iterable[Node]) -> list[Node]:
    """Return the nodes as they are stored. Entries stay plain, so that a search is quick."""
    return [node if node.key[0] in _UNCOMPRESSED else node._replace(data=zlib.compress(node.data)) for node in nodes]


def _add(nodes: Nodes, kind: str, data: bytes = b"", children: Sequence[str] = ()) -> str:
    digest = hashlib.sha256(data or "".join(children).encode()).digest()
    key = kind + base64.b64encode(digest[:_HASH_BYTES]).decode()
    nodes.setdefault(key, Node(key, children, data))
    return key


def _in_runs(keys: list[str], nodes: Nodes) -> list[str]:
    """Return a short list of keys that stands for a long one. The last keys are in no run yet."""
    runs, rest = [], []
    for key in keys:
        rest.append(key)
        if len(rest) == _MAX_RUN_LENGTH or (len(rest) > 1 and key[-1] in _RUN_ENDS):
            runs.append(_add(nodes, _RUN, children=rest))
            rest = []
    return _in_runs(runs, nodes) + rest if runs else rest


def _rows_of(report: Report) -> list[Row]:
    """Return what the policy did to the messages, in the order in which they were forwarded."""
    changes = report.changes()
    rules = {change.source: change.rules for change in changes}
    sources = [source for source, _ in report.after] if report.view and report.after else range(len(report.before))
    start = len(system_prefix_of(report.before))
    emptied = len(report.original.messages) - len(report.before) if report.original else 0  # by `move_to_end`
    kept = [source for source in sources if source is not None and source < start]
    rows = [
        Row(start + emptied, len(kept), list(dict.fromkeys([rule for each in range(start) for rule in rules[each]])))
    ]
    for source in sources:
        if source is None:
            rows.append(Row(0, 1, rules[None]))
        elif source >= start:
            rows += [Row(1, 0, rules[removed]) for removed in range(start, source)]
            rows.append(Row(1, 1, rules[source]))
            start = source + 1
    return rows + [Row(1, 0, rules[removed]) for removed in range(start, len(report.before))]


class Archive:
    """Reads one team's recorded requests. Those that have expired are left out, even if they are still stored."""

    def __init__(self, backend: RecordingBackend, team: str, keep: float) -> None:
        self.team = team
        self._backend, self._oldest = backend, time.time() - keep
        self._nodes: Nodes = {}  # those of the last request that was read, most of which the next one may have too

    async def entries(self, before: float = math.inf) -> AsyncIterator[Entry]:
        """Yield the entries of the requests before a Unix time, the latest first."""
        while page := await self._backend.latest(self.team, before, _PAGE_LENGTH):
            for entry in map(json.loads, page):
                before = entry["at"]
                if before < self._oldest:
                    return
                yield entry

    async def request(self, request_id: str) -> StoredRequest | None:
        key = LISTED + request_id
        nodes = await self._read_below(key)
        if not nodes or (entry := json.loads(nodes[key].data))["at"] < self._oldest:
            return None
        layout_node, answer = map(nodes.__getitem__, nodes[key].children)
        layout = json.loads(layout_node.data)

        bodies, keys = [], layout_node.children
        for body in layout["bodies"]:
            pieces = _pieces(keys[: body["keys"]], nodes)
            bodies.append(RecordedBody(pieces[: body["fields"]], pieces[body["fields"] :]))
            keys = keys[body["keys"] :]
        rows = [Row(*row) for row in layout["rows"]]
        return StoredRequest(entry, bodies[0], bodies[-1], rows, [Said(*each) for each in json.loads(answer.data)])

    async def _read_below(self, root: str) -> Nodes:
        """Return a root and all below it, or nothing if it has been deleted meanwhile."""
        nodes: Nodes = {}
        wanted = {root}
        while wanted:
            nodes |= {key: self._nodes[key] for key in wanted & self._nodes.keys()}
            if unknown := list(wanted - self._nodes.keys()):
                for node in await self._backend.read(self.team, unknown):
                    is_plain = node.key[0] in _UNCOMPRESSED
                    nodes[node.key] = node if is_plain else node._replace(data=zlib.decompress(node.data))
            if not wanted <= nodes.keys():
                return {}
            wanted = {child for key in wanted for child in nodes[key].children} - nodes.keys()
        self._nodes = nodes
        return nodes


def _pieces(keys: Sequence[str], nodes: Nodes) -> list[bytes]:
    pieces = []
    for key in keys:
        if key[0] == _RUN:
            pieces += _pieces(nodes[key].children, nodes)
        else:
            pieces.append(nodes[key].data)
    return pieces


async def archives_in(backend: RecordingBackend) -> list[Archive]:
    return [Archive(backend, team, keep) for team, keep in sorted((await backend.teams()).items())]
