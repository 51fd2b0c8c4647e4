"""The dollars against the truth: the same traffic sent direct to a provider that keeps a cache."""

import pytest

from tests.support import claude
from tests.support.billing import START, Billing, document, questions, turns_of
from tests.support.generated import generated
from tests.support.messages import body_of, chatter, new_engine, policy, request_ends, system, user
from trimline import formats
from trimline.formats.answers import Usage
from trimline.ledger.cost import cost_of, cost_of_summaries
from trimline.ledger.versions import CacheHistory
from trimline.pricing.models import model_named
from trimline.prompt_cache.baseline import AS_DOCUMENTED as DOCUMENTED_STATE
from trimline.prompt_cache.baseline import Baseline
from trimline.prompt_cache.cache import Candidate, Lookup
from trimline.replay.examples import coding_agent

AGENT, CHAT = coding_agent(steps=70), [system(), *generated(3, 250, 0)[1:]]
MARKED_CUT = "keep_last: 3 turns, summarize_beyond: 5 turns, summary: {max_tokens: 8000}"
HOURS = 3 * 3600


def with_a_clock(requests):
    rules = claude.prose("the rules", 2000)
    return [(now, [system(f"It is {now}. {rules}"), *messages[1:]]) for now, messages in requests]


# The traffic, the policy, the model, how the provider differs from its documents, and whether the policy gains.
CASES = {
    "an agent": (turns_of(AGENT), "agent", "gpt-5.6", {}, True),
    "a cache that is lost early": (turns_of(AGENT), "agent", "gpt-4o", {"loses_every": 4}, True),
    "a cache that outlives its lifetime": (
        turns_of(AGENT, lambda n: HOURS),
        "agent",
        "gpt-5",
        {"lifetime": 10**6},
        True,
    ),
    "a sliding window": (turns_of(AGENT), "keep_last: 40", "gpt-5", {}, False),
    "passing recall": (turns_of(CHAT), "tight", "gpt-5.6", {}, False),
    "users who come back after hours": (turns_of(CHAT, lambda n: 20 if n % 3 else HOURS), "tight", "gpt-5", {}, True),
    "a clock in the system prompt": (with_a_clock(turns_of(CHAT)), "tight", "gpt-5", {}, True),
    "questions on one document": (questions(60), "rag", "gpt-5", {}, False),
    "the same, hours apart": (questions(10, pause=HOURS), "rag", "gpt-5", {}, True),
    "a few documents in turn": (questions(90, lambda n: document(n % 3)), "rag", "gpt-5", {}, False),
    "a new document each time": (questions(10, document), "rag", "gpt-5", {}, True),
    "an upstream that ignores our mark": (turns_of(CHAT), MARKED_CUT, "gpt-5.6", {"ignores_marks": True}, False),
}
CASES = {name: (list(traffic), *rest) for name, (traffic, *rest) in CASES.items()}
# Shadow mode must guess how much of one selection the cache would find in the next.
REPEATED_DOCUMENTS = ("questions on one document", "a few documents in turn")
AS_DOCUMENTED = [name for name, case in CASES.items() if not case[3]]


def cost_at_first_sight(report, usage, summary_calls=()):
    history = CacheHistory()
    versions = history.note_answer(0, report, model_named(report.model), START, START)
    return cost_of(versions, usage, history, cost_of_summaries(summary_calls, ()))


def billed(name, **options):
    traffic, settings, model, provider, _ = CASES[name]
    return Billing(settings, model, **provider, **options).send(traffic)


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, mode) for name in CASES for mode in ("enforce", "shadow") if mode == "enforce" or "mark" not in name],
)
def test_on_one_worker_the_saving_is_within_a_twentieth_of_the_untrimmed_bill(name, mode):
    billing, gains = billed(name, mode=mode), CASES[name][-1]
    saving, least, most = billing.claimed
    off = 0.1 if mode == "shadow" and name in REPEATED_DOCUMENTS else 0.05
    assert saving == pytest.approx(billing.truth, abs=off * billing.direct.dollars) and (saving > 0) == gains
    assert most - least < billing.direct.dollars / 5 or name not in AS_DOCUMENTED
    assert bool(billing.shown["warnings"]) != gains
    assert billing.shown["total"]["prompt_usd"] == pytest.approx(billing.behind.dollars, rel=0.01)
    assert not billing.shown["total"]["would_save_usd" if mode == "enforce" else "saved_usd"]


