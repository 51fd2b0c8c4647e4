"""The prompt caches that work by breakpoints, written apart from the product's own model, and a worker in front."""

import itertools
import json

from tests.support.messages import new_engine, policy
from trimline.engine import Destination
from trimline.formats import MESSAGES
from trimline.formats.answers import Usage
from trimline.prompt_cache.tracker import PrefixTracker
from trimline.text.tokens import ESTIMATE

MODEL = "claude-sonnet-4-5"
LIVES = {"5m": (300, 1.25), "1h": (3600, 2)}


def mark(ttl="5m"):
    return {"cache_control": {"type": "ephemeral", "ttl": ttl}}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def prose(topic, tokens):
    return " ".join(f"Note {n} on {topic} says little." for n in range(tokens // 9))


def blocks_of(body):
    """In the prompt's order, for Messages and for chat completions. A mark around a block counts as its own."""
    blocks = [dict(tool) for tool in body.get("tools", ())]
    for message in [{"content": body.get("system")}, *body["messages"]]:
        content = message.get("content") or []
        blocks += [text(content)] if isinstance(content, str) else map(dict, content)
        blocks += map(dict, message.get("tool_calls", ()))
        if "cache_control" in message:
            blocks[-1]["cache_control"] = message["cache_control"]
    return blocks


def lifetimes(body):
    marked = [each for each in [*blocks_of(body), body] if "cache_control" in each]
    return [each["cache_control"].get("ttl", "5m") for each in marked]


class Claude:
    def __init__(self):
        self.bill, self._entries = 0, {}

    def answer(self, body, now=0):
        lives, blocks = lifetimes(body), blocks_of(body)
        assert len(lives) <= 4 and lives == sorted(lives), lives
        assert '"cache_control"' not in json.dumps([block.get("content") for block in blocks])
        if "cache_control" in body:
            blocks[-1]["cache_control"] = body["cache_control"]
        name, total, stops, marks = body["model"], 0, [], []
        for place, block in enumerate(blocks):
            setting = block.pop("cache_control", None)
            words = block.get("text") or json.dumps(block, sort_keys=True)
            name, total = hash((name, words)), total + ESTIMATE.count(words) + 4
            stops.append((name, total))
            if setting and total >= 1024:
                marks.append((place, *LIVES[setting.get("ttl", "5m")]))

        near = [stop for place, _, _ in marks for stop in stops[max(place - 19, 0) : place + 1]]
        paid = cached = max([tokens for name, tokens in near if self._entries.get(name, -1) >= now], default=0)
        self.bill += 0.1 * cached
        for place, life, write in marks:
            name, tokens = stops[place]
            self._entries[name] = now + life
            self.bill += write * max(tokens - paid, 0)
            paid = max(paid, tokens)
        self.bill += total - paid
        return Usage(total, cached, 1, paid - cached)


class Gpt:
    """The cache of gpt-5.6, for Chat Completions. It writes a request's end unless the mode is explicit."""

    def __init__(self):
        self.bill, self._entries = 0, set()

    def answer(self, body, now=0):
        name, total, marks, ends = (
            hash(json.dumps(body.get("tools"))),
            ESTIMATE.count(json.dumps(body.get("tools"))),
            [],
            [],
        )
        for message in body["messages"]:
            for block in blocks_of({"messages": [message]}):
                is_marked = block.pop("prompt_cache_breakpoint", None) and message["role"] != "assistant"
                words = block.get("text") or json.dumps(block)
                name, total = hash((name, words)), total + ESTIMATE.count(words) + 4
                marks += [(name, total)] if is_marked else []
            ends += [(name, total)] if message["role"] != "assistant" else []
        is_explicit = body.get("prompt_cache_options", {}).get("mode") == "explicit"
        looked_up, written = (marks, marks) if is_explicit else (marks + ends[-21:], [*marks, (name, total)])
        cached = max([tokens for name, tokens in looked_up if name in self._entries], default=0)
        written = [(name, tokens) for name, tokens in written[-4:] if tokens >= 1024]
        self._entries.update(name for name, _ in written)
        paid = max([cached, *(tokens for _, tokens in written)])
        self.bill += 0.1 * cached + 1.25 * (paid - cached) + total - paid
        return Usage(total, cached, 1, paid - cached)


class Worker:
    """Sends each request through a policy, and also straight to a provider of its own. Replicas take turns."""

    def __init__(self, settings="lossless", api_format=MESSAGES, mode="enforce", model=MODEL, replicas=1):
        self.engine, self.policy, self.api_format, self.mode = new_engine(), policy(settings), api_format, mode
        provider = Gpt if model.startswith("gpt") else Claude
        self.model, self.direct, self.behind, self.reports_usage = model, provider(), provider(), True
        self._trackers = itertools.cycle([PrefixTracker() for _ in range(replicas)])

    def send(self, messages, now=0, **fields):
        """The body that was forwarded."""
        sent, seen = {"model": self.model, "messages": messages, **fields}, next(self._trackers).at(now)
        data = json.dumps(sent).encode()
        body, self.report = self.engine.rewrite(
            data, self.policy, self.mode, self.api_format, Destination(seen), is_real_traffic=True
        )
        assert self.report.outcome != "fallback", self.report.reasons
        self.direct.answer(sent, now)
        self.usage = self.behind.answer(json.loads(body), now)
        self.report.plan.remember(seen)
        seen.payoffs.judge(self.report.plan.forecast.bets, self.usage if self.reports_usage else None)
        return json.loads(body)

    @property
    def bill(self):
        return self.behind.bill / self.direct.bill
