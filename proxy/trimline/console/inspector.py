"""Finds recorded requests, and lays one out for the page: what came, beside what was forwarded."""

import json
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from trimline.engine.prefix_repairs import LINES_MOVED, TOOLS_DROPPED, TOOLS_SORTED
from trimline.formats import ApiFormat
from trimline.formats.body import REFUSED, joined
from trimline.formats.breakpoints import CACHE_CONTROL, breakpoint_fields, breakpoints_in, marked_holders
from trimline.formats.message import SYSTEM_ROLES
from trimline.formats.parts import RESULT_ROLES, as_text, divided, objects_among
from trimline.prompt_cache.changes import Difference, SystemPrefix, first_difference, tool_lines
from trimline.telemetry.archive import Archive, Entry, RecordedBody, Row, StoredRequest

MISSED, FAILED = "missed", "failed"  # A search takes these besides the outcomes.
PAGE_LENGTH = 50

_MAX_EARLIER_ENTRIES = 5000  # among which the request before one is looked for
_MOVE_RULE = "move_to_end"


class Search(NamedTuple):
    user: str = ""
    outcome: str = ""
    start: float = 0  # Both are Unix times.
    end: float = math.inf

    def matches(self, entry: Entry) -> bool:
        outcomes = {entry["outcome"], "cache_miss" in entry and MISSED, (REFUSED in entry or entry["error"]) and FAILED}
        return self.user.strip() in ("", entry["user"].strip()) and (not self.outcome or self.outcome in outcomes)


async def find(archives: Sequence[Archive], search: Search) -> list[Entry]:
    """Return a page of entries, the latest first."""
    found: dict[str, Entry] = {}  # by id, as a request to `echo` may be both in memory and in the store
    for archive in archives:
        limit = len(found) + PAGE_LENGTH
        async for entry in archive.entries(search.end):
            if entry["at"] < search.start or len(found) == limit:
                break
            if search.matches(entry):
                found[entry["id"]] = entry
    return sorted(found.values(), key=lambda entry: -entry["at"])[:PAGE_LENGTH]


async def request_before(entry: Entry, archive: Archive) -> StoredRequest | None:
    """Return the conversation's previous request, or else the team's latest request to the same model."""
    best: tuple[tuple[bool, bool], Entry] | None = None
    seen = 0
    async for earlier in archive.entries(entry["at"]):
        continues = earlier["end"] == entry["previous_end"]
        rank = (continues, continues and earlier["user"] == entry["user"])
        if earlier["model"] == entry["model"] and REFUSED not in earlier and (best is None or rank > best[0]):
            best = (rank, earlier)
        seen += 1
        if seen == _MAX_EARLIER_ENTRIES or (best and (all(best[0]) or not entry["previous_end"])):
            break
    return best and await archive.request(best[1]["id"])


class Shown(NamedTuple):
    """The text of the tools, of the system prompt, or of a message."""

    role: str
    text: str
    breakpoints: list[tuple[int, str]]  # the number of characters before each, and its lifetime if that is longer


class _Prompt(NamedTuple):
    tools: Shown
    system: Shown  # the field, if the API has one
    messages: list[Shown]


def laid_out(request: StoredRequest, previous: StoredRequest | None) -> dict[str, Any]:
    """Return the JSON for the page."""
    entry, forwarded = request.entry, _read(request, request.forwarded)
    received = forwarded if request.received is request.forwarded else _read(request, request.received)
    about = {
        **entry,
        "rows": list(_rows(request, received, forwarded)),
        "answer": [each._asdict() for each in request.answer],
    }
    if previous:
        difference = _difference(previous, forwarded)
        about["previous"] = {
            "id": previous.entry["id"],
            "seconds": entry["at"] - previous.entry["at"],
            "is_same_conversation": previous.entry["end"] == entry["previous_end"],
            "difference": difference and difference._asdict(),
        }
    return about


def _rows(request: StoredRequest, received: _Prompt, forwarded: _Prompt) -> Iterator[dict[str, Any]]:
    reasons = request.entry["reasons"]
    repairs = [
        rule for rule, reason in (("drop_tools", TOOLS_DROPPED), ("sort_tools", TOOLS_SORTED)) if reason in reasons
    ]
    if received.tools.text:
        yield _row(None, "tools", [received.tools], [forwarded.tools], repairs)

    head, *rows = _as_sent(request, received, forwarded)
    before, after = iter(received.messages), iter(forwarded.messages)
    system_before = [received.system, *islice(before, head.received)]
    system_after = [forwarded.system, *islice(after, head.forwarded)]
    if any(each.text for each in system_before):
        yield _row(
            None, "system prompt", system_before, system_after, [*head.rules, *[_MOVE_RULE] * (LINES_MOVED in reasons)]
        )

    number = head.received
    for row in rows:
        old, new = list(islice(before, row.received)), list(islice(after, row.forwarded))
        yield _row(number if old else None, (old or new)[0].role, old, new, row.rules)
        number += row.received


