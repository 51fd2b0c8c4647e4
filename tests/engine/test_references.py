"""A cut never removes what a kept item refers to."""

import cProfile
import json
import pstats

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.linked import ChatWriter, MessagesWriter, ResponsesWriter, attached, dangling, text
from tests.support.messages import assistant, chatter, new_engine, policy, user
from trimline.formats import CHAT, MESSAGES, RESPONSES
from trimline.transforms.cut import move

WRITERS = {CHAT: ChatWriter, MESSAGES: MessagesWriter, RESPONSES: ResponsesWriter}
POLICIES = [
    "keep_last: 1 step",
    "keep_last: 2, summarize_beyond: 8",
    "extends: agent, keep_last: 2 steps",
    "extends: chat, keep_last: 200 tokens, window: 3000 tokens",
]


def forwarded(history, api_format, settings, engine=None):
    sent = json.dumps({"model": "gpt-4o", api_format.history_field: history}).encode()
    body, report = (engine or new_engine()).rewrite(sent, policy(settings), "enforce", api_format)
    return json.loads(body)[api_format.history_field], report


@pytest.mark.parametrize("api_format", WRITERS, ids=lambda api_format: api_format.name)
@settings(max_examples=8)
@given(st.integers(0, 10_000), st.sampled_from(POLICIES))
def test_nothing_dangles_and_there_are_still_cuts(api_format, seed, chosen):
    writer, engine, cuts = WRITERS[api_format](seed, 20), new_engine(), 0
    for end in writer.ends:
        sent = writer.items[:end]
        got, report = forwarded(sent, api_format, chosen, engine)
        assert report.outcome != "fallback" and "invalid_history" not in report.reasons, report.reasons
        assert dangling(got) == ([], dangling(sent)[1])
        if "window" not in chosen:
            assert attached(got) == attached(sent)
            assert all(item in sent for item in got if item.get("role") == "assistant")
        cuts += len(got) < len(sent)
    assert cuts or "agent" in chosen  # which may find that none would pay
    assert got == forwarded(sent, api_format, chosen)[0]


@pytest.mark.parametrize("api_format", [MESSAGES, RESPONSES], ids=lambda api_format: api_format.name)
def test_a_view_that_lost_a_reference_is_not_sent(api_format, monkeypatch):
    monkeypatch.setattr(move, "held_behind", lambda *_: ())
    writer, reasons = WRITERS[api_format](1, 20), set()
    for end in writer.ends:
        got, report = forwarded(writer.items[:end], api_format, "keep_last: 1 step")
        assert not dangling(got)[0]
        reasons.update(report.reasons)
    assert reasons == {"check_failed:reference_lost"}


def document(title, tokens):
    source = {"type": "text", "media_type": "text/plain", "data": "word " * tokens}
    return {"type": "document", "title": title, "source": source, "citations": {"enabled": True}}


def test_documents_stay_while_they_fit_and_the_oldest_goes_first_with_a_notice():
    cited = text("It says so.", citations=[{"type": "char_location", "document_index": 1, "cited_text": "word"}])
    history = [user([document("lease", 3000), text("Read this.")]), assistant("Read."), *chatter(60)]
    history += [user([document("deed", 3000), text("And this.")]), assistant("Read too."), *chatter(60, 60)]
    history += [user("Where?"), assistant([cited]), user("Thanks.")]

    got, report = forwarded(history, MESSAGES, "window: 8500 tokens")
    view = json.dumps(got)
    assert "lease" in view and "deed" in view and got[-2] == history[-2] and len(got) < 60
    assert "no longer" not in view.lower() and report.reasons == []

    got, report = forwarded(history, MESSAGES, "window: 6000 tokens")
    view = json.dumps(got)
    assert "lease" not in view and "deed" in view and got[-2] == assistant([text("It says so.")])
    assert "for lack of room: 1 document that" in view and report.reasons == ["documents_dropped"]


