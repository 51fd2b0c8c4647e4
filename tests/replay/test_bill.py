import json

import pytest

from tests.support.messages import assistant, new_engine, policy, system, user
from trimline.cli.main import main
from trimline.config.schema import CachePrices
from trimline.replay.comparison import Comparison
from trimline.replay.examples import coding_agent
from trimline.replay.transcript import Transcript

MODELS = """models:
  prefix: {input: 1, cache_read: 0.1, cache_write: 1, cache: prefix}
  marks: {input: 1, cache_read: 0.1, cache_write: 1, cache: marks}
  none: {input: 30, cache: none}
"""
RULES = "rule " * 4000
MARK = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture
def replay(tmp_path, capsys):
    def replay(requests, *arguments):
        (tmp_path / "c.yaml").write_text(MODELS)
        (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, requests)))
        files = [str(tmp_path / "in.jsonl"), "--config", str(tmp_path / "c.yaml")]
        status = main(["replay", *files, "--preset", "agent", "--json", "--as", "conversations", *arguments])
        return json.loads(capsys.readouterr().out) | {"status": status}

    return replay


def discount(result):
    return result["policies"][0]["warm_dollars"] / result["policies"][0]["cold_dollars"]


def agent_row(model, settings="agent", **prices):
    comparison = Comparison(new_engine(), [policy(settings)], 20, CachePrices(**prices))
    comparison.add(Transcript("c", {"model": model}, coding_agent()))
    return comparison.results()[2]


@pytest.mark.parametrize(
    ("model", "mark", "share"), [("prefix", {}, 0.55), ("marks", {}, 1), ("marks", MARK, 0.55), ("none", MARK, 1)]
)
def test_a_shared_system_prompt_is_found_only_where_the_kind_of_cache_can(replay, model, mark, share):
    rules = system([{"type": "text", "text": RULES, **mark}])
    requests = [{"model": model, "messages": [rules, user(question)]} for question in ("One?", "Two?")]
    assert discount(replay(requests)) == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(("mark", "cache", "share"), [({}, "none", 1), (MARK, "marks", 0.675)])
def test_claude_gets_a_discount_only_with_a_mark(replay, mark, cache, share):
    result = replay([{"model": "claude-sonnet-4-5", "messages": [user(RULES), assistant("Ok."), user("So?")], **mark}])
    assert result["models"][0]["cache"] == cache and discount(result) == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(("pause", "bill"), [(10, 0.3), (400, 1)])
def test_replay_counts_what_our_marks_save_within_the_caches_lifetime(replay, pause, bill):
    times = [1_790_000_000 + n * pause for n in range(10)]
    requests = [
        {"model": "claude-sonnet-4-5", "system": RULES, "messages": [user(f"{time}?")], "timestamp": time}
        for time in times
    ]
    result = replay(requests, "--preset", "lossless", "--as", "requests")
    assert result["policies"][-1]["warm_bill"] == pytest.approx(bill, abs=0.02)


def test_a_mark_on_the_system_prompt_caches_none_of_the_history(replay):
    history = [system([{"type": "text", "text": RULES, **MARK}]), user(RULES), assistant("Ok."), user("So?")]
    assert discount(replay([{"model": "claude-sonnet-4-5", "messages": history}])) == pytest.approx(0.8375, abs=0.01)


def test_the_share_the_gate_and_the_dollars_agree_across_mixed_models(replay):
    requests = [{"model": "marks", "messages": coding_agent()}, {"model": "none", "messages": coding_agent(1, 30)}]
    everything, _, agent = replay(requests)["policies"]
    share = agent["warm_dollars"] / everything["warm_dollars"]
    assert agent["warm_bill"] == pytest.approx(share) and share < 1
    assert [replay(requests, "--max-bill", str(share + off))["status"] for off in (-0.001, 0.001)] == [1, 0]


def test_the_summarys_mark_lowers_the_bill_of_the_same_cuts():
    cut = "keep_last: 2000 tokens, summarize_beyond: 5000 tokens, summary: {max_tokens: 8000}, add_cache_marks: %s"
    marked, unmarked = (agent_row("gpt-5.6", cut % flag, minimum=0) for flag in ("true", "false"))
    assert marked.tokens == pytest.approx(unmarked.tokens, abs=0.01) and marked.warm_bill < unmarked.warm_bill


def test_the_cut_decides_by_the_prices_given():
    assert agent_row("gpt-5", read=0.75).tokens < agent_row("gpt-5").tokens < agent_row("gpt-5", read=0).tokens


def test_the_output_names_the_examples_and_the_cache_assumed(capsys):
    assert main(["replay", "--examples", "--preset", "agent", "--cache-read", "0.3"]) == 0
    output = capsys.readouterr().out
    assert all(
        words in output
        for words in ("mock conversations", "gpt-5 (genai-prices", "any earlier prefix", "read costs 0.3")
    )
