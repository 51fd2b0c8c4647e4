"""What a hand-written policy with a fixed limit keeps of a dialogue."""

import itertools
import json

import pytest

from tests.support.agents import is_fenced, unindented
from tests.support.messages import assistant, chatter, replayed, report_of, rewrite, step, system, text_of, user

REPAIR = [
    ("My dishwasher has stopped and I would like a visit.", "What brand is it?"),
    ("Miele.", "How old is it?"),
    ("Six.", "Which floor do you live on?"),
    ("Six.", "Is there a lift?"),
    ("Yes.", "When are you at home?"),
    ("Thursday after two, or else some time on Saturday morning.", "Please give me a phone number."),
    ("010 5550 1234", "Thank you."),
]
KOREAN_REPAIR = [
    ("식기세척기 수리를 받고 싶은데요.", "어느 회사 제품인가요?"),
    ("밀레요.", "몇 층에 사세요?"),
    ("육 층이요.", "엘리베이터가 있나요?"),
    ("네.", "언제 댁에 계세요?"),
    ("목요일 오후 두 시 넘어서요.", "감사합니다."),
]
EXPLANATION = " ".join(f"Step {n} is to check the {part}." for n, part in enumerate(["hose", "filter", "pump"] * 10))


def dialogue(pairs):
    return [message for said, asked in pairs for message in (user(said), assistant(asked))]


def limited(max_tokens, more=""):
    return f"keep_last: 1, summarize_beyond: 4, summary: {{max_tokens: {max_tokens}{more}}}"


def summary_of(history, max_tokens):
    return report_of([*history, user("So?")], limited(max_tokens)).summary


@pytest.mark.parametrize("more", ["", ", placement: system"])
@pytest.mark.parametrize("pairs", [REPAIR, KOREAN_REPAIR, [("What now?", EXPLANATION), *REPAIR[:3]]])
def test_what_fits_is_carried_whole_on_every_turn(pairs, more):
    history = [system(), *dialogue(pairs), user("So?"), assistant("Booked.")]
    for sent, got, report in replayed(history, limited(600, more), "gpt-4o"):
        assert all(message["content"] in text_of(*got) for message in sent) and not report.reasons
    assert report.summary and "…\n" not in report.summary.text


def test_a_call_and_its_result_are_carried_whole_too_but_as_data():
    page = "\n".join(f"Line {n} of the manual." for n in range(30))
    history = [user("Look it up."), *step("read_file", {"path": "manual.txt"}, page), assistant("Seen."), *chatter(2)]
    text = summary_of(history, 600).text
    assert f'read_file({{"path": "manual.txt"}}) -> {page}' in unindented(text) and is_fenced("Line 29", text)


def test_many_moves_do_not_crowd_out_what_fits_in_one_section():
    history = chatter(50)
    whole = summary_of(history, 10_000).tokens
    assert summary_of(history, whole).whole == tuple(range(100))


@pytest.mark.parametrize("history", [chatter(200), dialogue([("What now?", EXPLANATION)] * 3)], ids=["many", "long"])
def test_what_does_not_fit_fills_the_summary(history):
    assert 450 < summary_of(history, 600).tokens <= 600


@pytest.mark.parametrize("lead", ["", "I have noted that in your file, and our planners will see it today. " * 3])
@pytest.mark.parametrize("pairs", [REPAIR, KOREAN_REPAIR])
def test_short_replies_and_their_questions_outlast_small_talk(pairs, lead):
    pleasantries = dialogue([("Hello there!", "Hi! How are you?"), ("Good, thanks.", "Nice.")])
    history = [
        *pleasantries,
        *chatter(20),
        *dialogue([(said, lead + asked) for said, asked in pairs]),
        *chatter(40, 20),
    ]
    text = summary_of(history, 330).text
    for (_, asked), (said, _) in itertools.pairwise(pairs):
        assert f"{asked}\nuser: {said}" in text
    assert "Good, thanks" not in text


