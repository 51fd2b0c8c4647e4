"""Shortens the results that are too large for the window, to the size that the cut has decided."""

from trimline.fold.work import Work
from trimline.steps.tool_results.truncate import within_tokens
from trimline.steps.view import View
from trimline.text import exact_json
from trimline.wire.message import Message

SHORTEST_RESULT = 24  # tokens, which the notice needs


def shorten_results(view: View, work: Work) -> None:
    cut = view.cut
    if not cut.longest_result:
        return
    for index in range(cut.at, cut.point):
        message = view.kept[index]
        if message.results and message.tokens > cut.longest_result:
            view.kept[index] = view.conversation.derive(_shortened, work, message, cut.longest_result)
            view.add(index, "window")
            view.explain("results_shortened")


def _shortened(work: Work, message: Message, longest: int) -> Message:
    work.spend(len(message.raw))
    texts = list(message.texts)
    places = [place for result in message.results for place in range(result.start, result.end)]
    sizes = {place: work.count(texts[place]) for place in places}
    left = longest - (message.tokens - sum(sizes.values()))
    for done, place in enumerate(sorted(places, key=sizes.__getitem__)):  # what a short one leaves goes to the others
        room = max(left // (len(places) - done), SHORTEST_RESULT)
        if sizes[place] > room:
            texts[place] = within_tokens(texts[place], exact_json.container_in(texts[place]), room, work.counter)
        left -= min(sizes[place], room)
    return work.with_texts(message, texts).packed()
