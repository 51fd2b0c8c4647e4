import gzip
import json

import pytest

import trimline
from tests.support.messages import assistant, chatter, user
from tests.support.servers import eventually, with_policy
from trimline.cli.main import main
from trimline.config.schema import Recording
from trimline.telemetry import recording

HISTORY = [user("예산은 30만원 이하"), assistant("네."), *chatter(20), user("So?")]
TRACE = "0af7651916cd43dd8448eb211c80319c"


async def test_a_request_is_found_by_its_id_as_the_model_saw_it(serve, upstream, tmp_path, capsys):
    path = tmp_path / "r.jsonl"
    proxy = await serve(with_policy("keep_last: 1, summarize_beyond: 4") + f"teams: {{a: {{record: {path}}}}}")
    headers = {"X-Trimline-Team": "a", "traceparent": f"00-{TRACE}-b7ad6b7169203331-01"}
    replies = [
        await proxy.chat({"model": "m", "user": "u7", "messages": HISTORY[:end]}, headers=headers) for end in (43, 1)
    ]
    await eventually(lambda: path.exists() and path.read_bytes().count(b"\n") == 2 and len(proxy.log()) == 2)
    assert proxy.log()[0]["trace_id"] == TRACE and len(proxy.log()[0]["config_version"]) == 12
    for reply, seen in zip(replies, upstream.seen, strict=True):
        assert main(["explain", str(path), "--id", reply.headers["X-Trimline-Request-Id"], "--json"]) == 0
        shown = json.loads(capsys.readouterr().out)
        assert (shown["forwarded"], shown["user"], shown["policy"]) == (seen.json["messages"], "u7", "p")
    assert main(["explain", str(path), "--id", replies[0].headers["X-Trimline-Request-Id"]]) == 0
    assert "  | user: 예산은 30만원 이하" in capsys.readouterr().out
    assert main(["explain", str(path), "--id", "nothing"]) == 2


def test_a_folder_is_searched_at_any_depth_and_past_a_damaged_file(tmp_path, capsys):
    def line(id):
        return json.dumps({"id": id, "messages": [user(f"I am {id}.")]}).encode() + b"\n"

    (tmp_path / "pod" / "old").mkdir(parents=True)
    (tmp_path / "a.jsonl").write_bytes(line("first"))
    (tmp_path / "b.jsonl.gz").write_bytes(b"not gzip")
    (tmp_path / "pod" / "old" / "r.jsonl.1.gz").write_bytes(gzip.compress(line("second")))
    assert main(["explain", str(tmp_path), "--id", "second"]) == 0
    shown = capsys.readouterr()
    assert "I am second." in shown.out and "b.jsonl.gz: the rest of the file cannot be read" in shown.err
    assert main(["explain", str(tmp_path), "--id", "third"]) == 2
    assert 'in any file of this folder has the id "third"' in capsys.readouterr().err


def test_a_rotating_recording_keeps_the_latest_lines_within_its_size(tmp_path):
    settings = Recording(path=str(tmp_path / "r"), max_size=100, rotate=True)
    assert all(recording._append(settings, b"line %04d\n" % n) for n in range(33))
    assert (tmp_path / "r.1").read_text() + (tmp_path / "r").read_text() == "".join(
        f"line {n:04}\n" for n in range(25, 33)
    )


def test_a_line_that_is_written_only_in_part_is_taken_back(tmp_path):
    resource, settings = pytest.importorskip("resource"), Recording(path=str(tmp_path / "r"))
    recording._append(settings, b"first\n")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            recording._append(settings, b"a longer line\n")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    recording._append(settings, b"third\n")
    assert (tmp_path / "r").read_bytes() == b"first\nthird\n"


def test_a_rollout_is_stable_for_a_conversation_and_only_grows():
    def enforced(share, turns):
        histories = ([user(f"Order {n} is late."), assistant("Oh."), *chatter(turns), user("So?")] for n in range(200))
        policy = {"keep_last": 1, "rollout": share}
        return {n for n, history in enumerate(histories) if trimline.trim(history, policy).outcome == "rewritten"}

    tenth, half = enforced("10%", 1), enforced("50%", 1)
    assert tenth == enforced("10%", 3) < half and 10 <= len(tenth) <= 32 and 80 <= len(half) <= 120
    assert not enforced("0%", 1)


async def test_those_outside_a_rollout_run_in_shadow(serve, upstream):
    reply = await (await serve(with_policy("keep_last: 1, rollout: 0%"))).chat(HISTORY)
    assert reply.headers["X-Trimline-Outcome"] == "shadow" and upstream.seen[0].json["messages"] == HISTORY
