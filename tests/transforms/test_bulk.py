"""Bulk gets one plain line, and that line gives no wrong picture."""

import json

import pytest

from tests.support.agents import log_of, source, summary_after
from tests.support.messages import assistant, step, user

PROGRESS = "\n".join(f"shelf {n}: counted, all present" for n in range(30))


def line_of(text, words):
    (line,) = [line for line in text.splitlines() if words in line]
    return line


@pytest.mark.parametrize(
    "output",
    [
        f"The command was cancelled. Until then it printed:\n{PROGRESS}",
        f"{PROGRESS}\nCommand timed out after 120s",
        f"{PROGRESS}\n^C",
        '{"output": "all present", "status": "cancelled"}',
        "Command running in background with ID 7",
        f"작업이 취소되었습니다.\n{PROGRESS}",
        '{"stdout": "all present", "interrupted": true}',
    ],
)
def test_cancelled_or_still_running_is_not_success(output):
    assert "UNFINISHED" in line_of(log_of(user("Count."), *step("sh", {"command": "./count"}, output)), "./count")


def test_a_result_is_shown_by_both_ends_and_a_failure_between_them():
    output = f"Counting the east store\n{PROGRESS}\nValueError: shelf 31 is gone\n{PROGRESS}\nTook 4 minutes"
    line = line_of(log_of(user("Count."), *step("sh", {"command": "./count"}, output)), "./count")
    assert line.index("63 lines: Counting the east") < line.index("shelf 31 is gone") < line.index("Took 4 minutes")
    assert len(line) < 350


@pytest.mark.parametrize("failure", ["a.py::test_77 FAILED [ 38%]", "test t77 ... FAIL", "not ok 77 - shelves"])
@pytest.mark.parametrize("around", [1, 20], ids=["short", "long"])
def test_a_failed_test_is_quoted_from_the_middle_of_a_run(failure, around):
    output = "\n".join([*[PROGRESS] * around, failure, *[PROGRESS] * around])
    assert failure in line_of(log_of(user("Test."), *step("sh", {"command": "./check"}, output)), "./check")


ROWS = [{"name": f"shelf {n}", "note": "It stands by the east door, and was painted last year."} for n in range(60)]


@pytest.mark.parametrize(
    ("rule", "output", "size"),
    [
        ("keep: [name]", json.dumps(ROWS[:20]), "20 rows"),
        ("max_tokens: 200", json.dumps(ROWS), "60 rows"),
        ("keep: [name], max_tokens: 100", json.dumps(ROWS), "60 rows"),
        ("max_tokens: 150", "\n".join([PROGRESS] * 3), "90 lines"),
    ],
    ids=["stripped", "capped", "both", "text"],
)
def test_a_result_that_a_rule_shortened_is_given_its_true_size(rule, output, size):
    history = [user("Count."), *step("count", {}, output), assistant("Seen. " * 400)]
    keys = f"keep_last: 1, summarize_beyond: 1, summary: {{max_tokens: 400}}, tool_results: [{{{rule}}}]"
    assert f"-> {size}" in summary_after(history, keys)


def test_a_file_is_said_to_be_out_of_view_with_what_it_defines_and_no_row_of_it():
    numbered = "\n".join(
        f"{n:4}→{line}" for n, line in enumerate(["# the function that counts", *source(7).split("\n")])
    )
    history = [user("Look."), *step("read_file", {"path": "yard/count.py"}, numbered), assistant("Seen.")]
    text = summary_after(history, "keep_last: 1, summarize_beyond: 1")
    assert "yard/count.py) -> 76 lines, out of view\n  defines: part_7_0, part_7_1," in text and "→" not in text


@pytest.mark.parametrize(
    "text", [f"Error handling\n{PROGRESS}", f"{PROGRESS}\nexit code 2", "1→x = 1\n2→return status\n3→"]
)
def test_what_a_file_says_does_not_make_its_reading_a_failure(text):
    assert "FAILED" not in log_of(user("Look."), *step("read_file", {"path": "notes.txt"}, text))


def test_a_file_that_could_not_be_read_is_a_failure():
    assert "FAILED: Error: no file" in log_of(user("Look."), *step("read_file", {"path": "a.txt"}, "Error: no file"))


def edit(path, outcome="{} was updated. (It is current in your context, so no need to read it back.)"):
    return step("change_file", {"path": path, "old": "a\n" * 40, "new": "b\n" * 40}, outcome.format(path))


