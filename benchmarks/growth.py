"""How the engine's time and memory grow with ten times the input, cold and on the next turn. No HTTP."""

import gc
import statistics
import time
import tracemalloc

from benchmarks import conversations, harness
from trimline.config.load import load_config, parse_config, policy_document
from trimline.engine import Engine
from trimline.text.vocabularies import load_tokenizers

TOKENIZERS = load_tokenizers()
PRESETS = load_config(None).policies
SHAPES = {
    "1M tokens": lambda scale: conversations.chat(1, 250 * scale + 1, 360),
    "5,000 messages": lambda scale: conversations.chat(2, 500 * scale + 1, 72),
    "10 MB tool result": lambda scale: conversations.tool_result(3, 10**6 * scale),
    "1M tokens pasted": lambda scale: conversations.documents(4, 88_000 * scale),
}
SLOW_TEXT = [" ", "7", "[", "{", "<", "a", "가", "\n", ".", "\\", "1,", "a/", "<doc>", "# a\n", "$1 ", '{"a":', "no. "]
EVERY_STEP = {
    "keep_last": 1,
    "summarize_beyond": 1,
    "tool_results": [{"drop": ["a"], "compact": True, "max_tokens": 100_000}],
    "select": {"recall": 500, "keep_documents": "15%"},
}


def run(history, policy):
    """Yields after the cold request, and after the next turn."""
    engine = Engine(TOKENIZERS)
    bodies = [harness.body_of(history), harness.body_of(conversations.next_turn(history))]
    yield
    for body in bodies:
        report = engine.rewrite(body, policy).report
        if report.outcome == "fallback":
            raise SystemExit(f"Fell back: {report.reasons}")
        yield


def seconds(history, policy, tries):
    """Medians. The best of several would favour the small size, which fits into a quiet moment of the machine."""
    gc.collect()
    marks = [[time.perf_counter() for _ in run(history, policy)] for _ in range(tries)]
    return [statistics.median(each[n + 1] - each[n] for each in marks) for n in range(2)]


def peak_bytes(history, policy):
    peaks = []
    for _ in run(history, policy):
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        tracemalloc.start()
    tracemalloc.stop()
    return peaks[1:]


def main():
    gc.freeze()
    gc.set_threshold(10_000, 3, 30)  # as the server does
    ratios = []
    print(f"{'':28}  cold, 1x and 10x   next turn, 1x and 10x   time ratios  memory ratios")
    for shape, make in SHAPES.items():
        small, large = make(1), make(10)
        for name, policy in PRESETS.items():
            times = seconds(small, policy, 15), seconds(large, policy, 3)
            peaks = peak_bytes(small, policy), peak_bytes(large, policy)
            found = [ten / one for pair in (times, peaks) for one, ten in zip(*pair, strict=True)]
            ratios += found
            cells = [f"{times[size][turn] * 1000:8.1f}" for turn in range(2) for size in range(2)]
            print(f"{shape:19} {name:8} {' '.join(cells)} ms   ", " ".join(f"{ratio:6.1f}" for ratio in found))
    cold, warm = seconds(SHAPES["1M tokens"](1), PRESETS["chat"], 5)

    every_step = parse_config(policy_document("all", EVERY_STEP), "").policy_of(None)
    slow = {}
    for piece in SLOW_TEXT:
        times = []
        for size in (10**5, 10**6):
            text = piece * (size // len(piece)) + "x"
            said = [{"role": "user", "content": f"{text}\n\nWhy?"}, *conversations.tool_step(text)]
            times.append(sum(seconds([*said, {"role": "assistant", "content": text}, *said[:1]], every_step, 1)))
        slow[piece] = times[1] / times[0]
        print(f"a million characters of {piece!r:9} {times[1]:5.2f} s, {slow[piece]:.1f} times a tenth of them")
    return {
        f"ten times the history costs at most {max(ratios):.1f} times as much (12)": max(ratios) <= 12,
        f"the next turn of 100,000 tokens costs {warm / cold:.3f} of the first (under 0.2)": warm < cold / 5,
        f"slow text grows at most {max(slow.values()):.1f} times (quadratic is 100)": max(slow.values()) < 20,
    }


if __name__ == "__main__":
    harness.conclude(main())
