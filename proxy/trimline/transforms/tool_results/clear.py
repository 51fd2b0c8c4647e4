"""Shortens tool results where they stand: old ones under `clear_beyond`, and any that do not fit the context window.

A cleared result is an excerpt with a notice, and without its pictures. Preserved text, pinned results and the client's
notes after a result stay as they are. Each message notes on arrival what clearing it would save at least, so that the
boundary is decided without reading any text.
"""

from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.conversation.entry import History, ProcessedMessage, Source
from trimline.formats.message import Call, Message
from trimline.text import exact_json
from trimline.text.failures import exit_code_in
from trimline.text.notable import URL, is_a_fault
from trimline.text.structured import data_in, parsed, unwrapped
from trimline.text.terminal import without_wrapper
from trimline.transforms import notices
from trimline.transforms.speaker.attribute import PICTURE_CALL
from trimline.transforms.tool_results.calls import results_in
from trimline.transforms.tool_results.effects import Effect, describe_call, split_notes
from trimline.transforms.tool_results.excerpt import excerpt, size_of
from trimline.transforms.tool_results.rules import is_pinned
from trimline.transforms.tool_results.shorten import MIN_RESULT_TOKENS, equal_share, within_tokens
from trimline.transforms.view import View

CLEAR_RULE = "clear_beyond"

_MIN_CLEARED_TOKENS = 250  # A shorter result stays whole.
_EXCERPT_TOKENS = 48
_LARGER_EXCERPT_TOKENS = 76  # for a failure's cause, a diff's changes, and the ids and numbers in data
_VERDICT_CHARS = 300  # A command's verdict stands this near to an end of its output.
_NOTICE_TOKENS = 24
# The addresses of a search's hits may take more than an excerpt has, since an answer must cite them.
_MAX_ADDRESS_TOKENS = 400
_TOKENS_BESIDE_AN_ADDRESS, _TOKENS_BESIDE_ONE_IN_DATA = 4, 20
_MAX_SEARCHED_CHARS = 50_000


def note_clearing(processed: ProcessedMessage, history: History, context: StepContext) -> ProcessedMessage:
    """Note which results of a message can be cleared, and the least that this saves."""
    message = processed.message
    if not (context.policy.clear_beyond and processed.calls and message.tokens > _MIN_CLEARED_TOKENS):
        return processed
    places, saved = [], 0
    for place, call, text in _unprotected(processed, context):
        text = split_notes(text)[0]
        tokens = context.count(text)
        if tokens <= _MIN_CLEARED_TOKENS:
            continue
        size = excerpt_tokens(call, text, _usual_tokens(text), context) + _NOTICE_TOKENS
        if tokens > size:
            places.append(place)
            saved += tokens - size
    if message.attachments:
        saved += message.tokens - _without_pictures(processed, message, context).tokens
    return replace(processed, clearable=tuple(places), clearable_tokens=saved) if saved else processed


def _usual_tokens(text: str) -> int:
    ends = f"{text[:_VERDICT_CHARS]}\n{text[-_VERDICT_CHARS:]}"
    has_failed = exit_code_in(ends) or any(map(is_a_fault, ends.splitlines()))
    needs_more = has_failed or "\n@@ -" in text or exact_json.looks_like_container(text)
    return _LARGER_EXCERPT_TOKENS if needs_more else _EXCERPT_TOKENS


def excerpt_tokens(call: Call, text: str, usual: int, context: StepContext) -> int:
    """Return the tokens that an excerpt of this result may take: the `usual` number, or more for a search's hits."""
    addresses = set(URL.findall(text, 0, _MAX_SEARCHED_CHARS)) if "://" in text else ()
    if not addresses or describe_call(call).effect is not Effect.SEARCHES:
        return usual
    beside = _TOKENS_BESIDE_ONE_IN_DATA if exact_json.looks_like_container(text) else _TOKENS_BESIDE_AN_ADDRESS
    return max(usual, min(sum([context.count(each) + beside for each in addresses]), _MAX_ADDRESS_TOKENS))


