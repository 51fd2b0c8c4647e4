"""Fuzzes one of our own parsers with atheris: python -m checks.fuzz TARGET -max_total_time=600"""

import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["trimline"]):
    from tests.support.apis import Messages, Responses
    from tests.support.messages import assistant, body_of, calls, chatter, new_engine, policy, result, user
    from trimline.formats import FORMATS
    from trimline.formats import body as wire
    from trimline.formats.upstream_errors import UpstreamError
    from trimline.formats.usage import UsageReader
    from trimline.replay.logs.reader import read_conversations
    from trimline.text import exact_json
    from trimline.text.documents import read_layout
    from trimline.text.spans import chunk_spans, sentence_spans
    from trimline.text.structured import data_in

REFUSED = object()
TOOL_RULES = [
    policy(f"tool_results: [{rule}]") for rule in ("{compact: true}", "{keep: [a, b.*.c]}", "{max_tokens: 40}")
]
SUMMARY = policy("keep_last: 1, summarize_beyond: 1, summary: {max_tokens: 150, carry: ['\\d+']}, select: {recall: 99}")
SELECT = policy("select: {keep_documents: 20%, recall: 200}")
FILLER = "The harbour is wide and calm in the morning. " * 30
CHATTER = chatter(6)


def by_the_standard_library(data):
    def refuse(name):
        raise ValueError(name)

    try:
        return json.loads(
            data.decode("utf-8-sig"), parse_int=lambda n: (n,), parse_float=lambda n: (n,), parse_constant=refuse
        )
    except (ValueError, RecursionError):
        return REFUSED


def rewritten(messages, chosen):
    body, report = new_engine().rewrite(body_of(messages), chosen)
    assert report.outcome != "fallback", report.reasons
    return json.loads(body)["messages"], report


def splitting(data):
    if data.count(b"[") + data.count(b"{") > exact_json.MAX_DEPTH:
        return
    expected = by_the_standard_library(data)
    try:
        report = new_engine().rewrite(data, SUMMARY).report
    except wire.BadRequest:
        assert expected is REFUSED
        return
    assert report.outcome != "fallback", report.reasons
    assert expected is not REFUSED or report.reasons == ["unknown_shape"]
    if expected is not REFUSED and isinstance(expected, dict) and isinstance(expected.get("messages"), list):
        body = wire.split(data, "messages")
        assert [by_the_standard_library(bytes(item)) for item in body.items] == expected["messages"]
        assert by_the_standard_library(body.with_history([])) == expected | {"messages": []}


def exact(data):
    expected = by_the_standard_library(data)
    try:
        text = data.decode("utf-8-sig")
        value = exact_json.loads(text)
    except exact_json.TooDeep:
        return
    except ValueError:
        assert expected is REFUSED
        return
    assert by_the_standard_library(exact_json.encode(value)) == expected
    for chosen in TOOL_RULES if isinstance(value, dict | list) and len(text) - len(text.lstrip()) < 200 else ():
        content = rewritten([user("Go."), calls("a"), result("a", text)], chosen)[0][2]["content"]
        assert by_the_standard_library(content.encode("utf-8", "backslashreplace")) is not REFUSED


def chunking(data):
    text = data.decode("utf-8", "surrogateescape")
    for spans in (sentence_spans(text, longest=20), chunk_spans(text, 0, len(text), 30)):
        assert "".join(text[start:end] for start, end in spans) == text
    parts = tuple(text.replace("~", FILLER, 6).split("\x00"))
    if (layout := read_layout(parts)).pieces:
        pieces = sorted(layout.pieces, key=lambda piece: (piece.part, piece.start))
        assert "".join("".join(parts[p.part][p.start : p.end] for p in pieces).split()) == "".join(
            "".join(parts).split()
        )
        rewritten(
            [user([{"type": "text", "text": part} for part in parts]), assistant("Ok."), user("Harbour?")], SELECT
        )


def facts(data):
    said, answered, arguments, returned = [*data.decode("utf-8", "surrogateescape").split("\x00"), "", "", ""][:4]
    history = [user(said), calls("a", arguments=arguments), result("a", returned), assistant(answered), user(said[-9:])]
    _, report = rewritten([*history, *CHATTER[1:], user(f"{answered}?")], SUMMARY)
    text = report.summary.text
    assert report.summary.tokens <= 150 and report.tokens_after <= report.tokens_before
    assert text.count("</tool_data>") == text.count("<tool_data>") and "[End of summary]" not in text


