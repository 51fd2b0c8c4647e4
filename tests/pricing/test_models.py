import pytest

from trimline.policy.load import ConfigError, parse_config
from trimline.policy.schema import CachePrices
from trimline.pricing.models import assuming, model_named
from trimline.pricing.price import NO_CACHE, Pricing


def models(entries):
    return parse_config(f"models: {{{entries}}}".encode(), "f").policies["chat"].models


def test_the_first_matching_glob_describes_a_model_whatever_its_case():
    known = models("'House-?': {window: 16k}, 'house-*': {window: 8000}")
    assert [model_named(name, known).window for name in ("HOUSE-1", "house-12", "a-house")] == [16000, 8000, None]


def test_what_an_entry_leaves_out_comes_from_the_table():
    listed, own = model_named("openai/gpt-4o"), model_named("gpt-4o", models("gpt-4o: {input: $1}"))
    assert (listed.source, own.source, own.window) == ("genai-prices", "models", listed.window)
    assert own.pricing == listed.pricing == Pricing("prefix", 0.5, 1)
    assert own.rates[:2] == pytest.approx((1e-6, 0.5e-6))


@pytest.mark.parametrize(
    ("entry", "pricing"),
    [
        ("input: 0.2, cache_read: 0.05, cache_write: 0.2", Pricing("prefix", 0.25, 1)),
        ("input: 0.2, cache_read: 0.05, cache_write: 0", Pricing("prefix", 0.25, 1)),
        ("input: 2, cache_read: 0, cache_write: 4", Pricing("marks", 0, 2)),
        ("input: 2, cache_read: 2, cache_write: 2", NO_CACHE),
        ("cache: prefix", Pricing("prefix", 0.1, 1)),
        ("cache: None", NO_CACHE),
    ],
)
def test_prices_become_shares_and_imply_the_kind_of_cache(entry, pricing):
    assert model_named("house", models(f"house: {{{entry}}}")).pricing == pricing


def test_a_free_model_is_not_billed_at_its_namesakes_list_price():
    assert model_named("gpt-4o", models("gpt-4o: {input: 0}")).rates is None


def test_an_unknown_model_gets_a_cautious_cache_and_no_price_or_window():
    model = model_named("our-own")
    assert (model.window, model.rates, model.source) == (None, None, "default")
    assert model.pricing_for(marked=False) == Pricing("marks", 0.1, 1.25)


@pytest.mark.parametrize("name", ["claude-sonnet-4-5", "gateway/our-Claude"])
def test_claude_has_no_cache_without_a_mark(name):
    assert [model_named(name).pricing_for(marked=marked).cache for marked in (False, True)] == ["none", "marks"]


def test_a_prompt_or_prefix_under_the_minimum_is_not_cached():
    price = Pricing("prefix", 0.5, 2, minimum=100).price
    assert [price(99, 99), price(300, 99), price(300, 100)] == [99, 600, 450]


def test_assumed_prices_replace_only_what_they_state():
    known = assuming(CachePrices(read=0.2, minimum=0), models("house: {window: 9000, cache: none}"))
    assert model_named("house", known).window == 9000
    assert model_named("house", known).pricing == Pricing("prefix", 0.2, 1, 0)
    assert model_named("other", known).pricing == Pricing("marks", 0.2, 1.25, 0)
    assert model_named("other", known).source == "default"


@pytest.mark.parametrize("entry", ["input: -1", "input: cheap", "window: 10", "cache: some", "assumed: 1"])
def test_a_wrong_entry_is_named(entry):
    with pytest.raises(ConfigError, match=rf"f:1: .*{entry.partition(':')[0]}"):
        models(f"house: {{{entry}}}")
