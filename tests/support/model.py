"""A model that answers from its prompt, in the three APIs, and conversations whose answer needs an early fact."""

import json
import random
import re

from aiohttp import web

from tests.support.messages import assistant, user
from trimline.formats.answers import Usage
from trimline.pricing.models import model_named


def conversation(number, turns=3, said="Hello, my locker is L-{}."):
    """Every request after the first asks for the locker."""
    messages = [user(said.format(1000 + number)), assistant("Noted. " + "That is a fine place. " * 80)]
    for turn in range(turns):
        messages += [user(f"Which locker, on day {turn}?"), assistant("I have looked it up. " * 30)]
    return messages


def record(messages, api="chat", **fields):
    history = {"input": messages} if api == "responses" else {"messages": messages}
    return {"api": api, "model": "claude-haiku-4-5" if api == "messages" else "gpt-4o-mini", **history, **fields}


class Model:
    """It names the locker if its prompt does. With `noise`, it sometimes names another."""

    def __init__(self, noise=0):
        self.noise, self.dollars, self._chance = noise, 0, random.Random(0)

    def says(self, prompt):
        """A text, or a call's name and arguments."""
        if self._chance.random() < self.noise:
            return f"It is L-{self._chance.randrange(3)}."
        if locker := re.search(r"L-\d{4}", prompt):
            return self._chance.choice(["It is {}.", "Your locker is **{}**, as you said."]).format(locker[0])
        return "I don't know. Could you tell me again?"

    async def __call__(self, request, body):
        said, prompt = self.says(body.decode()), len(body) // 3
        self.dollars += model_named(json.loads(body)["model"]).rates.of_call(Usage(prompt, 0, 20))
        write = {"completions": in_chat, "messages": in_messages, "responses": in_responses}[
            request.path.split("/")[-1]
        ]
        usage = {"prompt_tokens": prompt, "completion_tokens": 20, "input_tokens": prompt, "output_tokens": 20}
        return web.json_response(write(said) | {"usage": usage})


def in_chat(said):
    if isinstance(said, str):
        return {"choices": [{"message": assistant(said), "finish_reason": "stop"}]}
    call = {"id": "c", "type": "function", "function": {"name": said[0], "arguments": json.dumps(said[1])}}
    return {"choices": [{"message": assistant(None, tool_calls=[call]), "finish_reason": "tool_calls"}]}


def in_messages(said):
    if isinstance(said, str):
        return {"content": [{"type": "text", "text": said}], "stop_reason": "end_turn"}
    return {"content": [{"type": "tool_use", "id": "c", "name": said[0], "input": said[1]}], "stop_reason": "tool_use"}


def in_responses(said):
    if isinstance(said, str):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": said}]}
    else:
        item = {"type": "function_call", "call_id": "c", "name": said[0], "arguments": json.dumps(said[1])}
    return {"output": [{"type": "reasoning", "id": "rs_1", "summary": []}, item], "status": "completed"}
