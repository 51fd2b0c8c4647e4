"""Generated conversations of any size. Their words are drawn, as often as they occur, from Python's own manual."""

import json
import random
import re
from pydoc_data.topics import topics

_WORDS = re.findall(r"[a-z]+", " ".join(topics.values()))


def prose(chance, words):
    sentences = [" ".join(chance.choices(_WORDS, k=11)).capitalize() for _ in range(max(words // 12, 1))]
    return " ".join(
        f"{sentence} {chance.randrange(999)}." if chance.random() < 0.2 else f"{sentence}." for sentence in sentences
    )


def chat(seed, messages, words):
    """Ends with the user's message if `messages` is odd. A longer one of the same seed extends a shorter."""
    chance = random.Random(seed)
    return [{"role": ("user", "assistant")[n % 2], "content": prose(chance, words)} for n in range(messages)]


def documents(seed, words):
    chance = random.Random(seed)
    pasted = "\n\n".join(f"## Part {n}\n{prose(chance, 150)}" for n in range(words // 150))
    return [{"role": "user", "content": f"{pasted}\n\nWhich generator closes the traceback?"}]


def tool_step(content):
    call = {"id": "c", "type": "function", "function": {"name": "query", "arguments": "{}"}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": content}]


def tool_result(seed, size):
    chance = random.Random(seed)
    rows = [{"id": n, "price": chance.randrange(10**5) / 100, "note": prose(chance, 12)} for n in range(size // 110)]
    return [{"role": "user", "content": "List the orders."}, *tool_step(json.dumps(rows))]


def next_turn(messages, seed=0):
    return [*messages, *chat(seed + 10**6, 3, 24)[1:]]
