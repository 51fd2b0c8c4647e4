import jsonschema
import pytest
import yaml

from trimline.config.describe import json_schema, plain
from trimline.config.load import ConfigError, parse_config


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
@pytest.mark.parametrize(("preset", "summary"), [("chat", 400), ("agent", 2400), ("default", 2000)])
def test_a_fixed_limit_does_not_inherit_the_sizes_that_suit_auto(key, preset, summary):
    found = load(f"policies: {{p: {{extends: {preset}, {key}: 900 tokens}}}}").policies["p"]
    assert [name for name in plain(found) if name in ("summarize_beyond", "drop_beyond")] == [key]
    assert (list(map(str, found.keep_lengths)), found.summary.max_tokens) == (["450 tokens"], summary)


@pytest.mark.parametrize(("preset", "summary"), [("chat", 400), ("agent", 2400), ("default", 2000)])
def test_a_model_summary_keeps_the_size_that_its_stored_keys_include(preset, summary):
    found = resolved(f"extends: {preset}, summary: {{model: m}}")
    assert (found["summary"]["max_tokens"], found["keep_last"]) == (
        summary,
        resolved(f"extends: {preset}")["keep_last"],
    )


def test_sizes_that_the_file_states_are_inherited_under_a_fixed_limit():
    config = load("""
policies:
  parent: {extends: agent, keep_last: 3, summary: {max_tokens: 9000}}
  child: {extends: parent, summarize_beyond: 20}
""")
    child = plain(config.policies["child"])
    assert (child["keep_last"], child["summary"]["max_tokens"]) == ("3 messages", 9000)


@pytest.mark.parametrize("name", ["default", "lossless", "chat", "agent", "rag", "tight"])
def test_no_policy_may_take_a_presets_name(name):
    with pytest.raises(ConfigError, match="is a preset's name"):
        load(f"policies: {{{name}: {{keep_last: 3}}}}")


@pytest.mark.parametrize("preset", ["chat", "agent", "rag", "tight"])
def test_presets_have_the_tool_rules_of_lossless(preset):
    assert resolved(f"extends: {preset}")["tool_results"] == resolved("extends: lossless")["tool_results"] != []


def test_every_policy_knows_the_files_models():
    config = load("models: {'h-*': {window: 16k, input: 0.2, cache_read: $0.02, cache: prefix}}\npolicies: {p: {}}")
    assert {policy.models[0].cache_read for policy in config.policies.values()} == {0.02}