@pytest.mark.parametrize(
    ("question", "reply"),
    [
        ("Do you have a dog?", "Yes."),
        ("Do you want a new hose? It costs $40. Let me know.", "No"),
        ("Which slot?\n1. Morning\n2. Evening", "2"),
    ],
)
def test_a_yes_or_a_choice_stays_with_its_question_when_the_text_before_that_does_not_fit(question, reply):
    lead = "I have noted that in your file, and our planners will see it today. " * 3
    history = [user("Book a visit."), *[assistant(lead + question), user(reply)] * 3, assistant("Done."), *chatter(2)]
    assert unindented(summary_of(history, 150).text).count(f"{question}\nuser: {reply}") == 3


@pytest.mark.parametrize("max_tokens", range(40, 140, 15))
def test_however_small_the_summary_a_reply_and_its_question_stay_or_go_together(max_tokens):
    lines = summary_of([*dialogue(REPAIR), *chatter(3)], max_tokens).text.splitlines()
    for (_, asked), (said, _) in itertools.pairwise(REPAIR):
        if f"assistant: {asked}" in lines:
            assert lines[lines.index(f"assistant: {asked}") + 1] == f"user: {said}"
    replies = {f"user: {said}" for said, _ in REPAIR[1:]}
    assert all(before.startswith("assistant:") for before, line in itertools.pairwise(lines) if line in replies)


@pytest.mark.parametrize("rule", ["Never unlock door {} on Sundays.", "{}번 문은 절대 열지 마세요."])
def test_rules_that_differ_in_a_number_are_not_repeats(rule):
    rules = [rule.format(number) for number in (3, 12, 19, 40, 41, 77, 90)]
    history = [m for said in rules for m in (*chatter(4), user(said), assistant("I will see to that, of course."))]
    text = summary_of([*history, *chatter(80)], 300).text
    assert [said for said in rules if said not in text] == []


@pytest.mark.parametrize("max_tokens", [20, 45, 70, 100, 200])
@pytest.mark.parametrize("rules", [[], ["Never call before noon."], [f"Never use lift {n}." for n in range(9)]])
def test_the_reason_is_given_exactly_when_a_condition_was_left_out(rules, max_tokens):
    history = [*dialogue(REPAIR[:5]), *dialogue([(rule, "I will tell the technician so.") for rule in rules * 2])]
    report = report_of([*history, *chatter(9), user("So?")], limited(max_tokens))
    lacking = [rule for rule in rules if rule not in report.summary.text]
    assert (report.summary.conditions_left_out, "conditions_left_out" in report.reasons) == (
        len(lacking),
        bool(lacking),
    )


@pytest.mark.parametrize(
    "wrapped",
    [
        "<think>\n{}\n</think>\n\n",
        "<Thinking>{}</Thinking>",
        "[THINK]{}[/THINK]",
        "One moment. <think>{}</think> ",
        "{}\n</think>\n",
        '<details type="reasoning" done="true">\n<summary>Thought for 4 seconds</summary>\n> {}\n</details>\n',
        "<details open> <summary> 생각 중... </summary>{}</details>",
    ],
)
@pytest.mark.parametrize("turns", [2, 60], ids=["carried whole", "excerpted"])
def test_reasoning_is_never_quoted_in_place_of_the_answer(wrapped, turns):
    musing = wrapped.format("The hose might be 9 metres long, but let me check that guess. " * 12)
    history = [user("How long is the hose?"), assistant(f"{musing}It is 4 metres long."), *chatter(turns)]
    settings = limited(300, ", carry: ['\\d metres']") + ", select: {recall: 600}"
    text = text_of(*rewrite([*history, user("How many metres was the hose?")], settings))
    assert "It is 4 metres long." in text and "9 metres" not in text


@pytest.mark.parametrize(
    "answer",
    [
        "Strip the `<think>` and `</think>` tags first.",
        "It looks like this:\n```\n<think>\nhm\n</think>\n```\nThat is all.",
        "<details><summary>Show the code</summary>\nI think it is print(1)\n</details>",
        json.dumps({"thinking": "none"}),
    ],
)
def test_an_answer_that_only_resembles_reasoning_stays_whole(answer):
    assert answer in unindented(summary_of([user("Well?"), assistant(answer), *chatter(2)], 600).text)


def test_reasoning_that_was_cut_off_is_no_answer():
    assert "hose" not in summary_of([user("Well?"), assistant("<think>The hose may be"), *chatter(2)], 600).text
