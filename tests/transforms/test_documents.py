import json
import re

import pytest

from tests.support.generated import pasted_documents
from tests.support.messages import assistant, policy, report_of, rewrite, step, system, text_of, user
from trimline.text.documents import read_layout
from trimline.text.paragraphs import PieceKind
from trimline.transforms import notices
from trimline.transforms.documents import select
from trimline.transforms.tool_results.calls import EXACT_TOOLS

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


@pytest.mark.parametrize("question_first", [False, True])
@pytest.mark.parametrize("layout", [*LAYOUTS, "parts"])
def test_the_matching_chunk_stays_with_its_heading_and_the_users_own_words(layout, question_first):
    documents = [LAYOUTS[layout]] if layout in LAYOUTS else [f"# {title}\n{text}" for title, text in DOCUMENTS]
    pieces = [QUESTION, *documents, RULE] if question_first else [RULE, *documents, QUESTION]
    content = "\n\n".join(pieces) if layout in LAYOUTS else [{"type": "text", "text": piece} for piece in pieces]
    text = text_of(*rewrite([user(content)], "rag"))
    assert text.index("Falcon") < text.index("The falcon depot opened in 1903.")
    assert text.startswith(pieces[0]) and text.endswith(pieces[-1]) and notices.DOCUMENTS in text
    assert len(text) < len(LAYOUTS["markdown"]) / 3 and text.count("<document") == text.count("</document>")


def test_no_part_is_left_blank():
    prose = "The harbour is wide and calm in the morning. " * 30
    parts = [f"Be??{prose}A?", f"{prose}A??\n{prose}", prose, f"\n{prose}\n", f"%{prose}", "%", f"\n{prose}arbour?"]
    (forwarded,) = rewrite([user([{"type": "text", "text": part} for part in parts])], "select: {keep_documents: 20%}")
    assert notices.DOCUMENTS in text_of(forwarded) and all(part["text"].strip() for part in forwarded["content"])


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


@pytest.mark.parametrize(("ask", "is_whole"), [("배송 요금을 찾아 주세요.", False), ("배송 오타를 찾아 주세요.", True)])
def test_a_korean_document_stays_whole_for_a_search_for_typos(ask, is_whole):
    topics = ["배송", "환불", "교환", "회원", "적립", "보증", "결제", "문의"]
    rules = [f"## {topic}\n" + f"{topic} 요금은 매달 초에 정해지며 고객에게 따로 안내됩니다. " * 12 for topic in topics]
    history = [user("\n\n".join([*rules, ask]))]
    assert (rewrite(history, "rag") == history) is is_whole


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


TOWNS = "강릉 목포 안동 여수 통영 경주 속초 군산 포항 제천 공주 남원".split()
KOREAN = [
    f"{town} 시장은 {1960 + n}년에 생겼다. " + "상인들은 새벽부터 나와, 좌판을 펴고, 손님을 맞는다. " * 8
    for n, town in enumerate(TOWNS)
]
PASSAGES = "\n\n".join(KOREAN)
SOURCES = "\n".join(f'<source id="{n}">{text}</source>' for n, text in enumerate(KOREAN))
ASKED, ANSWER = "통영 시장은 언제 생겼나요?", "통영 시장은 1964년"
IN_SYSTEM = "extends: rag, select: {documents_in: [system]}"


@pytest.mark.parametrize("asked", [ASKED, "통영 시장 설립 연도"])
@pytest.mark.parametrize(
    "template",
    [
        "Cite a <source> from the <context></context> tags.\n\n<context>\n{sources}\n</context>\n\n{asked}",
        "<context>\n{sources}\n</context>\n\n<user_query>\n{asked}\n</user_query>\n\nKeep it short.",
        "Be exact.\nQuestion: {asked}\nContext: {passages}\nAnswer:",
        "Sei genau.\nFrage: {asked}\nKontext: {passages}\nAntwort:",
        "자료를 보고 답하세요.\n질문: {asked}\n자료: {passages}\n답변:",
        "Background follows.\n-----\n{passages}\n-----\nGo by it alone.\nQuery: {asked}\nAnswer: ",
        "{lines}\n\n{asked}",
    ],
)
def test_a_frameworks_template_keeps_its_question_and_the_answer(template, asked):
    content = template.format(sources=SOURCES, passages=PASSAGES, lines="\n".join(KOREAN), asked=asked)
    text = text_of(*rewrite([user(content)], "rag"))
    assert asked in text and ANSWER in text and len(text) < len(content) / 2


