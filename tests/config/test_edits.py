"""Advised YAML gives exactly the policy that was meant, however the old one was written."""

from dataclasses import replace

import pytest
import yaml

from trimline.config.describe import plain
from trimline.config.edits import advice_as_yaml, as_written, as_yaml, traffic_under
from trimline.config.load import parse_config
from trimline.config.policies import overlaid

OWN = (
    "{extends: chat, rollout: 5%, tool_results: [{keep: []}], select: {recall: null}, summary: {instructions: '$${X}'}}"
)


@pytest.mark.parametrize(
    ("config", "team", "model"),
    [
        ("default_policy: agent", None, None),
        (f"default_policy: {OWN}", None, None),
        ("teams: {a: {}}", "a", None),
        (f"teams: {{a: {{policy: {OWN}}}}}", "a", None),
        (f"policies: {{p: {OWN}}}\nteams: {{a: {{policy: p}}}}", "a", None),
        (f"teams: {{a: {{policy: rag, by_model: {{'gpt-*': {OWN}}}}}}}", "a", "gpt-5"),
    ],
)
@pytest.mark.parametrize("is_merged", [True, False])
def test_it_may_be_merged_or_put_in_place_of_the_old_lines(config, team, model, is_merged):
    old = parse_config(config.encode(), "c")
    base = old.policy_of(old.teams.get(team), model)
    wanted = replace(base, move_to_end=("^Now: .*",), rollout=100, summary=replace(base.summary, max_tokens=77))
    advice = yaml.safe_load(as_yaml(traffic_under(team, base.name, old).settings(as_written(base, wanted))))
    settings = overlaid(yaml.safe_load(config), advice) if is_merged else yaml.safe_load(config) | advice
    new = parse_config(yaml.safe_dump(settings).encode(), "c")
    assert plain(new.policy_of(new.teams.get(team), model)) == plain(wanted)


def test_advice_for_one_model_keeps_the_other_models_and_their_order():
    config = parse_config(b"teams: {a: {by_model: {'x*': lossless, 'y*': chat, '*': {keep_last: 2 turns}}}}", "c")
    advice = yaml.safe_load(advice_as_yaml(traffic_under("a", "chat", config).settings("rag"), config))
    expected = [("x*", "lossless"), ("y*", "rag"), ("*", {"keep_last": "2 turns"})]
    assert list(advice["teams"]["a"]["by_model"].items()) == expected
