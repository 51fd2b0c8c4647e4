import pytest

from tests.support.messages import assistant, calls, chatter, result, rewrite, step, text_of, user
from trimline.steps import notices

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