@pytest.mark.parametrize(("citations", "stays"), [({"citations": {"enabled": True}}, True), ({}, False)])
def test_a_source_from_a_tool_stays_if_a_later_answer_could_cite_by_number(citations, stays):
    found = {"type": "search_result", "title": "The deed", "source": "kb", "content": [text("Rain.")], **citations}
    call = assistant([{"type": "tool_use", "id": "c", "name": "look", "input": {}}])
    history = [user("Look."), call, user([{"type": "tool_result", "tool_use_id": "c", "content": [found]}])]
    got, _ = forwarded([*history, assistant("Found."), *chatter(5), user("So?")], MESSAGES, "keep_last: 1")
    assert (history[-1] in got, len(got) < 6) == (stays, True)


def test_the_window_holds_when_every_turn_has_a_document():
    history = []
    for n in range(8):
        history += [user([document(f"deed {n}", 1500), text("Read this.")])]
        got, report = forwarded(history, MESSAGES, "window: 8000 tokens")
        assert report.tokens_after <= report.window.prompt and json.dumps(got).count("deed") >= min(n + 1, 3)
        history += [assistant("Read.")]


def test_sources_from_tools_give_way_to_the_users_words():
    history = []
    for n in range(30):
        result = {"type": "tool_result", "tool_use_id": "c", "content": [document(f"deed {n}", 500)]}
        call = assistant([{"type": "tool_use", "id": "c", "name": "look", "input": {}}])
        history += [user(f"What of plot {n}?"), call, user([result]), assistant("Sold.")]
    view = json.dumps(forwarded([*history, user("So?")], MESSAGES, "window: 8000 tokens")[0])
    assert all(f"What of plot {n}?" in view for n in range(30))


def served(kind, name, content, **fields):
    use = {"type": f"{'mcp' if kind == 'mcp' else 'server'}_tool_use", "id": "s", "name": name, "input": {"order": 7}}
    return [assistant([use, {"type": f"{kind}_tool_result", "tool_use_id": "s", "content": content, **fields}])]


APPROVED = [
    {"type": "mcp_approval_request", "id": "a", "name": "refund", "arguments": '{"order": 7}'},
    {"type": "mcp_approval_response", "approval_request_id": "a", "approve": True},
]
REFUND = {"type": "mcp_call", "approval_request_id": "a", "name": "refund", "arguments": '{"order": 7}'}


@pytest.mark.parametrize(
    ("api_format", "turn", "line"),
    [
        (MESSAGES, served("mcp", "refund", [text("card declined")], is_error=True), "refund(order=7) FAILED: card"),
        (MESSAGES, served("mcp", "refund", "refunded in full"), "refund(order=7) -> refunded in full"),
        (
            MESSAGES,
            served("bash_code_execution", "bash", {"stderr": "no disk", "return_code": 1}),
            "FAILED: exit code 1 / no disk",
        ),
        (MESSAGES, served("web_search", "web_search", {"error_code": "unavailable"}), "FAILED: unavailable"),
        (MESSAGES, served("web_search", "web_search", [{"type": "web_search_result"}]), "(not text: web_search"),
        (RESPONSES, [*APPROVED, REFUND | {"error": "card declined"}], "refund(order=7) FAILED: card declined"),
        (RESPONSES, [*APPROVED, REFUND | {"output": "refunded in full"}], "refund(order=7) -> refunded in full"),
        (RESPONSES, [APPROVED[0], APPROVED[1] | {"approve": False}], "refund(order=7) FAILED: user declined"),
        (RESPONSES, [{"type": "web_search_call", "action": {"query": "rain"}, "status": "completed"}], "query=rain"),
    ],
)
def test_a_call_that_the_provider_made_has_its_line(api_format, turn, line):
    history = [user("Refund it."), *turn, assistant("Hm. " * 900), user("And now?")]
    summary = forwarded(history, api_format, "keep_last: 1, summarize_beyond: 2")[1].summary.text
    assert line in summary.partition("<tool_data>")[2].partition("</tool_data>")[0]


