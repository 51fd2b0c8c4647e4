"""`sort_tools`, `drop_tools`, `move_to_end` and `cache_lifetime`, by what the provider gets."""

import json
import random

import pytest

from tests.support.claude import MODEL, Worker, blocks_of, lifetimes, mark, prose, text
from tests.support.messages import assistant, calls, new_engine, policy, result, system, user
from trimline import trim
from trimline.advice import policy_warnings
from trimline.config.load import ConfigError
from trimline.engine import Destination
from trimline.formats import CHAT, MESSAGES, RESPONSES

MOVE = "move_to_end: ['^Time now: .*']"
CLOCK = "Time now: 09:00"
RULES = prose("the rules", 2000)
USE = assistant([{"type": "tool_use", "id": "c", "name": "lookup", "input": {}}])
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": "done"}
CALL = {"type": "function_call", "call_id": "c", "name": "lookup", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "done"}


def forwarded(settings, api_format=CHAT, mode="enforce", **fields):
    sent = {"model": "gpt-4o", api_format.history_field: [user("Hi")], **fields}
    body, report = new_engine().rewrite(json.dumps(sent).encode(), policy(settings), mode, api_format)
    assert report.outcome != "fallback", report.reasons
    return json.loads(body), report


def tools(*names, api_format=CHAT):
    if api_format is CHAT:
        return [{"type": "function", "function": {"name": name}} for name in names]
    return [{"name": name} for name in names]


@pytest.mark.parametrize("api_format", [CHAT, MESSAGES, RESPONSES], ids=lambda each: each.name)
def test_tools_are_sorted_and_dropped_in_every_api(api_format):
    sent = tools("b", "legacy_x", "a", "Legacy_y", api_format=api_format)
    got, report = forwarded("sort_tools: true, drop_tools: [legacy_*]", api_format, tools=sent)
    assert got["tools"] == tools("a", "b", api_format=api_format) and report.tokens_after < report.tokens_before
    assert (report.outcome, report.reasons) == ("rewritten", ["tools_dropped", "tools_sorted"])


def test_a_request_with_nothing_to_repair_keeps_its_bytes():
    data = json.dumps({"model": "gpt-4o", "messages": [system(), user(CLOCK)], "tools": tools("a", "b")}).encode()
    body, report = new_engine().rewrite(data, policy(f"sort_tools: true, drop_tools: [c], {MOVE}"))
    assert body is data and report.outcome == "unchanged"


def test_the_clients_breakpoint_stays_on_the_last_loaded_tool():
    sent = [{"name": "a", "defer_loading": True}, {"name": "c"}, {"name": "b", **mark("1h")}]
    got, _ = forwarded("sort_tools: true", MESSAGES, tools=sent)
    assert got["tools"] == [{"name": "b"}, {"name": "c", **mark("1h")}, sent[0]]


def test_the_tools_of_a_namespace_are_repaired_too():
    sent = [{"name": "n", "tools": [{"name": name} for name in "bxa"]}, {"name": "m", "tools": [{"name": "x"}]}]
    got, _ = forwarded("sort_tools: true, drop_tools: [x]", RESPONSES, tools=sent)
    assert got["tools"] == [{"name": "n", "tools": [{"name": "a"}, {"name": "b"}]}]


@pytest.mark.parametrize(
    ("api_format", "fields"),
    [
        (CHAT, {"tool_choice": {"type": "function", "function": {"name": "lookup"}}}),
        (CHAT, {"messages": [user("Hi"), calls("c"), result("c")]}),
        (MESSAGES, {"tool_choice": {"type": "tool", "name": "lookup"}}),
        (MESSAGES, {"messages": [user("Hi"), USE, user([RESULT])]}),
        (RESPONSES, {"tool_choice": {"type": "allowed_tools", "tools": [{"name": "lookup"}]}}),
        (RESPONSES, {"input": [user("Hi"), CALL, OUTPUT]}),
    ],
)
def test_a_tool_that_is_forced_or_was_called_stays(api_format, fields):
    got, _ = forwarded("drop_tools: ['*']", api_format, tools=tools("lookup", "fax", api_format=api_format), **fields)
    assert got["tools"] == tools("lookup", api_format=api_format)


