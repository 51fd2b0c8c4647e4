"""Hashes of what is forwarded, request by request, so that a change meant to alter no body is seen to alter none.

A change that is meant to alter them costs each open conversation one cache miss. Read the new bodies first, then pin
them with `python -m tests.engine.test_pinned_bodies`.
"""

import hashlib
import json
from pathlib import Path

import pytest

from tests.support.apis import Messages, Responses
from tests.support.generated import generated, marked, pasted_documents, requests
from tests.support.messages import SUMMARIZING, new_engine, policy
from trimline.formats import CHAT
from trimline.replay.examples import coding_agent, support_agent, trip_chat

PINS = Path(__file__).with_name("pinned_bodies.json")


def in_chat(model, ttl=None):
    return CHAT, lambda sent: {"model": model, "messages": [*sent[:-1], marked(sent[-1], ttl)]}


def in_api(api, **fields):
    return api.api_format, lambda sent: api.request(sent, dict.fromkeys(range(len(sent)), "seal"), **fields)


CLIENTS = {
    "gpt-4o": in_chat("gpt-4o"),
    "gpt-5.6": in_chat("gpt-5.6"),
    "claude through a gateway": in_chat("claude-opus-5-5", "1h"),
    "messages": in_api(Messages, thinking={"type": "adaptive"}),
    "responses": in_api(Responses),
}
CONVERSATIONS = {
    "coding": (coding_agent(steps=90), "agent"),
    "coding with a summary": (coding_agent(steps=90), SUMMARIZING),
    "coding in a small window": (coding_agent(1, steps=30), "extends: default, window: 4000 tokens"),
    "support": (support_agent(), "extends: agent, tool_results: [{drop: [fulfilment], max_tokens: 200}]"),
    "trip": (trip_chat(), "tight"),
    "chat": ([*generated(3, 250, 0), *generated(6, 250, 0)[1:]], "chat"),
    "chat with tools": (generated(4, 80, 2), "extends: chat, summary: {max_tokens: 900, placement: system}"),
    "sliding": (generated(5, 20, 2), "keep_last: 7, pin_system: false"),
    "documents": (pasted_documents(), "rag"),
}
CASES = [f"{conversation}, {client}" for conversation in CONVERSATIONS for client in CLIENTS]


def hash_of(case):
    conversation, client = case.split(", ")
    (history, settings), (api_format, spelled) = CONVERSATIONS[conversation], CLIENTS[client]
    engine, chosen, digest = new_engine(), policy(settings), hashlib.sha256()
    for sent in requests(history):
        body, report = engine.rewrite(json.dumps(spelled(sent)).encode(), chosen, "enforce", api_format)
        digest.update(body)
        assert report.outcome != "fallback", report.reasons
    return digest.hexdigest()[:16]


@pytest.mark.parametrize("case", CASES)
def test_the_forwarded_bodies_are_those_pinned(case):
    assert hash_of(case) == json.loads(PINS.read_text())[case]


if __name__ == "__main__":
    PINS.write_text(json.dumps({case: hash_of(case) for case in CASES}, indent=2) + "\n")
