import json

import pytest

from tests.support.messages import SUMMARIZING, body_of, chatter, new_engine, policy, user
from trimline.cli.explain import cut_facts, window_facts
from trimline.cli.main import main
from trimline.replay.examples import coding_agent


def report(messages, settings, **fields):
    return new_engine().rewrite(body_of(messages, **fields), policy(settings)).report


def test_the_figures_bear_out_the_reason_at_each_request_of_a_run():
    history, engine, agent, seen = coding_agent(), new_engine(), policy(SUMMARIZING), set()
    for end in range(2, len(history), 2):
        cut = cut_facts(engine.rewrite(body_of(history[:end], model="gpt-5.6"), agent).report)
        seen.add(cut["held"])
        if cut["moved_now"] or cut["held"] == "rent":
            assert cut["rent"] >= cut["extra"] if cut["moved_now"] else cut["rent"] <= cut["extra"]
            assert f"had cost {cut['rent']:,}" in " ".join(cut["why"]).replace("has cost", "had cost")
    assert seen >= {None, "short", "rent"}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("keep_last: 2, drop_beyond: 20", "because more than 20 messages were in view"),
        ("drop_beyond: 500", "121 messages are in view. It moves once that is over 500 messages"),
        ("window: 1000", "that the context window leaves for it"),
        ("rag", "sets no limit"),
        ("extends: default, summarize_beyond: auto", "at least 10 steps and 16000 tokens must stay"),
        ("default", "not yet long enough for auto above 80000 tokens"),
    ],
)
def test_each_kind_of_limit_gives_its_reason(settings, words):
    assert words in " ".join(cut_facts(report([*chatter(60), user("So?")], settings))["why"])


@pytest.mark.parametrize(
    ("window", "model", "words"),
    [("auto", "gpt-4o", "of gpt-4o is 128,000 tokens"), ("auto", "ours", "none is known"), ("off", "gpt-4o", "off")],
)
def test_the_window_that_applied_is_named(window, model, words):
    assert words in window_facts(report([user("Hi")], f"window: {window}", model=model))["why"]


def test_explain_leaves_room_for_the_reply_that_the_request_asks_for(tmp_path, capsys):
    (path := tmp_path / "r.json").write_bytes(body_of([user("Hi")], max_tokens=16000))
    main(["explain", str(path), "--json"])
    result = json.loads(capsys.readouterr().out)
    main(["explain", str(path)])
    output = capsys.readouterr().out
    assert result["window"]["reply"] == 16000
    assert all(sentence in output for sentence in (result["window"]["why"], *result["cut"]["why"]))
