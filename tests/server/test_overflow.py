import gzip
import json

import pytest
from aiohttp import web

from tests.support.messages import chatter, system, user
from tests.support.servers import CHAT, completion, event, eventually, open_stream, with_policy
from trimline.formats.upstream_errors import Overflow, UpstreamError
from trimline.server.capabilities import LearntFacts
from trimline.server.retries import next_window

MOST = "This model's maximum context length is 4096 tokens"
GEMINI = "The input token count (5000) exceeds the maximum number of tokens allowed (4096)."
RETRIED, REFUSED = "retried_for_length", "refused_for_length"


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def with_numbers(limit, count):
    return error(f"prompt is too long: {count} tokens > {limit} maximum")


def without_numbers(limit, count):
    return error("Your input exceeds the context window of this model.")


def limit_only(limit, count):
    return error(f"This model's maximum context length is {limit} tokens. Your prompt has at least {limit + 1}.")


def with_windows(upstream, windows, wording=with_numbers, bytes_a_token=4):
    async def answer(request, body):
        asked = json.loads(body)
        limit, count = windows[asked["model"]], len(body) // bytes_a_token
        if count + asked.get("max_tokens", 0) > limit:
            return web.json_response(wording(limit, count), status=400)
        if not asked.get("stream"):
            return web.json_response(completion())
        response = await open_stream(request)
        await response.write(event("stop", content="ok") + b"data: [DONE]\n\n")
        return response

    upstream.handler = answer


def always(upstream, body, status=400, headers=None):
    async def answer(request, _):
        return web.Response(body=body, status=status, headers=headers)

    upstream.handler = answer


def chat(turns, model="house", **fields):
    return {"model": model, "messages": [*chatter(turns), user("And then?")], **fields}


def reasons(reply):
    return reply.headers.get("X-Trimline-Reason", "").split(", ")


@pytest.mark.parametrize(
    ("body", "stated"),
    [
        (error(f"{MOST}. However, your messages resulted in 5000 tokens."), (4096, 5000)),
        (
            error("Input tokens exceed the configured limit of 4,096 tokens. Your messages resulted in 5,000 tokens."),
            (4096, 5000),
        ),
        (error("Your input exceeds the context window of this model."), (0, 0)),
        (error("Too much.", code="context_length_exceeded"), (0, 0)),
        (error("prompt is too long: 5000 tokens > 4096 maximum"), (4096, 5000)),
        (error("input length and `max_tokens` exceed context limit: 4000 + 500 > 4096, decrease it"), (4096, 4000)),
        (
            {"message": f"{MOST}. However, you requested 4500 tokens (4000 in the messages, 500 in the completion)."},
            (4096, 4000),
        ),
        (error(f"{MOST}. However, your request has 5000 input tokens.", code=400), (4096, 5000)),
        (
            error(
                f"{MOST}. However, you requested 96 output tokens and your prompt contains at least 4001 input tokens"
            ),
            (4096, 0),
        ),
        (error("", type="exceed_context_size_error", n_ctx=4096, n_prompt_tokens=5000), (4096, 5000)),
        (error("request (5000 tokens) exceeds the available context size (4096 tokens)"), (4096, 5000)),
        (error("litellm.ContextWindowExceededError: no room", code="400", type=None), (0, 0)),
        ([error(GEMINI, status="INVALID_ARGUMENT")], (4096, 5000)),
        ({"error": GEMINI}, (4096, 5000)),
        (error("max_tokens is too large: 90000. This model supports at most 4096 completion tokens"), None),
        ({"message": "Input is too long for requested model."}, (0, 0)),
        ({"error": "This model's maximum prompt length is 4096 but the request contains 5000 tokens."}, (4096, 5000)),
        (
            {"message": "Prompt contains 5000 tokens, too large for model with 4096 maximum context length"},
            (4096, 5000),
        ),
        (error("Invalid request: Your request exceeded model token limit: 4096 (requested: 5000)"), (4096, 5000)),
        ({"error": "The number of tokens to keep from the initial prompt is greater than the context length"}, (0, 0)),
        (error("The input (5000 tokens) is longer than the model's context length (4096 tokens)."), (4096, 5000)),
        (error("Range of input length should be [1, 4096]"), (4096, 0)),
        (error("invalid params, context window exceeds limit (2013)"), (0, 0)),
        (error("Prompt exceeds max length", code="1261"), (0, 0)),
        (error("prompt token count of 5000 exceeds the limit of 4096"), (4096, 5000)),
        (error("Please reduce the length of the messages or completion."), (0, 0)),
        (error("prompt too long; exceeded max context length by 904 tokens"), (0, 0)),
        (error("Input length 5000 exceeds the maximum allowed input length of 4096 tokens."), (4096, 5000)),
        (error("Prompt has 5000 tokens, but the configured context size is 4096 tokens"), (4096, 5000)),
        (
            error(
                "Requested token count exceeds the model's maximum context length of 4096 tokens. You requested a "
                "total of 5500 tokens: 5000 tokens from the input messages and 500 tokens for the completion."
            ),
            (4096, 5000),
        ),
        (
            {"error": "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens"},
            (4096, 5000),
        ),
        (
            error("Provider returned error", metadata={"raw": "Error code: 400 - gpt-4-0613: " + GEMINI}),
            (4096, 5000),
        ),
        ({"detail": "too many tokens: the limit is 4096"}, (4096, 0)),
        (error("Request too large on tokens per minute (TPM): Limit 6000, Requested 9000 tokens"), None),
        (error("A cached prefix needs 1024 tokens, but this prompt has 300 tokens."), None),
        (error("Total tokens of image and text exceed max message tokens"), (0, 0)),
        (error("max_tokens must be at least 1, got -5808"), (0, 0)),
        (error("Prompt tokens limit exceeded: 14000 > 8192. To increase, upgrade to a paid account"), None),
        (error("ThrottlingException: Too many tokens, please wait before trying again."), None),
        (error("max_tokens: 90000 > 64000, which is the maximum allowed number of output tokens"), None),
        (error("Invalid 'input[3].name': string too long. Expected a string with maximum length 64."), None),
        (error("Invalid 'tools': array too long. Expected an array with maximum length 128, but got 300."), None),
        (error("messages.1.content.0.image: image exceeds 5 MB maximum: 7000000 bytes > 5242880 bytes"), None),
        ({"detail": [{"msg": "Field required", "input": "The prompt is too long, she said."}]}, None),
        (error({"prompt is too long": 1}, code={}), None),
        ([], None),
    ],
)
def test_each_providers_refusal_is_read(body, stated):
    assert UpstreamError(json.dumps(body).encode()).overflow == stated


