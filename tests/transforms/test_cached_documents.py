"""Search leaves whole the documents that the client caches with a breakpoint."""

import pytest

from tests.support.claude import Worker, blocks_of, mark, text
from tests.support.messages import assistant, calls, result, system, user
from tests.support.meter import as_read
from trimline.formats import CHAT

NAMES = ["oak", "elm", "ash", "fir", "yew", "bay", "box", "fig"]
EVERYWHERE = "extends: rag, select: {documents_in: [user, tool, system]}"


def documents(kind="depot"):
    return "\n\n".join(f"# {name}\n" + f"The {name} {kind} is open all day. " * 40 for name in NAMES)


MARKED = text(documents(), **mark())
TAGGED = f"Answer from these.\n\n<documents>\n{documents()}\n</documents>"
LAYOUTS = {
    "before the question": lambda asked: [user([MARKED, text(asked)])],
    "with the end marked too": lambda asked: [user([MARKED, text(asked, **mark())])],
    "ahead of a marked block": lambda asked: [user([text(documents()), text("# Notes\nNone.", **mark()), text(asked)])],
    "in an earlier message": lambda asked: [
        user([text("Which is the best oak?"), MARKED]),
        assistant("Ok."),
        user(asked),
    ],
    "ahead of a marked reply": lambda asked: [
        user(f"{documents()}\n\nWhich is the best oak?"),
        assistant([text("Read.", **mark())]),
        user(asked),
    ],
    "in the system prompt": lambda asked: [system([text(TAGGED, **mark())]), user(asked)],
    "ahead of a marked system message": lambda asked: [
        system(TAGGED),
        system([text("Be brief.", **mark())]),
        user(asked),
    ],
    "in a result": lambda asked: [user("oak?"), calls("c"), result("c", [MARKED]), assistant("Ok."), user(asked)],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_questions_on_one_cached_document_cost_no_more_than_sent_whole(layout):
    worker = Worker(EVERYWHERE, CHAT)
    for name in NAMES:
        sent = LAYOUTS[layout](f"When is the {name} depot open?")
        assert as_read(worker.send(sent)["messages"]) == as_read(sent)
        assert worker.report.reasons[0] == "marked_for_cache"
    assert worker.bill == pytest.approx(1, abs=0.01)


def test_documents_after_the_breakpoint_are_still_selected_from():
    got = Worker("rag").send([user([MARKED, text(documents("shop")), text("When is the oak shop open?")])])
    marked, selected, _ = blocks_of(got)
    assert marked == MARKED and "oak shop" in selected["text"] and len(selected["text"]) < len(documents()) / 2


def test_a_breakpoint_that_moves_with_the_requests_end_changes_no_view():
    worker, first = Worker("rag"), f"{documents()}\n\nWhen is the oak depot open?"
    (asked,) = blocks_of(worker.send([user([text(first, **mark())])]))
    later = blocks_of(worker.send([user(first), assistant("All day."), user([text("Thanks.", **mark())])]))
    assert len(asked["text"]) < len(first) / 2 and "cache_control" in asked
    assert later[0]["text"] == asked["text"]