def clear_results(view: View, context: StepContext) -> None:
    """Clear the results before the boundary."""
    cut, history = view.cut, view.history
    for index in view.kept if cut.cleared_tokens else ():
        if cut.clears(index, history[index]):
            view.kept[index] = cleared(history[index].processed, context)
            view.rules[index] = [CLEAR_RULE]


def cleared(processed: ProcessedMessage, context: StepContext) -> Message:
    return context.memoize(_cleared, processed)


def _unprotected(processed: ProcessedMessage, context: StepContext) -> list[tuple[int, Call, str]]:
    """Return the place, call and text of each result that is neither pinned nor preserved.

    A result that came as a user message may have several texts, and each counts as a result here.
    """
    preserved = {each.result for each in processed.preserved if each.source is Source.RESULT}
    if not processed.message.results:
        if preserved or processed.has_pinned_result:
            return []
        return [(place, processed.calls[0], text) for place, text in enumerate(processed.output)]
    return [
        (place, call, text)
        for place, (call, text, _) in enumerate(results_in(processed))
        if place not in preserved and not is_pinned(call, context.policy)
    ]


def _cleared(processed: ProcessedMessage, context: StepContext) -> Message:
    message = processed.message
    context.spend(3 * len(message.raw))
    texts: list[str | None] = list(message.texts)
    for place, call, text in _unprotected(processed, context):
        if place not in processed.clearable:
            continue
        short = _cleared_text(call, text, context)
        if message.results:
            start, end = message.results[place].start, message.results[place].end
            texts[start:end] = [*[None] * (end - start - 1), short]
        else:
            texts = [each and each.replace(text, short) for each in texts]
    if processed.clearable:
        message = context.with_texts(message, texts)
    return (_without_pictures(processed, message, context) if message.attachments else message).packed()


def _cleared_text(call: Call, result: str, context: StepContext) -> str:
    text = split_notes(result)[0]
    short = context.shared(excerpt, text, excerpt_tokens(call, text, _usual_tokens(text), context), context.counter)
    size = size_of(data_in(text) or without_wrapper(unwrapped(text)))
    action = describe_call(call)
    is_no_file = action.effect is Effect.OTHER or (action.effect is Effect.SEARCHES and action.changes)
    notice = notices.cleared(size, may_be_a_file=not is_no_file)
    data = parsed(short)
    short = f"[{notice}]\n{short}" if data is None else exact_json.dumps(notices.inside(data, notice))
    return short + result[len(text) :]


def _without_pictures(processed: ProcessedMessage, message: Message, context: StepContext) -> Message:
    """Put a notice in place of each picture that a tool returned. One beside a person's words may be theirs."""
    if not message.results and processed.own_words:
        return message
    places = [place for place, _, _ in _unprotected(processed, context)]
    if not (places or processed.calls == (PICTURE_CALL,)):
        return message
    return context.read(context.api_format.without_pictures(message.raw, places, notices.PICTURE_CLEARED))


def shorten_to_fit(view: View, context: StepContext) -> None:
    """Shorten the results that are too large for the window, to the size that the cut has decided."""
    cut = view.cut
    if not cut.max_result_tokens:
        return
    for index in range(cut.at, cut.point):
        message = view.kept[index]
        if message.results and message.tokens > cut.max_result_tokens:
            view.kept[index] = view.conversation.derive(_shortened, context, message, cut.max_result_tokens)
            view.add(index, "window")
            view.explain("results_shortened")


def _shortened(context: StepContext, message: Message, max_tokens: int) -> Message:
    context.spend(len(message.raw))
    texts = list(message.texts)
    sizes = {
        place: context.count(texts[place]) for result in message.results for place in range(result.start, result.end)
    }
    share = equal_share(list(sizes.values()), max_tokens - (message.tokens - sum(sizes.values())))
    for place in sizes:
        texts[place] = within_tokens(texts[place], max(share, MIN_RESULT_TOKENS), context.counter)
    return context.with_texts(message, texts).packed()
