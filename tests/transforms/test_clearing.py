"""Old, large tool results are shortened where they stand, and nothing else changes."""

import itertools
import json

import pytest

from tests.support import claude
from tests.support.agents import reads, source
from tests.support.apis import Messages, Responses
from tests.support.messages import (
    assistant,
    body_of,
    calls,
    chatter,
    moved,
    new_engine,
    policy,
    replayed,
    report_of,
    result,
    rewrite,
    step,
    text_of,
    user,
)
from tests.support.meter import MODELS, Meter, as_read
from trimline.config.load import ConfigError
from trimline.formats import CHAT, MESSAGES, RESPONSES
from trimline.text.tokens import ESTIMATE
from trimline.transforms.repeats import Repeat, repeat_of

CLEAR = "clear_beyond: 4 messages, keep_last: 2 messages"
QUAYS = "north south east west inner outer ferry grain coal timber fish oil".split()
WRITING = "\n\n".join(
    f"On the {quay} quay the timer is set an hour late, so the lamps come on after dark. Somebody should move it back."
    for quay in QUAYS
)
LOG = "\n".join(f"gate {n}: lorry admitted in {n % 7} s" for n in range(200))


def after(*steps, request="Go on.", settings=CLEAR):
    """The view of these messages, once later work has put them behind the boundary."""
    return rewrite([user(request), *steps, *reads(4, 900)], settings)[1 : 1 + len(steps)]


def cleared(tool, arguments, content, **options):
    return after(*step(tool, arguments, content), **options)[1]["content"]


def test_only_old_large_results_change_and_each_stays_in_its_place():
    history = [user("Tidy."), *step("lookup", {}, "a few words"), *reads(12), assistant("Done."), user("Thanks.")]
    got = rewrite(history, "clear_beyond: 8 messages, keep_last: 3 steps")
    changed = [index for index, (old, new) in enumerate(zip(history, got, strict=True)) if old != new]
    assert changed and changed == list(range(4, changed[-1] + 1, 2)) and changed[-1] < len(history) - 6
    for index in changed:
        assert got[index] | {"content": ""} == history[index] | {"content": ""}
        assert ESTIMATE.count(got[index]["content"]) <= 100


def test_the_notice_says_to_read_a_file_again_and_never_to_repeat_a_payment():
    assert "(74 lines). Before you change a file, read it again.]" in cleared("obtain", {"path": "a/b.py"}, source(1))
    receipt = cleared("charge_card", {"cents": 900}, LOG)
    assert "Excerpt of an old result" in receipt and "again" not in receipt


def test_data_stays_json_with_its_count_and_keeps_ids_and_numbers_before_descriptions():
    rows = [{"id": f"B-{n}", "fee": 10.5 + n, "about": WRITING[:400]} for n in range(3)]
    data = json.loads(cleared("list_berths", {}, json.dumps({"berths": rows, "total": 3})))
    assert [(row["id"], row["fee"]) for row in data["berths"]] == [("B-0", 10.5), ("B-1", 11.5), ("B-2", 12.5)]
    assert data["total"] == 3 and "(3 rows)" in data["…"]


COMMENTS = [{"author": {"login": quay}, "body": f"Leave the {quay} lamp alone.", "log": LOG[:200]} for quay in QUAYS]
TASK = {"key": "LAMP-7", "title": "Lamps", "description": "Do not touch the cranes.", "history": LOG.split("\n")}


@pytest.mark.parametrize(
    ("tool", "arguments", "content"),
    [
        ("hand_off", {"job": "Find the cause"}, WRITING),
        ("hand_off", {"job": WRITING[:300]}, source(3)),
        ("sh", {"command": "tracker show 7"}, WRITING),
        ("sh", {"command": "cat ~/skills/lamps/SKILL.md"}, WRITING),
        ("sh", {"command": "tracker comments 7 --json"}, json.dumps(COMMENTS)),
        (
            "sh",
            {"command": "tracker comments 7"},
            WRITING.replace("\n\n", f'\n<a href="https://r.example/{"x_y=" * 40}">Fix</a>\n'),
        ),
        ("obtain", {"path": "plans/lamps.md"}, WRITING),
        ("obtain", {"path": "notes/lamps.md"}, WRITING),
        ("tracker_get", {"key": "LAMP-7"}, json.dumps(TASK)),
        ("tracker_list", {"key": "LAMP-7"}, json.dumps(COMMENTS)),
        ("helper_output", {"id": 4}, json.dumps({"state": "done", "answer": WRITING})),
        ("put_forward", {}, f"The user approved the plan.\n{LOG}"),
        ("get_terms", {}, LOG),
    ],
    ids=range(13),
)
@pytest.mark.parametrize("rules", ["", ", {compact: true}"])
def test_what_no_tool_can_give_again_is_not_cleared(tool, arguments, content, rules):
    settings = f"tool_results: [{{tools: [get_terms], pin: true}}{rules}]"
    uncleared = cleared(tool, arguments, content, settings=settings)
    assert cleared(tool, arguments, content, request="See lamps.md.", settings=f"{CLEAR}, {settings}") == uncleared


