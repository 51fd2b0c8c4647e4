import json

import pytest

from tests.support.messages import assistant, calls, chatter, result, rewrite, step, text_of, user
from trimline.steps import marks

RECALL = "keep_last: 1, drop_beyond: 3, select: {recall: 200 tokens}"
TOPICS = "granite willow copper falcon meadow lantern glacier saffron timber marble orchid canyon pepper velvet".split()
DOCUMENTS = [
    (
        topic.title(),
        f"The {topic} depot opened in {1900 + n}. " + f"Visitors come for the {topic} and stay all day. " * 9,
    )
    for n, topic in enumerate(TOPICS)
]
QUESTION = "When did the falcon depot open?"
RULE = "Answer in one sentence, and cite your source."
LAYOUTS = {
    "markdown": "\n\n".join(f"## {title}\n{text}" for title, text in DOCUMENTS),
    "tags": "\n".join(f'<document title="{title}">\n{text}\n</document>' for title, text in DOCUMENTS),
    "numbered": "\n".join(f"[{n}] {title}: {text}" for n, (title, text) in enumerate(DOCUMENTS, 1)),
}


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
    blocks = {text[text.index(marks.RECALL_OPEN) :] for text in requests}
    assert len(blocks) == 1 and "Biscuit" in blocks.pop()


@pytest.mark.parametrize("question_first", [False, True])
@pytest.mark.parametrize("layout", [*LAYOUTS, "parts"])
def test_the_matching_chunk_stays_with_its_heading_and_the_users_own_words(layout, question_first):
    documents = [LAYOUTS[layout]] if layout in LAYOUTS else [f"# {title}\n{text}" for title, text in DOCUMENTS]
    pieces = [QUESTION, *documents, RULE] if question_first else [RULE, *documents, QUESTION]
    content = "\n\n".join(pieces) if layout in LAYOUTS else [{"type": "text", "text": piece} for piece in pieces]
    text = text_of(*rewrite([user(content)], "rag"))
    assert text.index("Falcon") < text.index("The falcon depot opened in 1903.")
    assert text.startswith(pieces[0]) and text.endswith(pieces[-1]) and marks.DOCUMENTS in text
    assert len(text) < len(LAYOUTS["markdown"]) / 3 and text.count("<document") == text.count("</document>")


def test_no_part_is_left_blank():
    prose = "The harbour is wide and calm in the morning. " * 30
    parts = [f"Be??{prose}A?", f"{prose}A??\n{prose}", f"%{prose}", "%", f"\n{prose}arbour?"]
    (forwarded,) = rewrite([user([{"type": "text", "text": part} for part in parts])], "select: {keep_documents: 20%}")
    assert marks.DOCUMENTS in text_of(forwarded) and all(part["text"].strip() for part in forwarded["content"])


def test_chunks_keep_their_order():
    text = text_of(
        *rewrite(
            [user(f"{LAYOUTS['markdown']}\n\nIs velvet, velvet older than willow?")], "select: {keep_documents: 30%}"
        )
    )
    assert text.index("## Willow") < text.index("## Velvet")


@pytest.mark.parametrize("ask", ["Summarize these.", "Translate this into French.", "요약해 주세요", ""])
def test_a_message_that_needs_all_of_it_or_asks_nothing_stays_whole(ask):
    history = [user(f"{LAYOUTS['markdown']}\n\n{ask}")]
    assert rewrite(history, "rag") == history


def test_pasted_json_stays_whole():
    history = [user(f"{json.dumps([{'name': t, 'about': a} for t, a in DOCUMENTS * 5], indent=1)}\n\n{QUESTION}")]
    assert rewrite(history, "rag") == history


def test_a_later_question_reaches_what_was_left_out_and_the_old_message_stays_as_it_was():
    first = user(f"{LAYOUTS['markdown']}\n\n{QUESTION}")
    earlier = rewrite([first], "rag")
    later = rewrite([first, assistant("In 1903."), user("And the orchid depot?")], "rag")
    assert later[0] == earlier[0] and "opened in 1910" not in text_of(*earlier)
    assert "The orchid depot opened in 1910." in later[2]["content"]


def test_korean_documents_are_selected_without_a_dictionary():
    cities = "서울 부산 대구 인천 광주 대전 울산 수원 전주 춘천".split()
    filler = "주민들은 주말마다 이곳을 찾아 책을 읽고 쉬어 간다. " * 6
    documents = "\n\n".join(
        f"## {city}\n{city}의 도서관은 {1950 + n}년에 문을 열었다. {filler}" for n, city in enumerate(cities)
    )
    text = text_of(*rewrite([user(f"{documents}\n\n울산에서는 도서관이 언제 열었나요?")], "rag"))
    assert "울산의 도서관은 1956년" in text and len(text) < len(documents) / 2
