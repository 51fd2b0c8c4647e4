import pytest

from tests.support.messages import body_of, new_engine, policy, user
from trimline.config.load import ConfigError, parse_config
from trimline.config.schema import CachePrices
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
    assert own.pricing == listed.pricing == Pricing("prefix", 0.5, 1, block=128)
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
    assert model.pricing == Pricing("marks", 0.1, 1.25)


@pytest.mark.parametrize("name", ["claude-sonnet-4-5", "gateway/our-Claude"])
def test_claude_needs_marks_unless_the_file_says_it_has_no_cache(name):
    assert [model_named(name, known).needs_breakpoints for known in ((), models("'*': {cache: none}"))] == [True, False]


@pytest.mark.parametrize(
    ("name", "like"),
    [
        ("claude-opus-4-9", "claude-opus-4-8"),
        ("anthropic/claude-opus-4.9", "claude-opus-4-8"),
        ("us.anthropic.claude-opus-4-9-20270101-v1:0", "claude-opus-4-8"),
        ("claude-haiku-4-7@20270101", "claude-haiku-4-5"),
        ("gpt-4.3-mini", "gpt-4.1-mini"),
        ("gpt-5.9-codex", "gpt-5.3-codex"),
        ("gpt-5.9", "gpt-5.6"),
    ],
)
def test_a_newer_version_is_assumed_to_be_like_the_nearest_older_one(name, like):
    model, older = model_named(name), model_named(like)
    assert (model.source, model.like, model.window, model.rates) == ("assumed", like, older.window, older.rates)
    assert older.source == "genai-prices" and model.window


@pytest.mark.parametrize(
    "name", ["deepseek-r1:8b", "deepseek-r1:latest", "ollama/deepseek-r1", "DeepSeek-R1-Distill-Qwen-7B", "house-9"]
)
def test_a_local_model_is_not_taken_for_a_hosted_one(name):
    assert (model_named(name).window, model_named(name).rates) == (None, None)


@pytest.mark.parametrize(
    "name",
    [
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "bedrock/global.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "anthropic.claude-sonnet-4-5-20250929-v1:0",
        "anthropic/claude-sonnet-4.5:nitro",
    ],
)
def test_a_hosts_name_finds_its_model(name):
    model = model_named(name)
    assert (model.source, model.window, model.needs_breakpoints) == ("genai-prices", 200_000, True)
    assert model.rates.plain == pytest.approx(3e-6, rel=0.11)


@pytest.mark.parametrize(
    ("name", "minimum", "lifetime"),
    [
        ("claude-3-5-haiku-20241022", 2048, 300),
        ("claude-sonnet-4-20250514", 1024, 300),
        ("eu.anthropic.claude-opus-4-5-20251101-v1:0", 4096, 300),
        ("claude-opus-5-6", 512, 300),
        ("gpt-5", 1024, 300),
        ("gpt-5.6", 1024, 1800),
    ],
)
def test_each_model_has_its_own_shortest_prefix_and_lifetime(name, minimum, lifetime):
    assert model_named(name).pricing[3:5] == (minimum, lifetime)


@pytest.mark.parametrize(
    ("name", "reply", "least", "most"),
    [
        ("gpt-5", 1000, 250_000, 272_000),
        ("gpt-5.6", 1000, 860_000, 922_000),
        ("claude-sonnet-4-0", 64_000, 120_000 / 1.2, 136_000 / 1.2),
        ("claude-sonnet-4-5", 64_000, 160_000 / 1.2, 190_000 / 1.2),
        ("claude-opus-4-7", 1000, 900_000 / 1.5, 1_000_000 / 1.5),
    ],
)
def test_the_room_for_a_prompt_is_what_its_provider_allows(name, reply, least, most):
    body = body_of([user("Hi")], model=name, max_tokens=reply)
    assert least < new_engine().rewrite(body, policy("default")).report.window.prompt <= most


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


def models_in(text):
    return parse_config(f"models: {{{text}}}".encode(), "f").policies["default"].models


@pytest.mark.parametrize("known", ["claude-haiku-4-5", "gpt-5.6", "gpt-4o"])
def test_an_alias_has_all_that_is_known_of_its_model(known):
    alias = model_named("support-prod", models_in(f"support-*: {{same_as: {known}}}"))
    assert alias == model_named(known)._replace(source="models", same_as=known)


def test_an_alias_has_the_files_corrections_of_its_model_under_its_own_keys():
    models = models_in("a: {same_as: gpt-4o, window: 9000}, gpt-4*: {input: 1, window: 5000}")
    alias = model_named("a", models)
    assert (alias.window, alias.rates) == (9000, model_named("gpt-4o", models).rates)


def test_an_alias_of_an_unknown_model_is_an_error():
    with pytest.raises(ConfigError, match='f:1: same_as: "claude-sonet" is not a known model'):
        models_in("a: {same_as: claude-sonet}")
