"""A made-up API, added as the development page says: one module, and one entry in `FORMATS`."""

import json

import httpx
import pytest

import trimline
from tests.support.servers import eventually
from trimline.cli.main import main
from trimline.formats import FORMATS, ApiFormat
from trimline.formats.answers import AnswerFormat, Reply, Usage, reported_count
from trimline.formats.body import UnknownShape, skim
from trimline.formats.message import Contents
from trimline.formats.parts import as_text, divided, objects_among

ROLES = {"person": "user", "bot": "assistant"}


class TalkAnswers(AnswerFormat):
    stream_ends = (b'"over"',)

    def usage(self, stated):
        return Usage(reported_count(stated[-1], "heard"), 0, reported_count(stated[-1], "said"))

    def fragments(self, event):
        return iter(())

    def error_event(self, body):
        return b"data: %b\n\n" % body

    def summary_call(self, model, prompt, most_tokens, params):
        return {"model": model, "turns": [{"who": "person", "content": prompt}]}

    def summary_reply(self, body):
        return Reply(body["says"], True)

    def mock_answer(self, request, text, tokens):
        return {"says": text, "usage": {"heard": tokens, "said": 1}}


class Talk(ApiFormat):
    name = "talk"
    answers = TalkAnswers()
    route = "/talk"
    key_header = b"x-talk-key"
    history_field = "turns"
    system_field = "persona"
    reply_fields = ("most",)

    def recognises(self, request):
        return any("who" in turn for turn in objects_among(request.get("turns", request.get("messages"))))

    def parse(self, raw):
        turn = skim(raw, 2)
        if not isinstance(turn, dict) or as_text(turn.get("who")) not in ROLES:
            raise UnknownShape
        return Contents(ROLES[turn["who"]], divided(turn.get("content"))[0])

    def new_message(self, role, text):
        return json.dumps({"who": "person", "content": text}).encode()

    def is_from_model(self, item):
        return item["who"] == "bot"

    def fault_in(self, item):
        return "" if isinstance(item, dict) and "who" in item else 'has no "who"'


TURNS = [{"who": who, "content": f"Words {n} of the {who}, at some length."} for n in range(20) for who in ROLES][:-1]
REQUEST = {"model": "gpt-4o", "persona": "Be brief.", "turns": TURNS}
CONFIG = """
upstream: {url: echo, api_key: lent}
policies: {short: {keep_last: 1}}
teams: {a: {policy: short, keys: [a-key-that-is-long-enough], record: %s}}
"""


@pytest.fixture(autouse=True)
def talk(monkeypatch):
    monkeypatch.setitem(FORMATS, "talk", Talk())


async def test_the_proxy_trims_it_and_its_recording_is_explained(tmp_path, capsys):
    recording, config = tmp_path / "calls.jsonl", tmp_path / "trimline.yaml"
    config.write_text(CONFIG % recording)
    transport = httpx.ASGITransport(trimline.create_app(config))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        reply = await client.post("/v1/talk", json=REQUEST, headers={"api-key": "a-key-that-is-long-enough"})
    (turn,) = json.loads(reply.json()["says"])
    texts = [part["text"].strip() for part in turn["content"]]
    assert texts == ["[Earlier messages omitted] (38 in all)", TURNS[-1]["content"]]

    await eventually(lambda: recording.exists() and recording.read_text().endswith("\n"))
    assert main(["explain", str(recording), "--id", reply.headers["x-trimline-request-id"]]) == 0
    assert "persona:\n  | Be brief." in capsys.readouterr().out


def test_the_library_and_replay_tell_it_by_its_shape(tmp_path, capsys):
    assert len(trimline.trim(TURNS, {"keep_last": 1}).messages) == 1
    (log := tmp_path / "log.jsonl").write_text(json.dumps(REQUEST))
    assert main(["replay", str(log), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["requests"] == 20
