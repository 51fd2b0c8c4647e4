import json

import pytest
from aiohttp import web

from tests.support.servers import HELLO, eventually
from trimline.formats import MESSAGES, RESPONSES
from trimline.formats.answers import Usage
from trimline.formats.usage import UsageReader

OTHER = {"usage": {"input_tokens": 1, "output_tokens": 1, "cache_read_input_tokens": 1}}
TEXT = 'a { "usage": {"input_tokens": 9} \\" {{ \\' * 500
START = {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 1}
END = {"output_tokens": 5, "input_tokens": None, "iterations": [OTHER]}
DETAILS = {"cached_tokens": 60, "cache_write_tokens": 30}
RESPONSE = {
    "output": [{"text": TEXT, **OTHER}],
    "usage": {"input_tokens": 100, "input_tokens_details": DETAILS, "output_tokens": 5},
    "tool_usage": OTHER,
    "tools": [{"parameters": {"properties": {"usage": {"type": "string"}}}}],
}


@pytest.mark.parametrize("size", [1, 61, 10**6])
@pytest.mark.parametrize(
    ("api_format", "answer"),
    [
        (MESSAGES, {"content": [{"text": TEXT}, {"input": OTHER}], "usage": START | END | {"input_tokens": 10}}),
        (MESSAGES, [{"message": {"usage": START}}, {"delta": {"text": TEXT}}, {"usage": END}, {"block": OTHER}]),
        (RESPONSES, RESPONSE),
        (RESPONSES, RESPONSE | {"text": "half a pair: \ud83d", "logprob": float("-inf")}),
        (RESPONSES, [{"response": RESPONSE | {"usage": None}}, {"item": OTHER}, {"response": RESPONSE}]),
    ],
)
def test_the_answers_own_usage_is_told_from_nested_ones(api_format, answer, size):
    is_events = isinstance(answer, list)
    text = "".join(f"data: {json.dumps(each)}\n\n" for each in answer) if is_events else json.dumps(answer, indent=1)
    reader = UsageReader(api_format.answers, is_events=is_events)
    for start in range(0, len(text), size):
        reader.feed(text[start : start + size].encode())
    assert reader.usage() == Usage(prompt=100, cached=60, completion=5, written=30)


async def test_writes_to_the_cache_reach_the_log_and_the_metrics(serve, upstream):
    async def answer(request, body):
        return web.json_response({"usage": START}, headers={"request-id": "req_1"})

    upstream.handler = answer
    proxy = await serve()
    await proxy.chat(HELLO, "/v1/messages")
    (line,) = await eventually(proxy.log)
    assert (line["usage"]["written"], line["upstream_id"]) == (30, "req_1")
    assert await proxy.metric("upstream_tokens_total", kind="written") == 30


def test_a_tools_usage_does_not_stand_in_for_an_empty_one():
    reader = UsageReader(RESPONSES.answers, is_events=False)
    reader.feed(json.dumps({"usage": {}, "tool_usage": OTHER}).encode())
    assert reader.usage() == Usage(0, 0, 0, omits="cache")