@pytest.mark.parametrize(
    ("tool", "arguments", "content"),
    [
        ("obtain", {"path": "docs/history.md"}, WRITING),
        ("obtain", {"url": "https://harbour.example/news"}, WRITING),
        ("search", {"query": "lamps"}, WRITING),
        ("sh", {"command": "./gates"}, LOG),
        ("obtain", {"path": "lamps.py"}, "\n".join(f"    # The {quay} lamp is late. Fix it." for quay in QUAYS * 4)),
    ],
    ids=range(5),
)
def test_what_can_be_fetched_again_is_cleared(tool, arguments, content):
    assert "Excerpt of an old result" in cleared(tool, arguments, content, request="See lamps.py.")


def test_a_source_of_many_writings_is_cleared_but_every_briefed_helper_keeps_its_report():
    articles = after(*(m for n in range(12) for m in step("oracle", {"topic": n}, WRITING)))
    reports = after(*(m for n in range(12) for m in step("hand_off", {"job": WRITING[:300]}, WRITING)))
    assert articles[1]["content"] == WRITING != articles[-1]["content"]
    assert all(message["content"] == WRITING for message in reports[1::2])


def test_a_clients_note_after_a_result_stays_whole():
    note = "\n\n<system-reminder>\nThe user has switched to plan mode.\n</system-reminder>"
    text = cleared("sh", {"command": "./gates"}, LOG + note)
    assert text.endswith(note) and "gate 90:" not in text


def test_a_result_that_came_as_a_user_message_is_cleared_and_the_words_beside_it_stay():
    state = "<environment_details>\nThe mode is edit.\n</environment_details>"
    parts = [{"type": "text", "text": text} for text in ("[read_file for 'a.py'] Result:", source(1), state)]
    loop = [assistant("<read_file>\n<path>a.py</path>\n</read_file>"), user(parts)]
    label, content, last = (part["text"] for part in after(*loop)[1]["content"])
    assert (label, last) == (parts[0]["text"], state) and "part_1_0" in content and "part_1_20" not in content


def test_a_tools_picture_goes_and_a_persons_stays():
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    own = user([{"type": "text", "text": "Make it look like this."}, picture])
    got = after(assistant("Hi."), own, *step("screenshot", {}, "Taken."), user([picture]))
    assert got[1] == own and text_of(got[-1]) == "[Old picture, omitted from this view]"


@pytest.mark.parametrize(("api", "api_format"), [(Messages, MESSAGES), (Responses, RESPONSES)])
def test_a_picture_inside_a_result_goes_in_each_api(api, api_format):
    sent = api.request([user("Look."), *step("screenshot", {}, "PICTURE"), *reads(4)], {})
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    picture = {"type": "image", "source": source} if api is Messages else {"type": "input_image", "image_url": "AAAA"}
    body = json.dumps(sent).replace('"PICTURE"', json.dumps([picture])).encode()
    got, report = new_engine().rewrite(body, policy(CLEAR), "enforce", api_format)
    assert report.outcome == "rewritten" and b"AAAA" not in got and b"Old picture" in got


def test_a_recent_result_that_points_to_a_cleared_one_gets_its_text():
    read = ("read_file", {"path": "a.py"})
    history = [user("Go."), *step(*read, source(1)), *reads(4, 5), *step(*read, "File unchanged since last read.")]
    got = rewrite(history, CLEAR)
    assert "part_1_20" not in got[2]["content"] and "part_1_20" in got[-1]["content"]


def test_a_call_whose_result_was_cleared_counts_as_out_of_view():
    history = [user("Go."), calls("a", arguments='{"n": 1}'), result("a", LOG), *step("lookup", {}, "ok"), *reads(4)]
    view = report_of(history, CLEAR).view
    hashes = [view.history[index].processed.call_hashes[0] for index in (1, 3)]
    found = [repeat_of(each, view.history, len(history), view.cut) for each in hashes]
    assert found == [Repeat.OUT_OF_VIEW, Repeat.IN_VIEW]