@pytest.mark.parametrize("name", CASES)
def test_on_two_workers_that_share_nothing_the_range_holds_the_truth_and_no_gain_is_a_certain_loss(name):
    billing = billed(name, workers=2)
    _, least, most = billing.claimed
    rounding = billing.direct.dollars / 100  # The bounds do not cover errors in counting tokens.
    assert least - rounding <= billing.truth <= most + rounding
    assert not (billing.truth > 0 and any(each["certain"] for each in billing.shown["warnings"]))


def test_a_cache_that_is_seen_to_outlive_its_lifetime_is_not_taken_for_cold():
    billing = billed("a cache that outlives its lifetime")
    assert billing.claimed[0] == pytest.approx(billing.truth, abs=billing.direct.dollars / 50)


@pytest.mark.parametrize("parts", range(9, 17))
def test_a_short_document_is_found_in_whole_blocks(parts):
    billing = Billing("rag", "gpt-5", scale=1).send(questions(30, lambda number: document(0, parts)))
    saving, least, most = billing.claimed
    assert least <= billing.truth + 1e-8 <= most + 2e-8
    assert saving == pytest.approx(billing.truth, abs=billing.direct.dollars / 10) or least < saving < most


def test_a_pause_that_the_cache_may_have_outlived_gives_a_range():
    for lifetime in (300, 1800):
        billing = Billing("tight", "gpt-5", lifetime=lifetime).send(turns_of(CHAT, lambda n: 900))
        _, least, most = billing.claimed
        assert least * 1.03 <= billing.truth <= most * 1.03 and least < 0 < most and not billing.shown["warnings"]


@pytest.mark.parametrize("name", AS_DOCUMENTED)
def test_with_no_usage_the_cost_is_estimated_by_what_the_worker_saw(name):
    billing = billed(name, states_usage=False)
    total = billing.shown["total"]
    assert 1.2 * total["prompt_usd"] == pytest.approx(billing.behind.dollars, rel=0.1)
    assert (total["estimated"], total["estimated_usd"]) == (total["requests"], total["prompt_usd"])


@pytest.mark.parametrize("own_mark", [{}, claude.mark()], ids=["no marks", "a marked system prompt"])
@pytest.mark.parametrize(
    ("settings", "pause"),
    [("lossless", 0), ("lossless", 80), ("agent", 0), ("keep_last: 8", 0), ("keep_last: 8, summarize_beyond: 32", 80)],
)
def test_shadow_mode_counts_what_our_marks_saved_and_what_trimming_would_add(settings, pause, own_mark):
    history = [system([claude.text(claude.prose("the rules", 2000), **own_mark)]), *AGENT[1:110]]
    enforced, shadow = (claude.Worker(settings, formats.CHAT, mode) for mode in ("enforce", "shadow"))
    tracker, money, now = CacheHistory(), {"enforce": [], "shadow": []}, START
    for turn, end in enumerate(request_ends(history)):
        now += pause * (turn % 5)
        for worker in (enforced, shadow):
            worker.send(history[:end], now)
            versions = tracker.note_answer(worker is shadow, worker.report, model_named(claude.MODEL), now, now)
            money[worker.mode].append(cost_of(versions, worker.usage, tracker))
    dollars = model_named(claude.MODEL).rates.plain
    direct, cached, trimmed = (each.bill * dollars for each in (enforced.direct, shadow.behind, enforced.behind))
    assert sum(each.saved_usd for each in money["enforce"]) == pytest.approx(direct - trimmed, abs=direct / 20)
    assert sum(each.saved_usd for each in money["shadow"]) == pytest.approx(direct - cached, abs=direct / 20)
    assert sum(each.would_save_usd for each in money["shadow"]) == pytest.approx(cached - trimmed, abs=cached / 20)
    by_trimming = sum(each.saved_by_trimming_usd for each in money["enforce"])
    assert by_trimming == pytest.approx(cached - trimmed, abs=cached / 20)
    assert not any(each.saved_by_trimming_usd for each in money["shadow"])
    assert max(enforced.bill, shadow.bill) < 0.7


@pytest.mark.parametrize(("shared", "is_cold"), [(1050, False), (3000, True)])
def test_a_miss_shows_a_cold_cache_only_if_the_prefix_was_surely_long_enough(shared, is_cold):
    pricing = model_named("gpt-5.6").pricing
    sent = Lookup(pricing, 4000, 4000, [Candidate(1, 1, shared, age=0)])
    other = Lookup(pricing, 20_000, 20_000, [Candidate(2, 2, 19_000, age=0)])
    untrimmed = Baseline(sent, Usage(4000, 0, 5, 4000), [DOCUMENTED_STATE]).usage(other, DOCUMENTED_STATE, 0)
    assert untrimmed.cached == (0 if is_cold else 19_000)


