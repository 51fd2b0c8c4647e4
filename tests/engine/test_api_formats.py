import dataclasses
import json

import pytest
from hypothesis import given, settings

import trimline
from tests.support.apis import MARK, Messages, Responses, plain, seal
from tests.support.generated import histories, policies
from tests.support.messages import (
    SUMMARIZING,
    assistant,
    body_of,
    calls,
    chatter,
    moved,
    new_engine,
    policy,
    result,
    step,
    text_of,
    user,
)
from trimline.engine import pipeline
from trimline.formats import CHAT, MESSAGES, RESPONSES, route_at, upstream_errors
from trimline.replay.examples import coding_agent

ADAPTIVE = {"thinking": {"type": "adaptive"}}
DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
CUT = "keep_last: 2 steps, summarize_beyond: 4 steps"
LOOP = coding_agent(steps=12)[:-1]
SEALS = {index: "sig" for index, message in enumerate(LOOP) if message["role"] == "assistant"}


def forwarded(request, api_format, chosen=CUT):
    body, report = new_engine().rewrite(json.dumps(request).encode(), policy(chosen), "enforce", api_format)
    assert report.outcome != "fallback", report.reasons
    return json.loads(body), report


def conversation(api, history, chosen, **fields):
    """Each request, with the provider sealing each turn by the view that it got."""
    engine, seals = new_engine(), {}
    for end in (end for end, message in enumerate(history) if message["role"] == "assistant"):
        sent = api.request(history[:end], seals, **fields)
        body, report = engine.rewrite(json.dumps(sent).encode(), chosen, "enforce", api.api_format)
        assert report.outcome != "fallback", report.reasons
        seals[end] = seal(json.loads(body)[api.field])
        yield sent, body, report


@pytest.mark.parametrize(("api", "fields"), [(Messages, {}), (Messages, ADAPTIVE), (Responses, {})])
@settings(max_examples=40)
@given(histories(), policies())
def test_any_history_stays_valid_only_grows_and_keeps_its_latest_reasoning(api, fields, history, chosen):
    previous, chosen = [], dataclasses.replace(chosen, pin_system=True)
    for sent, body, report in conversation(api, history, chosen, **fields):
        got = json.loads(body)
        bound = api.check(sent, got)
        assert all(bound) or api is Responses or got["thinking"] == DROP
        if not moved(report):
            assert plain(got[api.field])[: len(previous)] == previous and all(bound[-1:])
        previous = plain(got[api.field])
    assert body == new_engine(cache=0).rewrite(json.dumps(sent).encode(), chosen, "enforce", api.api_format).body


@pytest.mark.parametrize("api", [Messages, Responses])
def test_a_long_run_is_cut_by_price_and_its_summary_is_marked(api):
    reports = list(conversation(api, coding_agent(steps=150), policy(SUMMARIZING)))
    sent, body, report = next(each for each in reversed(reports) if not moved(each[2]))
    head = next(message for message in json.loads(body)[api.field] if message.get("role") == "user")["content"]
    assert all(api.check(sent, json.loads(body))[-1:]) and report.tokens_after < report.tokens_before / 2
    assert [len(part) for part in head[-2:]] == [3, 2] and "[End of summary]" in head[-1]["text"]


