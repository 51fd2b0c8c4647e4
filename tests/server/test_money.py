"""The dollars against the truth: the same traffic sent direct to a provider that keeps a cache."""

import json

import pytest

from tests.support import claude
from tests.support.generated import generated
from tests.support.messages import body_of, new_engine, policy, request_ends, system
from tests.support.meter import MODELS, Meter
from trimline.pricing.models import model_named
from trimline.replay.examples import coding_agent
from trimline.server.watch.money import money_of
from trimline.wire import dialects
from trimline.wire.dialects.answers import Usage

AGENT, CHAT = coding_agent(steps=90), generated(3, 250, 0)


class Provider:
    """Its tokens are not ours, and its cache is emptied every `lifetime` requests."""

    def __init__(self, model, lifetime):
        self.model, self.lifetime, self.requests, self.dollars = model, lifetime, 0, 0

    def answer(self, messages):
        if self.requests % self.lifetime == 0:
            self.meter = Meter(*MODELS[self.model])
        self.requests, before = self.requests + 1, self.meter.bill
        total, cached = self.meter.add(messages)
        self.dollars += 1.2 * (self.meter.bill - before) * model_named(self.model).rates.plain
        written = total - cached if self.meter.write > 1 and total >= 1024 else 0
        return Usage(round(1.2 * total), round(1.2 * cached), 5, round(1.2 * written))


def run(history, settings, model, mode, lifetime=1000, stated=True):
    engine, direct, proxied, enforced = new_engine(), *(Provider(model, lifetime) for _ in range(3))
    money = []
    for end in (end for end, message in enumerate(history) if message["role"] == "assistant"):
        request = body_of(history[:end], model=model)
        direct.answer(history[:end])
        enforced.answer(json.loads(engine.rewrite(request, policy(settings)).body)["messages"])
        body, report = engine.rewrite(request, policy(settings), mode)
        usage = proxied.answer(json.loads(body)["messages"])
        money.append(money_of(report, usage if stated else None, [], ()))
    return money, direct.dollars, proxied.dollars, enforced.dollars


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
@pytest.mark.parametrize(
    ("history", "settings", "model", "lifetime", "gains"),
    [
        (AGENT, "agent", "gpt-5.6", 1000, True),
        (AGENT, "agent", "gpt-4o", 4, True),
        (AGENT, "keep_last: 40", "gpt-5", 1000, False),
        (CHAT, "tight", "gpt-5.6", 1000, False),
    ],
    ids=["gains", "a cache that expires", "a sliding window", "passing recall"],
)
def test_the_saving_is_within_a_twentieth_of_the_untrimmed_bill(history, settings, model, lifetime, gains, mode):
    money, direct, paid, enforced = run(history, settings, model, mode, lifetime)
    claimed = sum(each.saved_usd if mode == "enforce" else each.would_save_usd for each in money)
    assert claimed == pytest.approx(direct - enforced, abs=direct / 20) and (claimed > 0) == gains
    assert sum(each.prompt_usd for each in money) == pytest.approx(paid, rel=0.01)
    assert not any(each.would_save_usd if mode == "enforce" else each.saved_usd for each in money)


@pytest.mark.parametrize("own_mark", [{}, claude.mark()], ids=["no marks", "a marked system prompt"])
@pytest.mark.parametrize(("preset", "pause"), [("lossless", 0), ("lossless", 80), ("agent", 0)])
def test_what_our_marks_save_is_counted_in_both_modes(preset, pause, own_mark):
    history = [system([claude.text(claude.prose("the rules", 2000), **own_mark)]), *AGENT[1:110]]
    enforced, shadow = (claude.Worker(preset, dialects.CHAT, mode) for mode in ("enforce", "shadow"))
    saved = would_save = now = 0
    for turn, end in enumerate(request_ends(history)):
        now += pause * (turn % 5)
        for worker in (enforced, shadow):
            worker.send(history[:end], now)
            worker.report.forget_messages()
        saved += money_of(enforced.report, enforced.usage, [], ()).saved_usd
        would_save += money_of(shadow.report, shadow.usage, [], ()).would_save_usd
    dollars = model_named(claude.MODEL).rates.plain
    direct, paid = enforced.direct.bill * dollars, enforced.behind.bill * dollars
    truth = pytest.approx(direct - paid, abs=direct / 20)
    assert saved == truth and would_save == truth and enforced.bill < 0.7


@pytest.mark.parametrize(("shared", "is_cold"), [(1050, False), (3000, True)])
def test_a_miss_shows_a_cold_cache_only_if_the_prefix_was_surely_long_enough(shared, is_cold):
    report = new_engine().rewrite(body_of(AGENT[:-1], model="gpt-5.6"), policy("agent")).report
    report.tokens_before, report.tokens_after = 20_000, 4000
    report.reuse = report.reuse._replace(untrimmed=19_000, trimmed=shared)
    assert (money_of(report, Usage(4000, 0, 5, 4000), [], ()).saved_usd > 0) == is_cold


def test_what_is_estimated_or_unpriced_says_so_and_a_summary_call_is_taken_off():
    assert all(
        each.estimated and each.prompt_usd for each in run(AGENT[:9], "agent", "gpt-5", "enforce", stated=False)[0]
    )
    report = new_engine().rewrite(body_of(AGENT[:8], model="ours"), policy("agent")).report
    money = money_of(report, Usage(100, 0, 1), [("gpt-4o", Usage(10**6, 0, 10**5))], ())
    assert (money.unpriced, money.prompt_usd, money.saved_usd) == (True, 0, pytest.approx(-3.5))
