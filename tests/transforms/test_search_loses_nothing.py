"""What search leaves out of a document can be had again, and is left out only where words can judge it."""

import json

import pytest

from tests.support.apis import Messages
from tests.support.messages import assistant, chatter, new_engine, policy, report_of, rewrite, step, text_of, user
from trimline.text.language import foreign_passages

TOPICS = "granite willow copper falcon meadow lantern glacier saffron timber marble orchid canyon".split()
PASSAGES = [
    f"The {topic} depot opened in {1900 + n}. " + f"Visitors come for the {topic} and stay all day. " * 9
    for n, topic in enumerate(TOPICS)
]
DOCUMENT = "\n\n".join(PASSAGES)
QUESTION = "When did the falcon depot open?"
PASTED = [user(f"{DOCUMENT}\n\n{QUESTION}"), assistant("In 1903.")]
FETCH = step("fetch_page", {"url": "https://depots.example"}, DOCUMENT)
FETCHED = [user(QUESTION), *FETCH, assistant("In 1903.")]
ORDER = [user("And my order?"), *step("get_order", {}, json.dumps({"state": "sent", "note": "Ring twice."}, indent=8))]


def test_a_repeated_call_gets_its_result_whole_and_the_first_stays_as_it_was():
    other = step("fetch_page", {"url": "https://other.example"}, DOCUMENT)
    first, again = (rewrite([user(QUESTION), *FETCH, *more], "rag") for more in ([], [*other, *FETCH]))
    assert again[:3] == first and [text_of(each) == DOCUMENT for each in again[2::2]] == [False, False, True]


@pytest.mark.parametrize(("tool", "is_told"), [("fetch_page", True), ("create_order", False)])
def test_the_model_is_told_that_it_can_call_again_only_if_the_call_changes_nothing(tool, is_told):
    text = text_of(rewrite([user(QUESTION), *step(tool, {"url": "https://depots.example"}, DOCUMENT)], "rag")[-1])
    assert "omitted" in text and ("The same call again" in text) == is_told


@pytest.mark.parametrize(("max_tokens", "is_told"), [(400, False), (9000, True)])
def test_the_model_is_not_promised_everything_if_a_cap_would_shorten_it_again(max_tokens, is_told):
    text = text_of(rewrite([user(QUESTION), *FETCH], f"extends: rag, tool_results: [{{max_tokens: {max_tokens}}}]")[-1])
    assert "omitted" in text and ("The same call again" in text) == is_told


@pytest.mark.parametrize(
    ("messages", "keys", "removes_text"),
    [
        (PASTED[:1], "rag", True),
        ([user(QUESTION), *FETCH], "rag", True),
        ([user(QUESTION), *FETCH], "tool_results: [{max_tokens: 100}]", True),
        (ORDER, "tool_results: [{drop: [note]}]", True),
        (ORDER, "tool_results: [{compact: true}]", False),
        (ORDER, "tool_results: [{tools: [other], drop: [note]}, {compact: true}]", False),
    ],
    ids=["pasted", "fetched", "capped", "stripped", "minified", "minified beside another tool's rule"],
)
def test_the_report_tells_replay_whether_the_model_lost_any_text(messages, keys, removes_text):
    report = report_of(messages, keys)
    assert (report.outcome, report.removes_text) == ("rewritten", removes_text)


def test_a_call_that_first_failed_is_no_repeat():
    failed = step("fetch_page", {"url": "https://depots.example"}, "Timed out.")
    assert text_of(rewrite([user(QUESTION), *failed, *FETCH], "rag")[-1]) != DOCUMENT


@pytest.mark.parametrize("opening", [PASTED, FETCHED], ids=["pasted", "fetched"])
@pytest.mark.parametrize(
    "request_for_all",
    [
        "Summarize it.",
        "Now read me the entire file.",
        "What else is in the full text?",
        "문서 전체를 보여 줘",
        "Übersetze das.",
    ],
)
def test_a_request_for_the_whole_document_brings_it_back_for_good(opening, request_for_all):
    history = [*opening, user(request_for_all)]
    later = [*history, assistant("Here."), user("And the marble depot?")]
    assert rewrite(history, "rag") == history and rewrite(later, "rag") == later


def test_an_ordinary_follow_up_brings_back_only_what_matches():
    text = text_of(*rewrite([*PASTED, user("And the marble depot?")], "rag"))
    assert "1909" in text and "1901" not in text


