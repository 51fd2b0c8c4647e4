import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.generated import generated
from tests.support.messages import (
    assistant,
    body_of,
    calls,
    chatter,
    moved,
    new_engine,
    policy,
    replayed,
    result,
    system,
    text_of,
    user,
)
from tests.support.meter import as_read, pieces
from trimline.replay.examples import coding_agent

LOG = "".join(f"line {n} of the build log\n" for n in range(3000))


def size(messages):
    return sum(tokens for _, tokens, *_ in pieces(messages))


def sent(messages, settings, **fields):
    body, report = new_engine().rewrite(body_of(messages, **fields), policy(settings))
    return json.loads(body)["messages"], report


@settings(max_examples=18)
@given(
    st.builds(generated, st.integers(0, 999), st.sampled_from([80, 400]), st.sampled_from([0, 2, 12])),
    st.sampled_from(["default", "chat", "agent", "rag", "tight"]),
    st.sampled_from([4000, 9000]),
)
def test_every_preset_fits_the_window_and_still_only_grows(history, preset, window):
    previous = []
    for asked, got, report in replayed(
        history, f"extends: {preset}, window: {window} tokens", "gpt-5.6", max_tokens=500
    ):
        assert size(got) + 500 <= window and not {"over_window", "request_over_window"} & {*report.reasons}
        assert next(m["content"] for m in reversed(asked) if m["role"] == "user")[-20:] in text_of(*got)
        assert moved(report) or preset in ("rag", "tight") or as_read(got[: len(previous)]) == as_read(previous)
        previous = got


def test_one_policy_serves_a_small_model_and_a_large_one():
    history = coding_agent(steps=60)[:-1]
    (small, _), (large, _) = (sent(history, "default", model=model) for model in ("gpt-4", "gpt-5.6"))
    assert size(small) < 8192 - 1024 < size(large) and large == history


def test_the_tools_and_the_reply_take_their_room():
    history, tools = coding_agent(steps=30)[:-1], [{"type": "function", "description": "word " * 3000}]
    assert sent(history, "window: 12000 tokens", max_tokens=100)[0] == history
    assert size(sent(history, "window: 12000 tokens", max_completion_tokens=9000)[0]) < 3000
    assert size(sent(history, "window: 12000 tokens", max_tokens=5000, tools=tools)[0]) < 4000


def test_a_last_step_that_is_too_large_has_its_long_results_shortened_with_a_notice():
    history = [system(), user("Build it."), calls(*"abc"), result("a", LOG), result("b", "fine"), result("c", LOG)]
    got, report = sent(history, "window: 4000 tokens")
    assert report.reasons == ["results_shortened"] and 2000 < size(got) < 3500
    assert got[:3] == history[:3] and got[4] == history[4]
    assert all("lines omitted from this view" in got[n]["content"] and "line 2999" in got[n]["content"] for n in (3, 5))
    assert sent([*history, assistant("Built."), user("Thanks.")], "window: 4000 tokens")[0][:6] == got


@pytest.mark.parametrize("history", [[system(LOG), *chatter(9), user("So?")], [*chatter(9), user(LOG)]])
def test_a_system_prompt_or_a_request_that_cannot_fit_goes_as_it_is(history):
    got, report = sent(history, "extends: tight, window: 4000 tokens")
    assert (got, report.outcome, report.reasons) == (history, "unchanged", ["request_over_window"])


def test_the_window_is_off_unless_asked_for():
    history = coding_agent(steps=60)[:-1]
    assert sent(history, "pin_system: true", model="gpt-4")[0] == history


def test_a_prompt_that_only_just_fits_is_cut_since_the_provider_counts_a_little_differently():
    history = coding_agent(steps=30)[:-1]
    tokens = sent(history, "pin_system: true")[1].tokens_before
    tight, roomy = (sent(history, f"window: {int(tokens * room)} tokens", max_tokens=1)[0] for room in (1.03, 1.08))
    assert len(tight) < len(history) and roomy == history