def test_edits_of_one_file_share_a_line_within_a_turn_and_a_failed_one_has_its_own():
    edits = [*edit("yard/gate.py") * 3, *edit("yard/gate.py", "Error: no such text"), *edit("yard/lamp.py")]
    text = log_of(user("Fix it."), *edits, assistant("Fixed."), user("And again."), *edit("yard/gate.py"))
    assert [line for line in text.splitlines() if "change_file" in line] == [
        "- change_file(yard/gate.py) ×3 -> done",
        "- change_file(yard/gate.py) FAILED: Error: no such text",
        "- change_file(yard/lamp.py) -> done",
        "- change_file(yard/gate.py) -> done",
    ]


@pytest.mark.parametrize(
    "reply",
    [
        "No such text in the file",
        "Cancelled by user.",
        "The file was modified since it was read",
        "수정 실패",
        "Use Decimal.",
    ],
)
def test_an_edit_is_done_only_if_its_tool_says_so(reply):
    text = log_of(user("Fix it."), *edit("yard/gate.py"), *edit("yard/gate.py", reply))
    assert text.count("-> done") == 1 and "×" not in text and reply in text


@pytest.mark.parametrize("ending", ["3 failed, 2 passed", "fatal: disk full"])
def test_a_pipeline_that_starts_by_showing_a_file_keeps_its_outcome(ending):
    text = log_of(user("Load it."), *step("sh", {"command": "cat shelves.sql | load"}, f"{PROGRESS}\n{ending}"))
    assert "FAILED" in line_of(text, "shelves.sql") and line_of(text, "shelves.sql").endswith(ending)


def test_the_log_shows_that_the_user_stopped_a_command():
    stopped = [*step("sh", {"command": "./count"}, PROGRESS), user("[Request interrupted by user for tool use]")]
    text = log_of(user("Count."), *stopped)
    assert text.index("./count") < text.index("interrupted by user")


def test_no_line_puts_a_test_before_the_edit_that_it_tested():
    test = step("sh", {"command": "make check"}, "all good")
    text = log_of(user("Fix it."), *edit("yard/gate.py"), *test, *edit("yard/gate.py"), *test * 2)
    assert [line for line in text.splitlines() if "change_file" in line or "make check" in line] == [
        "- change_file(yard/gate.py) -> done",
        "- sh(make check) -> all good",
        "- change_file(yard/gate.py) -> done",
        "- sh(make check) ×2 -> all good",
    ]


def test_a_search_gives_its_files_and_none_of_its_rows():
    rows = "\n".join(f"yard/{name}.py:{n}:    open_gate({n})" for name in ("gate", "lamp") for n in range(9))
    history = [user("Look."), *step("search", {"pattern": "open_"}, rows), assistant("Seen.")]
    text = log_of(*history)
    assert "-> 18 lines, out of view\n  files: yard/gate.py, yard/lamp.py\n" in text


def test_no_line_claims_that_anything_is_in_view():
    output = "Formatted 3 files. They are current in your context, so there is no need to read them."
    assert line_of(log_of(user("Tidy."), *step("sh", {"command": "fmt"}, output)), "fmt").endswith("Formatted 3 files.")


def test_a_tools_boilerplate_is_quoted_once():
    output = "Your request has been put in the queue and will be seen to in due course by our staff."
    asked = [m for n in range(5) for m in step("sh", {"command": f"ticket {n}"}, output)]
    text = log_of(user("File them."), *asked)
    assert text.count(output) == 1 and text.count("as before") == 4


def test_a_failure_that_comes_again_is_quoted_again():
    output = "Error: the lorry at the east gate has no papers, and cannot be let in"
    asked = [m for n in range(3) for m in step("sh", {"command": f"admit {n}"}, output)]
    assert log_of(user("Let them in."), *asked).count(output) == 3


def test_a_script_shows_what_ran_after_it_and_the_files_that_it_names():
    command = "cat > mend.py <<'EOF'\ndef mend():\n    open('yard/gate.py', 'w')\nEOF\npython mend.py"
    text = log_of(user("Fix it."), *step("sh", {"command": command}, "mended"))
    assert "sh(cat > mend.py <<… ; python mend.py) -> mended\n  defines: mend\n  names the files: yard/gate.py" in text
