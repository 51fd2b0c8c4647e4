"""The one shortener keeps what a result is about, at every size."""

import json

import pytest

from tests.support.agents import is_fenced, log_of, reads, summary_after, unindented
from tests.support.apis import Messages
from tests.support.messages import SUMMARIZING, assistant, new_engine, policy, rewrite, step, text_of, user
from trimline.formats import MESSAGES
from trimline.text.terminal import as_displayed
from trimline.text.tokens import ESTIMATE
from trimline.transforms.tool_results.excerpt import excerpt

ROUTINE = "\n".join(f"shelf {n}: counted, all present" for n in range(150))
WAYS = {
    "cleared": "clear_beyond: 4, keep_last: 2",
    "max_tokens": "tool_results: [{max_tokens: 150}]",
    "window": "window: 700",
    "summary": "summarize_beyond: 4, keep_last: 2, summary: {max_tokens: 500}",
}


@pytest.fixture(params=WAYS)
def shortened(request):
    def shortened(output, tool="sh", arguments=(("command", "./count"),)):
        later = [] if request.param == "window" else step("lookup", {}, "ok") * 3
        text = text_of(*rewrite([user("Go."), *step(tool, dict(arguments), output), *later], WAYS[request.param]))
        assert ESTIMATE.count(text) < ESTIMATE.count(output) / 2
        return text

    return shortened


def test_a_failure_in_the_middle_stays(shortened):
    assert "shelf 151 is gone" in shortened(f"{ROUTINE}\nValueError: shelf 151 is gone\n{ROUTINE}")


def test_a_diff_keeps_its_changed_lines_and_their_file(shortened):
    context = "\n".join(f"     shelves[{n}].count()" for n in range(120))
    text = shortened(f"--- a/yard.py\n+++ b/yard.py\n@@ -1,9 +1,9 @@\n{context}\n-limit = 4\n+limit = 9\n{context}")
    assert "yard.py" in text and "-limit = 4" in text and "+limit = 9" in text


@pytest.mark.parametrize("as_json", [False, True])
def test_every_search_hit_keeps_its_address(shortened, as_json):
    hits = [{"url": f"https://port{n}.example/tides", "text": "The tide turns twice a day. " * 60} for n in range(4)]
    output = json.dumps(hits) if as_json else "\n\n".join(f"URL: {hit['url']}\n{hit['text']}" for hit in hits)
    text = shortened(output, "search_web", [("query", "tides")])
    assert all(hit["url"] in text for hit in hits)


def test_redraws_and_a_clients_wrapper_take_none_of_the_room(shortened):
    header = "Chunk ID: 9f3a\nWall time: 1.2 seconds\nProcess exited with code 0\nOriginal token count: 9\nOutput:\n"
    bar = "".join(f"\r\x1b[K\x1b[32mLoading\x1b[0m {n}%" for n in range(101))
    text = shortened(f"{header}{bar}\nThe gate code is 7Q4\n{bar}")
    assert "7Q4" in text and "Loading 100%" in text
    assert not [each for each in ("\x1b", "Loading 5", "Chunk ID", "Wall time") if each in text]


def test_a_wrapper_that_reports_a_failure_keeps_that_line(shortened):
    assert "exited with code 3" in shortened(
        f"Wall time: 1 seconds\nProcess exited with code 3\nOutput:\n{ROUTINE * 2}"
    )


@pytest.mark.parametrize(
    ("sent", "shown"),
    [
        ("a\r\nb\r\n", "a\r\nb\r\n"),
        ("10%\r90%\ndone", "90%\ndone"),
        ("one\ntwo\n\x1b[2A\x1b[2KONE\n\x1b[2KTWO\n", "ONE\nTWO\n"),
        ("\x1b]0;title\x07\x1b[1;31mred\x1b[0m\r\nnext", "red\nnext"),
        ("spin |\x08/\x08ok", "spin ok"),
        ("\x1b[9A\x1b[9999Bend", "\nend"),
    ],
)
def test_output_is_read_as_a_terminal_shows_it(sent, shown):
    assert as_displayed(sent) == shown


STEPS = "\n".join(f"{n}. Replace the lamps on quay {n}, and keep the old ones for a day." for n in range(1, 9))


def test_a_summary_keeps_a_plan_that_stood_only_in_a_calls_arguments():
    assert STEPS in unindented(log_of(user("Plan it."), *step("put_forward", {"steps": STEPS}, "Fine."), size=1200))


def test_a_summary_keeps_a_long_command_only_while_there_is_room():
    command = " && ".join(f"./move --shelf {n}" for n in range(30))
    history = [user("Go."), *step("sh", {"command": command}, "ok"), *reads(12), assistant("Done.")]
    roomy, tight = (
        summary_after(history, f"keep_last: 1, summarize_beyond: 1, summary: {{max_tokens: {size}}}")
        for size in (2500, 400)
    )
    assert command in roomy and command not in tight