@pytest.mark.parametrize("place", [0, 6, 12])
def test_the_question_stays_even_if_the_layout_takes_it_for_a_document(place, monkeypatch):
    def misread(parts):
        layout = read_layout(parts)
        for piece in layout.pieces:
            piece.kind = PieceKind.OWN if "Thanks" in parts[0][piece.start : piece.end] else PieceKind.CHUNK
        return layout._replace(questions=("강릉",))

    monkeypatch.setattr(select, "read_layout", misread)
    paragraphs = [*KOREAN[:place], "Wo ist der Bahnhof?", *KOREAN[place:], "Thanks"]
    text = text_of(*rewrite([user("\n\n".join(paragraphs))], "rag"))
    assert "Wo ist der Bahnhof?" in text and notices.DOCUMENTS in text


@pytest.mark.parametrize(("ask", "reason"), [("", "layout_unclear"), ("Who sells fish?", "documents_unmatched")])
def test_a_message_left_whole_says_why(ask, reason):
    report = report_of([user(f"{PASSAGES}\n\n{ask}")], "rag")
    assert (report.outcome, report.reasons) == ("unchanged", [reason])


@pytest.mark.parametrize("frame", ["{}", "<document>{}</document>"])
@pytest.mark.parametrize("separator", [",", "\t", " | ", ";", "   "])
def test_a_table_stays_whole_while_the_prose_beside_it_is_selected(separator, frame):
    rows = [("품목", "재고", "단가"), *((f"부품{n}", str(n * 7 % 90), f"{n}00") for n in range(150))]
    table = "\n".join(map(separator.join, rows))
    content = f"{frame.format(PASSAGES)}\n\n{frame.format(table)}\n\n통영 시장에서 재고가 가장 많은 것은?"
    text = text_of(*rewrite([user(content)], "rag"))
    assert table in text and "남원" not in text


def test_code_stays_whole_while_the_other_parts_are_selected():
    code = "\n".join(f"int gate_{n} = open({n});" for n in range(30))
    text = text_of(*rewrite([user([{"type": "text", "text": part} for part in (*KOREAN, code, ASKED)])], "rag"))
    assert code in text and ANSWER in text and "남원" not in text


HITS = json.dumps({"hits": [{"url": f"/m/{n}", "body": text} for n, text in enumerate(KOREAN)]})


@pytest.mark.parametrize("cap", ["", ", tool_results: [{max_tokens: 350}]"])
@pytest.mark.parametrize("content", [PASSAGES, SOURCES, HITS, json.dumps([{"type": "text", "text": HITS}])])
def test_a_result_is_selected_once_and_what_went_is_never_recalled(content, cap):
    history = [user(ASKED), *step("search", {"query": "통영"}, content)]
    first = rewrite(history, f"extends: rag{cap}")
    later = rewrite([*history, assistant("1964년입니다."), user("남원 시장은요?")], f"extends: rag{cap}")
    assert ANSWER in text_of(*first) and later[:3] == first and "1971" not in text_of(*later)


def test_every_hit_keeps_its_other_fields():
    hits = json.loads(
        text_of(rewrite([user(ASKED), *step("search", {}, HITS)], "extends: rag, tool_results: null")[-1])
    )["hits"]
    assert [hit["url"] for hit in hits] == [f"/m/{n}" for n in range(12)] and hits[-1]["body"] == notices.GAP


@pytest.mark.parametrize(
    ("tool", "content", "settings"),
    [
        ("read_file", PASSAGES, "rag"),
        ("search", "\n".join(f"2025-03-01 10:{n % 60:02} 통영 {n}번 요청을 받았다." for n in range(200)), "rag"),
        ("search", "\n".join(f"market_{n} = find('통영', {n});" for n in range(200)), "rag"),
        ("search", PASSAGES, "select: {keep_documents: 15%}"),
    ],
)
def test_files_logs_code_and_results_that_no_policy_names_are_not_selected(tool, content, settings):
    history = [user(ASKED), *step(tool, {"query": "통영"}, content)]
    assert rewrite(history, settings) == history


