"""`explain` and `replay` read Responses and Messages as they do chat."""

import json
import re

import pytest

from tests.support.messages import assistant, user
from trimline.cli.main import main
from trimline.replay.examples import coding_agent

MARK = {"cache_control": {"type": "ephemeral"}}
CONFIG = """models: {m: {input: 1, cache_read: 0.1, cache_write: 1, cache: prefix}}
policies: {p: {keep_last: 4 steps, summarize_beyond: 10 steps}}
"""
SYSTEM, *LOOP = coding_agent(steps=30)


def in_chat(loop):
    return {"model": "m", "messages": [SYSTEM, *loop]}


def in_messages(loop):
    def converted(message):
        if message["role"] == "tool":
            return user(
                [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}]
            )
        content = [{"type": "text", "text": message["content"]}] if message["content"] else []
        for call in message.get("tool_calls", ()):
            name, arguments = call["function"].values()
            content.append({"type": "tool_use", "id": call["id"], "name": name, "input": json.loads(arguments)})
        return {"role": message["role"], "content": content}

    return {"model": "m", "system": SYSTEM["content"], "messages": list(map(converted, loop))}


def in_responses(loop):
    items = []
    for number, message in enumerate(loop):
        if message["role"] == "tool":
            items.append(
                {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
            )
            continue
        items += [{"type": "reasoning", "id": f"rs_{number}", "summary": []}] if message["role"] == "assistant" else []
        items += [{"role": message["role"], "content": message["content"]}] if message["content"] else []
        for call in message.get("tool_calls", ()):
            items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return {"model": "m", "instructions": SYSTEM["content"], "input": items}


APIS = {"messages": in_messages, "responses": in_responses}
each_api = pytest.mark.parametrize("api", APIS)


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text(CONFIG)

    def run(command, records, *arguments):
        (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
        status = main([command, "in.jsonl", "--config", "c.yaml", "--preset", "p", "--json", *arguments])
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run


def marked(request):
    request["messages"][-1]["content"][-1] |= MARK
    return request | {"model": "claude-sonnet-4-5"}


def discount(result):
    return result["policies"][0]["warm_dollars"] / result["policies"][0]["cold_dollars"]


@each_api
def test_explain_gives_the_forwarded_history_in_the_requests_own_format(run, api):
    request = APIS[api](LOOP[:-1])
    history, result = request.get("input") or request["messages"], run("explain", [request])
    first, *rest = result["forwarded"]
    assert (result["api"], result["outcome"]) == (api, "rewritten") and "PAY-1000" in json.dumps(first)
    assert 8 <= len(rest) < len(history) / 2 and rest == history[-len(rest) :]
    assert run("explain", [history])["api"] == api


def test_explain_does_not_cut_a_request_that_rests_on_the_providers_state(run):
    result = run("explain", [in_responses(LOOP[:-1]) | {"previous_response_id": "resp_1"}])
    assert (result["outcome"], result["reasons"]) == ("unchanged", ["provider_state"])


def test_a_record_that_names_its_api_is_read_in_that_one(run):
    plain = {"messages": [user("Hello")]}
    records = [plain, plain | {"api": "messages"}, {"url": "/v1/messages", "body": plain}, {"input": "Hello"}]
    assert [run("explain", [record])["api"] for record in records] == ["chat", "messages", "messages", "responses"]
    assert '"api" must be one of chat, messages, responses' in run("explain", [plain | {"api": ["soap"]}])


@each_api
def test_a_conversation_has_the_requests_values_and_bill_that_it_has_in_chat(run, api, tmp_path):
    chat, other = run("replay", [in_chat(LOOP)]), run("replay", [APIS[api](LOOP)], "--html", "page.html")
    assert (other["requests"], other["values_used"]) == (31, chat["values_used"])
    for figure in ("tokens", "warm_bill", "kept"):
        assert other["policies"][2][figure] == pytest.approx(chat["policies"][2][figure], abs=0.03)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "Tokens per request" in page and "after summary" in page
    assert {len(points.split()) for points in re.findall(r'points="(.*?)"', page)} == {31}


@pytest.mark.parametrize("write", [lambda loop: marked(in_messages(loop)), in_responses], ids=list(APIS))
def test_a_whole_conversation_costs_what_its_recorded_requests_do(run, write, tmp_path):
    recording = [write(LOOP[:end]) | {"single_request": True} for end in range(1, len(LOOP), 2)]
    whole, recorded = (
        run("replay", [write(LOOP[:-1])], "--as", "conversations"),
        run("replay", recording, "--html", "page.html"),
    )
    assert discount(whole) < 0.3 and whole["distinct_values"] == recorded["distinct_values"]
    assert [row["warm_dollars"] for row in whole["policies"]] == [row["warm_dollars"] for row in recorded["policies"]]
    assert (tmp_path / "page.html").read_text("utf-8").count("<svg") == 1


def test_a_mark_on_claudes_system_prompt_alone_caches_that_and_no_more(run):
    system = [{"type": "text", "text": "rule " * 4000, **MARK}]
    assert 0.5 < discount(run("replay", [in_messages(LOOP) | {"model": "claude-sonnet-4-5", "system": system}])) < 0.95


@pytest.mark.parametrize("field", ["system", "instructions"])
def test_a_value_in_the_system_prompt_is_not_counted(run, field):
    history = {"messages" if field == "system" else "input": [user("Is A-1234 or B-5678 late?"), assistant("A-1234")]}
    assert [run("replay", [history | {field: text}])["values_used"] for text in ("Be brief.", "See A-1234.")] == [1, 0]


def test_an_added_user_message_and_the_summary_after_a_held_step_are_shown_and_billed(run, tmp_path):
    turns = [[user(f"Order A-{1000 + n} is late."), assistant("Noted. " * 200)] for n in range(30)]
    search = assistant([{"type": "tool_use", "id": "t", "name": "search", "input": {}}])
    found = user(
        [{"type": "tool_result", "tool_use_id": "t", "content": [{"type": "tool_reference", "tool_name": "x"}]}]
    )
    first, *rest = (message for turn in turns for message in turn)
    request = {"api": "messages", "model": "m", "messages": [first, search, found, *rest[:-1]]}
    result = run("explain", [request])
    assert [each["role"] for each in result["messages"] if each["fate"] == "added"] == ["user"]
    assert result["forwarded"][1:3] == [search, found] and "A-1000 is late" in json.dumps(result["forwarded"][3:5])
    row = run("replay", [request], "--as", "conversations", "--html", "page.html")["policies"][2]
    assert row["warm_dollars"] < 0.6 * row["cold_dollars"] and "after summary" in (tmp_path / "page.html").read_text(
        "utf-8"
    )
