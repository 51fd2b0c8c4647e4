import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.support.messages import policy
from trimline.advice import config_warnings, policy_warnings
from trimline.config.describe import json_schema, plain
from trimline.config.load import ConfigError, load_config, parse_config

CONFIG = Path(__file__).parents[2] / "config"
CLEAN = "# 정책\npolicies:\n  p:\n    mode: shadow\n    keep_last: 3000 tokens\n"


def load(text, **options):
    return parse_config(text.encode(), "f.yaml", **options)


@pytest.mark.parametrize("name", ["starter.yaml", "gateway.yaml"])
def test_the_shipped_files_load_without_warnings_and_fit_the_schema(name, monkeypatch):
    for variable in ("ADMIN_KEY", "PAYMENTS_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(variable, variable.lower())
    assert config_warnings(load_config(CONFIG / name)) == []
    jsonschema.validate(yaml.safe_load((CONFIG / name).read_text("utf-8")), json_schema())


def test_the_shipped_schema_is_current_and_refuses_an_unknown_key():
    assert json.loads((CONFIG / "trimline.schema.json").read_text()) == json_schema()
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"policies": {"p": {"keep_lsat": 4}}}, json_schema())


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("shadow", "Shadow").replace("3000 tokens", "3,000 TOKENS").encode(),
        CLEAN.replace("3000 tokens", "3k tokens").encode(),
    ],
)
def test_another_spelling_reads_like_the_clean_file(data):
    assert parse_config(data, "f").policies["p"] == load(CLEAN).policies["p"]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (
            "policies:\n  p:\n    keep_lsat: 4",
            'f.yaml:3: unknown key "keep_lsat" in policies.p. Did you mean "keep_last"?',
        ),
        ("store: a\nstore: b", 'f.yaml:2: duplicate key "store", first on line 1'),
        ("policies: {p: {keep_last: 4 pages}}", 'not "4 pages"'),
        ("policies: {p: {keep_last: 9, drop_beyond: 4}}", "is more than drop_beyond"),
        ("policies: {p: {summarize_beyond: 9, drop_beyond: 9}}", "not both"),
        ("policies: {a: {extends: b}, b: {extends: a}}", "circle"),
        ("policies: {chat: {}}", "preset's name"),
        ("policies: {p: {summary: {carry: ['(']}}}", "regular expression"),
        ("teams: {a: {policy: agnet}}", 'Did you mean "agent"?'),
        ("teams: {a: {keys: [k]}, b: {keys: [k]}}", "share a key"),
        ("teams: {a: {keys: []}}", "keys is empty"),
        ("admin_key: ${TRIMLINE_UNSET}", "TRIMLINE_UNSET is not set"),
        ("upstream: api.example.test", "a base URL"),
        ("policies:\n\tp: {}", "f.yaml:2: not valid YAML"),
        ("store:\xa0a\nupstream: echo", "Line 1 has a no-break space"),
        ("teams: {a: {by_model: {*mini: tight}}}", "Put a pattern that begins with * in quotes"),
        ("teams: {a: {keys: [${KEY}]}}", "expected ',' or ']', but got '{'"),
    ],
)
def test_a_wrong_file_names_its_line_and_cause(text, error):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert error in str(caught.value)


def test_an_error_never_quotes_a_secret():
    with pytest.raises(ConfigError) as caught:
        load("admin_key: two SECRET\nupstream: https://me:SECRET@up.test")
    assert len(str(caught.value).splitlines()) == 2 and "SECRET" not in str(caught.value)


def test_extends_merges_maps_replaces_lists_and_null_clears():
    config = load("""
policies:
  base: {keep_last: 2, summarize_beyond: 8, summary: {max_tokens: 99, carry: [a]}, select: {recall: 50}}
  child: {extends: base, drop_beyond: 6, summary: {carry: [b]}, select: null, mode: off}
  bare: {}
""")
    child = config.policies["child"]
    assert (child.summary.max_tokens, child.summary.carry, child.mode) == (99, ("b",), "off")
    assert (child.summarize_beyond, child.select.recall, str(child.drop_beyond)) == (None, None, "6 messages")
    assert set(plain(config.policies["bare"])) == {
        "mode",
        "pin_system",
        "window",
        "summary",
        "add_cache_marks",
        "sort_tools",
    }


def test_a_variables_value_is_text_and_never_yaml(monkeypatch):
    monkeypatch.setenv("KEY", "a,b:{c}#d")
    assert load("teams: {t: {keys: ['${KEY}', '${TRIMLINE_UNSET:-e}']}}").teams["t"].keys == ("a,b:{c}#d", "e")


def test_an_upstream_override_takes_the_files_key_to_no_other_host():
    text = "upstream: {url: 'https://a.test/v1', api_key: k}"
    assert [load(text, upstream=url).upstream.api_key for url in ("https://a.test/v2", "https://b.test")] == ["k", None]


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [("keep_last: 20", 'Add "summarize_beyond: auto"'), ("keep_last: 4, drop_beyond: 5", '"16 messages"')],
)
def test_a_policy_that_defeats_caching_is_warned_of_with_its_remedy(settings, remedy):
    (warning,) = policy_warnings(policy(settings))
    assert "defeats prompt caching" in warning and remedy in warning


@pytest.mark.parametrize("url", ["redis://host:port/0", "redis://host:99999", "rediss://:secret@host:6379/zero"])
def test_a_redis_url_needs_numbers_for_its_port_and_database(url):
    assert load("store: redis://:secret@host:6379/0?ssl=false").store
    with pytest.raises(ConfigError, match="numbers for PORT") as error:
        load(f"store: {url}")
    assert "secret" not in str(error.value)
