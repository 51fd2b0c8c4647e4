"""False verdicts, over seeded simulations that look at the result after every conversation."""

import random
from types import SimpleNamespace

import pytest

from trimline.config.schema import Policy
from trimline.trial.findings import Findings

SIMULATIONS = 300


def conversations(chance, noise, is_harmed, size):
    """The pairs of each. A harmed request gets the wrong answer on the view, and any may get one of two by chance."""

    def answer(meant):
        return chance.randrange(2) if chance.random() < noise else meant

    while True:
        pairs = []
        for harmed in is_harmed(chance, size):
            first, second, on_view = answer("right"), answer("right"), answer("wrong" if harmed else "right")
            loss = (first == second) - ((first == on_view) + (second == on_view)) / 2
            pairs.append(SimpleNamespace(loss=loss, with_itself=first == second))
        yield pairs


def one_by_one(share):
    return lambda chance, size: [chance.random() < share for _ in range(size)]


def all_or_none(share):
    return lambda chance, size: [chance.random() < share] * size


def tried(seed, noise, is_harmed, size=4, most=150):
    """With every verdict that a look would have given."""
    findings, verdicts = Findings(Policy(), 0.05, 1, 1, is_judged=False), set()
    for pairs in conversations(random.Random(seed), noise, is_harmed, size):
        findings.add(pairs)
        verdicts.add(findings.verdict)
        if findings.is_settled or findings.conversations == most:
            break
    return findings, verdicts


@pytest.mark.parametrize(
    ("noise", "is_harmed", "false_verdict"),
    [
        (0.3, one_by_one(0), "harm"),
        (0, one_by_one(0.051), "no_harm"),
        (0, all_or_none(0.051), "no_harm"),
        (0.2, all_or_none(0.08), "no_harm"),
    ],
    ids=["harmless", "just over the margin", "the same by conversations", "the same with noise"],
)
def test_a_verdict_is_false_at_most_one_time_in_twenty(noise, is_harmed, false_verdict):
    false = sum(false_verdict in tried(seed, noise, is_harmed)[1] for seed in range(SIMULATIONS))
    assert false <= SIMULATIONS / 20


@pytest.mark.parametrize(("share", "verdict"), [(0, "no_harm"), (0.3, "harm")])
def test_with_noise_a_few_hundred_conversations_give_the_true_verdict(share, verdict):
    assert sum(tried(seed, 0.2, one_by_one(share), most=400)[0].verdict == verdict for seed in range(20)) >= 19


def test_a_sure_loss_that_is_surely_within_the_margin_is_no_harm():
    findings = Findings(Policy(), 0.05, 1, 1, is_judged=False)
    while not findings.is_settled:
        findings.add([SimpleNamespace(loss=0.025, with_itself=1)])
    least, most = findings.observations.bounds()
    assert findings.verdict == "no_harm" and 0 < least < findings.loss == pytest.approx(0.025) and most <= 0.05


def test_as_many_more_as_it_asks_for_give_a_verdict():
    findings, _ = tried(0, 0, one_by_one(0), most=10)
    assert tried(0, 0, one_by_one(0))[0].conversations == 10 + findings.more_conversations()
