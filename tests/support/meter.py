"""A provider's prompt cache and bill, written apart from the product's own cost model."""

import functools

from tests.support.messages import text_of
from trimline.text.tokens import ESTIMATE

count = functools.lru_cache(maxsize=4096)(ESTIMATE.count)  # each request repeats the one before
MARKS = {"cache_control", "prompt_cache_breakpoint"}
MODELS = {  # each with its kind of cache, and the prices of a read and a write
    "gpt-5.6": ("marks", 0.1, 1.25),
    "a-model-of-our-own": ("marks", 0.1, 1.25),
    "gpt-5": ("prefix", 0.1, 1),
    "gpt-4o": ("prefix", 0.5, 1),
    "gpt-4": ("none", 1, 1),
}


def pieces(messages):
    """What the model reads, in order: each piece with its tokens, and whether a cache mark follows it.

    A cache that works by marks looks only at those and at the ends of messages, as gpt-5.6 does.
    """
    for message in messages:
        yield message["role"], 4, False, False
        content = message.get("content") or ""
        parts = [{"text": content}] if isinstance(content, str) else content
        for part in parts:
            if part.get("text"):
                marked = bool(MARKS & part.keys())
                yield part["text"], count(part["text"]), marked, marked or part is parts[-1]
        for call in message.get("tool_calls", ()):
            yield str(call), 3 + sum(map(count, call["function"].values())), False, True


def as_read(messages):
    """The same however a message is divided into parts, and wherever the cache marks stand."""
    return [(m["role"], "".join(text_of(m).split()), m.get("tool_calls")) for m in messages]


class Meter:
    def __init__(self, cache, read=0.1, write=1.25, lifetime=300):
        self.cache, self.read, self.write, self.lifetime = cache, read, write, lifetime
        self.bill, self._held = 0, {}  # when each prefix expires

    def add(self, messages, now=0):
        """Returns the request's tokens: all, and read from the cache."""
        name, total, cached, written = 0, 3, 0, []
        for text, tokens, marked, is_looked_at in pieces(messages):
            lines = text.splitlines(keepends=True) if self.cache == "prefix" else [text]
            for line in lines:
                name, total = hash((name, line)), total + tokens * len(line) / len(text)
                cached = (
                    total if self._held.get(name, -1) >= now and (is_looked_at or self.cache == "prefix") else cached
                )
                written += [name] if (marked or self.cache == "prefix") and total >= 1024 else []
        if self.cache == "none" or total < 1024:
            self.bill += total
            return total, 0
        kept = [*(written if self.cache == "prefix" else written[-3:]), name]
        self._held.update(dict.fromkeys(kept, now + self.lifetime))
        self.bill += self.read * cached + self.write * (total - cached)
        return total, cached
