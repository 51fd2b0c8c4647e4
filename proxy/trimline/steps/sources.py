"""Where documents and other sources did not fit the window, the view cites none of them. Of the user's it says so."""

from trimline.fold.work import Work
from trimline.steps import notices
from trimline.steps.view import View
from trimline.wire.message import Block, Message


def note_shed_sources(view: View, work: Work) -> None:
    """Sources are cited by their numbers, so once one has gone no citation of that kind is right."""
    if not any(view.cut.shed):
        return
    left = view.removed_linked()
    gone = [entry.original.links for entry in left]
    if documents := sum([links.documents for links in gone]):
        view.add(view.cut.first, "documents gone", Block(notices.documents_gone(documents)))
        view.explain("documents_dropped")
    if any(entry.admitted.has_pinned_result for entry in left):
        view.explain("pinned_results_dropped")
    names = {name for links in gone for name in links.offers}
    for index, message in view.kept.items():
        if not names.isdisjoint(message.links.cites):
            view.kept[index] = view.conversation.derive(_without_citations, work, message)
            view.add(index, "stale citations")


def _without_citations(work: Work, message: Message) -> Message:
    return work.without_citations(message).packed()
