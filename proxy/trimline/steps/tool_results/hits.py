"""Select by search, for documents in a tool's result: once, against the call and the request before it.

In JSON only long prose is shortened, so every hit keeps its other fields. What goes is not kept for recall, which would
give it the authority of a user's message. The model gets it by making the same call again.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from trimline.fold.entry import Admitted, History
from trimline.fold.work import Work
from trimline.policy.kinds import Amount
from trimline.steps import notices
from trimline.steps.documents import marked
from trimline.steps.documents.chunks import SHORTEST, Selected, select_chunks
from trimline.steps.documents.select import RULE
from trimline.steps.questions import latest_questions
from trimline.steps.repeats import intent_of
from trimline.steps.summary.calls import action_of
from trimline.steps.tool_results.calls import EXACT_TOOLS, is_among, query_of
from trimline.steps.tool_results.rules import Edit, edit_results, is_pinned
from trimline.text import exact_json
from trimline.text.asking import WANTS_ALL
from trimline.text.documents import read_documents
from trimline.text.shapes import is_prose
from trimline.text.spans import Span
from trimline.text.structured import parsed
from trimline.wire.message import Call, Result

_SHORTEST_PASSAGE = 200  # bytes
_STATUS_LINE = 160  # characters of a first or last line that may give a count or a next page


def select_hits(admitted: Admitted, history: History, work: Work) -> Admitted:
    select = work.policy.select
    amount = select.keep_documents
    if not (amount and select.applies_to("tool") and admitted.calls and admitted.message.tokens > SHORTEST):
        return admitted
    if len(history) < work.marked.before or (admitted.message.marks and not work.marked.every_end):
        return replace(admitted, reason=marked.REASON)
    request = "".join(latest_questions(history)[:1])
    if WANTS_ALL.search(request):
        return admitted

    def edit(own: tuple[str, ...], call: Call, result: Result) -> Edit:
        if is_among(call.name, EXACT_TOOLS) or is_pinned(call, work.policy) or _was_selected_before(call, history):
            return Edit()
        selected = _select(own, tuple(filter(None, (query_of(call), request))), amount, work)
        texts = selected.texts
        if texts and not action_of(call).changes:  # so it is safe to call again
            texts = [text and text.replace(notices.DOCUMENTS, notices.DOCUMENTS_OF_A_READ) for text in texts]
        return Edit(texts, RULE, selected.reason)

    return edit_results(admitted, edit, work)


def _was_selected_before(call: Call, history: History) -> bool:
    """Return whether the same call has had a result shortened by search. A model that asks again wants the rest."""
    shortened = (entry.admitted for entry in history if RULE in entry.admitted.rule)
    earlier = (each for admitted in shortened for each in admitted.calls if each.name == call.name)
    return intent_of(call) in map(intent_of, earlier)


def _select(own: tuple[str, ...], questions: tuple[str, ...], amount: Amount, work: Work) -> Selected:
    work.spend(3 * sum(map(len, (*own, *questions))))
    passages: list[str] = []
    titles: list[str] = []

    def collect(text: str, title: str) -> str:
        passages.append(text)
        titles.append(title)
        return text

    for text in own:
        _map_passages(text, collect)
    pinned = [(0, span) for span in _status_lines(passages[0])] if len(passages) == 1 else []
    selected = select_chunks(passages, read_documents(passages), questions, amount, work.counter, pinned, titles)
    if not selected.texts:
        return selected
    shortened = iter(selected.texts)
    texts = [_map_passages(text, lambda *_: (next(shortened) or notices.GAP).rstrip()) for text in own]
    return Selected(texts)


def _status_lines(text: str) -> list[Span]:
    """The first and the last line of a result that is one text, if they are short."""
    text = text.rstrip()
    if len(lines := text.splitlines(keepends=True)) <= 2:
        return []
    edges = ((0, len(lines[0])), (len(text) - len(lines[-1]), len(text)))
    return [(start, end) for start, end in edges if end - start <= _STATUS_LINE]


def _map_passages(value: Any, change: Callable[[str, str], str], title: str = "") -> Any:
    """`change` gets each stretch of prose, with the short texts that stand beside it."""
    if isinstance(value, dict | list):
        items = list(value.values()) if isinstance(value, dict) else value
        title = " ".join([item for item in items[:20] if isinstance(item, str) and len(item) < _STATUS_LINE // 2])
        mapped = [_map_passages(item, change, title) for item in items]
        return dict(zip(value, mapped, strict=True)) if isinstance(value, dict) else mapped
    if not isinstance(value, str) or len(value[:_SHORTEST_PASSAGE].encode(errors="replace")) < _SHORTEST_PASSAGE:
        return value
    if (data := parsed(value)) is not None:
        changed = _map_passages(data, change)
        return value if changed == data else exact_json.dumps(changed)
    return change(value, title) if is_prose(value) else value