def test_a_servers_results_are_counted_and_signatures_are_not():
    def tokens(*content):
        return forwarded([user("Hi"), assistant(list(content)), user("So?")], MESSAGES, "default")[1].tokens_before

    found = [{"type": "web_search_result", "url": "u", "title": "t", "encrypted_content": "Eq" * 2500}] * 10
    assert 8000 < tokens({"type": "web_search_tool_result", "tool_use_id": "s", "content": found}) < 12_000
    assert tokens({"type": "thinking", "thinking": "", "signature": "Eq" * 2500}) < 50


def ran(stdout="", stderr="", **outcome):
    return {"output": [{"stdout": stdout, "stderr": stderr, "outcome": outcome}]}


@pytest.mark.parametrize(
    ("kind", "fields", "line"),
    [
        ("shell", ran(stderr="make: no rule", type="exit", exit_code=1), "FAILED: exit code 1 / make: no rule"),
        ("shell", ran(type="exit", exit_code=2), "FAILED: exit code 2"),
        ("shell", ran("built in 3s", type="exit", exit_code=0), "-> built in 3s"),
        ("shell", ran("compiling", type="timeout"), "UNFINISHED: timed out / compiling"),
        ("shell", ran(type="exit", exit_code=0), "-> no output"),
        ("computer", {"output": {"type": "computer_screenshot"}}, "-> (not text: computer_screenshot)"),
        ("function", {"output": [{"type": "input_image"}]}, "-> (not text: input_image)"),
        ("future", {"verdict": "declined"}, "declined"),
        ("function", {"output": ""}, "-> no output"),
    ],
)
def test_only_a_result_that_holds_nothing_is_called_empty(kind, fields, line):
    call = {"type": f"{kind}_call", "call_id": "c", "action": {"commands": ["make"]}}
    history = [user("Build it."), call, {"type": f"{kind}_call_output", "call_id": "c", **fields}]
    history += [assistant("Hm. " * 900), user("And now?")]
    summary = forwarded(history, RESPONSES, "keep_last: 1, summarize_beyond: 2")[1].summary.text
    assert line in summary and ("no output" in summary) == ("no output" in line)


@pytest.mark.parametrize("api_format", [CHAT, MESSAGES], ids=lambda api_format: api_format.name)
def test_a_picture_from_a_tool_is_not_called_empty(api_format):
    call = {"id": "c", "type": "function", "function": {"name": "snap", "arguments": "{}"}}
    step = [assistant(None, tool_calls=[call]), {"role": "tool", "tool_call_id": "c", "content": [{"type": "image"}]}]
    if api_format is MESSAGES:
        result = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "image"}]}
        step = [assistant([{"type": "tool_use", "id": "c", "name": "snap", "input": {}}]), user([result])]
    history = [user("Look."), *step, assistant("Hm. " * 900), user("And now?")]
    assert "(not text: image" in forwarded(history, api_format, "keep_last: 1, summarize_beyond: 2")[1].summary.text