def test_a_prompt_is_in_the_cache_only_once_its_answer_has_begun():
    tracker, engine = CacheHistory(), new_engine()
    reports = [engine.rewrite(body_of(messages), policy("rag")).report for _, messages in questions(6)]
    # The first two are sent side by side. So are the two after an hour, by when the cache has expired.
    times = [(1, 2), (1, 4), (3, 5), (4000, 4001), (4000, 4003), (4002, 4004)]
    found = [
        tracker.note_answer(0, each, model_named("gpt-4o"), *when).direct.found()
        for each, when in zip(reports, times, strict=True)
    ]
    assert [tokens > 8000 for tokens in found] == [False, False, True] * 2


def test_a_write_costs_what_the_requests_lifetime_does_where_the_usage_names_none():
    def price(ttl):
        body = body_of([user(claude.prose("rules", 2000))], model=claude.MODEL, **claude.mark(ttl))
        report = new_engine().rewrite(body, policy("lossless")).report
        return cost_at_first_sight(report, Usage(10**5, 0, 1, 10**5)).prompt_usd

    assert (price("5m"), price("1h")) == pytest.approx((0.375, 0.6))


def test_the_saving_in_shadow_mode_allows_for_the_summary_calls_that_it_would_need():
    def would_save(summary):
        settings = f"keep_last: 4, summarize_beyond: 20, summary: {{max_tokens: 400, placement: system{summary}}}"
        return Billing(settings, "gpt-5", "shadow").send(turns_of(AGENT[:60])).claimed[0]

    assert would_save(", model: gpt-4") < would_save("") - 0.1


@pytest.mark.parametrize(
    ("model", "changed"),
    [
        (claude.MODEL, {"thinking": {"type": "adaptive"}}),
        (claude.MODEL, {"tool_choice": "none"}),
        (claude.MODEL, {"output_config": {"effort": "low"}}),
        ("gpt-5", {"reasoning_effort": "low"}),
    ],
)
def test_a_changed_setting_spoils_the_cached_history_but_not_the_system_prompt(model, changed):
    history, engine, found = CacheHistory(), new_engine(), []
    rules = system([claude.text(claude.prose("rules", 2000), **claude.mark())])
    for fields in ({}, {}, changed):
        body = body_of([rules, user(claude.prose("notes", 2000))], model=model, **claude.mark(), **fields)
        versions = history.note_answer(
            0, engine.rewrite(body, policy("lossless")).report, model_named(model), START, START
        )
        found.append(round(2 * versions.sent.found() / versions.sent.tokens))
    assert found == [0, 2, 1]


def test_a_repair_counts_as_caching_and_a_dropped_tool_as_trimming():
    tools = [{"name": name, "description": claude.prose(name, 1000)} for name in ("find", "fax")]
    worker, history, costs = claude.Worker("move_to_end: [^It is], drop_tools: [fax]"), CacheHistory(), []
    for n in range(12):
        worker.send([user("Hi")], system=f"It is {n}.\n{claude.prose('rules', 2000)}", tools=tools)
        costs.append(
            cost_of(
                history.note_answer(0, worker.report, model_named(claude.MODEL), START, START), worker.usage, history
            )
        )
    dollars = model_named(claude.MODEL).rates.plain
    by_caching, by_trimming = (
        sum(getattr(each, f"saved_by_{part}_usd") for each in costs) for part in ("caching", "trimming")
    )
    assert by_caching + by_trimming == pytest.approx((worker.direct.bill - worker.behind.bill) * dollars, rel=0.02)
    assert by_trimming == pytest.approx(worker.behind.bill * dollars / 3, rel=0.15)


def test_nothing_is_claimed_for_tokens_beyond_the_models_window():
    def money(turns):
        request = body_of([*chatter(turns), user("So?")], model="gpt-4")
        report = new_engine().rewrite(request, policy("keep_last: 1")).report
        return cost_at_first_sight(report, Usage(report.tokens_after, 0, 1))

    full, twice = money(400), money(800)
    assert full.saved_usd == twice.saved_usd == pytest.approx(8192 * 30e-6, rel=0.02)
    assert 8000 < twice.tokens_removed < 8192


def test_what_is_unpriced_says_so_and_a_summary_call_is_taken_off():
    report = new_engine().rewrite(body_of(AGENT[:8], model="ours"), policy("keep_last: 2")).report
    money = cost_at_first_sight(report, Usage(100, 0, 1), [("gpt-4o", Usage(10**6, 0, 10**5))])
    assert (money.unpriced, money.prompt_usd, money.saved_usd) == (True, 0, pytest.approx(-3.5))
    assert money.tokens_removed == report.tokens_before - report.tokens_after > 0