def test_a_document_behind_the_cut_is_quoted_whole():
    got = rewrite([*PASTED, *chatter(9), user("Translate the document.")], "extends: rag, keep_last: 2, drop_beyond: 8")
    assert DOCUMENT in text_of(got[-1]) and text_of(*got).count("1909") == 1


def test_a_document_that_would_not_fit_the_window_stays_short_and_says_so():
    report = report_of([*PASTED, user("Summarize it.")], "extends: rag, window: 1000")
    assert report.reasons == ["whole_document_over_window"] and report.tokens_after < 1000


def test_thinking_that_was_signed_for_the_shortened_document_is_taken_out():
    def forwarded(question):
        sent = Messages.request([*PASTED, user(question)], {1: "seal"})
        return new_engine().rewrite(json.dumps(sent).encode(), policy("rag"), "enforce", Messages.api_format).body

    assert b"seal" in forwarded("Thanks.") and b"seal" not in forwarded("Summarize it.")


@pytest.mark.parametrize(
    ("question", "own_language"),
    [
        ("Wann öffnet das Lager für Besucher?", "Der Garten ist für alle Besucher von Mai bis Oktober offen."),
        ("¿Cuándo abre el almacén del norte?", "La cafetería del norte está cerrada los lunes por la tarde."),
        ("창고는 언제 문을 여나요?", "식당은 매일 오전 열한 시에 문을 열고 오후 두 시에 닫는다."),
        ("Когда открывается склад?", "Столовая открывается в одиннадцать часов каждый день."),
        ("倉庫はいつ開きますか？", "食堂は毎日十一時に開きます。"),
        (
            "Milloin varasto avataan vierailijoille?",
            "Puutarha avataan vierailijoille toukokuussa, kun lumi sulanut, polut kuivuneet, penkit maalattu, kukat "
            "istutettu, lammet puhdistettu, aidat korjattu, portit öljytty ja kyltit vaihdettu uusiin.",
        ),
    ],
)
def test_a_passage_in_another_language_is_not_judged_by_shared_words(question, own_language):
    text = text_of(*rewrite([user("\n\n".join([*PASSAGES[:5], own_language, *PASSAGES[5:], question]))], "rag"))
    assert all(passage.strip() in text for passage in PASSAGES)


def test_a_document_that_stays_whole_for_its_language_says_so_although_one_short_passage_could_go():
    german = ["Das Lager ist für Besucher ab Mai offen. " * 24, "Der Hund ist alt, und er ist nicht da."]
    passages = [*PASSAGES[:4], german[0], *PASSAGES[4:8], german[1], *PASSAGES[8:]]
    tagged = "".join(f"<doc>{passage}</doc>\n" for passage in passages)
    report = report_of([user(f"{tagged}Wann ist das Lager für Besucher offen?")], "rag")
    assert (report.outcome, report.reasons) == ("unchanged", ["documents_unmatched"])


def test_passages_in_the_questions_own_language_are_still_selected():
    foreign = "Das Lager am Fluss ist seit dem Hochwasser geschlossen, und es wird nicht wieder geöffnet."
    text = text_of(*rewrite([user("\n\n".join([*PASSAGES[:9], foreign, *PASSAGES[9:], QUESTION]))], "rag"))
    assert foreign in text and "1903" in text and "1906" not in text


@pytest.mark.parametrize(
    ("question", "passage"),
    [
        (QUESTION, "We have branches in Los Gatos, Los Altos, La Jolla, El Paso, Las Cruces, Los Lunas and Del Mar."),
        (QUESTION, "Guests: Ana de la Cruz, " + "Tom Reed, Sue Park, Ian Bell, " * 5 + "and Joe Hill."),
        ("민법은 언제 제정했나요?", "민법(民法總則)과 상법(商法總則), 형사소송법(刑事訴訟法施行規則)을 제정하였다."),
    ],
)
def test_foreign_names_do_not_make_a_passage_foreign(question, passage):
    assert foreign_passages(question, [question, passage], best_match=0) == []


def test_a_result_is_judged_in_the_language_of_the_models_query():
    history = [user("팔콘 창고는 언제 열었나요?"), *step("search", {"query": "falcon depot"}, DOCUMENT)]
    text = text_of(*rewrite(history, "rag"))
    assert "1903" in text and "1906" not in text
