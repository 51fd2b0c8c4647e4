"""Keys of store format 1. The literals were written by commit 3301cf6: if one changes, users' recaps are orphaned."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.messages import assistant, body_of, chatter, new_engine, policy, step, system, user
from tests.support.servers import completion
from trimline.engine import RewriteRequest
from trimline.model_summary.writer import Access

PICTURE = {"type": "image_url", "image_url": {"url": "u", "detail": "low"}}
HISTORY = [
    system(),
    {**user([{"type": "text", "text": "예산은 30만원 이하"}, PICTURE, {"type": "file", "file": {}}]), "name": "mina"},
    *step("search", {"city": "Busan"}, json.dumps({"hotels": [{"name": "Harbour", "price": 1.5}]}, indent=8)),
    assistant([{"type": "refusal", "refusal": "No."}], reasoning_content="Too dear.", reasoning="Far too dear."),
    *chatter(6),
    user("So?"),
]
EVERY_SETTING = (
    "max_tokens: 300, placement: system, carry: ['A-\\d+'], instructions: 짧게, window: 9000, timeout: 5s, "
    "params: {temperature: 0, stop: [a]}"
)


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ("", "6de615cad66aa65b0f0841d5a248f8f2fd8e8d9369652c34886dff839d1562b6"),
        (EVERY_SETTING, "44399815a6372810df672faeb6aa9fc7f36db3e347018b11105a4f6fae7d2552"),
    ],
)
async def test_a_recap_is_stored_under_the_released_key(settings, key, tmp_path):
    async def send(body):
        return 200, json.dumps(completion("They talked.")).encode()

    engine, path = new_engine(), tmp_path / "summaries.db"
    chosen = policy(
        f"keep_last: 2, summarize_beyond: 12, tool_results: [{{compact: true}}], summary: {{model: writer, {settings}}}"
    )
    access = Access(b"scope", str(path), send, lambda cause: None)
    await engine.serve(RewriteRequest(body_of(HISTORY), chosen, deadline=30), access)
    await engine.close()
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT key FROM summaries").fetchall() == [(key,)]
