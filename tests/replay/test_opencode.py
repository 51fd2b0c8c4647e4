"""Sessions that OpenCode exported."""

import io
import json

import pytest

from trimline.cli.main import main
from trimline.formats.answers import Usage
from trimline.replay.logs.reader import read_conversations
from trimline.replay.transcript import LoggedReply

START = 1_800_000_000
TOKENS = {"total": 9050, "input": 100, "output": 30, "reasoning": 20, "cache": {"write": 900, "read": 8000}}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def tool(call_id, **state):
    return {"type": "tool", "tool": "read", "callID": call_id, "state": {"input": {"filePath": "a.txt"}, **state}}


def asks(*parts):
    return {"info": {"role": "user"}, "parts": list(parts)}


def answers(*parts, **info):
    usual = {"role": "assistant", "modelID": "claude-sonnet-4-5", "tokens": TOKENS, "finish": "stop"}
    return {"info": usual | info, "parts": [{"type": "step-start"}, *parts, {"type": "step-finish"}]}


def exchange(name, **info):
    return [asks(text(f"{name}?")), answers(text(f"{name}."), **info)]


def export(*messages, title="A task", prefix="msg"):
    """Return an export in which each message is one second after the message before it."""
    numbered = []
    for number, message in enumerate(messages):
        info = {"id": f"{prefix}_{number}", "parentID": f"{prefix}_{number - 1}"}
        info["time"] = {"created": (START + number) * 1000}
        numbered.append(message | {"info": info | message["info"]})
    return json.dumps({"info": {"id": "ses_1", "title": title}, "messages": numbered}, indent=2, ensure_ascii=False)


def read(data):
    return list(read_conversations(io.BufferedReader(io.BytesIO(data.encode())), "f.json"))


def texts(transcript):
    return [message["content"][0]["text"] for message in transcript.messages]


def test_each_reply_has_its_time_and_its_whole_usage():
    [transcript] = read(export(*exchange("One"), *exchange("Two")))
    usage = Usage(prompt=9000, cached=8000, completion=50, written=900)
    assert transcript.replies == {0: LoggedReply(START + 1, usage), 1: LoggedReply(START + 3, usage)}


def test_results_follow_their_calls_and_failures_are_marked():
    calls = [
        tool("a", status="completed", output="Text."),
        tool("b", status="error", error="No such file."),
        tool("c", status="running"),
    ]
    [transcript] = read(export(asks(text("Read.")), answers(*calls)))
    _, reply, results = transcript.messages
    assert reply["content"][0] == {"type": "tool_use", "id": "a", "name": "read", "input": {"filePath": "a.txt"}}
    assert results["content"][:2] == [
        {"type": "tool_result", "tool_use_id": "a", "content": "Text."},
        {"type": "tool_result", "tool_use_id": "b", "content": "No such file.", "is_error": True},
    ]
    assert results["content"][2]["is_error"]


def test_reasoning_keeps_its_signature_and_ignored_text_is_left_out():
    reasoning = {"type": "reasoning", "text": "Hmm.", "metadata": {"anthropic": {"signature": "s"}}}
    [transcript] = read(export(asks(text("A notice.", ignored=True), text("Why?")), answers(reasoning, text("So."))))
    assert [message["content"] for message in transcript.messages] == [
        [text("Why?")],
        [{"type": "thinking", "thinking": "Hmm.", "signature": "s"}, text("So.")],
    ]


def test_each_model_is_billed_for_its_own_replies_and_only_claude_gets_a_breakpoint():
    claude, gpt = read(export(*exchange("One"), *exchange("Two", modelID="gpt-5")))
    assert claude.fields == {"model": "claude-sonnet-4-5", "cache_control": {"type": "ephemeral"}}
    assert gpt.fields == {"model": "gpt-5"}
    assert (list(claude.replies), list(gpt.replies)) == ([0], [1])


@pytest.mark.parametrize(("tail", "kept"), [({}, []), ({"tail_start_id": "msg_2"}, ["Two?", "Two."])])
def test_a_compaction_starts_a_conversation_with_the_summary_and_the_kept_turns(tail, kept):
    compaction = [asks({"type": "compaction", **tail}), answers(text("Summary."), summary=True)]
    before, after = read(export(*exchange("One"), *exchange("Two"), *compaction, *exchange("Three")))
    assert list(before.replies) == [0, 1]
    assert texts(after) == ["What did we do so far?", "Summary.", *kept, "Three?", "Three."]
    assert list(after.replies) == [2 if kept else 1]


def test_a_compaction_that_failed_leaves_the_history_whole():
    compaction = [asks({"type": "compaction"}), answers(text("Summ"), summary=True, error={"name": "APIError"})]
    [transcript] = read(export(*exchange("One"), *compaction, *exchange("Two")))
    assert texts(transcript) == ["One?", "One.", "What did we do so far?", "Two?", "Two."]


def test_a_reply_that_the_user_stopped_stays_in_the_history():
    [transcript] = read(export(*exchange("One", error={"name": "MessageAbortedError"}), *exchange("Two")))
    assert texts(transcript) == ["One?", "One.", "Two?", "Two."]


def test_a_command_that_the_user_ran_is_not_billed():
    command = answers() | {"parts": [tool("a", status="completed", output="a.txt")]}
    [transcript] = read(export(asks(text("Run.")), command, *exchange("One")))
    assert list(transcript.replies) == [1]


def test_a_folder_with_a_fork_bills_the_shared_replies_once(tmp_path, capsys):
    (tmp_path / "first.json").write_text(export(*exchange("One"), *exchange("Two")))
    (tmp_path / "fork.json").write_text(export(*exchange("One"), *exchange("Other"), prefix="fork"))
    assert main(["replay", str(tmp_path)]) == 0
    report = capsys.readouterr().out
    assert "Replayed 3 requests" in report
    assert "system prompt and tools, which are not in the log" in report


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("banner", ["", "Exporting session: ses_1\n"])
def test_an_export_is_read_however_the_shell_saved_it(tmp_path, capsys, encoding, banner):
    (tmp_path / "f.json").write_text(banner + export(*exchange("안녕")), encoding, newline="\r\n")
    assert main(["replay", str(tmp_path / "f.json")]) == 0
    assert "Replayed 1 request" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (export(*exchange("One"))[:-40], "not valid JSON"),
        (export(asks(text("Read.")), answers(tool("a", status="completed"))), 'damaged: "output" is missing'),
        (export(asks("Hello")), "damaged: a field has the wrong type"),
        (export(*exchange("One"), title="[redacted:session-title:ses_1]"), "without --sanitize"),
    ],
    ids=["cut off", "missing field", "wrong type", "sanitized"],
)
def test_an_unusable_export_is_skipped_with_its_cause(data, cause):
    [bad] = read(data)
    assert bad.source == "f.json:1"
    assert cause in bad.cause


def test_a_transcript_names_the_agent_whose_history_it_is():
    reply = {"role": "assistant", "content": "Hello."}
    logs = {
        "opencode": export(*exchange("One")),
        "claude": json.dumps({"uuid": "a", "parentUuid": None, "message": reply}),
        "codex": json.dumps({"type": "response_item", "payload": reply}),
        "": json.dumps({"messages": [reply]}),
    }
    assert [read(log)[0].agent for log in logs.values()] == list(logs)
