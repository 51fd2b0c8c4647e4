import copy

import httpx
import pytest
from openai.types.chat import ChatCompletionMessage
from starlette.applications import Starlette
from starlette.routing import Mount

import trimline
from tests.support.messages import chatter, system, user

HISTORY = [system(), user("예산은 30만원 이하"), *chatter(80)[1:], user("So?")]


def test_trim_returns_a_view_and_leaves_the_history_alone():
    history = copy.deepcopy(HISTORY)
    trimmed = trimline.trim(history, "tight")
    assert history == HISTORY and trimmed.messages[0] is history[0]
    assert "예산은 30만원 이하" in trimmed.messages[1]["content"]
    assert trimmed.outcome == "rewritten" and trimmed.tokens_after < trimmed.tokens_before


def test_a_policy_may_be_a_mapping_or_come_from_a_file(tmp_path):
    (tmp_path / "c.yaml").write_text("policies: {mine: {keep_last: 3}, watch: {extends: mine, mode: shadow}}")
    reply = ChatCompletionMessage(role="assistant", content="Sure.")
    history = [*HISTORY, reply, user("And?")]
    inline = trimline.trim(history, {"keep_last": 3})
    assert inline == trimline.trim(history, "mine", config=tmp_path / "c.yaml")
    assert len(inline.messages) == 4 and inline.messages[2] is reply
    assert trimline.trim(history, "watch", config=tmp_path / "c.yaml").messages == history


def test_wrong_arguments_are_named():
    with pytest.raises(trimline.ConfigError, match='Did you mean "keep_last"'):
        trimline.trim(HISTORY, {"keep_lsat": 3})
    with pytest.raises(trimline.ConfigError, match='Did you mean "agent"'):
        trimline.trim(HISTORY, "agnet")
    with pytest.raises(TypeError, match="list of messages"):
        trimline.trim("Hello")


async def test_the_app_runs_under_another_server_and_below_a_prefix():
    outer = Starlette(routes=[Mount("/llm", trimline.create_app(preset="tight"))])
    async with httpx.AsyncClient(transport=httpx.ASGITransport(outer), base_url="http://app/llm") as client:
        response = await client.post("/v1/chat/completions", json={"messages": HISTORY})
    assert response.headers["X-Trimline-Outcome"] == "rewritten"
    assert "30만원" in response.json()["choices"][0]["message"]["content"]