async def test_one_key_serves_a_16k_model_and_a_1m_model(serve, upstream):
    with_windows(upstream, {"small": 16_000, "large": 1_000_000})
    proxy = await serve(with_policy("window: auto"))
    small = await proxy.chat(chat(800, "small"), key="one")
    assert small.status == 200 and RETRIED in reasons(small) and len(upstream.seen) == 2
    large = await proxy.chat(chat(800, "large"), key="one")
    assert large.status == 200 and upstream.seen[2].json == chat(800, "large")
    assert await eventually(lambda: proxy.metric("reasons_total", reason=RETRIED)) == 1


@pytest.mark.parametrize("wording", [with_numbers, limit_only, without_numbers])
async def test_the_next_turn_takes_one_call_and_extends_the_view(serve, upstream, wording):
    with_windows(upstream, {"house": 16_000}, wording)
    proxy = await serve()
    assert (await proxy.chat(chat(500, stream=True))).body.endswith(b"[DONE]\n\n")
    calls, view = len(upstream.seen), upstream.seen[-1].json["messages"]
    following = chat(500, stream=True)
    following["messages"] += [{"role": "assistant", "content": "ok"}, user("Go on.")]
    reply = await proxy.chat(following)
    assert calls > 1 and len(upstream.seen) == calls + 1 and RETRIED not in reasons(reply)
    assert upstream.seen[-1].json["messages"][: len(view)] == view


def test_the_limit_is_scaled_to_our_count_and_the_reply_is_not():
    assert next_window(Overflow(32_000, 40_000), 30_000, 0, is_last_try=False) == 24_000
    assert next_window(Overflow(32_000, 40_000), 30_000, 16_000, is_last_try=False) == 28_000


async def test_a_compressed_refusal_is_retried_twice_then_relayed_byte_for_byte(serve, upstream):
    refusal = gzip.compress(json.dumps(without_numbers(0, 0)).encode())
    always(upstream, refusal, headers={"Content-Encoding": "gzip", "X-Own": "kept"})
    proxy = await serve(with_policy("window: auto"))
    reply = await proxy.chat(chat(800))
    assert (reply.status, reply.body, reply.headers["X-Own"]) == (400, refusal, "kept")
    assert {RETRIED, REFUSED} <= set(reasons(reply))
    first, second, third = [len(seen.body) for seen in upstream.seen]
    assert first > second > third
    await proxy.chat(chat(800))
    assert len(upstream.seen[3].body) == first  # no rung succeeded, so none was remembered


async def test_other_errors_are_relayed_once(serve, upstream):
    proxy, too_long = await serve(), json.dumps(with_numbers(4000, 9000)).encode()
    cases = [(429, too_long), (500, too_long), (400, b"<p>No</p>"), (400, b""), (400, too_long + b" " * 300_000)]
    for calls, (status, body) in enumerate(cases, 1):
        always(upstream, body, status)
        reply = await proxy.chat(chat(300))
        assert (reply.status, reply.body, len(upstream.seen)) == (status, body, calls)


@pytest.mark.parametrize("settings", ["window: off", "window: auto, mode: shadow", "window: auto, mode: off"])
async def test_only_an_enforced_window_is_retried(serve, upstream, settings):
    with_windows(upstream, {"house": 4000})
    reply = await (await serve(with_policy(settings))).chat(chat(300))
    assert reply.status == 400 and len(upstream.seen) == 1


