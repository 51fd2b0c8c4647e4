"""What a moving cache mark and changing metadata cost the engine, beside plain requests."""

import json
import statistics
import time

from trimline.config.load import load_config
from trimline.engine import Engine
from trimline.replay.examples import coding_agent
from trimline.text.vocabularies import load_tokenizers


def plain(messages):
    return {"model": "gpt-5", "messages": messages}


def restless(messages):
    part = {"type": "text", "text": messages[-1]["content"], "cache_control": {"type": "ephemeral"}}
    return {"metadata": {"turn": len(messages)}, **plain([*messages[:-1], messages[-1] | {"content": [part]}])}


def main():
    policy, tokenizers = load_config(None).policies["agent"], load_tokenizers()
    seconds = {plain: [], restless: []}
    for seed in range(10):
        history, engines = coding_agent(seed, steps=100), {client: Engine(tokenizers) for client in seconds}
        for end in range(2, len(history), 2):
            for client in list(seconds)[:: 1 if seed % 2 else -1]:
                body = json.dumps(client(history[:end])).encode()
                started = time.perf_counter()
                engines[client].rewrite(body, policy)
                seconds[client].append(time.perf_counter() - started)
    for measure in (statistics.median, statistics.mean):
        usual, moving = (measure(each) * 1000 for each in seconds.values())
        print(f"{measure.__name__}: plain {usual:.3f} ms, moving mark {moving:.3f} ms, ratio {moving / usual:.2f}")


if __name__ == "__main__":
    main()
