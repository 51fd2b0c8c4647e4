"""From an answer's JSON to dollars. The expected prices are the providers' published ones, for a million tokens."""

import json

import pytest

from tests.support.messages import assistant, body_of, new_engine, policy, user
from trimline.config.load import parse_config
from trimline.formats import CHAT, MESSAGES, RESPONSES
from trimline.formats.usage import UsageReader
from trimline.pricing.models import model_named
from trimline.pricing.tariff import Tariff

CHAT_USAGE = {"prompt_tokens": 10_000, "completion_tokens": 0}
CLAUDE_USAGE = {"input_tokens": 10_000, "output_tokens": 0}
NOON, NIGHT = 12 * 3600, 2 * 3600


def usage_in(answer, api_format=CHAT):
    reader = UsageReader(api_format.answers, is_events=False)
    reader.feed(json.dumps(answer).encode())
    return reader.usage()


def per_million(name, answer, api_format=CHAT, time=NOON, models=()):
    """The price of a million of the prompt's tokens, and whether it is a guess."""
    model, usage = model_named(name, models), usage_in(answer, api_format)
    tariff = Tariff(model, usage, time)
    return round(tariff.of_prompt(usage, model.pricing) / usage.prompt * 1e6, 4), tariff.is_guess


@pytest.mark.parametrize(
    ("name", "answer", "expected"),
    [
        ("gpt-5", {"usage": CHAT_USAGE, "service_tier": "default"}, (1.25, False)),
        ("gpt-5", {"usage": CHAT_USAGE, "service_tier": "flex"}, (0.625, False)),
        ("gpt-4o", {"usage": CHAT_USAGE, "service_tier": "priority"}, (4.25, False)),
        ("kimi-k2.5", {"usage": CHAT_USAGE, "service_tier": "flex"}, (0.3, True)),
        ("gpt-5", {"usage": CHAT_USAGE, "service_tier": ["flex"]}, (1.25, False)),
        ("claude-sonnet-4-5", {"usage": {"prompt_tokens": 200_000}}, (3, False)),
        ("claude-sonnet-4-5", {"usage": {"prompt_tokens": 200_001}}, (6, False)),
        ("anthropic/claude-opus-4.6-fast", {"usage": CHAT_USAGE}, (30, False)),
        ("claude-opus-4-6-turbo", {"usage": CHAT_USAGE}, (5, True)),
        ("claude-opus-4-6-20260205", {"usage": CHAT_USAGE}, (5, False)),
    ],
)
def test_the_price_follows_the_tier_the_length_and_the_variant(name, answer, expected):
    assert per_million(name, answer) == expected


@pytest.mark.parametrize(
    ("fields", "price"),
    [({}, 4), ({"speed": "fast"}, 8), ({"inference_geo": "us"}, 4.4), ({"service_tier": "priority"}, 4)],
)
def test_claudes_usage_names_its_speed_and_its_region(fields, price):
    assert per_million("claude-opus-5-5", {"usage": CLAUDE_USAGE | fields}, MESSAGES) == (price, False)


def test_a_stream_of_responses_names_its_tier_inside_the_response():
    event = {"response": {"service_tier": "flex", "usage": {"input_tokens": 10_000}}}
    assert per_million("gpt-5", event, RESPONSES) == (0.625, False)


def test_a_price_can_depend_on_the_hour():
    day, night = (per_million("deepseek-v4-pro", {"usage": CHAT_USAGE}, time=time)[0] for time in (NOON, NIGHT))
    assert night == 2 * day


@pytest.mark.parametrize(("for_an_hour", "price"), [(0, 3.75), (5000, 4.875), (10_000, 6)])
def test_a_write_costs_what_its_reported_lifetime_does(for_an_hour, price):
    lifetimes = {"ephemeral_1h_input_tokens": for_an_hour, "ephemeral_5m_input_tokens": 10_000 - for_an_hour}
    usage = {"cache_creation_input_tokens": 10_000, "cache_creation": lifetimes}
    assert per_million("claude-sonnet-4-5", {"usage": usage}, MESSAGES) == (price, False)


def test_a_compaction_is_billed_but_does_not_make_the_prompt_a_long_one():
    iterations = [{"type": "compaction", "input_tokens": 180_000}, {"type": "message", "input_tokens": 30_000}]
    answer = {"usage": {"input_tokens": 30_000, "iterations": iterations}}
    assert usage_in(answer, MESSAGES).prompt == 210_000
    assert per_million("claude-sonnet-4-5", answer, MESSAGES) == (3, False)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"cached_tokens": 9000}, (10_000, 9000, 0)),
        ({"prompt_tokens_details": {"cache_creation_input_tokens": 9000}}, (10_000, 0, 9000)),
        ({"cache_read_input_tokens": 50_000}, (60_000, 50_000, 0)),
    ],
)
def test_other_spellings_of_the_caches_counts_are_read(fields, expected):
    usage = usage_in({"usage": CHAT_USAGE | fields})
    assert (usage.prompt, usage.cached, usage.written) == expected


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("gpt-5", {"cost": 0.02}, (2, False)),
        ("gpt-5", {"cost": 0.02, "completion_tokens": 1250}, (1, False)),
        ("gpt-5", {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, (2.1, False)),
        ("gpt-5", {"cost": 0.001, "is_byok": True}, (1.25, False)),
        *[("gpt-5", {"cost": nonsense}, (1.25, False)) for nonsense in (0, -1, "NaN", {"total": 1}, True)],
        ("our-own", {"cost": 0.02}, (2, True)),
        ("negotiated", {"cost": 0.02}, (0.5, False)),
    ],
)
def test_a_gateways_stated_cost_sets_the_prices_unless_the_configuration_does(name, fields, expected):
    models = parse_config(b"models: {negotiated: {input: 0.5}}", "f").policies["chat"].models
    assert per_million(name, {"usage": CHAT_USAGE | fields}, models=models) == expected


@pytest.mark.parametrize(
    ("name", "needs_them"),
    [("qwen/qwen3-coder-plus", True), ("Qwen/Qwen3-Coder-Plus", False), ("gpt-5.6", False), ("our-own", False)],
)
def test_a_model_needs_breakpoints_if_the_table_charges_for_its_cache_writes(name, needs_them):
    assert model_named(name).needs_breakpoints == needs_them


def test_the_cut_moves_sooner_where_a_long_prompt_costs_more():
    history = [each for n in range(40) for each in (user(f"Part {n}. " + "word " * 1700), assistant("Noted."))]
    body = body_of([*history, user("So?")], model="claude-haiku-5-5")
    chosen = policy("keep_last: 40000 tokens, drop_beyond: auto")
    tiered, flat = (
        new_engine().rewrite(each, chosen).report for each in (body, body.replace(b"haiku-5-5", b"sonnet-4-6"))
    )
    assert tiered.tokens_after < 100_000 / 1.5 < flat.tokens_after