def looks(count, start=0):
    """Items of Responses: so many steps of a tool loop."""
    return [
        item
        for n in range(start, start + count)
        for item in (
            {"type": "function_call", "call_id": f"c{n}", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": f"c{n}", "output": f"Valve {n} is fine. " * 20},
        )
    ]


def output_of(call, said):
    return {"type": "function_call_output", "call_id": call, "output": said}


def test_an_open_call_stays_in_view_until_its_result_has_left_it():
    call = {"type": "function_call", "call_id": "slow", "name": "build", "arguments": "{}", "async": True}
    history = [user("Go."), *looks(2), call, *looks(20, 2)]
    progress = [*history, output_of("slow", "Half way.") | {"status": "in_progress"}, *looks(9, 30)]
    for sent in (history, progress, [*history, output_of("slow", "Built.")]):
        got, _ = forwarded(sent, RESPONSES, "keep_last: 2 steps")
        assert call in got and len(got) < 10
    got, _ = forwarded([*history, output_of("slow", "Built."), *looks(9, 30)], RESPONSES, "keep_last: 2 steps")
    assert "slow" not in json.dumps(got)


def test_a_further_output_brings_its_call_back_and_one_with_no_call_is_invalid():
    history = [user("Go."), *looks(20)]
    got, _ = forwarded([*history, output_of("c3", "More.")], RESPONSES, "keep_last: 2 steps")
    assert [item["call_id"] for item in got[1:]] == ["c3", "c3", "c18", "c18", "c19", "c19", "c3"]
    assert forwarded([*history, output_of("none", "?")], RESPONSES, "keep_last: 2")[1].reasons == ["invalid_history"]


def test_a_call_that_comes_back_brings_its_failure_and_its_latest_outputs():
    reports = [output_of("c0", f"Report {n}.") | ({} if n else {"status": "failed"}) for n in range(9)]
    history = [user("Go."), *looks(1), *reports[:-1], *looks(9, 1), reports[-1]]
    got, _ = forwarded(history, RESPONSES, "keep_last: 2 steps")
    assert [each for each in reports if each in got] == [reports[0], *reports[-4:]]


def test_the_summary_tells_a_running_call_and_a_failed_one_from_a_success():
    def result(status, said):
        return user([{"type": "tool_result", "tool_use_id": "t", "content": said, "status": status}])

    call = assistant([{"type": "tool_use", "id": "t", "name": "deploy", "input": {}}])
    history = [user("Go."), call, result("running", "Step 1"), assistant("Waiting."), result("failed", "Step 2")]
    history += [assistant("Hm."), *chatter(30), user("So?")]
    summary = json.dumps(forwarded(history, MESSAGES, "keep_last: 2, summarize_beyond: 20")[0][0])
    assert "FAILED: Step 2" in summary and "-> Step" not in summary


def updates_after_a_cut(*updates):
    history = [user("Go.")]
    for n, update in enumerate(updates):
        history += [*looks(2, 2 * n), assistant("Done."), {"type": "configuration_update", **update}, user("Go on.")]
    got, report = forwarded([*history, *looks(9, 50)], RESPONSES, "keep_last: 2 steps")
    assert report.outcome == "rewritten"
    return [
        {name: value for name, value in item.items() if name != "type"} if "role" not in item else item["role"]
        for item in got[:-5]
    ]


def test_configuration_updates_that_a_cut_brings_together_are_merged():
    high, low, as_text = {"reasoning": {"effort": "high"}}, {"reasoning": {"effort": "low"}}, {"text": {"format": {}}}
    assert updates_after_a_cut(high | as_text, high, low | {"text": None}) == [low | as_text]


def test_updates_that_one_item_cannot_express_are_set_apart():
    added, removed = ({"tools": {change: [{"type": "function", "name": "pay"}]}} for change in ("add", "remove"))
    replaced = {"tools": {"replace": []}}
    assert updates_after_a_cut(added, removed) == [added, "developer", removed]
    assert updates_after_a_cut(added, replaced) == [replaced]


def cited_turn(kind, n):
    if kind == "documents":
        cited = {"type": "char_location", "document_index": n}
        return [
            user([document(f"page {n}", 9), text("Read.")]),
            assistant([text("So.", citations=[cited])]),
            *chatter(1),
        ]
    found = [{"type": "web_search_result", "url": f"https://example.com/{n}"}]
    cited = {"type": "web_search_result_location", "url": f"https://example.com/{max(n - 1, 0) // 9 * 9}"}
    search = {"type": "server_tool_use", "id": f"s{n}", "name": "web_search", "input": {}}
    result = {"type": "web_search_tool_result", "tool_use_id": f"s{n}", "content": found}
    return [user("Search."), assistant([search, result, text("So.", citations=[cited])])]


@pytest.mark.parametrize("chosen", ["keep_last: 4", "keep_last: 4, drop_beyond: auto"])
@pytest.mark.parametrize("kind", ["documents", "web"])
def test_the_work_on_citations_grows_only_as_the_history_does(kind, chosen):
    def function_calls(turns):
        history = [message for n in range(turns) for message in cited_turn(kind, n)]
        with cProfile.Profile() as profile:
            assert forwarded([*history, user("So?")], MESSAGES, chosen)[1].outcome != "fallback"
        return pstats.Stats(profile).total_calls

    assert function_calls(300) < 3.8 * function_calls(100)
