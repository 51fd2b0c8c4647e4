import pytest

from trimline.advice import config_warnings
from trimline.policy.load import parse_config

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