def test_the_tools_that_are_never_selected_are_those_that_the_agent_preset_leaves_exact():
    assert policy("agent").tool_results[0].tools == EXACT_TOOLS


@pytest.mark.parametrize("pasted", [SOURCES, f"참고 자료:\n{PASSAGES}", f"Use these.\n-----\n{PASSAGES}"])
def test_the_system_message_follows_the_latest_question_and_keeps_its_instructions(pasted):
    history = [system(f"존댓말만 쓴다.\n\n{pasted}\n\n가격은 말하지 않는다."), user(ASKED)]
    first = text_of(rewrite(history, IN_SYSTEM)[0])
    later = rewrite([*history, assistant("1964년입니다."), user("남원 시장은요?")], IN_SYSTEM)
    assert first.startswith("존댓말만 쓴다.") and first.endswith("가격은 말하지 않는다.")
    assert ANSWER in first and "1971" not in first
    assert "1971" in text_of(later[0]) and later[-1] == user("남원 시장은요?")
    assert rewrite(history, "rag") == history


def test_a_system_message_that_sets_no_documents_apart_stays_whole():
    report = report_of([system(PASSAGES), user(ASKED)], IN_SYSTEM)
    assert (report.outcome, report.reasons) == ("unchanged", ["layout_unclear"])


@pytest.mark.parametrize(("tag", "is_selected"), [("retrieved_context", True), ("system-reminder", False)])
def test_of_what_a_client_adds_only_context_is_selected_and_none_is_recalled(tag, is_selected):
    history = [user(f"<{tag}>\n{PASSAGES}\n</{tag}>\n{ASKED}"), assistant("1964년입니다."), user("포항 시장은요?")]
    first, _, last = rewrite(history, "rag")
    assert ANSWER in text_of(first) and ("1968" not in text_of(first)) == is_selected and last == history[-1]


@pytest.mark.parametrize(
    "asked",
    ["On which day?", "Please tell me the day.", "요일을 알려주세요.", "Which day? I will look it up for you then."],
)
def test_documents_are_searched_with_the_question_that_a_short_answer_completes(asked):
    piers, days = "Alder Birch Cedar Elm Hazel Larch Oak Pine Rowan Teak Maple Yew".split(), ["Monday", "Friday"]
    filler = "The count was checked by the office and filed with the other papers of that week."
    rows = [
        f"On {day} pier {pier} took in {10 * n + k} ships. {filler}"
        for n, day in enumerate(days)
        for k, pier in enumerate(piers)
    ]
    pasted = "<context>\n" + "\n\n".join(rows) + "\n</context>\n\nFriday, please"
    text = text_of(*rewrite([user("How many ships did pier Maple take?"), assistant(asked), user(pasted)], "rag"))
    assert "On Friday pier Maple took in 20" in text and len(text) < len(pasted) / 2


@pytest.mark.parametrize("length", [1, 3])
def test_a_short_korean_paragraph_is_a_passage(length):
    filler = "부두의 창고는 아침에 문을 열고 저녁에 닫는다. 담당자가 날마다 화물의 수량을 장부에 적는다."
    passages = [f"제{n}구역 {filler * length}" for n in range(30)]
    passages[17] = f"출입증은 정문 옆 사무소에서 발급한다. {filler}"
    pasted = "\n\n".join(passages) + "\n\n질문: 출입증은 어디서 발급하나요?"
    text = text_of(*rewrite([user(pasted)], "rag"))
    assert "정문 옆 사무소" in text and "어디서 발급하나요" in text and len(text) < len(pasted) / 2


def test_recall_quotes_no_empty_passage():
    history = [*pasted_documents(), user("And gate Alder11?")]
    recalled = rewrite(history, "rag")[-1]["content"]
    assert "pasted document (" in recalled and not re.search(r"\): *$", recalled, re.MULTILINE)