@pytest.mark.parametrize("model", MODELS)
def test_by_price_a_long_run_costs_less_within_the_bound_and_only_grows_between_moves(model):
    direct, trimmed, previous = Meter(*MODELS[model]), Meter(*MODELS[model]), []
    for sent, got, report in replayed([user("Go."), *reads(90)], "agent", model):
        direct.add(sent)
        trimmed.add(got)
        assert trimmed.bill <= 1.11 * direct.bill
        assert moved(report) or as_read(got[: len(previous)]) == as_read(previous)
        previous = got
    assert trimmed.bill < 0.8 * direct.bill and (model == "gpt-4" or len(got) == len(sent))
    cold = new_engine(0).rewrite(body_of(sent, model=model), policy("agent")).body
    assert as_read(json.loads(cold)["messages"]) == as_read(got)


def test_with_a_prefix_cache_the_oldest_results_wait_until_the_bound_allows_them():
    reports = [report for _, _, report in replayed([user("Go."), *reads(60)], "agent", "gpt-5") if moved(report)]
    starts = [report.view.cut.clearing.start for report in reports]
    assert starts[0] > 0 == starts[-1]


def claudes_requests(steps, ttl):
    history = [user([claude.text("Mend the build.")])]
    for n in range(steps):
        use = {"type": "tool_use", "id": f"t{n}", "name": "obtain", "input": {"path": f"f{n}.py"}}
        history += [assistant([use]), user([{"type": "tool_result", "tool_use_id": f"t{n}", "content": source(n)}])]
        rules = [claude.text(claude.prose(name, 1500), **claude.mark(ttl)) for name in ("tools", "rules")]
        yield history, {"system": rules, **claude.mark(ttl)}


def test_a_later_move_reads_the_cache_up_to_the_boundary_with_the_one_free_breakpoint():
    worker, cached = claude.Worker("agent", MESSAGES), []
    for history, fields in claudes_requests(80, "5m"):
        worker.send(history, **fields)
        if worker.report.view and moved(worker.report):
            cached.append(worker.usage.cached)
    assert len(cached) >= 3 and all(earlier < later for earlier, later in itertools.pairwise(cached))


@pytest.mark.parametrize("settings", ["agent", "extends: agent, summarize_beyond: auto"])
def test_the_lifetime_of_the_clients_breakpoints_moves_nothing_and_the_longer_one_keeps_the_bound(settings):
    short, long = claude.Worker(settings, MESSAGES), claude.Worker(settings, MESSAGES)
    for (history, fields), (_, hourly) in zip(claudes_requests(70, "5m"), claudes_requests(70, "1h"), strict=True):
        short.send(history, **fields)
        long.send(history, **hourly)
        assert [m.digest for m in short.report.forwarded] == [m.digest for m in long.report.forwarded]
        assert max(short.bill, long.bill) <= 1.11
    assert long.report.removes_text


def test_a_limit_in_tokens_counts_the_history_as_it_stands_after_clearing():
    history, limit = [user("Go."), *reads(30)], "keep_last: 2 steps, summarize_beyond: 8000 tokens"
    assert report_of(history, limit).summary
    for clearing in ("auto", "6 steps"):
        report = report_of(history, f"{limit}, clear_beyond: {clearing}")
        assert not report.summary and report.tokens_after < 8000


@pytest.mark.parametrize(("above", "summarizes"), [(3000, True), (20_000, False)])
def test_auto_above_a_length_summarizes_only_what_is_still_that_long_after_clearing(above, summarizes):
    report = report_of([user("Go."), *reads(70)], f"extends: agent, summarize_beyond: auto above {above} tokens")
    assert report.tokens_before > 20_000 and bool(report.summary) == summarizes


@pytest.mark.parametrize("preset", ["agent", "default"])
def test_the_presets_summarize_a_chat_only_when_it_is_very_long(preset):
    def pages(count):
        return [m for n in range(count) for m in (user(f"Page {n}?"), assistant(f"{WRITING} {n}" * 4))] + [user("So?")]

    assert not report_of(pages(60), preset).removes_text and report_of(pages(90), preset).summary


@pytest.mark.parametrize(("steps", "summarizes"), [(25, False), (90, True)])
def test_the_window_is_fitted_by_clearing_while_that_is_enough(steps, summarizes):
    report = report_of([user("Go."), *reads(steps)], "clear_beyond: 900 steps, keep_last: 2 steps, window: 8000")
    assert report.tokens_after < 7000 < report.tokens_before and bool(report.summary) == summarizes


