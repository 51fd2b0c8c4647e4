"""Inline policies, `by_model` and `policies_dir`, as the loader and the commands see them."""

import json
import unicodedata

import jsonschema
import pytest
import yaml

import trimline
from tests.support.messages import chatter, user
from trimline.cli.main import main
from trimline.config.describe import json_schema
from trimline.config.load import ConfigError, load_config, parse_config
from trimline.config.policies import overlaid

BY_MODEL = """
teams:
  support:
    policy: {extends: chat, keep_last: 4}
    by_model:
      gpt-4o-mini*: tight
      gpt-*: {keep_last: 2, drop_beyond: 8}
"""
MAIN = "policies_dir: policies\nteams: {a: {policy: first}, b: {policy: second}}\n"


def write(folder, main_file=MAIN, **files):
    (folder / "policies").mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / "policies" / f"{name}.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    (folder / "config.yaml").write_text(main_file, "utf-8")
    return folder / "config.yaml"


def policies_of_teams(config):
    return [config.policy_of(team).name for team in config.teams.values()]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("GPT-4o-mini-2024", "tight"),
        ("gpt-5", "teams/support/gpt-*"),
        ("claude", "teams/support"),
        (None, "teams/support"),
    ],
)
def test_the_first_pattern_that_matches_chooses_the_policy(model, name):
    config = parse_config(BY_MODEL.encode(), "f")
    assert config.policy_of(config.teams["support"], model).name == name
    jsonschema.validate(yaml.safe_load(BY_MODEL), json_schema())


def test_an_inline_policy_is_apart_from_one_that_has_its_teams_name():
    config = parse_config(
        b"default_policy: {keep_last: 1}\npolicies: {a: {keep_last: 2}}\n"
        b"teams: {a: {policy: {extends: a, mode: shadow}}, chat: {policy: {}}}",
        "f",
    )
    found = [config.policy_of(team) for team in (None, *config.teams.values())]
    assert [(list(map(str, each.keep_lengths)), each.mode) for each in found] == [
        (["1 message"], "enforce"),
        (["2 messages"], "shadow"),
        ([], "enforce"),
    ]


@pytest.mark.parametrize(
    ("team", "error"),
    [
        ("policy:\n      keep_lsat: 4", 'f:4: unknown key "keep_lsat" in teams.a.policy'),
        ("policy:\n      extends: chta", 'f:4: extends an unknown policy "chta"'),
        ("by_model:\n      m: tihgt", 'f:4: unknown policy "tihgt". Did you mean "tight"?'),
        ("policy: [chat]", 'f:3: teams.a.policy: expected "key: value" lines'),
    ],
)
def test_a_fault_in_a_teams_choice_names_its_line(team, error):
    with pytest.raises(ConfigError) as caught:
        parse_config(f"teams:\n  a:\n    {team}".encode(), "f")
    assert error in str(caught.value)


def test_each_file_holds_one_policy_which_may_extend_any_other(tmp_path):
    path = write(
        tmp_path,
        MAIN + "policies: {base: {summarize_beyond: 30}}",
        first="extends: base\r\nkeep_last: 3\r\n".encode("utf-8-sig"),
        second="extends: first\nmode: shadow".encode("utf-16"),
    )
    for stray in (".first.yaml", "first.yaml~", "README.md"):
        (tmp_path / "policies" / stray).write_text("not: a policy")
    config = load_config(path)
    second = config.policies["second"]
    assert (config.refused, str(second.beyond), str(*second.keep_lengths), second.mode) == (
        {},
        "30 messages",
        "3 messages",
        "shadow",
    )


def test_a_korean_file_name_from_macos_is_found(tmp_path):
    files = {unicodedata.normalize("NFD", "고객"): "keep_last: 3"}
    config = load_config(write(tmp_path, "policies_dir: policies\nteams: {a: {policy: 고객}}", **files))
    assert policies_of_teams(config) == ["고객"]


