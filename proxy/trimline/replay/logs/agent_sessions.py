"""Reads the session files of Claude Code and Codex, which hold one event on each line.

The events become a tree of turns. When the user goes back, the tree forks. A side chain or a compaction starts a new
root. Each path from a root is a conversation, and a reply is billed on only one of the paths that pass through it.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from trimline.formats import MESSAGES, RESPONSES, ApiFormat
from trimline.formats.breakpoints import CACHE_CONTROL, Breakpoint
from trimline.formats.parts import Json, as_text, inner, objects_among
from trimline.replay.logs.records import unix_time
from trimline.replay.logs.usage import usage_in
from trimline.replay.transcript import LoggedReply, Transcript
from trimline.text import exact_json

_CLAUDE_CODE_BOOKKEEPING = ("summary", "file-history-snapshot", "queue-operation", "permission-mode")
_OLD_CODEX_HEADER = {"id", "timestamp", "instructions", "git"}


@dataclass(eq=False)
class _SessionTurn:
    parent: "_SessionTurn | None"
    line: int  # 0 for a turn that had no request of its own, such as one that a compaction carried over
    items: list[Json]
    is_reply: bool = False
    key: int = 0  # the same in each file that repeats this turn
    reply: LoggedReply = LoggedReply()
    model: str = ""
    results: "_SessionTurn | None" = None  # the turn that holds the results of its tool calls


class AgentSession:
    """The turns of one file, if that file proves to be an agent's."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._api_format: ApiFormat | None = None
        self._fields: Json = {}
        self._turns: list[_SessionTurn] = []
        # Claude Code
        self._by_event: dict[tuple[bool, str], _SessionTurn | None] = {}  # by side chain or not, and the event's uuid
        self._by_id: dict[str, _SessionTurn] = {}  # by the id of a message or a tool call
        # Codex
        self._last: _SessionTurn | None = None
        self._model = ""
        self._awaiting_usage: list[_SessionTurn] = []
        self._last_token_count: Json = {}

    def add(self, line: int, event: Json) -> bool:
        """Add a record if the file is an agent's session, and return whether it is."""
        self._api_format = self._api_format or _api_format_of(event)
        if self._api_format is MESSAGES:
            self._add_claude_event(line, event)
        elif self._api_format:
            self._add_codex_event(line, event)
        return self._api_format is not None

    def conversations(self, billed: set[int]) -> Iterator[Transcript]:
        """Yield the paths that hold replies which are not yet in `billed`, and add those replies' keys to it."""
        for last in reversed(self._turns):
            if not (last.is_reply and last.line) or last.key in billed:
                continue
            path = _path_to(last)
            replies = {}
            for number, turn in enumerate(turn for turn in path if turn.is_reply):
                if turn.line and turn.key not in billed and turn.model == last.model:
                    replies[number] = turn.reply
                    billed.add(turn.key)
            fields = dict(self._fields)
            if self._api_format is MESSAGES:
                fields |= _end_breakpoint(replies.values())
            if last.model:
                fields["model"] = last.model
            items = [item for turn in path for item in turn.items]
            assert self._api_format
            source = f"{self._name}:{last.line}"
            agent = "claude" if self._api_format is MESSAGES else "codex"
            yield Transcript(source, fields, items, api_format=self._api_format, replies=replies, agent=agent)

    def _append(self, turn: _SessionTurn) -> _SessionTurn:
        self._turns.append(turn)
        return turn

    def _add_claude_event(self, line: int, event: Json) -> None:
        is_side_chain = event.get("isSidechain") is True
        uuid = as_text(event.get("uuid"))
        if not uuid or (is_side_chain, uuid) in self._by_event:
            return
        turn = self._by_event.get((is_side_chain, as_text(event.get("parentUuid"))))
        message = inner(event, "message")
        if message.get("content") and message.get("model") != "<synthetic>":
            turn = self._add_claude_message(line, event, message, turn and (turn.results or turn))
        self._by_event[is_side_chain, uuid] = turn

    def _add_claude_message(self, line: int, event: Json, message: Json, parent: _SessionTurn | None) -> _SessionTurn:
        """Add a message's blocks to the turn that they belong to, and return that turn.

        Each block of a reply, and each result of its calls, has its own line. Those lines may lie on different forks.
        """
        content = message["content"]
        blocks = objects_among(content) or [{"type": "text", "text": as_text(content)}]
        empty: list[Json] = [{"role": message.get("role"), "content": []}]
        if message.get("role") == "assistant":
            key = as_text(message.get("id")) or f"{event['uuid']} {exact_json.dumps(content)}"
            if key not in self._by_id:
                reply = LoggedReply(unix_time(event.get("timestamp")))
                model = as_text(message.get("model"))
                self._by_id[key] = self._append(_SessionTurn(parent, line, empty, True, hash(key), reply, model))
            turn = self._by_id[key]
            if usage := usage_in([{"usage": inner(message, "usage")}]):
                turn.reply = turn.reply._replace(usage=usage)
            self._by_id |= {as_text(block["id"]): turn for block in blocks if "id" in block}
        elif caller := self._by_id.get(as_text(blocks[0].get("tool_use_id"))):
            turn = caller.results = caller.results or self._append(_SessionTurn(caller, line, empty))
        else:
            turn = self._append(_SessionTurn(parent, line, empty))
        known = turn.items[0]["content"]
        known += [block for block in blocks if block not in known]
        return turn

    def _add_codex_event(self, line: int, event: Json) -> None:
        kind, payload = event.get("type"), event.get("payload")
        if not isinstance(payload, dict):  # Old versions write a header, and then bare items.
            kind = "response_item" if kind else "session_meta"
            payload = event
        if kind == "session_meta":
            if "text" in (base := inner(payload, "base_instructions")):
                self._fields["instructions"] = base["text"]
        elif kind == "turn_context":
            self._model = as_text(payload.get("model"))
        elif kind == "response_item":
            self._add_codex_item(line, payload, unix_time(event.get("timestamp")))
        elif kind == "compacted":
            prompts = [turn.items[0] for turn in self._user_turns()]
            summary = {"role": "user", "content": as_text(payload.get("message"))}
            self._last = None
            for item in objects_among(payload.get("replacement_history")) or [*prompts, summary]:
                self._add_codex_item(0, item, None)
        elif payload.get("type") == "token_count":
            self._add_codex_usage(inner(payload, "info"))
        elif payload.get("type") == "thread_rolled_back":
            count = str(payload.get("num_turns"))[:9]
            if count.isdecimal() and (undone := self._user_turns()[::-1][: int(count)]):
                self._last = undone[-1].parent

    def _user_turns(self) -> list[_SessionTurn]:
        return [turn for turn in _path_to(self._last) if turn.items[0].get("role") == "user"]

    def _add_codex_usage(self, token_count: Json) -> None:
        """Give a usage to the reply that it follows. Codex may write the same count twice.

        The tool calls of one reply may have results between them. They then look like several replies, of which only
        the first had a request.
        """
        usage = usage_in([{"usage": inner(token_count, "last_token_usage")}])
        if not usage or token_count == self._last_token_count:
            return
        self._last_token_count = token_count
        for turn in self._awaiting_usage[:1]:
            turn.reply = turn.reply._replace(usage=usage)
        for turn in self._awaiting_usage[1:]:
            turn.line = 0
        self._awaiting_usage = []

    def _add_codex_item(self, line: int, item: Json, time: float | None) -> None:
        if item.get("type") == "ghost_snapshot":  # Codex never sends these.
            return
        last = self._last
        is_reply = RESPONSES.is_from_model(item)
        if last and last.is_reply and is_reply:
            last.items.append(item)
            return
        key = hash((last and last.key, exact_json.encode(item)))
        self._last = self._append(_SessionTurn(last, line, [item], is_reply, key, LoggedReply(time), self._model))
        if item.get("role") == "user":
            self._awaiting_usage = []
        elif is_reply and line:
            self._awaiting_usage.append(self._last)


