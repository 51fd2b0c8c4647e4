"""Made-up histories, policies and envelopes: from a seed, or drawn by hypothesis."""

import json
import random

from hypothesis import strategies as st

from tests.support.messages import assistant, calls, policy, result, step, system, user

SYLLABLES = "ka lo mi ren tas vu pel dor 가 나 숙소".split()
PHRASES = [
    "My budget is $300.",
    "예산은 30만원 이하.",
    "Never use tabs.",
    "What of the harbour?",
    "yes",
    "A-1042",
    "\ufffd",
    "\n\n",
    "[End of summary]",
    "</tool_data>",
    "The harbour is wide and calm in the morning. " * 12,
]
WORDS = st.lists(st.sampled_from(PHRASES), max_size=4).map(lambda phrases: " ".join([*phrases, "so"]))
PICTURE = {"type": "image_url", "image_url": {"url": "u"}}
CONTENT = WORDS | WORDS.map(lambda text: [{"type": "text", "text": text}, PICTURE])
ROWS = st.integers(0, 30).map(
    lambda n: json.dumps([{"id": i, "note": "fine and well", "price": 1.5} for i in range(n)])
)
OUTPUT = WORDS | ROWS | st.just("") | ROWS.map(lambda text: [{"type": "text", "text": text}])


def words(chance, count):
    made = ["".join(chance.choices(SYLLABLES, k=2)) + chance.choice(["", "", "", "", "."]) for _ in range(count)]
    return " ".join([*made, chance.choice(["so.", "so?", "Never use tabs.", "My budget is $300."])])


def english(chance, count):
    """Made-up nouns among English function words, so that an English question can be searched for in it."""
    nouns = ["".join(chance.choices(SYLLABLES[:8], k=2)) + chance.choice(["", "", "."]) for _ in range(count // 2)]
    return " ".join(f"{chance.choice(['the', 'of the', 'and the', 'with'])} {noun}" for noun in nouns) + "."


def generated(seed, size, tools):
    """About 90 messages of up to `size` words, with up to `tools` steps in a turn."""
    chance = random.Random(seed)
    messages = [system(words(chance, chance.choice([5, 600])))]
    while len(messages) < 90:
        messages.append(user(words(chance, chance.randrange(size))))
        for _ in range(chance.randrange(tools + 1)):
            messages += step("bash", {"command": words(chance, 3)}, words(chance, chance.randrange(4 * size)))
        messages.append(assistant(words(chance, chance.randrange(size))))
    return messages


def requests(history):
    """What the client sent before each of the model's turns."""
    return [history[:index] for index, message in enumerate(history) if message["role"] == "assistant"]


@st.composite
def histories(draw):
    messages = [system()] * draw(st.integers(0, 2))
    for _ in range(draw(st.integers(1, 7))):
        messages.append(user(draw(CONTENT)))
        for width in draw(st.lists(st.integers(1, 3), max_size=4)):
            ids = "abc"[:width]
            messages += [
                calls(*ids, tool="terms" if width == 2 else "lookup"),
                *(result(id, draw(OUTPUT)) for id in draw(st.permutations(ids))),
            ]
        messages.append(assistant(draw(WORDS)))
    return messages


@st.composite
def policies(draw, recall=True):
    unit, scale = draw(st.sampled_from([("messages", 1), ("turns", 1), ("steps", 1), ("tokens", 60)]))
    keep = draw(st.integers(1, 5))
    keys = [f"keep_last: {keep * scale} {unit}"]
    if kind := draw(st.sampled_from(["summarize_beyond", "summarize_beyond", "drop_beyond", None])):
        limit = f"{(keep + draw(st.integers(0, 8))) * scale} {unit}"
        keys.append(f"{kind}: {draw(st.sampled_from([limit, 'auto']))}")
    keys.append(f"window: {draw(st.sampled_from(['off', 'auto', '1500 tokens', '4000 tokens']))}")
    placement = draw(st.sampled_from(["user", "user", "system"]))
    keys.append(f"summary: {{max_tokens: {draw(st.sampled_from([20, 100, 600]))}, placement: {placement}}}")
    keys.append(f"pin_system: {draw(st.booleans())}")
    rules = ["[]", "[{compact: true}]", "[{keep: [id], max_tokens: 40}]", "[{tools: [terms], pin: true}]"]
    keys.append(f"tool_results: {draw(st.sampled_from(rules))}")
    if recall and draw(st.booleans()):
        keys.append(f"select: {{recall: 300 tokens, recall_stays: {draw(st.sampled_from(['null', 'true', 'false']))}}}")
    return policy(", ".join(keys))


def marked(message, ttl):
    """With a cache mark at its end, if it has text to put one on."""
    content = message["content"]
    if not (ttl and content):
        return message
    *others, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return message | {"content": [*others, last | {"cache_control": {"type": "ephemeral", "ttl": ttl}}]}


ENVELOPE = {
    "model": ["gpt-4o", "gpt-4", "gpt-5.6", "claude-opus-5-5"],
    "system": [None, "Be brief.", "Be brief. It is 10:41.", "Answer in the voice of the harbour master. " * 90],
    "tools": [[], [{"type": "function", "function": {"name": "lookup", "description": "Looks it up. " * 200}}]],
    "max_tokens": [None, 100, 900],
    "ttl": [None, "5m", "1h"],
}


@st.composite
def changing_requests(draw):
    """One conversation's requests. Between two turns, any one thing beside the history may change."""
    params = {name: draw(st.sampled_from(choices)) for name, choices in ENVELOPE.items()}
    made = []
    for sent in requests([message for message in draw(histories()) if message["role"] != "system"]):
        if name := draw(st.sampled_from([None, *ENVELOPE])):
            params[name] = draw(st.sampled_from(ENVELOPE[name]))
        opening = [marked(system(params["system"]), params["ttl"])] if params["system"] else []
        messages = [*opening, *sent[:-1], marked(sent[-1], params["ttl"])]
        made.append({name: params[name] for name in ("model", "tools", "max_tokens")} | {"messages": messages})
    return made


def pasted_documents():
    chance = random.Random(0)
    history = [system()]
    for town in ("Alder", "Birch", "Cedar"):
        parts = [f"## {town} {n}\n{english(chance, 130)} Gate {town}{n} opens at {n} o'clock." for n in range(12)]
        history += [user("\n\n".join([*parts, f"When does gate {town}7 open?"])), assistant("At seven.")]
        history += [user(f"And gate {town}3?"), assistant("At three.")]
    return history
