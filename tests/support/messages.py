"""Short ways to write a history, and to run it through a policy."""

import json

from trimline.config.load import parse_config
from trimline.engine import Engine
from trimline.text.tokens import Tokenizers

SUMMARIZING = "extends: agent, summarize_beyond: auto"


def system(content="Be brief."):
    return {"role": "system", "content": content}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def calls(*ids, tool="lookup", arguments="{}", **fields):
    made = [{"id": id, "type": "function", "function": {"name": tool, "arguments": arguments}} for id in ids]
    return assistant(None, tool_calls=made, **fields)


def result(id, content="done"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def step(tool, arguments, content):
    return [calls("c", tool=tool, arguments=json.dumps(arguments)), result("c", content)]


def chatter(turns, start=0):
    pairs = [
        (
            user(f"Tell me more about sight {n}."),
            assistant(f"Sight {n} is a pleasant place with a view and a long past."),
        )
        for n in range(start, start + turns)
    ]
    return [message for pair in pairs for message in pair]


def text_of(*messages):
    contents = [message.get("content") or "" for message in messages]
    return "\n".join(c if isinstance(c, str) else "\n".join(part.get("text", "") for part in c) for c in contents)


def policy(settings, models="{}"):
    """A preset's name, or a policy's keys in YAML."""
    if ":" not in settings:
        settings = f"extends: {settings}"
    return parse_config(f"models: {models}\npolicies: {{p: {{{settings}}}}}".encode(), "test").policies["p"]


def new_engine(cache=2**26):
    return Engine(Tokenizers({}), cache)


def body_of(messages, **fields):
    return json.dumps({"model": "gpt-4o", "messages": messages, **fields}).encode()


def report_of(messages, settings):
    return new_engine().rewrite(body_of(messages), policy(settings)).report


def rewrite(messages, settings, engine=None):
    body, report = (engine or new_engine()).rewrite(body_of(messages), policy(settings))
    assert report.outcome != "fallback", report.reasons
    return json.loads(body)["messages"]


def request_ends(history):
    return [end for end in range(1, len(history)) if history[end]["role"] == "assistant" != history[end - 1]["role"]]


def replayed(history, settings, model, **fields):
    """Each request of the conversation: what was sent, what was forwarded, and the report."""
    engine, chosen = new_engine(), policy(settings)
    for end in request_ends(history):
        body, report = engine.rewrite(body_of(history[:end], model=model, **fields), chosen)
        assert report.outcome != "fallback", report.reasons
        yield history[:end], json.loads(body)["messages"], report


def moved(report):
    return len(report.before) in (report.view.cut.point, report.view.cut.clearing.point)
