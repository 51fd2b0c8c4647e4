import json

import pytest
import yaml

from tests.support.messages import assistant, chatter, user
from trimline.cli.main import main
from trimline.config.load import parse_config

TALK = [turn for n in range(4) for turn in (user(f"Part {n}. " + "word " * 1200), assistant(f"Noted {n}."))]
BODIES = [{"model": "gpt-4o", "messages": TALK[:end]} for end in (5, 1, 7, 3)]


@pytest.fixture
def replay(tmp_path, capsys):
    def replay(records, *arguments, config="{}", copies=1):
        (tmp_path / "logs").mkdir(exist_ok=True)
        for copy in range(copies):
            (tmp_path / "logs" / f"{copy}.jsonl").write_text("\n".join(map(json.dumps, records)))
        (tmp_path / "c.yaml").write_text(config)
        status = main(["replay", str(tmp_path / "logs"), "--config", str(tmp_path / "c.yaml"), "--json", *arguments])
        return json.loads(capsys.readouterr().out) | {"status": status}

    return replay


@pytest.mark.parametrize(
    "wrap",
    [
        lambda body: body,
        lambda body: body | {"forwarded": TALK[:1], "single_request": True},
        lambda body: {"any": {"depth": json.dumps(body)}, "output": TALK},
        lambda body: {"model": "gpt-4o", "prompt": body["messages"], "copy": body},
    ],
)
def test_shuffled_requests_cost_what_their_conversation_does(replay, wrap):
    found, whole = replay(map(wrap, BODIES)), replay([{"model": "gpt-4o", "messages": TALK}])
    assert found["requests"] == 4
    assert found["policies"][0]["warm_dollars"] == pytest.approx(whole["policies"][0]["warm_dollars"])
    assert wrap(BODIES[2]) == BODIES[2] or replay([wrap(BODIES[2])])["requests"] == 1  # bare and alone, a conversation


def test_the_cache_expires_between_distant_requests(replay):
    timed = [body | {"time": f"2025-01-01T10:{len(body['messages'])}0:00Z"} for body in BODIES[:2] + BODIES[3:]]
    short, long = (replay(timed, "--cache-lifetime", seconds)["policies"][0] for seconds in ("300", "3600"))
    assert long["warm_dollars"] < short["warm_dollars"] == pytest.approx(short["cold_dollars"])


def test_claude_codes_answers_are_billed_once_across_blocks_side_chains_compaction_and_files(replay):
    def entry(uuid, parent, role, block, id=None, **more):
        return {"uuid": uuid, "parentUuid": parent, "message": {"role": role, "content": [block], "id": id}, **more}

    text, long = {"type": "text", "text": "Go."}, {"type": "text", "text": "word " * 1000}
    lines = [
        {"type": "summary", "summary": "Work"},
        entry("a", None, "user", long),
        entry("b", "a", "assistant", {"type": "tool_use", "id": "t1", "name": "ls", "input": {}}, "m1"),
        entry("c", "b", "assistant", {"type": "tool_use", "id": "t2", "name": "ls", "input": {}}, "m1"),
        entry("s", None, "user", text, isSidechain=True),
        entry("t", "s", "assistant", text, "m2", isSidechain=True),
        entry("d", "b", "user", {"type": "tool_result", "tool_use_id": "t1", "content": [long]}),
        entry("e", "c", "user", {"type": "tool_result", "tool_use_id": "t2", "content": "ok"}),
        entry("f", "e", "assistant", text, "m3"),
        {"type": "system", "subtype": "compact_boundary", "uuid": "g", "parentUuid": None},
        entry("h", "g", "user", text),
        entry("i", "h", "assistant", text, "m4"),
    ]
    result = replay(lines, copies=2)
    assert (result["requests"], result["skipped"]) == (4, 0) and "system prompt" in result["notes"][0]
    assert result["policies"][0]["mean_tokens"] == pytest.approx(3000 / 4, rel=0.2)


def test_codex_starts_again_from_a_compaction(replay):
    items = [{"type": "response_item", "payload": {"type": "message", **turn}} for turn in TALK]
    compacted = {"type": "compacted", "payload": {"replacement_history": [user("So far."), assistant("Yes.")]}}
    result = replay([*items[:4], compacted, *items[4:]])
    assert result["requests"] == 4 and result["policies"][0]["mean_tokens"] == pytest.approx(1800, rel=0.3)


def test_each_team_is_gated_and_gets_yaml_that_loads_and_loses_no_value(replay):
    config = "policies: {cut: {keep_last: 2}}\nteams: {a: {policy: cut}, b: {policy: cut}}"
    order = [user("My order is A-1042."), assistant("Ok."), *chatter(9), user("Which?"), assistant("A-1042.")]
    records = [{"team": "a", "model": "gpt-4", "messages": TALK}, {"team": "b", "model": "gpt-4", "messages": order}]
    result = replay(records, "--policy", "cut", "--tolerance", "0", config=config)
    a, b = result["recommendations"]
    assert (a["policy"], a["evidence"]) == ("cut", "weak") and a["saved_dollars"] > 0 and b["policy"] == "lossless"
    for each in (a, b):
        pasted = yaml.safe_load(each["yaml"])
        pasted.setdefault("policies", {})["cut"] = {"keep_last": 2}
        assert each["team"] in parse_config(yaml.dump(pasted).encode(), "c").teams
    losing = "policies: {cut: {keep_last: 5}}\nteams: {a: {policy: cut}}"
    talk = [{"model": "gpt-5", "messages": TALK * 2}]
    assert replay(talk, "--max-bill", "1.01", config=losing)["status"] == 1


def test_bare_histories_that_end_with_the_user_are_conversations_unless_they_overlap(tmp_path, capsys):
    def requests(*histories):
        (tmp_path / "log").write_text("".join(json.dumps({"messages": history}) + "\n" for history in histories))
        assert main(["replay", str(tmp_path / "log"), "--json"]) == 0
        return json.loads(capsys.readouterr().out)["requests"]

    assert requests(chatter(5)[:-1], chatter(5, 20)[:-1]) == 10
    assert requests(chatter(5)[:-1], chatter(4)[:-1]) == 2


def test_claude_code_writes_what_the_user_typed_as_a_bare_string(replay):
    said = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": [{"type": "text", "text": "Hi."}]}]
    assert (
        replay([{"uuid": f"u{n}", "parentUuid": f"u{n - 1}", "message": m} for n, m in enumerate(said)])["requests"]
        == 1
    )