def test_a_summary_keeps_the_whole_answer_that_the_user_is_replying_to():
    findings = "\n\n".join(f"{n}. The lamp on quay {n} is late. " + "It was seen twice. " * 20 for n in range(20))
    history = [user("Review."), *reads(20), assistant(findings), user("Fix them all."), *reads(90, 20)]
    assert findings.strip() in unindented(text_of(*rewrite(history, SUMMARIZING))).replace("\n  ", "\n")


@pytest.mark.parametrize(
    ("tool", "reply", "is_error", "is_the_users"),
    [
        ("sh", "The user refused this command, and said:\n{}", True, True),
        ("ask_human", "{}", False, True),
        ("sh", "The user refused this command, and said:\n{}", False, False),
        ("sh", "Exit code 1\nThe user refused this command, and said:\n{}", True, False),
    ],
)
def test_words_are_the_users_only_if_the_client_reports_them(tool, reply, is_error, is_the_users):
    words = "Open a pull request instead."
    history = [user("Ship it."), *step(tool, {"command": "git push"}, reply.format(words)), *reads(12)]
    sent = Messages.request(history, {})
    holder = next(m for m in sent["messages"] if words in json.dumps(m))
    holder["content"][0]["is_error"] = is_error
    chosen = policy("keep_last: 2, summarize_beyond: 4, summary: {max_tokens: 900}")
    text = new_engine().rewrite(json.dumps(sent).encode(), chosen, "enforce", MESSAGES).report.summary.text
    assert (f"user (through {tool}): {words}" in text) == is_the_users != is_fenced(words, text)


def excerpt_of(text):
    return excerpt(text, 56, ESTIMATE)


def test_an_excerpt_never_shows_half_of_a_change():
    added = "".join(f'+  "lamp_{n}": true,\n' for n in range(40))
    text = excerpt_of(f'--- a/a.json\n+++ b/a.json\n@@ -1,2 +1,42 @@\n-  "gate": true\n+  "gate": true,\n{added} }}')
    assert "a.json" in text and "gate" not in text


def test_an_error_that_source_code_may_raise_does_not_displace_the_outcome_of_an_edit():
    code = "\n".join(f'  {n}→\tfail("Failed to open gate {n}")' if n == 9 else f"  {n}→\tx{n} = {n}" for n in range(90))
    text = excerpt_of(f"The file yard/gate.go has been updated. Here is a snippet of it:\n{code}")
    assert "has been updated" in text and "Failed" not in text


def test_a_failure_in_a_log_that_was_read_with_line_numbers_stays():
    lines = [*ROUTINE.split("\n"), "write failed: disk is full", *ROUTINE.split("\n")]
    assert "disk is full" in excerpt_of("\n".join(f"{n:4}→{line}" for n, line in enumerate(lines)))


def test_an_excerpt_shows_no_stray_end_of_a_long_line():
    cause = "could not open " + "the/ledger/of/the/north/yard/" * 3 + "a/b/c/d/e/f/g/h/i/j/k/l as it is a directory"
    short = excerpt(f"{ROUTINE}\n--- FAIL: TestCount\n{cause}\n{ROUTINE}", 30, ESTIMATE)
    assert "TestCount" in short and "directory" not in short


def test_an_unchanged_item_of_a_list_does_not_look_deleted():
    same = "\n".join(f"   shelf{n}: full" for n in range(80))
    short = excerpt(f"+++ b/ci.yml\n@@ -1 +1 @@\n{same}\n-  limit: 5\n+  limit: 9\n     - run: count", 76, ESTIMATE)
    assert [line for line in short.split("\n") if line.startswith("-")] == ["-  limit: 5"] and "run: count" in short


def test_an_odd_line_stays_before_routine_ones_and_whole_beside_a_failure():
    assert "CrashLoop" in excerpt(f"{ROUTINE}\npay-7 CrashLoop 41\n{ROUTINE}", 24, ESTIMATE)
    output = f"{ROUTINE}\n    count_test.go:41: got 19, want 20\n--- FAIL: TestCount\n{ROUTINE}"
    assert "got 19, want 20" in excerpt(output, 48, ESTIMATE)


def test_an_excerpt_of_long_search_hits_has_only_their_addresses():
    hits = [f"yard/quay{n}.go:{n}:    count(" + "shelf, " * 20 + "ledger.Total)" for n in range(1, 30)]
    assert "shelf" not in excerpt("\n".join(hits), 48, ESTIMATE)
    assert excerpt("dist/app.js:1:" + "onError(shelf);" * 400, 48, ESTIMATE) == "dist/app.js:1"
