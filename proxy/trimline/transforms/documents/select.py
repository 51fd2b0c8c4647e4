"""Shortens the documents in a user's message, or in the system message, to what matches the question.

A user's message is searched for its own question, together with any question that it completes, so a later question
does not change it. The system message is searched for the latest question, so it changes with each one.

Text that the client caches is left whole, since each question would otherwise miss the cache. A cache breakpoint covers
all that stands before it. But some clients put one at the end of every request, and move it on in the next. Such a
breakpoint says nothing about the document under it, which must be treated alike with it and without it.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from trimline.config.kinds import Amount
from trimline.conversation.context import ClientBreakpoints, StepContext
from trimline.conversation.entry import History, ProcessedMessage
from trimline.formats import ApiFormat
from trimline.formats.body import Body, joined
from trimline.formats.breakpoint_edits import ends_marked, marked_texts
from trimline.formats.breakpoints import BREAKPOINT_FIELDS
from trimline.formats.message import SYSTEM_ROLES, Message
from trimline.text.asking import WANTS_ALL, possible_requests
from trimline.text.documents import read_instructions, read_layout
from trimline.text.paragraphs import Piece, PieceKind
from trimline.text.spans import Span
from trimline.transforms.documents.chunks import MIN_DOCUMENT_TOKENS, Selected, select_chunks
from trimline.transforms.questions import latest_questions, open_question
from trimline.transforms.view import View

SELECT_RULE = "select.keep_documents"
CACHED_BY_CLIENT = "marked_for_cache"
MAX_REQUEST_CHARS = 2000  # A longer text holds more than a request.
_UNCLEAR = Selected(reason="layout_unclear")


def client_breakpoints_in(body: Body, api_format: ApiFormat) -> ClientBreakpoints:
    """Return how the client places its cache breakpoints, going by the last message that has one."""
    if not any(field.encode() in body.data for field in BREAKPOINT_FIELDS):
        return ClientBreakpoints()
    is_in_latest_turn = True
    for index, group in reversed(list(enumerate(api_format.group(body.items)))):
        raw = joined(group)
        contents = api_format.parse(raw)
        if contents.breakpoints:
            if is_in_latest_turn and ends_marked(raw, api_format):
                return ClientBreakpoints(every_end=True)
            return ClientBreakpoints(before=index)
        if contents.role == "user":
            is_in_latest_turn = False
    return ClientBreakpoints()


def select_documents(processed: ProcessedMessage, history: History, context: StepContext) -> ProcessedMessage:
    """Shorten the documents in a user's message."""
    message, select = processed.message, context.policy.select
    if not (select.keep_documents and select.applies_to("user") and message.role == "user"):
        return processed
    if processed.calls or message.tokens <= MIN_DOCUMENT_TOKENS or not processed.own_words:
        return processed
    if len(history) < context.client_breakpoints.before:
        return replace(processed, reason=CACHED_BY_CLIENT)
    selected, own_words = _select_by_layout(processed, history, select.keep_documents, context)
    if edited := context.if_shorter(message, selected.texts):
        return replace(processed, message=edited, words=own_words, rule=SELECT_RULE, left_out=selected.left_out)
    return replace(processed, reason=selected.reason) if selected.reason else processed