def test_a_policy_file_cannot_read_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "hush")
    config = load_config(
        write(tmp_path, first="summary: {instructions: 'Say ${SECRET}'}", second="keep_last: ${SECRET}")
    )
    assert config.policies["first"].summary.instructions == "Say ${SECRET}"
    assert "Variables are not expanded" in config.refused["second"][0]
    assert "hush" not in config.refused["second"][0]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("mode: shadow\nkeep_lsat: 4", 'first.yaml:2: unknown key "keep_lsat"'),
        ("keep_last: [", "not valid YAML"),
        ("# nothing yet", "is empty"),
        (b"\xff\xfe\x00", "not UTF-8"),
        ("keep_last: 9\ndrop_beyond: 4", "first.yaml:2: keep_last (9 messages) is more than"),
        ("extends: first", "circle"),
        ("extends: gone", 'unknown policy "gone"'),
        (None, 'config.yaml:2: unknown policy "first"'),
    ],
)
def test_a_bad_file_gives_its_teams_lossless_and_fails_the_check(tmp_path, capsys, text, error):
    path = write(tmp_path, second="keep_last: 4", **({} if text is None else {"first": text}))
    assert policies_of_teams(load_config(path)) == ["lossless", "second"]
    assert main(["check", str(path)]) == 1 and error in capsys.readouterr().err
    assert trimline.trim([*chatter(9), user("So?")], "second", config=path).outcome == "rewritten"
    with pytest.raises(ConfigError):
        trimline.trim([], "first", config=path)


def test_no_policy_runs_on_half_of_a_bad_parent(tmp_path):
    main_file = MAIN.replace("}}", "}, c: {policy: {extends: second}}}")
    config = load_config(
        write(tmp_path, main_file, first="summarize_beyond: soon", second="extends: first\nkeep_last: 2")
    )
    assert policies_of_teams(config) == ["lossless"] * 3
    assert 'extends the policy "first", which has errors' in config.refused["second"][0]


def test_a_file_cannot_take_over_a_preset_or_a_policy_of_the_main_file(tmp_path):
    main_file = "policies_dir: policies\npolicies: {ours: {keep_last: 7}}"
    config = load_config(write(tmp_path, main_file, chat="mode: off", ours="mode: off"))
    assert len(config.refused) == 2
    assert (config.policies["chat"].mode, str(*config.policies["ours"].keep_lengths)) == ("enforce", "7 messages")


def test_a_missing_folder_is_a_fault_of_the_main_file(tmp_path):
    with pytest.raises(ConfigError, match=r"config\.yaml:1: policies_dir: cannot read"):
        load_config(write(tmp_path, "policies_dir: elsewhere"))


def test_check_and_explain_follow_by_model(tmp_path, capsys):
    path, request = write(tmp_path, BY_MODEL), tmp_path / "request.json"
    assert main(["check", str(path)]) == 0 and "team support, model gpt-4o-mini*:" in capsys.readouterr().out
    request.write_text(json.dumps({"model": "gpt-4o-mini", "messages": [user("Hi")]}))
    assert main(["explain", str(request), "--config", str(path), "--team", "support", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["policy"] == "tight"


def test_replay_advises_on_each_pattern_in_yaml_that_loads(tmp_path, capsys):
    history = chatter(150)
    records = [{"team": "support", "model": model, "messages": history} for model in ("gpt-4", "claude-sonnet-4-5")]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    arguments = [str(tmp_path / "log.jsonl"), "--config", str(write(tmp_path, BY_MODEL)), "--json"]
    assert main(["replay", *arguments, "--preset", "teams/support/gpt-*"]) == 0
    advice = json.loads(capsys.readouterr().out)["recommendations"]
    assert [(each["team"], each["by_model"]) for each in advice] == [("support", None), ("support", "gpt-*")]

    step = yaml.safe_load(advice[1]["steps"][1]["yaml"])
    assert step["teams"]["support"]["by_model"]["gpt-*"]["drop_beyond"] == "8 messages"
    merged = parse_config(yaml.safe_dump(overlaid(yaml.safe_load(BY_MODEL), step)).encode(), "f")
    assert merged.policy_of(merged.teams["support"]).name == "teams/support"
