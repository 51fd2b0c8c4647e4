"""A provider with Claude's cache, and short ways to ask the console."""

import json

from aiohttp import web

from tests.support import claude
from tests.support.messages import assistant, system, user
from tests.support.servers import completion

RULES = "\n".join(claude.prose(f"rule {n}", 200) for n in range(12))
ADMIN = "admin_key: admin\n"


def caching(upstream):
    provider = claude.Claude()

    async def answer(request, body):
        usage = provider.answer(json.loads(body))
        details = {"cached_tokens": usage.cached, "cache_write_tokens": usage.written}
        reported = {"prompt_tokens": usage.prompt, "completion_tokens": 1, "prompt_tokens_details": details}
        return web.json_response(completion("Noted.") | {"usage": reported})

    upstream.handler = answer
    return provider


def turn(number, who="kim", rules=RULES, **fields):
    """A conversation's request after so many earlier ones."""
    earlier = [each for n in range(number) for each in (user(f"{who} asks {n}."), assistant(f"Answer {n} to {who}."))]
    messages = [system(rules), *earlier, user(f"{who} asks {number}.")]
    return {"model": claude.MODEL, "user": who, "messages": messages, **fields}


def with_clock(number):
    return f"Time now: 09:{number:02}\n{RULES}"


async def get(proxy, path, key="admin"):
    return await proxy.request("GET", f"/trimline/{path}", headers={"Authorization": f"Bearer {key}"} if key else {})
