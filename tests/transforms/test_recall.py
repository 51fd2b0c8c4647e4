import re

import pytest

from tests.support.messages import assistant, calls, chatter, result, rewrite, step, text_of, user
from trimline.transforms import notices

RECALL = "keep_last: 1, drop_beyond: 3, select: {recall: 200 tokens}"


@pytest.mark.parametrize(
    ("said", "question"),
    [
        ("We adopted a beagle and named him Biscuit.", "What did we name the beagles?"),
        ("우리 강아지는 초코라고 불러요.", "강아지를 뭐라고 불렀죠?"),
        ("我的小狗叫豆豆。", "小狗叫什么名字？"),
        ("うちの子犬はポチです。", "子犬の名前は？"),
    ],
)
def test_recall_brings_back_who_said_it_and_when(said, question):
    history = [
        *chatter(30),
        user("[3 May 2024] Morning."),
        assistant("Hello."),
        user(said),
        assistant("Aw."),
        *chatter(30),
    ]
    latest = rewrite([*history, user(question)], RECALL)[-1]["content"]
    assert f"user: {said}" in latest and "(3 May 2024)" in latest and latest.endswith(f"\n\n{question}")


def test_recall_leaves_tool_results_out():
    history = [user("Look."), *step("fetch", {}, "The beagle is Biscuit."), assistant("Seen."), *chatter(30)]
    assert "Biscuit" not in text_of(*rewrite([*history, user("Who is the beagle?")], RECALL))


def test_recall_stays_fixed_through_a_tool_loop():
    history = [user("The beagle is Biscuit."), assistant("Aw."), *chatter(30), user("Book a vet for the beagle.")]
    requests = {
        text_of(*(m for m in rewrite(history + [calls("a"), result("a")] * n, RECALL) if m["role"] == "user"))
        for n in range(6)
    }
    blocks = {text[text.index(notices.RECALL_OPEN) :] for text in requests}
    assert len(blocks) == 1 and "Biscuit" in blocks.pop()


def test_recall_that_stays_does_not_repeat_what_the_summary_quotes():
    rule = [user("The beagle must never eat grapes."), assistant("Noted.")]
    history = [*rule, *chatter(60), *rule, *chatter(60, 60), user("What must the beagle never eat?")]
    settings = (
        "keep_last: 1, summarize_beyond: 1, summary: {max_tokens: 150}, select: {recall: 200, recall_stays: true}"
    )
    assert text_of(*rewrite(history, settings)).count("never eat grapes") == 1


def recalled(exchanges, question):
    history = [m for asked, answer in exchanges for m in (user(asked), assistant(answer), *chatter(2))]
    got = rewrite([*history, *chatter(30), user(question)], "keep_last: 1, drop_beyond: 1, select: {recall: 900}")
    return text_of(got[-1]).removesuffix(question)


WAYS = [
    (f"How do I get to the {place}?", f"Take bus {n} from the station.")
    for n, place in enumerate(["zoo", "pier", "fort"], 61)
]
KOREAN_WAYS = [
    (f"{place}까지는 어떻게 가요?", f"역에서 {n}번 버스를 타세요.")
    for n, place in enumerate(["동물원", "선착장", "산성"], 61)
]


@pytest.mark.parametrize(
    ("exchanges", "question", "buses"),
    [
        (WAYS[:1], "How do I get to the airport?", []),
        (WAYS, "Which bus goes from the station to the airport?", []),
        (WAYS, "Remind me, how do I get to the pier?", ["62"]),
        (WAYS, "Where does bus 63 stop?", ["63"]),
        (WAYS, "Remind me about the bus.", ["61", "62", "63"]),
        (KOREAN_WAYS[:1], "공항까지는 어떻게 가요?", []),
        (KOREAN_WAYS[:1], "동물원까지는 어떻게 가요 다시 알려줘", ["61"]),
        (
            [("본점 영업시간이 어떻게 되나요?", "역에서 61번 버스가 다니는 동안입니다.")],
            "본점 영업시간은 뭐였지?",
            ["61"],
        ),
        (KOREAN_WAYS, "공항 가는 버스는 몇 번이에요?", []),
        (KOREAN_WAYS, "선착장 가는 버스가 뭐였죠?", ["62"]),
    ],
)
def test_recall_brings_back_nothing_rather_than_the_answer_about_another_subject(exchanges, question, buses):
    assert re.findall(r"(?:bus |역에서 )(\d+)", recalled(exchanges, question)) == buses


def test_statements_that_differ_in_a_value_are_no_near_misses():
    told = [(f"Can you put me down for {day}?", "Done.") for day in ("Tuesday", "Friday")]
    assert "Friday" in recalled(told, "Which day did you put me down for?")