def _api_format_of(event: Json) -> ApiFormat | None:
    """Return Messages for an event of Claude Code, Responses for one of Codex, and None for any other record."""
    is_of_a_session = {"type", "sessionId"} <= event.keys() and "input" not in event
    is_bookkeeping = is_of_a_session or event.get("type") in _CLAUDE_CODE_BOOKKEEPING
    if "parentUuid" in event or (is_bookkeeping and "role" not in event):
        return MESSAGES
    is_old_header = {"id", "timestamp"} <= event.keys() <= _OLD_CODEX_HEADER
    if is_old_header or event.get("type") in ("session_meta", "response_item"):
        return RESPONSES
    return None


def _end_breakpoint(replies: Collection[LoggedReply]) -> Json:
    """Return the cache breakpoint that Claude Code sets at a request's end. Its file shows only the lifetime."""
    written = sum(reply.usage.written for reply in replies if reply.usage)
    for_an_hour = sum(reply.usage.written_long or 0 for reply in replies if reply.usage)
    return Breakpoint(CACHE_CONTROL, "1h" if 2 * for_an_hour > written else "").written()


def _path_to(turn: _SessionTurn | None) -> list[_SessionTurn]:
    path = []
    while turn:
        path.append(turn)
        turn = turn.parent
    return path[::-1]
