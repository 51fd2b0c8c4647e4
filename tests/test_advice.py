import pytest

from trimline.advice import config_warnings
from trimline.cli.main import main
from trimline.config.load import parse_config

FIXED_RECALL = "keep_last: 4, drop_beyond: 40, select: {recall: 500}"


def warnings(settings, models=""):
    return config_warnings(parse_config(f"models: {{{models}}}\npolicies: {{p: {{{settings}}}}}".encode(), "f"))


@pytest.mark.parametrize(
    "settings",
    [
        *(f"extends: {preset}" for preset in ("default", "chat", "agent")),
        "keep_last: [6 steps, 2000 tokens], drop_beyond: auto",
        "extends: tight, summarize_beyond: 3000 tokens, select: {recall_stays: true}",
        "window: auto, summary: {max_tokens: 900}, select: {recall: 500, recall_stays: true}",
    ],
)
def test_a_sound_policy_gets_no_warning(settings):
    assert warnings(settings) == []


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        (FIXED_RECALL, "recall_stays: true"),
        ("extends: chat, select: {recall_stays: false}", "recall_stays: true"),
        ("keep_last: [100 tokens, 10 steps], drop_beyond: 12 steps", '"40 steps"'),
        ("extends: default, window: 8000", "Lower keep_last"),
        ("select: {recall_stays: true}", "Add select.recall"),
        ("select: {recall: 500}", "Add a cut"),
        ("sort_tools: true, rollout: 10%", "only 10% of the conversations"),
    ],
)
def test_a_doubtful_policy_gets_one_warning_with_its_remedy(settings, remedy):
    (warning,) = warnings(settings)
    assert remedy in warning


def test_recall_may_go_where_no_model_caches_by_marks():
    assert warnings(FIXED_RECALL, models="'*': {cache: prefix}") == []
    assert warnings(FIXED_RECALL, models="a: {cache: marks}, '*': {cache: prefix}") != []


def test_cache_prices_need_an_input_price_from_the_entry_or_the_table():
    (warning,) = warnings("", models="a: {cache_read: 0}, b: {cache_read: 1, input: 2}, gpt-4o: {cache_read: 1}")
    assert warning.startswith("model a:") and "Add input" in warning


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ("{tools: [a]}", "[0] does nothing: add keep"),
        ("{tools: [a], drop: []}, {tools: [b], compact: true}", "[0] does nothing: add keep"),
        ("{keep: ['*']}", "[0] does nothing: keep has"),
        ("{keep: ['name, status']}", '"name, status" is unlikely to match'),
        ("{drop: ['items[].url']}", "items.*.url"),
        ("{drop: [$.url]}", "items.*.url"),
        ("{tools: [a], keep_numbers: true}, {compact: true}", '"keep: []"'),
        ("{tools: [], compact: true}", "list of tools is empty"),
        ("{compact: true}, {tools: [a], pin: true}", "[1] does nothing: an earlier rule"),
        ("{tools: [get_*], keep: []}, {tools: [GET_order], drop: [a]}", "[1] does nothing: an earlier rule"),
    ],
)
def test_a_tool_rule_that_can_do_nothing_is_warned_of(rules, words):
    (warning,) = warnings(f"tool_results: [{rules}]")
    assert words in warning


@pytest.mark.parametrize(
    "rules",
    ["{keep: []}", "{tools: [get_order]}, {tools: [get_*], keep: []}", "{tools: [a], pin: true}, {compact: true}"],
)
def test_a_tool_rule_that_acts_or_exempts_is_not_warned_of(rules):
    assert warnings(f"tool_results: [{rules}]") == []


def test_check_prints_an_empty_keep_as_it_was_written(tmp_path, capsys):
    (tmp_path / "c.yaml").write_text("default_policy: {tool_results: [{keep: []}]}")
    assert main(["check", str(tmp_path / "c.yaml")]) == 0
    printed = capsys.readouterr().out
    assert "keep: []" in printed and "drop" not in printed


@pytest.mark.parametrize(("patterns", "count"), [(["gpt-*", "gpt-4o-mini*"], 1), (["gpt-4o-mini*", "gpt-*"], 0)])
def test_a_model_pattern_that_an_earlier_one_hides_is_warned_of(patterns, count):
    by_model = ", ".join(f"'{pattern}': lossless" for pattern in patterns)
    config = parse_config(f"admin_key: k\nteams: {{a: {{by_model: {{{by_model}}}}}}}".encode(), "f")
    assert ['never reaches "gpt-4o-mini*"' in warning for warning in config_warnings(config)] == [True] * count