def test_a_tool_that_a_user_only_mentions_goes():
    got, _ = forwarded("drop_tools: [fax]", tools=tools("a", "fax"), messages=[user('{"name": "fax"}')])
    assert got["tools"] == tools("a")


def test_the_last_tool_takes_its_settings_with_it_unless_a_call_is_required():
    got, _ = forwarded("drop_tools: [a]", tools=tools("a"), tool_choice="auto", parallel_tool_calls=False)
    assert got.keys() == {"model", "messages"}
    assert forwarded("drop_tools: [a]", tools=tools("a"), tool_choice="required")[0]["tools"] == tools("a")


PROMPT = f"Be brief.\r\n{CLOCK}\r\nBe kind."
STAYS = "Be brief.\r\nBe kind."
MOVED = text(f"\n\n{CLOCK}")


@pytest.mark.parametrize(
    ("api_format", "sent", "expected"),
    [
        (CHAT, {"messages": [system(PROMPT), user("Hi")]}, {"messages": [system(STAYS), user(f"Hi\n\n{CLOCK}")]}),
        (
            CHAT,
            {"messages": [system(), system(CLOCK), user("Hi"), calls("c"), result("c")]},
            {"messages": [system(), user("Hi"), calls("c"), result("c"), user(CLOCK)]},
        ),
        (
            CHAT,
            {"messages": [system(PROMPT), user("Hi") | mark()]},
            {"messages": [system(STAYS), user("Hi") | mark(), user(CLOCK)]},
        ),
        (
            MESSAGES,
            {"system": PROMPT, "messages": [user("Hi"), USE, user([RESULT | mark()])]},
            {"system": STAYS, "messages": [user("Hi"), USE, user([RESULT | mark(), MOVED])]},
        ),
        (
            MESSAGES,
            {"system": [text("Be brief."), text(CLOCK, **mark())], "messages": [user("Hi"), assistant("{")]},
            {"system": [text("Be brief.", **mark())], "messages": [user(f"Hi\n\n{CLOCK}"), assistant("{")]},
        ),
        (
            MESSAGES,
            {"system": CLOCK, "messages": [user("Hi")], **mark("1h")},
            {"messages": [user([text("Hi", **mark("1h")), MOVED])]},
        ),
        (
            RESPONSES,
            {"instructions": PROMPT, "input": "Hi"},
            {"instructions": STAYS, "input": [user(f"Hi\n\n{CLOCK}")]},
        ),
        (
            RESPONSES,
            {"instructions": PROMPT, "input": [user("Hi"), CALL, OUTPUT]},
            {
                "instructions": STAYS,
                "input": [
                    user("Hi"),
                    CALL,
                    OUTPUT,
                    {"type": "message", **user([{"type": "input_text", "text": CLOCK}])},
                ],
            },
        ),
    ],
)
def test_the_lines_become_user_text_behind_every_result_and_breakpoint(api_format, sent, expected):
    got, report = forwarded(MOVE, api_format, **sent)
    assert got == {"model": "gpt-4o", **expected} and report.reasons == ["lines_moved"]


@pytest.mark.parametrize(
    "fields",
    [
        {"thinking": {"type": "adaptive"}},
        {"messages": [user("Hi"), assistant([{"type": "thinking", "thinking": "", "signature": "a"}]), user("So?")]},
    ],
)
def test_the_lines_stay_where_claudes_thinking_would_be_bound_to_them(fields):
    got, report = forwarded(MOVE, MESSAGES, model="claude-opus-5-5", system=PROMPT, **fields)
    assert (got["system"], report.reasons) == (PROMPT, ["lines_not_moved"])


def test_the_lines_stay_where_gpt_takes_no_breakpoint_before_them():
    data = json.dumps({"model": "gpt-5.6", "messages": [system(PROMPT), user("Hi")]}).encode()
    body, report = new_engine().rewrite(data, policy(MOVE), destination=Destination(rejecting_breakpoints={"gpt-5.6"}))
    assert body is data and report.reasons == ["lines_not_moved"]


