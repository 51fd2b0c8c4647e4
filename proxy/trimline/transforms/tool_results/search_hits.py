"""Shortens the documents in a tool's result to what matches the call and the request before it.

In JSON only long prose is shortened, so every hit keeps its other fields. What is left out is not kept for recall,
which would give it the authority of a user's message. The model gets it by making the same call again.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from trimline.config.kinds import Amount
from trimline.conversation.context import StepContext
from trimline.conversation.entry import History, ProcessedMessage
from trimline.formats.message import Call, Result
from trimline.text import exact_json
from trimline.text.asking import WANTS_ALL
from trimline.text.documents import read_documents
from trimline.text.shapes import is_prose
from trimline.text.spans import Span
from trimline.text.structured import parsed
from trimline.transforms import notices
from trimline.transforms.documents.chunks import MIN_DOCUMENT_TOKENS, Selected, select_chunks
from trimline.transforms.documents.select import CACHED_BY_CLIENT, SELECT_RULE
from trimline.transforms.questions import latest_questions
from trimline.transforms.repeats import call_hash_of
from trimline.transforms.tool_results.calls import EXACT_TOOLS, matches_tool, query_of
from trimline.transforms.tool_results.effects import describe_call
from trimline.transforms.tool_results.rules import Edit, edit_results, rule_for

_MIN_PASSAGE_BYTES = 200
_MAX_STATUS_LINE_CHARS = 160  # A first or last line up to this long may give a count or a next page, and so it stays.
_MAX_TITLE_CHARS = 80  # Shorter texts beside a passage count as its title.
_MAX_TITLE_FIELDS = 20


def select_hits(processed: ProcessedMessage, history: History, context: StepContext) -> ProcessedMessage:
    select, message, breakpoints = context.policy.select, processed.message, context.client_breakpoints
    amount = select.keep_documents
    if not (amount and select.applies_to("tool") and processed.calls and message.tokens > MIN_DOCUMENT_TOKENS):
        return processed
    if len(history) < breakpoints.before or (message.breakpoints and not breakpoints.every_end):
        return replace(processed, reason=CACHED_BY_CLIENT)
    request = "".join(latest_questions(history)[:1])
    if WANTS_ALL.search(request):
        return processed

    def edit(own: tuple[str, ...], call: Call, result: Result) -> Edit:
        _, rule = rule_for(call.name, context.policy)
        if rule.pin or matches_tool(call.name, EXACT_TOOLS) or _was_selected_before(call, history):
            return Edit()
        selected = _select(own, tuple(filter(None, (query_of(call), request))), amount, context)
        texts = selected.texts
        comes_back_whole = not rule.max_tokens or message.tokens <= rule.max_tokens
        if texts and comes_back_whole and not describe_call(call).changes:  # It is safe and useful to call again.
            texts = [text and text.replace(notices.DOCUMENTS, notices.DOCUMENTS_OF_A_READ) for text in texts]
        return Edit(texts, SELECT_RULE, selected.reason)

    return edit_results(processed, edit, context)


def _was_selected_before(call: Call, history: History) -> bool:
    """Return whether the same call has had a result shortened by search. A model that asks again wants the rest."""
    shortened = (entry.processed for entry in history if SELECT_RULE in entry.processed.rule)
    earlier = (each for processed in shortened for each in processed.calls if each.name == call.name)
    return call_hash_of(call) in map(call_hash_of, earlier)


def _select(own: tuple[str, ...], questions: tuple[str, ...], amount: Amount, context: StepContext) -> Selected:
    context.spend(3 * sum(map(len, (*own, *questions))))
    passages: list[str] = []
    titles: list[str] = []

    def collect(text: str, title: str) -> str:
        passages.append(text)
        titles.append(title)
        return text

    for text in own:
        _map_passages(text, collect)
    required = [(0, span) for span in _status_lines(passages[0])] if len(passages) == 1 else []
    selected = select_chunks(passages, read_documents(passages), questions, amount, context.counter, required, titles)
    if not selected.texts:
        return selected
    shortened = iter(selected.texts)
    texts = [_map_passages(text, lambda *_: (next(shortened) or notices.GAP).rstrip()) for text in own]
    return Selected(texts)


def _status_lines(text: str) -> list[Span]:
    """Return the first and the last line of a result that is one text, if they are short."""
    text = text.rstrip()
    lines = text.splitlines(keepends=True)
    if len(lines) <= 2:
        return []
    edges = ((0, len(lines[0])), (len(text) - len(lines[-1]), len(text)))
    return [(start, end) for start, end in edges if end - start <= _MAX_STATUS_LINE_CHARS]


def _map_passages(value: Any, change: Callable[[str, str], str], title: str = "") -> Any:
    """Return the value with each stretch of prose replaced by `change(prose, title)`."""
    if isinstance(value, dict):
        return dict(zip(value, _map_passages(list(value.values()), change), strict=True))
    if isinstance(value, list):
        short = [item for item in value[:_MAX_TITLE_FIELDS] if isinstance(item, str) and len(item) < _MAX_TITLE_CHARS]
        title = " ".join(short)
        return [_map_passages(item, change, title) for item in value]
    if not isinstance(value, str) or len(value[:_MIN_PASSAGE_BYTES].encode(errors="replace")) < _MIN_PASSAGE_BYTES:
        return value
    data = parsed(value)
    if data is None:
        return change(value, title) if is_prose(value) else value
    changed = _map_passages(data, change)
    return value if changed == data else exact_json.dumps(changed)