def _as_sent(request: StoredRequest, received: _Prompt, forwarded: _Prompt) -> list[Row]:
    """Return the rows for the body that was really sent. In shadow mode, their rules say what enforcing would do."""
    head, *rows = request.rows
    if request.entry["outcome"] != "rewritten":
        is_shadow = request.entry["outcome"] == "shadow"
        rows = [Row(row.received, row.received, row.rules if is_shadow else []) for row in (head, *rows)]
        head, rows = rows[0], [row for row in rows[1:] if row.received]
    elif LINES_MOVED in request.entry["reasons"]:
        # The lines are a part of the client's last message, or a new message behind it.
        replies = next(n for n, each in enumerate(reversed(forwarded.messages)) if each.role in ("user", *RESULT_ROLES))
        last = len(rows) - replies - 1
        if len(forwarded.messages) > sum([row.forwarded for row in request.rows]):
            rows.insert(last + 1, Row(0, 1, [_MOVE_RULE]))
        else:
            rows[last] = rows[last]._replace(rules=[*rows[last].rules, _MOVE_RULE])

    lengths = (sum([row.received for row in rows]), sum([row.forwarded for row in rows]))
    remaining = (len(received.messages) - head.received, len(forwarded.messages) - head.forwarded)
    if lengths != remaining:  # Two turns of the model have become one, so the history is shown as a whole.
        rows = [Row(*remaining, sorted({rule for row in rows for rule in row.rules}))]
    return [head, *rows]


def _row(
    number: int | None, role: str, old: Sequence[Shown], new: Sequence[Shown], rules: Sequence[str]
) -> dict[str, Any]:
    before, after = _joined(role, old), _joined(role, new)
    fate = "stays" if before.text == after.text else "changes"
    if not (old and new):
        fate = "goes" if old else "added"
    return {
        "number": number,
        "role": role,
        "fate": fate,
        "rules": rules,
        "before": before.text if old else None,
        "after": None if fate in ("stays", "goes") else after.text,
        "breakpoints_before": _in_utf16(before),
        "breakpoints_after": _in_utf16(after),
    }


def _in_utf16(shown: Shown) -> list[tuple[int, str]]:
    """Return the breakpoints with their offsets as JavaScript counts them."""
    return [
        (len(shown.text[:offset].encode("utf-16-le", "surrogatepass")) // 2, ttl) for offset, ttl in shown.breakpoints
    ]


def _joined(role: str, parts: Sequence[Shown]) -> Shown:
    """Join texts with line breaks. A text that was split at the end of a line becomes whole again."""
    text, breakpoints = "", []
    for part in parts:
        if text and part.text and not text.endswith("\n"):
            text += "\n"
        breakpoints += [(len(text) + offset, lifetime) for offset, lifetime in part.breakpoints]
        text += part.text
    return Shown(role, text, breakpoints)


def _read(request: StoredRequest, recorded: RecordedBody) -> _Prompt:
    api_format = request.api_format
    body = api_format.split(request.body(recorded))
    fields = {name: json.loads(raw) for name, raw in body.fields.items()}
    messages = [_message(joined(items), api_format) for items in api_format.group(body.items)]
    if messages and fields.get(CACHE_CONTROL):  # The provider puts this one at the end.
        messages[-1].breakpoints.append(
            (len(messages[-1].text), breakpoints_in({CACHE_CONTROL: fields[CACHE_CONTROL]})[0].ttl)
        )

    tools = [tool for name in api_format.tool_fields for tool in objects_among(fields.get(name))]
    lifetimes = [[each.ttl for each in breakpoints_in(tool)] for tool in tools]
    lines = [
        Shown("", line, [(len(line), ttl) for ttl in own])
        for line, own in zip(tool_lines(tools), lifetimes, strict=True)
    ]
    system = fields.get(api_format.system_field or "")
    texts = divided(system if isinstance(system, str) else objects_among(system))[0]
    return _Prompt(_joined("tools", lines), _with_breakpoints("system", texts, system), messages)


def _message(raw: bytes, api_format: ApiFormat) -> Shown:
    contents = api_format.parse(raw)
    calls = [f"{call.name}({call.arguments})" for call in (*contents.calls, *(each.call for each in contents.served))]
    texts = [*(contents.texts or contents.in_words), *calls, *(each.text for each in contents.served)]
    texts += ["(attachment)"] * contents.attachments
    role = "tool" if contents.results else contents.role
    return _with_breakpoints(role, texts, json.loads(b"[%b]" % raw) if contents.breakpoints else None)


def _with_breakpoints(role: str, texts: Sequence[str], value: object) -> Shown:
    """Place each breakpoint in a JSON value behind the text that holds it, or else at the end."""
    parts = [Shown(role, text, []) for text in (*texts, "")]
    start = 0
    for holder in marked_holders(value):
        text = as_text(holder.get("text") or holder.get("content"))
        start = next((index for index in range(start, len(texts)) if texts[index] == text), len(texts))
        parts[start].breakpoints.append((len(parts[start].text), breakpoints_in(breakpoint_fields(holder))[0].ttl))
    return _joined(role, parts)


def _difference(previous: StoredRequest, forwarded: _Prompt) -> Difference | None:
    """Return where a forwarded prompt first differs from the previous one, unless it only adds to that."""
    (old_prefix, old), (new_prefix, new) = _divided(_read(previous, previous.forwarded)), _divided(forwarded)
    if LINES_MOVED in previous.entry["reasons"]:  # They stand behind what the provider caches.
        del old[-1:]
    found = new_prefix.difference_from(old_prefix)
    return found or first_difference(old, new[: len(old)], "forwarded message {} after the system prompt")


def _divided(prompt: _Prompt) -> tuple[SystemPrefix, list[str]]:
    start = next((n for n, each in enumerate(prompt.messages) if each.role not in SYSTEM_ROLES), len(prompt.messages))
    system = _joined("system", [prompt.system, *prompt.messages[:start]]).text
    prefix = SystemPrefix("", tuple(prompt.tools.text.split("\n")), tuple(system.splitlines()))
    return prefix, [message.text for message in prompt.messages[start:]]