def test_no_lines_pile_up_in_a_history_that_the_provider_holds_and_its_tools_keep_their_order():
    fields = {"instructions": PROMPT, "previous_response_id": "resp_1", "tools": tools("b", "a")}
    got, report = forwarded(f"sort_tools: true, {MOVE}", RESPONSES, **fields)
    assert (got["instructions"], got["input"], got["tools"]) == (PROMPT, [user("Hi")], tools("a", "b"))
    assert report.reasons == ["provider_state", "tools_sorted", "lines_not_moved"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (f"{MOVE}, add_cache_marks: false", "needs a cache breakpoint"),
        ("drop_tools: ['legacy_.*']", "looks like a regular expression"),
        (r"move_to_end: ['^A\nB']", "line break"),
    ],
)
def test_check_warns_of_a_repair_that_cannot_work(settings, words):
    (warning,) = policy_warnings(policy(settings))
    assert words in warning and not policy_warnings(policy(r"drop_tools: [a.b_*], move_to_end: ['^A[^\n]*']"))


def test_the_lines_follow_a_view_that_was_cut():
    history = [system(PROMPT), user("One"), assistant("1"), user("Two")]
    got, _ = forwarded(f"keep_last: 1, {MOVE}", messages=history)
    assert got["messages"][0] == system(STAYS) and got["messages"][1]["content"].endswith(f"Two\n\n{CLOCK}")


@pytest.mark.parametrize(("settings", "mode"), [("", "shadow"), ("", "off"), (", rollout: 0%", "enforce")])
def test_only_an_enforced_policy_changes_what_the_model_reads(settings, mode):
    worker = Worker(f"sort_tools: true, drop_tools: [c], {MOVE}{settings}", CHAT, mode)
    for _ in range(2):
        got = worker.send([system(f"{CLOCK}\n{RULES}"), user("Hi")], tools=tools("b", "c", "a"))
    assert got["tools"] == tools("b", "c", "a")
    assert [block["text"] for block in blocks_of(got)[3:]] == [f"{CLOCK}\n{RULES}", "Hi"]


@pytest.mark.parametrize("model", [MODEL, "gpt-5.6"])
def test_a_tool_loop_with_a_clock_and_shuffled_tools_is_cached_on_three_replicas(model):
    worker, chance = Worker(f"sort_tools: true, {MOVE}", CHAT, model=model, replicas=3), random.Random(0)
    history = [user("Go.")]
    for n in range(12):
        worker.send([system(f"Time now: 09:{n:02}\n{RULES}"), *history], tools=chance.sample(tools(*"abcd"), 4))
        history += [calls(f"c{n}"), result(f"c{n}", prose(f"row {n}", 400))]
    assert worker.usage.cached > 0.9 * worker.usage.prompt and worker.bill < 0.35


def test_every_breakpoint_gets_the_longer_lifetime():
    worker = Worker("cache_lifetime: 1 hour")
    history = [user("Hi"), USE, user([RESULT | {"content": [text("done", **mark())]}])]
    got, _ = forwarded(
        "cache_lifetime: 1h", MESSAGES, model=MODEL, messages=history, tools=[{"name": "a", **mark()}], **mark()
    )
    assert json.dumps(got).count('"1h"') == 3 and "5m" not in json.dumps(got)
    ours = worker.send([user("Hi"), assistant("Yes?"), user("So?")], system=[text(RULES, **mark())])
    assert lifetimes(ours) == ["1h", "1h"]


@pytest.mark.parametrize(("lifetime", "ttls"), [("30m", []), ("1h", ["12h"]), ("12h", ["12h"])])
def test_gpt_gets_its_own_longer_lifetime_on_a_breakpoint_at_the_end(lifetime, ttls):
    got = Worker(f"cache_lifetime: {lifetime}", CHAT, model="gpt-5.6").send([user(RULES)])
    assert [block["prompt_cache_breakpoint"]["ttl"] for block in blocks_of(got) if len(block) > 2] == ttls


@pytest.mark.parametrize(
    "settings", ["cache_lifetime: 60", "cache_lifetime: 2d", "move_to_end: ['(']", "move_to_end: ['.*']"]
)
def test_a_wrong_value_is_named(settings):
    with pytest.raises(ConfigError, match=settings.partition(":")[0]):
        policy(settings)


def test_the_library_says_that_it_cannot_repair():
    history = [system(PROMPT), user("Hi")]
    with pytest.warns(UserWarning, match="does not apply"):
        assert trim(history, {"move_to_end": ["^Time"]}).messages == history
