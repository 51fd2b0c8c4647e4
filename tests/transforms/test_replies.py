"""What is quoted keeps its sense, whatever the size of the summary and wherever the cut falls."""

import json

import pytest

from tests.support.messages import assistant, chatter, report_of, rewrite, step, text_of, user
from trimline.formats.message import Call
from trimline.replay.examples import coding_agent, trip_chat
from trimline.text.cues import Strength, judge
from trimline.transforms.tool_results.effects import describe_call

SIZES = [60, 90, 150, 400, 2000]


def said(*texts):
    return [(assistant if n % 2 else user)(text) for n, text in enumerate(texts)]


def view(history, size=400, keep=1, more=""):
    return text_of(*rewrite(history, f"keep_last: {keep}, summarize_beyond: 8, summary: {{max_tokens: {size}}}{more}"))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("wish", "withdrawal"),
    [
        ("Put a card in the box.", "Oh, never mind that."),
        ("선물 포장도 추가해 주세요.", "아, 그건 없던 걸로 해요."),
        ("Leg noch eine Karte dazu.", "Ach, vergiss das."),
        ("Lisää mukaan onnittelukortti.", "Unohda se sittenkin."),
    ],
)
def test_a_withdrawal_and_what_it_withdrew_stay_together(wish, withdrawal, size):
    text = view([*said("예산은 30만원 이하", "네.", wish, "OK.", withdrawal, "OK."), *chatter(40), user("So?")], size)
    assert (wish in text) == (withdrawal in text) and (size < 400 or wish in text)


def test_a_withdrawal_that_opens_the_kept_part_has_what_it_withdrew_before_it():
    history = [*said("My budget is $300 at most.", "Ok."), *trip_chat(turns=20)[3:-2], *said("Add a card.", "Added.")]
    text = text_of(
        *rewrite(
            [*history, user("Actually, forget that.")], "keep_last: 1, summarize_beyond: 1, summary: {max_tokens: 90}"
        )
    )
    assert text.index("Add a card.") < text.index("Actually, forget that.")


def test_recall_brings_no_wish_back_without_its_withdrawal():
    history = [*said("Engrave a lighthouse on the lid.", "Will do.", "Actually, drop that.", "Dropped."), *chatter(40)]
    text = text_of(
        *rewrite([*history, user("What goes on the lid?")], "keep_last: 1, drop_beyond: 3, select: {recall: 200}")
    )
    assert text.index("Engrave a lighthouse") < text.index("Actually, drop that.")


@pytest.mark.parametrize(
    ("offer", "answer"),
    [
        ("세 가지가 있어요:\n1. 소형\n2. 가정용\n3. 업소용", "두 번째로 할게요"),
        ("I'll book the night ferry for you.", "No, not that."),
        ("Quiere seguro de viaje?", "Pues va a ser que no"),
    ],
)
def test_an_answer_stays_beside_what_it_answers(offer, answer):
    text = " ".join(view([*said("Help me.", offer, answer, "Ok."), *trip_chat(turns=30)[3:-1]]).split())
    assert f"assistant: {' '.join(offer.split())} user: {answer}" in text


def test_a_standing_order_in_another_language_outranks_small_talk():
    order, reply = "Trátame siempre de usted.", "Con mucho gusto lo haré así a partir de ahora, señora."
    talk = trip_chat(turns=40)[3:-1]
    assert order in view([*talk[:8], *said(order, reply), *talk[8:]], 200)


@pytest.mark.parametrize(
    "question", ["콘센트에 두 개 꽂아도 돼요?", "Must I bring a passport?", "예산이 얼마면 될까요"]
)
def test_a_question_is_no_condition(question):
    assert judge(question)[:2] == (Strength.NONE, False)
    assert judge("Could you keep it under $300?")[0] >= Strength.RULE


def after_a_long_run(*steps, size=500):
    history = [user("Go."), *(m for each in steps for m in each), *coding_agent(steps=40)[2:-1]]
    return report_of(history, f"keep_last: 2, summarize_beyond: 4, summary: {{max_tokens: {size}}}").summary.text