@pytest.mark.parametrize("wording", [with_numbers, without_numbers])
async def test_an_odd_request_does_not_shrink_later_ones(serve, upstream, wording):
    with_windows(upstream, {"house": 16_000}, wording)
    proxy = await serve(with_policy("window: auto"))
    unshrinkable = await proxy.chat({"model": "house", "messages": [system("Be kind. " * 9000), user("Hi")]})
    assert unshrinkable.status == 400 and REFUSED in reasons(unshrinkable) and len(upstream.seen) == 1
    assert (await proxy.chat(chat(200, max_tokens=500_000))).status == 400
    assert (await proxy.chat(chat(200, max_tokens=10_000))).status == 200
    await proxy.chat(chat(200))
    assert upstream.seen[-1].json == chat(200)


async def test_a_count_far_from_ours_serves_only_its_own_request(serve, upstream):
    with_windows(upstream, {"house": 16_000}, bytes_a_token=1)
    proxy = await serve(with_policy("window: auto"))
    assert (await proxy.chat(chat(200))).status == 200
    with_windows(upstream, {"house": 16_000})
    await proxy.chat(chat(200))
    assert upstream.seen[-1].json == chat(200)


@pytest.mark.parametrize("model", ["gpt-4o", "house"])
async def test_one_callers_attachments_do_not_shrink_anothers_text(serve, upstream, model):
    async def answer(request, body):
        is_refused = b"file_data" in body
        return web.json_response(
            without_numbers(0, 0) if is_refused else completion(), status=400 if is_refused else 200
        )

    upstream.handler, proxy, attached = answer, await serve(), chat(100, model)
    attached["messages"][0] = user(
        [{"type": "file", "file": {"file_data": "JVBERi0="}}, {"type": "text", "text": "See"}]
    )
    first, again = [await proxy.chat(attached) for _ in range(2)]
    assert (first.status, again.status) == (200, 200)
    assert RETRIED in reasons(first) and RETRIED not in reasons(again) and "learnt_window" in reasons(again)
    assert reasons(await proxy.chat(chat(300, model))) == [""] and upstream.seen[-1].json == chat(300, model)


async def test_nor_do_they_when_the_request_is_near_the_real_window(serve, upstream):
    async def answer(request, body):
        count = len(body) // 4 + 5000 * (b"image_url" in body)
        return web.json_response(with_numbers(16_000, count), status=400) if count > 16_000 else web.json_response({})

    upstream.handler, proxy, plain = answer, await serve(), chat(350)
    attached = plain | {
        "messages": [*plain["messages"][2:-1], user([{"type": "image_url", "image_url": {"url": "u"}}])]
    }
    assert RETRIED in reasons(await proxy.chat(attached))
    assert reasons(await proxy.chat(plain)) == [""]


async def test_a_window_far_below_the_known_one_takes_two_refusals_and_then_says_so(serve, upstream):
    with_windows(upstream, {"gpt-4o": 16_000}, without_numbers)
    proxy = await serve()
    given = [reasons(await proxy.chat(chat(500 + n, "gpt-4o"))) for n in range(3)]
    assert given == [[RETRIED], [RETRIED], ["learnt_window"]]


async def test_teams_and_deployments_learn_apart(serve, upstream):
    with_windows(upstream, {"house": 4000})
    proxy = await serve("teams: {a: {}, b: {}}")
    paths = [f"/t/a{CHAT}", f"/t/b{CHAT}", *(f"/t/a/openai/deployments/{name}/chat/completions" for name in "xy")]
    retried = [RETRIED in reasons(await proxy.chat(chat(200), path)) for path in paths + paths]
    assert retried == [True] * 4 + [False] * 4


def test_what_was_learnt_expires_and_is_bounded():
    now = [0]
    windows, scopes = LearntFacts(lambda: now[0]), range(5000)
    for scope in scopes:
        windows.remember(scope, "m", 4000)
    assert (windows.of(scopes[0]), windows.of(scopes[-1])) == ({}, {"m": 4000})
    for n in range(200):
        windows.remember(scopes[0], str(n), 4000)
    assert "0" not in windows.of(scopes[0]) and "199" in windows.of(scopes[0])
    now[0] += 3601
    assert windows.of(scopes[0]) == {}


async def test_one_keys_limit_says_nothing_of_another_keys(serve, upstream):
    with_windows(upstream, {"house": 8000})
    proxy = await serve()
    assert "retried_for_length" in reasons(await proxy.chat(chat(600), key="small-plan"))
    with_windows(upstream, {"house": 10**6})
    assert "learnt_window" in reasons(await proxy.chat(chat(600), key="small-plan"))
    assert (await proxy.chat(chat(600), key="large-plan")).headers["X-Trimline-Outcome"] == "unchanged"


@pytest.mark.parametrize(("models", "calls"), [("models: {house: {window: 8000}}", 0), ("", 1)])
async def test_past_the_deadline_an_original_that_cannot_fit_gets_503(serve, upstream, models, calls):
    with_windows(upstream, {"house": 8000})
    proxy = await serve(f"limits: {{rewrite_deadline: 1ms}}\n{models}")
    reply = await proxy.chat(chat(3000))
    assert (reply.code, reply.headers["Retry-After"], len(upstream.seen)) == ((503, "rewrite_pending"), "5", calls)
