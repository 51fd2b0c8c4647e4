"""Teams that share a provider key cannot use each other's ids."""

import gzip
import itertools
import json

import openai
import pytest
from aiohttp import web

from tests.support.servers import CHAT, HELLO, eventually, open_stream
from trimline.config.load import parse_config
from trimline.formats.provider_state import ids_issued_in, ids_used_by

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
SHARED = """
upstream: {url: "${UPSTREAM}", api_key: company-key}
teams:
  hr: {keys: [hr], provider_ids: [vs_handbook, "file-hr-*"]}
  sales: {keys: [sales]}
  alone: {keys: [alone], upstream: {url: "${UPSTREAM}", api_key: own-key}}
"""
ASK = {"model": "gpt-5", "input": "Who is leaving?"}
FOREIGN = (403, "foreign_id")


@pytest.fixture(autouse=True)
def provider(upstream):
    """Issues new ids with every answer, and repeats the request's own fields as OpenAI does."""
    numbers = itertools.count(1)

    async def answer(request, body):
        number, asked = next(numbers), json.loads(body or "{}")
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": []}
        whole = asked | {"id": f"resp_{number}", "object": "response", "output": [item]}
        return web.Response(body=gzip.compress(json.dumps(whole).encode()), headers={"Content-Encoding": "gzip"})

    upstream.handler = answer


def following(response_id):
    return ASK | {"previous_response_id": response_id}


async def test_only_its_owner_may_continue_get_or_delete_a_response(serve, upstream):
    proxy = await serve(SHARED)
    async with proxy.openai() as client:
        hr, sales = (client.with_options(api_key=key).responses for key in ("hr", "sales"))
        issued = (await hr.create(**ASK)).id
        uses = [
            lambda team: team.create(**following(issued)),
            lambda team: team.input_tokens.count(**following(issued)),
            lambda team: team.create(model="gpt-5", input=[{"type": "item_reference", "id": "msg_1"}]),
            lambda team: team.create(model="gpt-5", input=[{"role": "assistant", "id": "msg_1", "content": "x"}]),
            lambda team: team.retrieve(issued),
            lambda team: team.input_items.list(issued),
            lambda team: team.cancel(issued),
            lambda team: team.delete(issued),
        ]
        for use in uses:
            with pytest.raises(openai.PermissionDeniedError, match="provider_ids"):
                await use(sales)
            await use(hr)
    assert len(upstream.seen) == 1 + len(uses)


async def test_an_id_that_was_not_issued_here_must_be_listed_and_cannot_be_claimed(serve, upstream):
    proxy = await serve(SHARED)
    searching = ASK | {"tools": [{"type": "file_search", "vector_store_ids": ["vs_handbook"]}]}
    reading = HELLO | {"messages": [{"role": "user", "content": [{"type": "file", "file": {"file_id": "file-hr-1"}}]}]}
    repeated = {"metadata": {"file_id": "file-hr-1"}, "input": [{"role": "user", "id": "file-hr-1", "content": "x"}]}
    assert (await proxy.chat(ASK | repeated, RESPONSES, "sales")).status == 200
    for body, path in ((searching, RESPONSES), (reading, CHAT)):
        assert (await proxy.chat(body, path, "sales", {"X-Trimline-Mode": "off"})).code == FOREIGN
        assert [(await proxy.chat(body, path, key)).status for key in ("hr", "alone")] == [200, 200]


async def test_an_item_that_an_answer_only_repeats_is_not_claimed(serve, upstream):
    async def compacted(request, body):
        return web.json_response({"output": json.loads(body)["input"]})

    upstream.handler = compacted
    proxy = await serve(SHARED)
    item = {"role": "user", "id": "msg_older", "content": "x"}
    assert (await proxy.chat(ASK | {"input": [item]}, f"{RESPONSES}/compact", "sales")).status == 200
    assert (await proxy.chat(ASK | {"input": [{"id": "msg_older"}]}, RESPONSES, "sales")).code == FOREIGN


async def test_a_team_with_its_own_key_may_get_only_what_it_was_issued(serve):
    proxy = await serve(SHARED)
    await proxy.chat(ASK, RESPONSES, "alone")
    replies = [await proxy.request("GET", f"{RESPONSES}/resp_{n}", headers={"api-key": "alone"}) for n in (1, 9)]
    assert [reply.status for reply in replies] == [200, 403]


async def test_a_body_that_cannot_be_read_is_not_forwarded(serve, upstream):
    proxy = await serve(SHARED)
    packed = gzip.compress(json.dumps(following("resp_9")).encode())
    assert (await proxy.chat(packed, RESPONSES, "hr", {"Content-Encoding": "gzip"})).code == FOREIGN
    assert (await proxy.chat(b"?", RESPONSES, "hr", {"Content-Encoding": "br"})).code == (400, "invalid_encoding")
    assert (await proxy.chat(b"{", RESPONSES, "hr")).code == (400, "invalid_json")
    assert upstream.seen == []


async def test_an_id_that_a_server_issues_twice_serves_both_teams(serve, upstream):
    async def same_id(request, body):
        return web.json_response({"id": "resp_same"})

    upstream.handler = same_id
    proxy = await serve(SHARED)
    for key in ("hr", "sales"):
        assert (await proxy.chat(following("resp_same"), RESPONSES, key)).code == FOREIGN
        await proxy.chat(ASK, RESPONSES, key)
        assert (await proxy.chat(following("resp_same"), RESPONSES, key)).status == 200


