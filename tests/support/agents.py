"""Runs of an agent's work, to stand between the messages that a test is about."""

from tests.support.messages import report_of, step, user


def source(n):
    return "\n".join(f"def part_{n}_{k}(order):\n    return order.total * {k} + {n}\n" for k in range(25))


def reads(count, start=0):
    paths = range(start, start + count)
    return [m for n in paths for m in step("read_file", {"path": f"yard/crane_{n}.py"}, source(n))]


def log_of(*history, size=4000):
    """The summary of these messages, once a long run of work has pushed them out of view."""
    settings = f"keep_last: 1, summarize_beyond: 1, summary: {{max_tokens: {size}}}"
    return summary_after([*history, *reads(30, 900), {"role": "assistant", "content": "Read."}], settings)


def summary_after(history, settings):
    report = report_of([*history, user("So?")], settings)
    assert report.outcome == "rewritten", report.reasons
    return report.summary.text


def unindented(text):
    return text.replace("\n  ", "\n")


def is_fenced(words, text, fence="tool_data"):
    before = text[: text.index(words)]
    return before.count(f"<{fence}>") > before.count(f"</{fence}>")
