"""Select by search, for documents in a tool's result: once, against the call and the request before it.

In JSON only long prose is shortened, so every hit keeps its other fields. What goes is not kept for recall, which would
give it the authority of a user's message.
"""

from collections.abc import Callable
from typing import Any

from trimline.policy.kinds import Amount
from trimline.steps import notices
from trimline.steps.documents.chunks import SHORTEST, Selected, select_chunks
from trimline.steps.documents.select import RULE, latest_questions
from trimline.steps.state import Admitted, History, Terms
from trimline.steps.tool_results.calls import EXACT_TOOLS, is_among, query_of
from trimline.steps.tool_results.rules import Edit, edit_results
from trimline.steps.work import Sized, Work
from trimline.text import exact_json
from trimline.text.asking import WANTS_ALL
from trimline.text.documents import read_documents
from trimline.text.shapes import is_prose
from trimline.text.structured import parsed
from trimline.wire.message import Call

_SHORTEST_PASSAGE = 200  # bytes
_STATUS_LINE = 160  # characters of a first or last line that may give a count or a next page


def select_hits(admitted: Admitted, history: History, terms: Terms, work: Work) -> Admitted:
    select = terms.policy.select
    share = select.keep_documents
    if not (share and select.applies_to("tool") and admitted.calls and admitted.message.tokens > SHORTEST):
        return admitted
    request = "".join(latest_questions(history)[:1])
    if WANTS_ALL.search(request):
        return admitted

    def edit(own: tuple[str, ...], call: Call) -> Edit:
        if is_among(call.name, EXACT_TOOLS):
            return Edit()
        selected = work.cached(_select, own, tuple(filter(None, (query_of(call), request))), share)
        return Edit(selected.texts, RULE, selected.reason)

    return edit_results(admitted, edit, work)


def _select(work: Work, own: tuple[str, ...], questions: tuple[str, ...], share: Amount) -> Sized[Selected]:
    size = sum(map(len, (*own, *questions)))
    work.spend(3 * size)
    passages: list[str] = []
    titles: list[str] = []

    def collect(text: str, title: str) -> str:
        passages.append(text)
        titles.append(title)
        return text

    for text in own:
        _map_passages(text, collect)
    pinned = []
    for part, text in enumerate(passages):
        if len(lines := text.rstrip().splitlines(keepends=True)) > 2 and len(passages) == 1:
            end = len(text.rstrip())
            edges = ((0, len(lines[0])), (end - len(lines[-1]), end))
            pinned += [(part, span) for span in edges if span[1] - span[0] <= _STATUS_LINE]
    selected = select_chunks(passages, read_documents(passages), questions, share, work.counter, pinned, titles)
    if not selected.texts:
        return selected, size
    shortened = iter(selected.texts)
    texts = [_map_passages(text, lambda *_: (next(shortened) or notices.GAP).rstrip()) for text in own]
    return Selected(texts), 2 * size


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
