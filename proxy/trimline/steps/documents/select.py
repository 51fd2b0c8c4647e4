"""Select by search, for documents in a user's message or in the system message.

A user's message is selected against its own question alone, so it never changes on a later turn. The system message is
selected against the latest question, so it does.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from trimline.policy.kinds import Amount
from trimline.steps.documents.chunks import SHORTEST, Selected, select_chunks
from trimline.steps.state import Admitted, History, Terms, View
from trimline.steps.work import Sized, Work
from trimline.text.asking import WANTS_ALL, possible_requests
from trimline.text.documents import Piece, Role, read_instructions, read_layout
from trimline.text.spans import Span
from trimline.wire.message import SYSTEM_ROLES, Message

RULE = "select.keep_documents"
_UNCLEAR = Selected(reason="layout_unclear")
_LONGEST_REQUEST = 2000  # characters


def latest_questions(history: History) -> tuple[str, ...]:
    """What the user last asked, and before that, since a follow-up may not name its subject."""
    found: list[str] = []
    index = history[-1].last_user if history else -1
    while index >= 0 and len(found) < 2:
        if (admitted := history[index].admitted).own_words and admitted.asks:
            found.append("\n".join(admitted.own_words))
        index = history[index - 1].last_user if index else -1
    return tuple(found)


def select_documents(admitted: Admitted, history: History, terms: Terms, work: Work) -> Admitted:
    message, select = admitted.message, terms.policy.select
    if not (select.keep_documents and select.applies_to("user") and message.role == "user" and admitted.own_words):
        return admitted
    if admitted.calls or message.tokens <= SHORTEST:
        return admitted
    # Of what a client adds, only retrieved context is a document. Its instructions and files must stay exact.
    exact = (*admitted.output, *(text for kind, text in admitted.added if "context" not in kind.lower()))
    selected, own_words = work.cached(_select, message, admitted.own_words, exact, select.keep_documents)
    if not selected.texts or (edited := work.with_texts(message, selected.texts)).tokens >= message.tokens:
        return replace(admitted, reason=selected.reason) if selected.reason else admitted
    return replace(admitted, message=edited, own_words=own_words, rule=RULE, left_out=selected.left_out)


def _select(
    work: Work, message: Message, typed: tuple[str, ...], exact: tuple[str, ...], share: Amount
) -> Sized[tuple[Selected, tuple[str, ...]]]:
    work.spend(3 * len(message.raw))
    parts = message.texts
    layout, pinned = read_layout(parts), [*possible_requests(parts), *_places(exact, parts)]
    if layout.wants_all or all(piece.role is Role.CODE for piece in layout.pieces):
        return (Selected(), ()), 0
    questions, all_typed = layout.questions, "\n".join(typed)
    if typed != parts and len(all_typed) <= _LONGEST_REQUEST:  # the client added the rest
        questions = (all_typed,)
        pinned += _places(typed, parts)
        own_words = typed
    else:
        own = (parts[p.part][p.start : p.end].strip() for p in layout.pieces if p.role is Role.OWN)
        own_words = tuple(words for words in own if typed == parts or words in all_typed)
    if not (questions and own_words):
        return (_UNCLEAR, ()), 0
    questions += _asked_among_documents(parts, layout.pieces, pinned)
    selected = select_chunks(parts, layout.pieces, questions, share, work.counter, pinned)
    if selected.texts and not _holds(selected.texts, parts, pinned):
        return (_UNCLEAR, ()), 0
    # Recall quotes in the user's own message, so it may bring back only what the user put there.
    left_out = tuple(excerpt for excerpt in selected.left_out if typed == parts or excerpt.text in all_typed)
    return (selected._replace(left_out=left_out), own_words), 3 * len(message.raw) + 250 * len(left_out)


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
    select, history = view.terms.policy.select, view.history
    if not (select.keep_documents and select.applies_to("system") and (questions := latest_questions(history))):
        return
    for index, message in view.kept.items():
        if message.role in SYSTEM_ROLES and message.tokens > SHORTEST and not WANTS_ALL.search(questions[0]):
            selected = Selected(reason="signed_thinking")
            if not history[-1].totals.signed:
                selected = work.cached(_select_system, message, questions, select.keep_documents)
            if selected.texts and (edited := work.with_texts(message, selected.texts)).tokens < message.tokens:
                view.kept[index] = edited
                view.add(index, RULE)
            elif selected.reason and selected.reason not in view.reasons:
                view.reasons.append(selected.reason)


def _select_system(work: Work, message: Message, questions: tuple[str, ...], share: Amount) -> Sized[Selected]:
    work.spend(2 * len(message.raw))
    if (pieces := read_instructions(message.texts)) is None:
        return _UNCLEAR, 0
    selected = select_chunks(message.texts, pieces, questions, share, work.counter)
    return selected._replace(left_out=()), len(message.raw) + sum(map(len, questions))
