import jsonschema
import pytest
import yaml

from trimline.policy.describe import json_schema, plain
from trimline.policy.load import ConfigError, parse_config


def load(text):
    """What the reader takes, the JSON Schema must take too."""
    config = parse_config(text.encode(), "f")
    jsonschema.validate(yaml.safe_load(text), json_schema())
    return config


def resolved(settings):
    return plain(load(f"policies: {{p: {{{settings}}}}}").policies["p"])


@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        ("keep_last", "1 step", "1 step"),
        ("keep_last", "[6 Steps, 2k tokens, 4]", ["6 steps", "2000 tokens", "4 messages"]),
        ("keep_last", "1 Turn up to 30k", "1 turn up to 30000 tokens"),
        ("summarize_beyond", "auto", "auto"),
        ("drop_beyond", "Auto", "auto"),
        ("drop_beyond", "20 steps", "20 steps"),
        *[("window", written, "16000 tokens") for written in ("16000", "16k", "'16,000 tokens'", "16_000")],
        *[("window", written, "off") for written in ("off", "'OFF'", "false", "no", "null")],
        ("window", "AUTO", "auto"),
    ],
)
def test_each_spelling_of_a_limit_is_read(key, written, meant):
    assert resolved(f"{key}: {written}")[key] == meant


@pytest.mark.parametrize(
    "settings",
    [
        "keep_last: auto",
        "keep_last: 1 turn up to 3 steps",
        "window: 4 turns",
        "window: 0",
        "keep_last: [2 turns, 9 steps], drop_beyond: 8 steps",
    ],
)
def test_a_meaningless_limit_is_refused(settings):
    with pytest.raises(ConfigError, match=settings.partition(":")[0]):
        resolved(settings)


@pytest.mark.parametrize("key", ["summarize_beyond", "drop_beyond"])
@pytest.mark.parametrize(
    ("preset", "keep", "summary", "recall"),
    [
        ("chat", "2 turns", 400, "2170 tokens"),
        ("agent", "3000 tokens", 2400, None),
        ("default", "8000 tokens", 2000, "1500 tokens"),
    ],
)
def test_a_preset_with_a_fixed_limit_has_the_numbers_that_suit_one(key, preset, keep, summary, recall):
    found = resolved(f"extends: {preset}, {key}: 9000 tokens")
    assert [name for name in found if name.endswith("_beyond")] == [key]
    assert (found[key], found["keep_last"], found["summary"]["max_tokens"]) == ("9000 tokens", keep, summary)
    assert found.get("select", {}).get("recall") == recall


def test_a_files_own_tight_wins_over_the_preset():
    config = load("default_policy: tight\npolicies: {tight: {keep_last: 3}, child: {extends: tight}}")
    assert plain(config.policy_of(None)) == plain(config.policies["child"]) == resolved("keep_last: 3")


def test_a_files_own_tight_may_extend_the_preset():
    own = load("policies: {tight: {extends: tight, mode: shadow}}").policies["tight"]
    assert (own.mode, str(own.beyond)) == ("shadow", "700 tokens")


def test_every_policy_knows_the_files_models():
    config = load("models: {'h-*': {window: 16k, input: 0.2, cache_read: $0.02, cache: prefix}}\npolicies: {p: {}}")
    assert {policy.models[0].cache_read for policy in config.policies.values()} == {0.02}