@pytest.mark.parametrize(
    ("thinking", "blocks", "sent_as", "reasons"),
    [
        ({"type": "adaptive"}, 3, DROP, ["drop_stale_thinking"]),
        (DROP, 3, DROP, []),
        ({"type": "enabled", "budget_tokens": 1024}, 3, None, []),
        ({"type": "disabled"}, 1, None, []),
        ({"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}}, 12, None, ["signed_thinking"]),
    ],
)
def test_stale_thinking_is_handled_as_the_request_allows(thinking, blocks, sent_as, reasons):
    got, report = forwarded(Messages.request(LOOP, SEALS, thinking=thinking), MESSAGES)
    assert (json.dumps(got).count("signature"), got["thinking"], report.reasons) == (
        blocks,
        sent_as or thinking,
        reasons,
    )
    assert bool(report.headers) == (reasons == ["drop_stale_thinking"])


def test_a_fallback_has_the_provider_drop_what_is_bound_to_the_view(monkeypatch):
    monkeypatch.setattr(pipeline, "render", lambda *arguments: 1 / 0)
    sent = Messages.request(LOOP, SEALS, **ADAPTIVE)
    body, report = new_engine().rewrite(json.dumps(sent).encode(), policy(CUT), "enforce", MESSAGES)
    assert (report.outcome, json.loads(body)) == ("fallback", sent | {"thinking": DROP}) and report.headers
    assert (
        json.loads(upstream_errors.without_thinking(body, MESSAGES))["messages"]
        == Messages.request(LOOP, {})["messages"]
    )


@pytest.mark.parametrize(
    ("carried", "left"),
    [
        ({"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "abc"}]}, 1),
        ({"reasoning_details": [{"type": "reasoning.text", "text": "Hm.", "format": "anthropic-claude-v1"}]}, 1),
        ({"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "mistral"}]}, 3),
        ({"reasoning_details": [{"type": "reasoning.text", "text": "Hm.", "format": "google-gemini-v1"}]}, 3),
    ],
)
def test_chat_is_cut_too_and_loses_only_claudes_stale_blocks(carried, left):
    history = [message | carried if message["role"] == "assistant" else message for message in LOOP]
    got, _ = forwarded({"model": "bedrock/opus-5.5", "messages": history}, CHAT)
    assert (len(got["messages"]), json.dumps(got).count("Hm.")) == (8, left)


@pytest.mark.parametrize("thinking", [{}, ADAPTIVE])
@pytest.mark.parametrize("model", ["deepseek-v4-pro", "kimi-k2.5", "a-gateway-name"])
def test_thinking_stays_as_it_is_for_a_model_that_is_not_claude(model, thinking):
    got, report = forwarded(Messages.request(LOOP, SEALS, model=model, **thinking), MESSAGES)
    assert (json.dumps(got).count("signature"), got.get("thinking"), report.headers) == (
        3,
        thinking.get("thinking"),
        {},
    )


@pytest.mark.parametrize(
    ("model", "blocks"),
    [
        ("claude-3-7-sonnet", 3),
        ("claude-opus-4-6", 3),
        ("claude-opus-5", 3),
        ("claude-opus-5-20260601", 3),
        ("claude-opus-5-5", 1),
        ("anthropic/claude-fable-5.1", 1),
        ("claude-sonnet-6", 1),
    ],
)
def test_only_newer_claude_models_lose_their_stale_thinking(model, blocks):
    got, _ = forwarded(Messages.request(LOOP, SEALS, model=model), MESSAGES)
    assert json.dumps(got).count("signature") == blocks


@pytest.mark.parametrize(
    "carried",
    [
        {"reasoning": "word " * 500},
        {"reasoning": "word " * 500, "reasoning_details": [{"type": "reasoning.text", "text": "word " * 500}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "word " * 500}]}]},
    ],
)
def test_reasoning_is_counted_once_under_any_name(carried):
    def tokens(fields):
        return (
            new_engine().rewrite(body_of([user("Hi"), assistant("") | fields]), policy("default")).report.tokens_before
        )

    assert tokens(carried) == tokens({"reasoning_content": "word " * 500}) > 400


def test_a_last_cache_mark_that_is_cut_moves_to_the_end_with_its_lifetime():
    mark = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    history = [*chatter(2), user([{"type": "text", "text": "Note this.", **mark}]), *chatter(9)[1:], user("So?")]
    for api_format in (CHAT, MESSAGES):
        got, _ = forwarded({"messages": history}, api_format, "keep_last: 3")
        assert got["messages"][-1]["content"] == [{"type": "text", "text": "So?", **mark}]


def test_a_breakpoint_that_the_last_message_cannot_hold_is_not_reported_as_moved():
    marked = user([{"type": "text", "text": "Note this.", "cache_control": {"type": "ephemeral"}}])
    history = [*chatter(2), marked, *chatter(9)[1:], user("So?"), *step("look", {}, "")]
    _, report = forwarded({"messages": history}, CHAT, "keep_last: 3")
    assert report.outcome == "rewritten" and report.changes()[-1].fate == "stays"


def test_the_summarys_mark_never_makes_a_fifth_or_comes_before_a_longer_one():
    sent = Messages.request(coding_agent(steps=130)[:-1], {})
    hourly = json.loads(json.dumps(sent).replace('"ephemeral"', '"ephemeral", "ttl": "1h"'))
    chosen = "keep_last: 2 steps, summarize_beyond: 60 steps, summary: {max_tokens: 3000}"
    assert json.dumps(forwarded(hourly, MESSAGES, chosen)[0]).count('"1h"') == 3
    assert json.dumps(forwarded(sent | {"system": sent["system"] * 3}, MESSAGES, chosen)[0]).count("cache_control") == 4


@pytest.mark.parametrize(
    "then", [[], [assistant("Done."), *chatter(6), user("And now?")]], ids=["in the loop", "later"]
)
def test_the_step_that_loaded_a_tool_stays(then):
    history = [*LOOP[:4], *step("find_tool", {}, "LOADED"), *LOOP[4:], *then]
    reference = json.dumps([{"type": "tool_reference", "tool_name": "deploy"}])
    sent = json.loads(json.dumps(Messages.request(history, {})).replace('"LOADED"', reference))
    got, report = forwarded(sent, MESSAGES)
    Messages.check(sent, got)
    assert reference in json.dumps(got) and report.summary and len(got["messages"]) < 14

    sent = Responses.request(history, {})
    at = next(n for n, item in enumerate(sent["input"]) if item.get("output") == "LOADED")
    sent["input"][at - 1] |= {"type": "tool_search_call", "execution": "client"}
    sent["input"][at] = {"type": "tool_search_output", "call_id": sent["input"][at]["call_id"], "tools": []}
    got, _ = forwarded(sent, RESPONSES)
    Responses.check(sent, got)
    assert all(item in got["input"] for item in sent["input"][at - 2 : at + 1]) and len(got["input"]) < 25


def test_a_compaction_stays_with_all_before_it_and_the_cut_falls_after_it():
    sent = Responses.request(LOOP, {})
    sent["input"].insert(3, {"type": "compaction", "encrypted_content": "x"})
    got = forwarded(sent, RESPONSES)[0]["input"]
    assert got[:4] == sent["input"][:4] and got[-7:] == sent["input"][-7:] and len(got) < 20
    assert "id" not in got[4] and got[4]["content"][0]["text"].startswith("[Summary")

    sent = Messages.request(LOOP, {})
    sent["messages"][2]["content"].insert(0, {"type": "compaction", "content": "All that came before."})
    got = forwarded(sent, MESSAGES)[0]["messages"]
    assert got[:4] == sent["messages"][:4] and got[4]["content"][0]["text"].startswith("[Summary") and len(got) < 14


@pytest.mark.parametrize(
    "change", [{"previous_response_id": "r"}, {"conversation": {"id": "c"}}, {"input": [{"id": "msg_1"}, *chatter(9)]}]
)
def test_a_request_that_rests_on_the_providers_state_gets_no_cut(change):
    sent = Responses.request(LOOP, {}) | change
    got, report = forwarded(sent, RESPONSES)
    assert (got, report.reasons, report.model) == (sent, ["provider_state"], "gpt-5.6")


def test_a_bare_string_is_an_ordinary_input():
    _, report = forwarded({"model": "gpt-5", "instructions": "word " * 100, "input": "word " * 100}, RESPONSES)
    assert (report.outcome, report.reasons) == ("unchanged", []) and report.tokens_before > 150


def test_results_in_one_message_each_get_their_own_rule_and_typed_words_are_left_alone():
    rows = json.dumps({"about": "long words " * 50, "total": 5})
    sent = Messages.request([user("Go."), calls("a", "b"), result("a", rows), result("b", rows)], {})
    sent["messages"][2]["content"][1]["name"] = "other"
    sent["messages"][3]["content"].append({"type": "text", "text": rows})
    first, second, typed = forwarded(sent, MESSAGES, "tool_results: [{tools: [other], drop: [about]}]")[0]["messages"][
        3
    ]["content"]
    assert (
        (first["content"], typed["text"]) == (rows, rows)
        and "long words" not in second["content"]
        and MARK.items() <= second.items()
    )


@pytest.mark.parametrize("api", [Messages, Responses])
def test_trim_tells_the_api_from_the_messages(api):
    history = api.request(LOOP, {})[api.field]
    view = trimline.trim(history, {"keep_last": "2 steps", "summarize_beyond": "4 steps"})
    assert view.outcome == "rewritten" and view.messages[-2] is history[-2] and len(view.messages) < len(history) / 2
    assert "PAY-1000" in text_of(next(message for message in view.messages if message.get("role") == "user"))


def test_a_thread_of_openais_assistants_is_not_taken_for_messages():
    assert (
        route_at("/v1/threads/t_1/messages") is None and route_at("/anthropic/v1/messages/count_tokens").is_token_count
    )


def test_words_typed_beside_a_result_are_the_users_and_the_step_keeps_its_line():
    sent = Messages.request([*LOOP[:4], *step("weigh", {}, "9 kg"), *LOOP[4:]], {})
    sent["messages"][5]["content"].append({"type": "text", "text": "운영 DB는 건드리지 마"})
    assert "- weigh() -> 9 kg\n</tool_data>\nuser: 운영 DB는 건드리지 마" in forwarded(sent, MESSAGES)[1].summary.text