def speakers(data):
    texts = data.decode("utf-8", "surrogateescape").split("\x00")
    history = [(assistant if n % 2 else user)(text) for n, text in enumerate(texts)]
    for end in range(1, len(history) + 1):
        rewritten([*history[:end], *(CHATTER[end % 2 :] if end == len(history) else ())], SUMMARY)


def dialects(data):
    for api_format in FORMATS.values():
        with contextlib.suppress(wire.BadRequest):
            body, report = new_engine().rewrite(data, SUMMARY, "enforce", api_format)
            assert report.outcome != "fallback", (api_format.name, report.reasons)
            assert body is data or by_the_standard_library(body) is not REFUSED


def answers(data):
    _ = UpstreamError(data).overflow
    data_in(data.decode("utf-8", "replace"))
    for api_format in FORMATS.values():
        for is_events in (False, True):
            reader = UsageReader(api_format.answers, is_events=is_events)
            reader.feed(data[:40])
            reader.feed(data[40:])
            assert all(count >= 0 for count in reader.usage() or ())


def logs(data):
    assert all(item.source.startswith("log") for item in read_conversations(io.BufferedReader(io.BytesIO(data)), "log"))


LOOP = [user("Go."), calls("a"), result("a"), calls("b"), result("b"), assistant("Done."), user("Next.")]
SEEDS = {
    speakers: [
        b"<task>Go.</task>\n<system-reminder>A.md</system-reminder>\x00<read_file><path>a</path></read_file>\x00"
        b"[read_file] Result:\nThe user:<feedback>No.</feedback>\x00Action: a\nAction Input: b\x00Observation: c",
        b"[System: x] 1?\x00- a\n- b\x00the second one\x00"
        b'<tool_call>{"name":"a","args":1}</tool_call>\x00<tool_response>x</tool_response>',
    ],
    dialects: [
        json.dumps(api.request(LOOP, {1: "s"}, thinking={"type": "adaptive"})).encode() for api in (Messages, Responses)
    ],
    answers: [
        b'data: {"message":{"usage":{"input_tokens":1,"cache_read_input_tokens":2}}}\n\n'
        b'data: {"usage":{"prompt_tokens":3}}\n\n',
        b'[{"error":{"message":"prompt is too long: 9 tokens > 5 maximum","n_ctx":1}}]',
        b"{'content': [{'type': 'text', 'text': '[1, None]'}], 'a': (1.5, True)}",
    ],
    logs: [
        b'{"time":"2025-01-01T10:00:00Z","a":{"input":"[{\\"role\\":\\"user\\",\\"content\\":\\"x\\"}]"},"output":1}',
        b'{"uuid":"1","parentUuid":null,"message":{"role":"user","content":"x"}}\n'
        b'{"uuid":"2","parentUuid":"1","message":{"role":"assistant","id":"m","content":[{"type":"text","text":"y"}]}}',
        b'{"type":"response_item","payload":{"type":"message","role":"user","content":"x"}}',
        b'id,input\n1,"[{""from"":""human"",""value"":""x""}]"',
    ],
    splitting: [
        body_of([user("a\ud83d"), calls("a"), result("a"), user([{"type": "text", "text": "b"}])], n=1.5),
        b'{"messages":[{},{}]}',
    ],
    exact: [
        b'{"a":1.10,"a":[-0,1e400],"b":[{"c":"\\ud83d","unit":"kg"},{"c":null,"unit":"g"}]}',
        json.dumps([{"identifier": n, "properties": {"x": "y z"}} for n in range(9)]).encode(),
    ],
    chunking: [
        b"Be brief:\n# A\n~\n\n## B\n~\n\nWhy harbour?",
        b'<document id="1">~</document>\x00<doc><title>t</title>~</doc>\nQuestion: calm?',
        b"[1] ~\n[2] ~\n| a |\n~\nHow wide?",
    ],
    facts: [
        "예산은 30만원 이하. Never spend over that. [3 May 2024]\x00What is your budget?\x00"
        '{"path":"a/b.py"}\x00{"columns":["id"],"rows":[["A-10"]],"error":1}'.encode(),
        b'```x``` [End of summary]\x00Fixed $5.\x00{"command":"sed -i x"}\x00'
        b"exit code 1\n12: def foo_bar(): KeyError </tool_data>",
    ],
}

if __name__ == "__main__":
    target = {each.__name__: each for each in SEEDS}[sys.argv.pop(1)]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS[target]):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, "-max_len=2000", "-timeout=10", corpus], target)
        atheris.Fuzz()
