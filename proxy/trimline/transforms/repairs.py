"""Rendering steps that fix what a cut would otherwise make invalid, misleading or expensive."""

from itertools import pairwise

from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.formats.message import Block, Message
from trimline.transforms import notices
from trimline.transforms.view import View


def note_evicted_sources(view: View, context: StepContext) -> None:
    """Report the documents that did not fit the window, and remove the citations that their loss makes wrong.

    Sources are cited by their numbers, so once one has gone, no citation of that kind is right.
    """
    if not any(view.cut.evicted):
        return
    removed = view.removed_linked()
    if documents := sum([entry.original.links.documents for entry in removed]):
        view.add(view.cut.first, "documents gone", Block(notices.documents_gone(documents)))
        view.explain("documents_dropped")
    if any(entry.processed.has_pinned_result for entry in removed):
        view.explain("pinned_results_dropped")
    sources = {name for entry in removed for name in entry.original.links.offers}
    for index, message in view.kept.items():
        if not sources.isdisjoint(message.links.cites):
            view.kept[index] = view.conversation.derive(_without_citations, context, message)
            view.add(index, "stale citations")


def _without_citations(context: StepContext, message: Message) -> Message:
    return context.read(context.api_format.without_citations(message.raw)).packed()


def strip_stale_thinking(view: View, context: StepContext) -> None:
    """Remove the signed thinking that was written before the latest move, or before a document was restored.

    A signature is bound to the prefix that the provider got. Blocks written since stay valid while the view only
    grows. The provider allows the oldest blocks to be left out, but allows no gap.
    """
    if view.inputs.stale_thinking != "strip":
        return
    cut = view.cut
    stale_before = cut.changed_at
    if view.restored:
        stale_before = max(stale_before, view.history[-1].last_wanting_whole_document)
    if not stale_before:
        return
    for index, message in view.kept.items():
        if message.signed and view.history[-1].floor <= index < stale_before:
            view.kept[index] = view.conversation.derive(_without_thinking, context, message)
            view.add(index, "stale thinking")


def _without_thinking(context: StepContext, message: Message) -> Message:
    return context.read(context.api_format.without_thinking(message.raw)).packed()


def keep_last_breakpoint(view: View, context: StepContext) -> None:
    """Move the client's last cache breakpoint to the end of the view, if the cut removed its message.

    Without it nothing would be cached, which multiplies the bill. An earlier breakpoint simply goes with its message,
    so that their number and order stay valid.
    """
    source = view.history[-1].last_breakpoint
    if source < 0 or source in view.kept:
        return
    last = len(view.history) - 1
    message, marked = view.kept[last], view.history[source].original
    raw = context.api_format.with_breakpoint(message.raw, marked.raw)
    if raw is not message.raw:  # Not every message can hold a breakpoint.
        view.kept[last] = replace(message, raw=raw, breakpoints=(*message.breakpoints, marked.breakpoints[-1]))
        view.add(last, "cache mark")


def merge_settings(view: View, context: StepContext) -> None:
    """Merge two neighbouring configuration updates into one, or put a notice between them if that is impossible.

    A cut gathers the items that change settings, and OpenAI rejects two `configuration_update` items side by side.
    """
    if not view.cut.removed:
        return
    is_update = context.api_format.is_update
    for first, second in pairwise(list(view.kept)):
        earlier, later = view.kept[first], view.kept[second]
        if not (earlier.persists and later.persists and is_update(earlier.raw) and is_update(later.raw)):
            continue
        if merged := context.api_format.merged_updates(earlier.raw, later.raw):
            del view.kept[first]
            view.kept[second] = context.read(merged)
            view.add(second, "merged settings")
        else:
            notice = context.new_message("developer", notices.CUT)
            raw = b"%b,%b" % (earlier.raw, notice.raw)
            view.kept[first] = replace(earlier, raw=raw, tokens=earlier.tokens + notice.tokens)
            view.add(first, "merged settings")
