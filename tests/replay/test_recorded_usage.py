"""Where a log holds the provider's usage, that is the bill of sending everything."""

import json
from types import SimpleNamespace

import pytest
from aiohttp import web

from tests.support import claude
from tests.support.messages import assistant, chatter, user
from tests.support.servers import eventually
from trimline.cli.main import main
from trimline.config.edits import Traffic
from trimline.config.load import load_config
from trimline.formats import MESSAGES
from trimline.pricing.models import model_named
from trimline.replay.recommendation import Recommendation

START = 1_790_000_000
UNSEEN = claude.prose("the tools and the rules", 15_000)


def working(steps):
    messages = [user([claude.text("Mend the build.")])]
    for n in range(steps):
        messages.append(assistant([{"type": "tool_use", "id": f"t{n}", "name": "Read", "input": {"path": f"f{n}.go"}}]))
        messages.append(user([{"type": "tool_result", "tool_use_id": f"t{n}", "content": claude.prose(f"f{n}", 1500)}]))
    return [*messages, assistant([claude.text("Done.")])]


def claude_code(ttl, steps=40):
    """The file that it writes, and a worker that has had the same requests."""
    history, worker, lines, now = working(steps), claude.Worker("agent", MESSAGES), [], START
    provider = claude.Claude()
    for number, message in enumerate(history):
        if message["role"] == "assistant":
            now += 20 if number % 9 else 900
            fields = {"system": [claude.text(UNSEEN, **claude.mark(ttl))], **claude.mark(ttl)}
            worker.send(history[:number], now, **fields)
            prompt, cached, _, written, *_ = provider.answer(
                {"model": claude.MODEL, "messages": history[:number], **fields}, now
            )
            usage = {
                "input_tokens": prompt - cached - written,
                "cache_read_input_tokens": cached,
                "cache_creation_input_tokens": written,
                "cache_creation": {f"ephemeral_{ttl}_input_tokens": written},
            }
            message = message | {"id": f"m{number}", "model": claude.MODEL, "usage": usage}
        lines.append({"uuid": f"u{number}", "parentUuid": f"u{number - 1}", "timestamp": now, "message": message})
    return lines, worker


