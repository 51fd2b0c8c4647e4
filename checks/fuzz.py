"""Fuzzes one of our own parsers with atheris: python -m checks.fuzz TARGET -max_total_time=600"""

import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["trimline"]):
    from tests.support.messages import assistant, body_of, calls, chatter, new_engine, policy, result, user
    from trimline.text import exact_json
    from trimline.text.documents import read_layout
    from trimline.text.spans import chunk_spans, sentence_spans
    from trimline.wire import body as wire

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
        assert list(map(by_the_standard_library, body.items)) == expected["messages"]
        assert by_the_standard_library(body.with_history([])) == expected | {"messages": []}
        if body.items[:1] == [b"{}"] and data[body.start :].startswith(b"[{}"):
            rest = wire.split_after(data, "messages", body.start, body.start + 3)
            assert rest == body._replace(items=body.items[1:])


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
    forwarded, report = rewritten([*history, *CHATTER[1:], user(f"{answered}?")], SUMMARY)
    assert report.summary.tokens <= 150 and report.tokens_after <= report.tokens_before
    assert report.summary.text.count("</tool_data>") <= 1 >= report.summary.text.count("[End of summary]")
    assert forwarded[0]["content"].endswith(json.loads(json.dumps(f"{answered}?")))


SEEDS = {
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
