"""A result that only points to one out of view brings that one back."""

import itertools

from tests.support.agents import is_fenced, reads
from tests.support.messages import assistant, moved, replayed, report_of, rewrite, step, text_of, user

TIMETABLE = "\n".join(f"ferry_{n} leaves at {n}:15 from the ramp" for n in range(24))
STUB = "Unchanged since your last read. See the earlier result."
CUT = "keep_last: 4, summarize_beyond: 20"


def read(content, path="ferries.txt"):
    return step("read_file", {"path": path}, content)


def test_the_earlier_result_is_quoted_as_data_under_the_one_that_points_to_it():
    last = rewrite([user("Go."), *read(TIMETABLE), *reads(30), *read(STUB)], CUT)[-1]["content"]
    assert last.startswith(STUB) and is_fenced(TIMETABLE, last)


def test_it_is_the_latest_result_of_the_same_arguments():
    stale, other = read(TIMETABLE.replace(":15", ":45")), read(TIMETABLE.replace("ferry", "bus"), "buses.txt")
    last = rewrite(
        [
            user("Go."),
            *stale,
            *read(TIMETABLE),
            *other,
            *read(STUB),
            *read(f"Error: {'slow ' * 20}"),
            *reads(30),
            *read(STUB),
        ],
        CUT,
    )[-1]
    assert TIMETABLE in last["content"]


def test_nothing_is_brought_back_that_is_in_view():
    for history in ([*reads(30), *read(TIMETABLE), *read(STUB)], [*read(TIMETABLE), *reads(30), *read(STUB) * 2]):
        forwarded = rewrite([user("Go."), *history], "keep_last: 6, summarize_beyond: 20")
        assert forwarded[-1]["content"] == STUB and text_of(*forwarded).count(TIMETABLE) == 1


def test_the_view_still_only_grows_between_moves():
    history = [user("Go."), *read(TIMETABLE), *reads(7), *read(STUB), *reads(14, 7), *read(STUB), *reads(12, 21)]
    requests = list(replayed([*history, assistant("Done.")], CUT, "gpt-4o"))
    for (_, before, _), (_, after, report) in itertools.pairwise(requests):
        assert moved(report) or after[: len(before)] == before
        assert STUB not in text_of(*(m for m in after if m["role"] == "tool")) or TIMETABLE in text_of(*after)


def test_it_stays_within_the_window():
    report = report_of([user("Go."), *read(TIMETABLE * 40), *reads(30), *read(STUB)], "window: 4000")
    assert report.tokens_after <= 4000 and "ferry_3 leaves" in report.forwarded[-1].text