@pytest.fixture
def replay(tmp_path, capsys):
    def replay(lines, *arguments):
        (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, lines)))
        assert main(["replay", str(tmp_path / "in.jsonl"), "--preset", "agent", "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)

    return replay


@pytest.mark.parametrize(("ttl", "lifetime"), [("5m", 300), ("1h", 3600)])
def test_claude_codes_usage_gives_the_bill_its_lifetime_and_the_unseen_prompt(replay, ttl, lifetime):
    lines, worker = claude_code(ttl)
    result = replay(lines)
    everything, _, agent = result["policies"]
    assert everything["warm_dollars"] == pytest.approx(worker.direct.bill * model_named(claude.MODEL).rates.plain)
    assert agent["warm_bill"] == pytest.approx(worker.bill, abs=0.01) and worker.bill < 0.96
    assert (result["cache_lifetime"], result["requests_with_usage"], result["notes"]) == (lifetime, 41, [])
    (advice,) = result["recommendations"]
    assert [miss["cause"] for miss in advice["cache_misses"]] == (["pause"] if ttl == "5m" else [])
    assert 0.2 < next(part["share"] for part in advice["spending"] if part["part"] == "unseen") < 0.5


@pytest.mark.parametrize("flags", [["--model", "gpt-5"], ["--cache-lifetime", "9"]])
def test_another_model_or_cache_has_the_unseen_prompt_but_not_the_usage(replay, flags):
    result = replay(claude_code("5m", steps=2)[0], *flags)
    assert result["requests_with_usage"] == 0 and result["policies"][0]["mean_tokens"] > 15_000


def test_codex_states_each_requests_usage_once_or_twice(replay):
    def item(**payload):
        return {"type": "response_item", "payload": payload}

    def counted(prompt, cached):
        info = {"last_token_usage": {"input_tokens": prompt, "cached_input_tokens": cached, "output_tokens": 9}}
        return {"type": "event_msg", "payload": {"type": "token_count", "info": info}}

    def call(id):
        made = item(type="function_call", call_id=id, name="shell", arguments="{}")
        return made, item(type="function_call_output", call_id=id, output="ok")

    lines = [
        {"type": "session_meta", "payload": {"id": "a"}},
        {"type": "turn_context", "payload": {"model": "gpt-5"}},
        item(type="message", **user("Go.")),
        *call("a"),
        *call("b"),
        counted(10_000, 2000),
        item(type="message", **assistant("Done.")),
        counted(10_000, 2000),
        counted(10_100, 10_000),
    ]
    result = replay(lines)
    assert result["requests"] == result["requests_with_usage"] == 2
    assert result["policies"][0]["warm_dollars"] == pytest.approx(1.25e-6 * (8000 + 100 + 0.1 * 12_000))


def test_nothing_is_claimed_for_our_marks_where_a_gateway_has_added_its_own(replay):
    def request(n, cached, written):
        usage = {"prompt": 16_000, "cached": cached, "written": written, "completion": 1}
        return {"model": claude.MODEL, "system": UNSEEN, "messages": [user(f"{n}?")], "time": START + n, "usage": usage}

    for first, later, saved in [((0, 0), (0, 0), 0.7), ((0, 15_900), (15_900, 0), 0)]:
        (advice,) = replay([request(n, *(later if n else first)) for n in range(10)])["recommendations"]
        assert advice["steps"][0]["saved"] == pytest.approx(saved, abs=0.05)


async def test_a_recording_holds_the_usage_and_a_refused_request_is_not_billed(serve, upstream, tmp_path, replay):
    async def refuse(request, body):
        return web.json_response({}, status=429)

    path = tmp_path / "a.jsonl"
    proxy = await serve(f"teams: {{a: {{record: '{path}'}}}}")
    await proxy.chat([*chatter(2), user("So?")], headers={"X-Trimline-Team": "a"})
    upstream.handler = refuse
    await proxy.chat([*chatter(2), user("And?")], headers={"X-Trimline-Team": "a"})
    await eventually(lambda: path.exists() and path.read_text().count("\n") == 2)
    answered, refused = map(json.loads, path.read_text().splitlines())
    assert (answered["usage"], refused["refused_with"]) == ({"prompt": 70, "cached": 64, "completion": 5}, 429)
    result = replay([answered, refused])
    assert (result["requests"], result["skipped"]) == (1, 1)


def test_the_advice_for_an_agents_own_history_is_the_command_of_the_guide(tmp_path, capsys):
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, claude_code("5m")[0])))
    assert main(["replay", str(tmp_path / "in.jsonl"), "--json"]) == 0
    (advice,) = json.loads(capsys.readouterr().out)["recommendations"]
    assert "agent with summaries" in " ".join(each["policy"] for each in advice["policies"])
    assert advice["policy"].startswith("agent") and "summaries" not in advice["policy"]
    assert "trimline run --" in advice["how"] and " -- claude" in advice["how"] and "shadow" not in advice["how"]


@pytest.mark.parametrize("other", ["chat", "chat with repairs"])
def test_a_preset_for_other_traffic_is_never_advised_for_an_agents_own_history(other):
    def result(name, bill):
        cuts = int(bill < 1)
        return SimpleNamespace(policy=name, baseline=False, warm_bill=bill, requests_cut=cuts, lost=0, sentences_gone=0)

    results = [result("lossless", 1), result("agent", 1), result(other, 0.5)]
    comparison = SimpleNamespace(results=lambda with_candidates: results, agents={"codex"})
    assert Recommendation(Traffic(), comparison, 0, load_config(None)).chosen.policy == "lossless"
