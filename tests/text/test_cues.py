import tomllib
from importlib import resources
from pathlib import Path

import pytest

from trimline.text.cues import Cue, Strength, cues_in, judge

LINES = Path(__file__).with_name("sentences.txt").read_text(encoding="utf-8").splitlines()
LANGUAGES = {file.name: file for file in resources.files("trimline.text").joinpath("languages").iterdir()}


def share_found(sign):
    sentences = [line[2:] for line in LINES if line.startswith(sign)]
    assert len(sentences) > 130
    return sum(judge(sentence).strength > Strength.NONE for sentence in sentences) / len(sentences)


def test_most_conditions_are_found_and_little_else():
    assert share_found("+") >= 0.93 and share_found("-") <= 0.06


@pytest.mark.parametrize(
    ("sentence", "strength"),
    [
        ("My dog Max is cute.", Strength.NONE),
        ("Max $40.", Strength.LIMIT),
        ("Keep it up!", Strength.NONE),
        ("No, I walked.", Strength.NONE),
        ("I can't wait.", Strength.NONE),
        ("I can't eat it.", Strength.RULE),
        ("Keep it short.", Strength.RULE),
        ("I have never been there.", Strength.NONE),
        ("Oh, and never go there.", Strength.RULE),
        ("Sin gluten, por favor.", Strength.RULE),
        ("Must I bring a passport?", Strength.NONE),
        ("예산이 얼마면 될까요", Strength.NONE),
        ("Could you keep it under $300?", Strength.LIMIT),
    ],
)
def test_an_ambiguous_word_counts_only_beside_an_amount_or_in_an_order(sentence, strength):
    assert judge(sentence).strength == strength


@pytest.mark.parametrize("name", sorted(LANGUAGES))
def test_every_listed_phrase_can_be_found(name):
    listed = tomllib.loads(LANGUAGES[name].read_text(encoding="utf-8"))
    assert listed.keys() in ({"function_words", "phrases"}, {"phrases"}, {"patterns"})
    for cue, phrases in listed.get("phrases", {}).items():
        if cue not in (Cue.FILLER, Cue.SMALL_TALK):
            assert [each for each in phrases.split(",") if cue not in cues_in(each.strip(" ^\n") + " x")] == []
