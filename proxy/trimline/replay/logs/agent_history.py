"""Claude Code's and Codex's history files, which hold one event a line.

Both become a tree of turns. Going back forks it, and a side chain or a compaction starts a new root. Each path from a
root is a conversation, and an answer is billed on only one of the paths through it.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from trimline.replay.logs.facts import seconds
from trimline.replay.logs.stated_usage import usage_in
from trimline.replay.transcript import Answer, Transcript
from trimline.text import exact_json
from trimline.wire.dialects import MESSAGES, RESPONSES, Dialect
from trimline.wire.dialects.parts import Json, as_text, inner, objects_among
from trimline.wire.marks import CACHE_CONTROL, Mark

_HOUR_LONG = "1h"
_BOOKKEEPING = ("summary", "file-history-snapshot", "queue-operation", "permission-mode")
_OLD_HEADER = {"id", "timestamp", "instructions", "git"}


@dataclass(eq=False)
class _Turn:
    parent: "_Turn | None"
    line: int
    items: list[Json]
    is_answer: bool = False
    key: int = 0  # the same in each file that repeats this turn
    answer: Answer = Answer()
    model: str = ""
    results: "_Turn | None" = None  # of its calls
    is_prompt: bool = False


class AgentHistory:
    def __init__(self, name: str) -> None:
        self._name = name
        self._dialect: Dialect | None = None
        self._fields: Json = {}
        self._turns: list[_Turn] = []
        self._by_entry: dict[tuple[bool, str], _Turn | None] = {}
        self._by_id: dict[str, _Turn] = {}  # of a message or a call
        self._last: _Turn | None = None
        self._model = ""
        self._uncounted: list[_Turn] = []  # Codex's answers since it last stated a usage
        self._last_count: Json = {}

    def takes(self, line: int, entry: Json) -> bool:
        if self._dialect is None:
            if "parentUuid" in entry or (_is_bookkeeping(entry) and "role" not in entry):
                self._dialect = MESSAGES
            elif entry.get("type") in ("session_meta", "response_item") or (
                {"id", "timestamp"} <= entry.keys() <= _OLD_HEADER
            ):
                self._dialect = RESPONSES
            else:
                return False
        if "messages" in entry:
            return False
        (self._claude_code if self._dialect is MESSAGES else self._codex)(line, entry)
        return True

    def conversations(self, billed: set[int]) -> Iterator[Transcript]:
        for last in reversed(self._turns):
            if not (self._dialect and last.is_answer and last.line) or last.key in billed:
                continue
            path = _path(last)
            numbered = enumerate(turn for turn in path if turn.is_answer)
            own = {n: turn for n, turn in numbered if turn.key not in billed and turn.model == last.model and turn.line}
            billed.update(turn.key for turn in own.values())
            if own:
                answers = {number: turn.answer for number, turn in own.items()}
                marks = _end_mark(answers.values()) if self._dialect is MESSAGES else {}
                yield Transcript(
                    f"{self._name}:{last.line}",
                    self._fields | marks | ({"model": last.model} if last.model else {}),
                    [item for turn in path for item in turn.items],
                    dialect=self._dialect,
                    answers=answers,
                )

    def _add(self, turn: _Turn) -> _Turn:
        self._turns.append(turn)
        return turn

    def _claude_code(self, line: int, entry: Json) -> None:
        side, message = entry.get("isSidechain") is True, entry.get("message")
        turn = self._by_entry.get((side, as_text(entry.get("parentUuid"))))
        if (place := (side, as_text(entry.get("uuid")))) in self._by_entry or not place[1]:
            return
        if isinstance(message, dict) and message.get("content") and message.get("model") != "<synthetic>":
            turn = self._claude_turn(line, entry, message, turn and (turn.results or turn))
        self._by_entry[place] = turn

    def _claude_turn(self, line: int, entry: Json, message: Json, parent: _Turn | None) -> _Turn:
        """The blocks of one answer, and the results of its calls, each have a line and may lie on different forks."""
        content = message["content"]
        blocks = objects_among(content) or [{"type": "text", "text": as_text(content)}]
        empty: list[Json] = [{"role": message.get("role"), "content": []}]
        if message.get("role") == "assistant":
            key = as_text(message.get("id")) or f"{entry['uuid']} {exact_json.dumps(content)}"
            if not (turn := self._by_id.get(key)):
                answer, model = Answer(seconds(entry.get("timestamp"))), as_text(message.get("model"))
                turn = self._by_id[key] = self._add(_Turn(parent, line, empty, True, hash(key), answer, model))
            turn.answer = _with_claudes_usage(turn.answer, inner(message, "usage"))
            self._by_id |= {as_text(block["id"]): turn for block in blocks if "id" in block}
        elif caller := self._by_id.get(as_text(blocks[0].get("tool_use_id"))):
            turn = caller.results = caller.results or self._add(_Turn(caller, line, empty))
        else:
            turn = self._add(_Turn(parent, line, empty))
        turn.items[0]["content"] += [block for block in blocks if block not in turn.items[0]["content"]]
        return turn

    def _codex(self, line: int, entry: Json) -> None:
        kind, payload = entry.get("type"), entry.get("payload")
        if not isinstance(payload, dict):
            kind, payload = "response_item" if kind else "session_meta", entry
        if kind == "session_meta":
            base = payload.get("base_instructions")
            self._fields |= {"instructions": base["text"]} if isinstance(base, dict) and "text" in base else {}
        elif kind == "turn_context":
            self._model = as_text(payload.get("model"))
        elif kind == "response_item":
            self._codex_item(line, payload, seconds(entry.get("timestamp")))
        elif kind == "compacted":
            prompts = [turn.items[0] for turn in _path(self._last) if turn.is_prompt]
            summary = {"role": "user", "content": as_text(payload.get("message"))}
            self._last = None
            for item in objects_among(payload.get("replacement_history")) or [*prompts, summary]:
                self._codex_item(0, item, None)
        elif payload.get("type") == "token_count":
            self._codex_count(inner(payload, "info"))
        elif payload.get("type") == "thread_rolled_back" and (count := str(payload.get("num_turns"))[:9]).isdecimal():
            undone = [turn for turn in reversed(_path(self._last)) if turn.is_prompt][: int(count)]
            self._last = undone[-1].parent if undone else self._last

    def _codex_count(self, info: Json) -> None:
        """It follows each answer, and is repeated. The calls of one answer may have results between them."""
        usage = usage_in([{"usage": inner(info, "last_token_usage")}])
        if not usage or info == self._last_count:
            return
        self._last_count = info
        for number, turn in enumerate(self._uncounted):
            if number:
                turn.line = 0
            else:
                turn.answer = turn.answer._replace(usage=usage)
        self._uncounted = []

    def _codex_item(self, line: int, item: Json, time: float | None) -> None:
        """Line 0 is for an item that had no request of its own, such as one that a compaction carried over."""
        if item.get("type") == "ghost_snapshot":  # never sent
            return
        last, is_answer = self._last, RESPONSES.is_from_model(item)
        if last and last.is_answer and is_answer:
            last.items.append(item)
        else:
            key = hash((last and last.key, exact_json.encode(item)))
            is_prompt = item.get("role") == "user"
            turn = _Turn(last, line, [item], is_answer, key, Answer(time), self._model, is_prompt=is_prompt)
            self._last = self._add(turn)
            if is_prompt:
                self._uncounted = []
            elif is_answer and line:
                self._uncounted.append(turn)


def _with_claudes_usage(answer: Answer, stated: Json) -> Answer:
    if not (usage := usage_in([{"usage": stated}])):
        return answer
    lasting = as_text(inner(stated, "cache_creation").get(f"ephemeral_{_HOUR_LONG}_input_tokens"))[:12]
    return answer._replace(usage=usage, lasting=int(lasting) if lasting.isdecimal() else None)


def _end_mark(answers: Collection[Answer]) -> Json:
    """Claude Code marks the end of each request for the cache, but writes down only how long that lasted."""
    written = sum([answer.usage.written for answer in answers if answer.usage])
    lasting = sum([answer.lasting or 0 for answer in answers])
    return Mark(CACHE_CONTROL, _HOUR_LONG if 2 * lasting > written else "").written()


def _path(turn: _Turn | None) -> list[_Turn]:
    path = []
    while turn:
        path.append(turn)
        turn = turn.parent
    return path[::-1]


def _is_bookkeeping(entry: Json) -> bool:
    return entry.get("type") in _BOOKKEEPING or ({"type", "sessionId"} <= entry.keys() and "input" not in entry)
