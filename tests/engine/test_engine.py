import threading

import pytest

from tests.support.messages import assistant, body_of, chatter, new_engine, policy, user
from trimline.byte_cache import ByteCache
from trimline.conversation import cache as conversations
from trimline.engine import Engine, RewriteRequest, executors, pipeline
from trimline.text.tokens import ESTIMATE, TokenCounter, Tokenizers

BODY = body_of([*chatter(9), user("So?")])


async def test_a_rewriter_that_raises_forwards_the_original_and_quotes_nothing(monkeypatch):
    def explode(*arguments):
        raise KeyError("the prompt")

    monkeypatch.setattr(pipeline, "render", explode)
    body, report = await new_engine().serve(RewriteRequest(BODY, policy("keep_last: 1"), deadline=5))
    assert (body, report.outcome, report.reasons) == (BODY, "fallback", ["error:KeyError"])


def test_a_rewrite_that_breaks_a_rule_forwards_the_original(monkeypatch):
    def keep_the_wrong_ones(view, context):
        view.kept = {index: view.history[index].original for index in (17, 18)}

    monkeypatch.setattr(pipeline, "RENDER", (keep_the_wrong_ones,))
    body, report = new_engine().rewrite(BODY, policy("keep_last: 1"))
    assert (body, report.outcome, report.reasons) == (BODY, "fallback", ["check_failed:first_message_not_user"])


@pytest.mark.parametrize("crowded", [False, True])
async def test_past_the_deadline_the_original_goes_and_the_work_serves_the_next_turn(crowded, monkeypatch):
    release, counted = threading.Event(), []

    def slow(text):
        if text.startswith("slow"):
            counted.append(text)
            release.wait(20)
        return ESTIMATE.count(text)

    engine = Engine(Tokenizers({"o200k_base": TokenCounter("slow", slow)}), 2**22)
    monkeypatch.setattr(conversations, "_ADMITTED_SHARE", 0)
    for neighbour in range(200 * crowded):
        engine.cache.put(neighbour, "in use", 2**15)
    numbers = [user(" ".join(map(str, range(start, start + 20_000)))) for start in (0, 20_000)]
    history = [numbers[0], assistant("slow"), numbers[1], assistant("Ok."), user("So?")]
    body, report = await engine.serve(RewriteRequest(body_of(history), policy("keep_last: 1"), deadline=0.05))
    assert (body, report.outcome, report.reasons) == (body_of(history), "fallback", ["deadline"])

    release.set()
    # A request of the same size waits for the same thread, so the first is done once this one is.
    other = [user(" ".join(map(str, range(40_000, 0, -1))))]
    await engine.serve(RewriteRequest(body_of(other), policy("keep_last: 1"), deadline=60))
    report = engine.rewrite(body_of([*history, *chatter(2)[1:3]]), policy("keep_last: 1")).report
    assert (report.outcome, report.warm, len(counted)) == ("rewritten", True, 1)


@pytest.mark.parametrize("oddity", [rb'"\ud83d"', b"1e400", b"1.10", b'{"a":1,"a":2}', b"9" * 5000])
def test_what_strict_parsers_refuse_or_respell_is_rewritten_and_survives(oddity):
    message = b'{"role":"user","content":"x\\ud83d","extra":%b}' % oddity
    sent = BODY.replace(b'{"role": "user", "content": "So?"}]', message + b'], "other" : ' + oddity)
    body, report = new_engine().rewrite(sent, policy("keep_last: 1, summarize_beyond: 1"))
    assert report.outcome == "rewritten"
    assert body.endswith(b'x\\ud83d","extra":%b}], "other" : %b}' % (oddity, oddity))


def test_the_cache_stays_within_its_bytes_and_drops_the_least_recently_used():
    cache = ByteCache(50_000)
    for number in range(100):
        cache.put(number, "value", 1000)
        assert cache.get(0) == "value" and cache.size <= 50_000
    assert (cache.get(1), cache.get(99)) == (None, "value")


async def test_a_request_waits_one_deadline_for_a_busy_thread_and_runs_on_if_it_cannot_fit(monkeypatch):
    release, counted = threading.Event(), []

    def slow(text):
        counted.append(text[:6])
        release.wait(60 if text.startswith("slow") else 0)
        return ESTIMATE.count(text)

    async def served(name, settings, mode="enforce", deadline=0.05):
        history = [user(f"{name} " + " ".join(map(str, range(30_000)))), assistant("Ok."), user(f"So, {name}?")]
        return (await engine.serve(RewriteRequest(body_of(history), policy(settings), mode, deadline=deadline))).report

    engine = Engine(Tokenizers({"o200k_base": TokenCounter("slow", lambda text: slow(text) if len(text) > 99 else 1)}))
    monkeypatch.setattr(executors, "MAX_INLINE_WORK", 0)
    assert (await served("slow", "keep_last: 1")).reasons == ["deadline"]
    fits = await served("fitted", "keep_last: 1")
    in_shadow = await served("shadow", "window: 5000", "shadow")
    too_long = await served("longer", "window: 5000")
    assert [each.reasons for each in (fits, in_shadow, too_long)] == [["deadline"]] * 2 + [["deadline", "over_window"]]

    release.set()
    await served("behind", "keep_last: 1", deadline=60)
    assert {"fitted", "shadow", "longer"}.intersection(counted) == {"longer"}
