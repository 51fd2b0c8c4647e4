import pytest

from tests.support.billing import Billing, questions, turns_of
from trimline.config.load import parse_config
from trimline.ledger.hints import Hint
from trimline.ledger.losses import warnings
from trimline.ledger.rows import Key
from trimline.replay.examples import coding_agent

SLIDING = {"saved_usd": -3, "saved_lost_by:fixed_limit": 3}


def warned(rows, policy="keep_last: 4", hint=None):
    config = f"policies: {{p: {{{policy}}}}}\nteams: {{a: {{policy: p}}, b: {{policy: p}}, c: {{policy: lossless}}}}"
    keyed = {Key(hour, team, "p", "m", ""): figures for (hour, team), figures in rows.items()}
    return warnings(keyed, parse_config(config.encode(), "test"), {("a", "p"): hint or Hint()})


def test_the_largest_comes_first_with_the_hours_of_its_loss():
    rows = {(1, "a"): SLIDING, (0, "b"): {"saved_usd": 1}, (2, "b"): SLIDING, (4, "b"): SLIDING, (9, "b"): {}}
    first, second = warned(rows)
    assert [first["team"], first["lost_usd"], second["team"]] == ["b", 5, "a"]
    assert (first["from"], first["until"]) == ("1970-01-01T02:00:00Z", "1970-01-01T05:00:00Z")


def test_a_probable_loss_is_warned_of_unless_it_is_tiny():
    (sure,), (probable,) = (warned({(1, "a"): SLIDING | {"saved_more": more}}) for more in (1, 3.5))
    assert [(each["certain"], each["at_least_usd"]) for each in (sure, probable)] == [(True, 2), (False, 0)]
    assert warned({(1, "a"): SLIDING | {"saved_more": 3.5, "prompt_usd": 1000}}) == []


def test_trimming_that_costs_more_than_caching_alone_is_warned_of_although_the_bill_fell():
    (warning,) = warned({(1, "a"): SLIDING | {"saved_usd": 17, "saved_by_caching_usd": 20}})
    assert (warning["against"], warning["lost_usd"]) == ("caching", 3) and warning["cause"].startswith("A fixed limit")


def pasted(warning, policy):
    """The policy that team a has once the warning's YAML is in the configuration."""
    return parse_config(f"policies: {{p: {{{policy}}}}}\n{warning['yaml']}".encode(), "test").policies["teams/a"]


@pytest.mark.parametrize(
    ("policy", "key", "value"),
    [
        ("keep_last: 4", "add_cache_marks", False),
        ("move_to_end: [a], add_cache_marks: false", "add_cache_marks", True),
        ("cache_lifetime: 1h", "cache_lifetime", None),
    ],
)
def test_a_loss_from_cache_writes_is_not_blamed_on_trimming(policy, key, value):
    (warning,) = warned({(1, "a"): {"saved_usd": -3, "saved_by_caching_usd": -3}}, policy)
    assert warning["against"] == "direct" and getattr(pasted(warning, policy), key) is value


@pytest.mark.parametrize(
    ("cause", "policy"),
    [
        ("summary_calls", "extends: chat, summary: {model: gpt-4o-mini}"),
        ("documents", "extends: rag"),
        ("fixed_limit", "keep_last: 4"),
        ("fixed_limit", "extends: tight, mode: shadow"),
        ("fixed_clearing", "clear_beyond: 40"),
        ("passing_recall", "extends: tight"),
        ("move", "extends: agent"),
    ],
)
def test_each_remedy_passes_the_check_and_removes_its_cause(cause, policy):
    figures = {"saved_usd": -3, f"saved_lost_by:{cause}": 3}
    (warning,) = warned({(1, "a"): figures}, policy)
    config = parse_config(f"policies: {{p: {{{policy}}}}}\n{warning['yaml']}".encode(), "test")
    (again,) = warnings({Key(1, "a", "teams/a", "m", ""): figures}, config, {})
    assert again["remedy"].startswith("The policy has been fixed") and again["yaml"] is None


def test_a_team_with_a_clock_is_told_to_move_it_and_not_to_give_up_caching():
    figures = {"saved_usd": -3, "saved_by_caching_usd": -3, "missed_usd:changed_system_prompt": 20}
    (warning,) = warned({(1, "a"): figures}, hint=Hint(patterns=("^Now: .*",)))
    repaired = pasted(warning, "keep_last: 4")
    assert (repaired.move_to_end, repaired.add_cache_marks) == (("^Now: .*",), True)


def test_the_few_writes_by_which_a_worker_learns_are_not_warned_of():
    assert warned({(1, "a"): {"prompt_usd": 100, "saved_usd": -1, "saved_by_caching_usd": -1}}) == []


@pytest.mark.parametrize(
    ("team", "policy", "remedy"),
    [
        ("a", "extends: agent", "The policy has been fixed since then, so there is nothing to do."),
        (
            "c",
            "keep_last: 4",
            "The team no longer runs this policy. If the cause remains, it will show under the new one.",
        ),
    ],
)
def test_no_remedy_is_offered_that_has_been_applied(team, policy, remedy):
    assert warned({(1, team): SLIDING}, policy)[0]["remedy"] == remedy


def test_a_row_of_an_earlier_release_names_no_cause():
    (warning,) = warned({(1, "a"): {"requests": 1, "saved_usd": -3}})
    assert (warning["cause"], warning["lost_usd"]) == ("", 3) and "trimline replay" in warning["remedy"]


@pytest.mark.parametrize(
    ("settings", "traffic", "cause"),
    [
        ("rag", questions(40), "The same documents"),
        ("keep_last: 40", turns_of(coding_agent(steps=50)), "A fixed limit"),
    ],
)
def test_the_cause_fits_the_traffic(settings, traffic, cause):
    assert Billing(settings, "gpt-5").send(traffic).shown["warnings"][0]["cause"].startswith(cause)