def test_keep_last_beside_clear_beyond_is_no_sliding_window():
    history = [*chatter(30), user("So?")]
    assert rewrite(history, CLEAR) == history


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("clear_beyond: 2 steps, keep_last: 6 steps", "more than clear_beyond"),
        ("summarize_beyond: auto above 40 messages", "a length in tokens after auto"),
        ("clear_beyond: soon", "positive amount"),
    ],
)
def test_a_wrong_limit_is_refused_with_its_cause(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        policy(settings)


def test_signed_thinking_from_before_a_clearing_is_stripped():
    signed = {"thinking_blocks": [{"type": "thinking", "thinking": "", "signature": "abc"}]}
    history = [user("Go."), *(m | signed if m["role"] == "assistant" else m for m in reads(5))]
    body, report = new_engine().rewrite(body_of(history, model="claude-opus-5-5"), policy(CLEAR), "enforce", CHAT)
    still_signed = [index for index, message in enumerate(json.loads(body)["messages"]) if "thinking_blocks" in message]
    assert still_signed == [report.view.cut.clearing.point]


COMMANDS = "\n".join(f"crane lift --box=b{n} --to=quay/{n}" for n in range(60))
RICH_TEXT = {"type": "doc", "content": [{"type": "paragraph", "content": [{"type": "text", "text": WRITING}]}] * 3}


@pytest.mark.parametrize(
    ("tool", "arguments", "content"),
    [
        ("load_skill", {"name": "cranes"}, COMMANDS),
        ("hand_off", {"job": "Find them.", "agent_type": "scout"}, COMMANDS),
        ("sh", {"command": ["bash", "-lc", "cat ~/cranes/SKILL.md"]}, COMMANDS),
        ("tracker", {"key": "LAMP-7"}, json.dumps({"fields": {"summary": "Lamps", "description": RICH_TEXT}})),
    ],
    ids=["skill", "report", "file", "rich text"],
)
def test_directions_stay_even_if_they_are_not_prose(tool, arguments, content):
    assert cleared(tool, arguments, content) == content != cleared("lift", {"box": "all"}, COMMANDS)


def test_every_ticket_stays_however_many_are_fetched():
    tickets = [each for n in range(14) for each in step("get_ticket", {"number": n}, f"{n}. {WRITING}")]
    assert after(*tickets) == tickets


def test_a_wide_record_keeps_its_own_id_and_status_before_its_empty_fields():
    record = {"last_error": None} | {f"unused_option_{n}": None for n in range(90)} | {"tags": ["a", "b"]}
    data = json.loads(cleared("pay", {"cents": 9}, json.dumps(record | {"id": "pay_" + "x7" * 12, "status": "held"})))
    assert data["status"] == "held" and data["id"].startswith("pay_") and "(a record)" in data["…"]


def test_records_that_come_one_to_a_part_are_cleared_as_one_list():
    rows = [{"id": f"B-{n}", "status": "failed" if n == 17 else "moored", "fee": n} for n in range(40)]
    parts = cleared("berths", {"quay": 1}, [{"type": "text", "text": json.dumps(row, indent=1)} for row in rows])
    data = json.loads(parts[0]["text"])
    assert rows[17] in data and "(40 rows)" in data[-1]


def test_a_cleared_diff_of_several_files_keeps_their_changes():
    same = "\n".join(f" shelves[{n}].count()" for n in range(30))
    diff = "".join(
        f"--- a/{n}.py\n+++ b/{n}.py\n@@ -1 +1 @@\n{same}\n-limit = {n}\n+limit = 9\n{same}\n" for n in "123"
    )
    assert "-limit = 1\n+limit = 9" in cleared("sh", {"command": "git diff"}, diff)


@pytest.mark.parametrize(
    ("data", "layout"),
    [([COMMENTS, COMMENTS], "row_groups"), ({f"c{n}": each for n, each in enumerate(COMMENTS)}, "rows_by_key")],
)
def test_comments_stay_in_every_layout_that_compact_writes(data, layout):
    rule = "tool_results: [{compact: true}]"
    uncleared = cleared("sh", {"command": "tracker"}, json.dumps(data), settings=rule)
    assert layout in uncleared and ESTIMATE.count(uncleared) > 250
    assert cleared("sh", {"command": "tracker"}, json.dumps(data), settings=f"{CLEAR}, {rule}") == uncleared


def test_max_tokens_also_reads_records_that_come_one_to_a_part_as_one_list():
    rows = [{"id": f"B-{n}", "status": "failed" if n == 17 else "moored", "fee": n} for n in range(40)]
    parts = [{"type": "text", "text": json.dumps(row, indent=1)} for row in rows]
    (part,) = cleared("berths", {"quay": 1}, parts, settings="tool_results: [{max_tokens: 100}]")
    assert rows[17] in json.loads(part["text"])