def test_only_the_latest_to_do_list_survives_and_it_does_whole():
    def plan(done):
        tasks = ["세금 계산 고치기", "Move the cron job", "Tell the on-call"]
        return step(
            "update_plan",
            {"plan": [{"step": t, "status": "done" if n < done else "open"} for n, t in enumerate(tasks)]},
            "Ok",
        )

    text = after_a_long_run(plan(0), plan(1))
    assert (
        "[done] 세금 계산 고치기; [open] Move the cron job; [open] Tell the on-call" in text
        and "[open] 세금" not in text
    )


def test_an_answer_through_a_tool_and_a_finding_survive():
    answer = "The user chose: 고객 주소는 빼고 내보내기. " + "That holds for every export from now on. " * 4
    finding = "The leak is in the session cache, which keeps closed sockets. The pool is sound."
    text = after_a_long_run(
        step("AskUserQuestion", {"q": "Columns?"}, answer),
        step(
            "delegate",
            {"job": "Find the leak"},
            json.dumps({"content": [{"type": "text", "text": json.dumps({"note": finding})}]}),
        ),
        size=700,
    )
    assert answer.strip() in text and finding in text


@pytest.mark.parametrize(
    ("tool", "changes"), [("checkout", True), ("update_budget", True), ("getWidget", False), ("find_and_replace", True)]
)
def test_a_tools_name_is_read_by_whole_words(tool, changes):
    assert describe_call(Call(None, tool, "{}")).changes == changes


def test_a_list_comes_with_its_count_and_its_unusual_row():
    rows = [{"id": f"R-{n + 100}", "상태": "환불" if n == 40 else "완료", "total": n} for n in range(63)]
    text = after_a_long_run(step("list_orders", {}, json.dumps({"orders": rows, "more": False})))
    assert "-> 63 rows" in text and '"R-140","환불"' in text


def test_a_test_run_names_what_failed_even_when_it_exits_0():
    log = "collecting\n" * 30 + "FAILED tests/test_sum.py::test_carry - AssertionError: 3 != 4\n1 failed, 80 passed"
    assert "test_carry - AssertionError: 3 != 4 / 1 failed, 80 passed" in after_a_long_run(
        step("bash", {"command": "pytest | tail"}, log), size=2000
    )


def test_a_step_that_exits_0_still_shows_how_it_ended():
    log = "".join(f"copied part {n}\n" for n in range(30)) + "용량 초과: 아무것도 저장되지 않았습니다"
    assert "저장되지 않았습니다" in after_a_long_run(step("bash", {"command": "./backup.sh"}, log), size=2000)


def test_an_agreement_is_not_quoted_beside_the_wrong_thing():
    talk = said("Should I hire forty chairs?", "Far too many. Twelve will do.", "Yeah, you're right.", "Good.")
    text = view([*talk, *chatter(30), user("So?")], 2000)
    assert "Twelve will do.\nuser: Yeah, you're right." in text


def test_recall_brings_a_later_change_with_what_it_changed():
    history = [
        *said("The venue must have a lift.", "Ok."),
        *chatter(20),
        *said("Actually it needs no lift.", "Ok."),
    ]
    policy = "keep_last: 1, drop_beyond: 3, select: {recall: 300}"
    text = text_of(*rewrite([*history, *chatter(20), user("Which venue?")], policy))
    assert text.index("must have a lift") < text.index("needs no lift")


def test_a_passage_that_amends_the_best_one_by_its_number_stays_with_it():
    filler = "직원은 정해진 절차에 따라 서류를 작성하여 제출하여야 한다. " * 8
    articles = [f"## 제{n}조 일반\n{filler}" for n in range(1, 15)]
    articles[3] = "## 제4조 식대\n야근 식대는 하루 1만원으로 한다."
    rules = "\n\n".join([*articles, "## 부칙\n제4조의 금액을 2만원으로 고친다."])
    text = text_of(*rewrite([user(f"{rules}\n\n야근 식대는 얼마인가요?")], "rag"))
    assert "2만원으로 고친다" in text and len(text) < len(rules) / 2