async def test_a_thread_and_a_container_of_messages_have_owners(serve, upstream):
    async def answer(request, body):
        return web.json_response({"id": "msg_1", "type": "message", "container": {"id": "container_1"}})

    upstream.handler = answer
    proxy = await serve(SHARED)
    await proxy.chat(HELLO | {"thread": {"type": "create"}}, MESSAGES, "hr")
    for fields in ({"thread": {"type": "continue", "previous_message_id": "msg_1"}}, {"container": "container_1"}):
        assert [(await proxy.chat(HELLO | fields, MESSAGES, key)).status for key in ("sales", "hr")] == [403, 200]


async def test_another_replica_knows_an_id_as_soon_as_the_client_does(serve, upstream, start_redis):
    redis = await start_redis()
    one, other = [await serve(f"{SHARED}store: {redis.url}") for _ in range(2)]
    whole, statuses = upstream.handler, []

    async def slow_stream(request, body):
        upstream.handler, response = whole, await open_stream(request)
        await response.write(b'event: response.created\ndata: {"response": {"id": "resp_')
        await response.write(b'early"}}\n\n')
        await eventually(lambda: statuses)
        return response

    upstream.handler = slow_stream
    async with one.http.post(one.url + RESPONSES, json=ASK | {"stream": True}, headers={"api-key": "hr"}) as reply:
        await reply.content.readuntil(b"\n\n")
        statuses += [(await other.chat(following("resp_early"), RESPONSES, key)).status for key in ("hr", "sales")]
    assert statuses == [200, 403]


async def test_while_the_store_fails_ids_are_refused_and_no_answer_or_owner_is_lost(serve, start_redis):
    redis = await start_redis()
    proxy = await serve(f"{SHARED}store: {redis.url}")
    redis.kill()
    assert (await proxy.chat(ASK, RESPONSES, "hr")).status == 200
    for key in ("hr", "sales"):
        reply = await proxy.chat(following("resp_1"), RESPONSES, key)
        assert (reply.code, reply.headers["Retry-After"]) == ((503, "store_unavailable"), "1")

    async def is_accepted():
        status = (await proxy.chat(following("resp_1"), RESPONSES, "hr")).status
        assert status != 403
        return status == 200

    await redis.start()
    await eventually(is_accepted)
    assert (await proxy.chat(following("resp_1"), RESPONSES, "sales")).code == FOREIGN


def test_a_key_is_shared_however_it_is_written():
    config = """
    teams:
      a: {keys: [a], upstream: {url: "http://one/v1", api_key: same}}
      b: {keys: [b], upstream: {url: "http://other", headers: {Authorization: Bearer same}}}
      c: {keys: [c], upstream: {url: "http://one/v1", api_key: own}}
      d: {upstream: {url: "http://one/v1", api_key: own}}
    """
    assert parse_config(config.encode(), "c.yaml").teams_sharing_a_key == {"a", "b"}


@pytest.mark.parametrize(
    "request_text",
    [
        '{"conversation": "X"}',
        '{"conversation": {"id": "X"}}',
        '{"prompt": {"id": "X"}}',
        '{"prompt": {"variables": {"input": {"type": "input_file", "file_id": "X"}}}}',
        '{"previous_response_id": "X", "previous_response_id": null}',
        '{"Previous_Response_\\u0049d": "X"}',
        '{"input": [{"id": "X"}], "input": []}',
        '{"input": [{"type": "item_reference", "id": "X", "more": 1}]}',
        '{"input": [{"type": "reasoning", "id": "X", "summary": [{"text": "Hm."}]}]}',
        '{"input": [{"type": "image_generation_call", "id": "X", "result": null}]}',
        '{"input": [{"type": "function_call_output", "output": [{"type": "input_image", "file_id": "X"}]}]}',
        '{"input": [{"type": "additional_tools", "tools": [{"container": {"type": "auto", "file_ids": ["X"]}}]}]}',
        '{"tools": [{"type": "shell", "environment": {"container_id": "X"}}]}',
        '{"messages": [{"content": [{"type": "tool_result", "content": [{"source": {"file_id": "X"}}]}]}]}',
        '{"messages": [{"role": "assistant", "audio": {"id": "X"}}]}',
        '{"container": {"skills": [{"type": "custom", "skill_id": "X"}, {"type": "anthropic", "skill_id": "pdf"}]}}',
    ],
)
def test_every_way_to_load_data_by_an_id_is_found(request_text):
    assert ids_used_by(request_text.encode()).loaded == {"X"}


def test_the_apps_own_json_and_whole_items_load_nothing():
    own = {"file_id": "X", "properties": {"conversation": {"id": "X"}}}
    request = {
        "metadata": own,
        "tools": [{"parameters": own}, {"input_schema": own}],
        "text": {"format": {"schema": own}},
        "messages": [{"content": [{"type": "tool_use", "id": "X", "input": own}, {"text": '"file_id": "X"'}]}],
        "input": [
            {"type": "reasoning", "id": "rs", "encrypted_content": "e"},
            {"role": "user", "id": "m", "content": "x"},
        ],
    }
    used = ids_used_by(json.dumps(request).encode())
    assert (used.loaded, used.carried) == (set(), {"rs", "m"})


def test_an_answer_issues_only_what_the_provider_wrote():
    made_file = {"type": "code_execution_tool_result", "content": {"content": [{"file_id": "file_1"}]}}
    answer = {"id": "msg_1", "content": [made_file, {"type": "tool_use", "id": "t", "input": {"file_id": "X"}}]}
    assert list(ids_issued_in(answer, stores_messages=False)) == ["file_1"]