def _select_by_layout(
    processed: ProcessedMessage, history: History, amount: Amount, context: StepContext
) -> tuple[Selected, tuple[str, ...]]:
    """Return what stays of a user's message, and the user's own words now that they are told from the documents."""
    context.spend(3 * len(processed.message.raw))
    parts, typed = processed.message.texts, processed.own_words
    layout = read_layout(parts)
    if layout.wants_whole_document or all(piece.kind is PieceKind.CODE for piece in layout.pieces):
        return Selected(), ()

    # Of what a client adds, only retrieved context is a document. Its instructions and files must stay exact.
    exact = [*processed.output, *(text for tag, text in processed.added if "context" not in tag.lower())]
    required = [*possible_requests(parts), *_spans_of(exact, parts)]
    all_typed = "\n".join(typed)
    client_added = typed != parts
    if client_added and len(all_typed) <= MAX_REQUEST_CHARS:
        questions: tuple[str, ...] = (all_typed,)
        own_words = typed
        required += _spans_of(typed, parts)
    else:
        questions = layout.questions
        own = [piece.text.strip() for piece in layout.pieces if piece.kind is PieceKind.OWN]
        own_words = tuple(words for words in own if not client_added or words in all_typed)
    if not (questions and own_words):
        return _UNCLEAR, ()

    if earlier := open_question(history, len(history)):
        questions = (f"{earlier}\n{questions[0]}", *questions)
    questions += _question_among_documents(layout.pieces, required)
    selected = _select_uncached(processed.message, layout.pieces, questions, amount, context, required)
    if client_added:  # Recall quotes in the user's own message, so it may bring back only what the user put there.
        selected = selected._replace(left_out=tuple(each for each in selected.left_out if each.text in all_typed))
    return selected, own_words


def _select_uncached(
    message: Message,
    pieces: list[Piece],
    questions: Sequence[str],
    amount: Amount,
    context: StepContext,
    required: Sequence[tuple[int, Span]] = (),
) -> Selected:
    """Return what stays of a message. The parts that the client caches stay whole, as code does."""
    cached_parts = 0
    if message.breakpoints:
        moves_on = context.client_breakpoints.every_end and message.role not in SYSTEM_ROLES
        cached_parts = marked_texts(message.raw, context.api_format, to_its_end=not moves_on)
    for piece in pieces:
        if piece.part < cached_parts:
            piece.kind = PieceKind.CODE
    selected = select_chunks(message.texts, pieces, questions, amount, context.counter, required)
    return Selected(reason=CACHED_BY_CLIENT) if cached_parts and not selected.texts else selected


def _spans_of(texts: Sequence[str], parts: Sequence[str]) -> Iterator[tuple[int, Span]]:
    for text in texts:
        for index, part in enumerate(parts):
            start = part.find(text)
            if start >= 0:
                yield index, (start, start + len(text))


def _question_among_documents(pieces: list[Piece], required: list[tuple[int, Span]]) -> tuple[str, ...]:
    """Return the only question that is a paragraph of its own, if there is one. It may be the user's own."""
    spans = set(required)
    asked = []
    for piece in pieces:
        if piece.kind is PieceKind.CHUNK and (piece.part, (piece.start, piece.end)) in spans:
            text = piece.text.strip()
            if text.endswith(("?", "？")):
                asked.append(text)
    return tuple(asked) if len(asked) == 1 else ()


def select_in_system(view: View, context: StepContext) -> None:
    """Shorten the documents in the system messages to what matches the latest question."""
    select, history = context.policy.select, view.history
    if not (select.keep_documents and select.applies_to("system")):
        return
    questions = latest_questions(history)
    if not questions or WANTS_ALL.search(questions[0]):
        return
    for index, message in view.kept.items():
        if message.role not in SYSTEM_ROLES or message.tokens <= MIN_DOCUMENT_TOKENS:
            continue
        if index < context.client_breakpoints.before:
            view.explain(CACHED_BY_CLIENT)
            continue
        if history[-1].totals.signed:
            view.explain("signed_thinking")
            return
        edited, reason = view.conversation.derive(_selected_system, context, message, questions, select.keep_documents)
        if edited:
            view.kept[index] = edited
            view.add(index, SELECT_RULE)
        elif reason:
            view.explain(reason)


def _selected_system(
    context: StepContext, message: Message, questions: tuple[str, ...], amount: Amount
) -> tuple[Message | None, str]:
    """Return the shorter system message, or else None and any reason code."""
    context.spend(2 * len(message.raw))
    pieces = read_instructions(message.texts)
    if pieces is None:
        return None, _UNCLEAR.reason
    selected = _select_uncached(message, pieces, questions, amount, context)
    if edited := context.if_shorter(message, selected.texts):
        return edited.packed(), ""
    return None, selected.reason
