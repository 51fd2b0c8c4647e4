"""Select by search, for documents in a user's message or in the system message.

A user's message is selected against its own question, with any that it completes, so a later question does not
change it. The system message is selected against the latest question, so it does.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from trimline.fold.entry import Admitted, History
from trimline.fold.work import Work
from trimline.policy.kinds import Amount
from trimline.steps.documents import marked
from trimline.steps.documents.chunks import SHORTEST, Selected, select_chunks
from trimline.steps.questions import latest_questions, open_question
from trimline.steps.view import View
from trimline.text.asking import WANTS_ALL, possible_requests
from trimline.text.documents import Layout, Piece, Role, read_instructions, read_layout
from trimline.text.spans import Span
from trimline.wire.message import SYSTEM_ROLES, Message

RULE = "select.keep_documents"
_UNCLEAR = Selected(reason="layout_unclear")
MAX_REQUEST_CHARS = 2000  # a longer text holds more than a request


def select_documents(admitted: Admitted, history: History, work: Work) -> Admitted:
    message, select = admitted.message, work.policy.select
    if not (select.keep_documents and select.applies_to("user") and message.role == "user"):
        return admitted
    if admitted.calls or message.tokens <= SHORTEST or not admitted.own_words:
        return admitted
    if len(history) < work.marked.before:
        return replace(admitted, reason=marked.REASON)
    selected, own_words = _select(admitted, open_question(history), select.keep_documents, work)
    if not selected.texts or (edited := work.with_texts(message, selected.texts)).tokens >= message.tokens:
        return replace(admitted, reason=selected.reason) if selected.reason else admitted
    return replace(admitted, message=edited, words=own_words, rule=RULE, left_out=selected.left_out)


def _select(admitted: Admitted, earlier: str, amount: Amount, work: Work) -> tuple[Selected, tuple[str, ...]]:
    """With the user's own words, now that they are told from the documents.

    `earlier` is the question that they complete, if any.
    """
    work.spend(3 * len(admitted.message.raw))
    parts, typed = admitted.message.texts, admitted.own_words
    layout = read_layout(parts)
    if layout.wants_all or all(piece.role is Role.CODE for piece in layout.pieces):
        return Selected(), ()

    # Of what a client adds, only retrieved context is a document. Its instructions and files must stay exact.
    exact = [*admitted.output, *(text for tag, text in admitted.added if "context" not in tag.lower())]
    pinned = [*possible_requests(parts), *_places(exact, parts)]
    all_typed, client_added = "\n".join(typed), typed != parts
    if client_added and len(all_typed) <= MAX_REQUEST_CHARS:
        questions: tuple[str, ...] = (all_typed,)
        own_words = typed
        pinned += _places(typed, parts)
    else:
        questions = layout.questions
        own_words = tuple(words for words in _own_words(layout, parts) if not client_added or words in all_typed)
    if not (questions and own_words):
        return _UNCLEAR, ()

    if earlier:
        questions = (f"{earlier}\n{questions[0]}", *questions)
    questions += _asked_among_documents(parts, layout.pieces, pinned)
    selected = _selected(admitted.message, layout.pieces, questions, amount, work, pinned)
    if selected.texts and not _holds(selected.texts, parts, pinned):
        return _UNCLEAR, ()
    if client_added:  # recall quotes in the user's own message, so it may bring back only what the user put there
        selected = selected._replace(left_out=tuple(each for each in selected.left_out if each.text in all_typed))
    return selected, own_words


def _selected(
    message: Message,
    pieces: list[Piece],
    questions: Sequence[str],
    amount: Amount,
    work: Work,
    pinned: Sequence[tuple[int, Span]] = (),
) -> Selected:
    cached = work.marked_texts(message)
    selected = select_chunks(message.texts, marked.sparing(pieces, cached), questions, amount, work.counter, pinned)
    return Selected(reason=marked.REASON) if cached and not selected.texts else selected


def _own_words(layout: Layout, parts: Sequence[str]) -> list[str]:
    return [parts[piece.part][piece.start : piece.end].strip() for piece in layout.pieces if piece.role is Role.OWN]


def _places(words: Sequence[str], parts: Sequence[str]) -> list[tuple[int, Span]]:
    found = ((part, text.find(each), len(each)) for each in words for part, text in enumerate(parts))
    return [(part, (start, start + length)) for part, start, length in found if start >= 0]


def _asked_among_documents(
    parts: Sequence[str], pieces: list[Piece], pinned: list[tuple[int, Span]]
) -> tuple[str, ...]:
    """A lone question that is a paragraph of its own may be the user's, wherever it stands."""
    spans = set(pinned)
    alone = [p for p in pieces if p.role is Role.CHUNK and (p.part, (p.start, p.end)) in spans]
    asked = [text for p in alone if (text := parts[p.part][p.start : p.end].strip()).endswith(("?", "？"))]
    return tuple(asked) if len(asked) == 1 else ()


def _holds(texts: Sequence[str | None], parts: Sequence[str], spans: list[tuple[int, Span]]) -> bool:
    return all(parts[part][start:end].strip() in (texts[part] or "") for part, (start, end) in spans)


def select_in_system(view: View, work: Work) -> None:
    select, history = work.policy.select, view.history
    if not (select.keep_documents and select.applies_to("system")):
        return
    questions = latest_questions(history)
    if not questions or WANTS_ALL.search(questions[0]):
        return
    for index, message in view.kept.items():
        if message.role not in SYSTEM_ROLES or message.tokens <= SHORTEST:
            continue
        if index < work.marked.before:
            view.explain(marked.REASON)
            continue
        if history[-1].totals.signed:
            view.explain("signed_thinking")
            return
        edited, reason = view.conversation.derive(_selected_system, work, message, questions, select.keep_documents)
        if edited:
            view.kept[index] = edited
            view.add(index, RULE)
        elif reason:
            view.explain(reason)


def _selected_system(
    work: Work, message: Message, questions: tuple[str, ...], amount: Amount
) -> tuple[Message | None, str]:
    """The shorter message, or else any reason why there is none."""
    work.spend(2 * len(message.raw))
    if (pieces := read_instructions(message.texts)) is None:
        return None, _UNCLEAR.reason
    selected = _selected(message, pieces, questions, amount, work)
    if selected.texts and (edited := work.with_texts(message, selected.texts)).tokens < message.tokens:
        return edited.packed(), ""
    return None, selected.reason
