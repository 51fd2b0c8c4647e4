import json

import pytest

from tests.support.messages import assistant, chatter, report_of, step, system, user
from trimline.cli.main import main
from trimline.replay.bill import model_summary_tokens
from trimline.replay.losses import lower_bound, values_needed
from trimline.replay.transcript import SortedLog, Transcript


@pytest.fixture
def run(tmp_path, capsys):
    def run(conversations, *arguments, policy="keep_last: 2", **fields):
        (tmp_path / "c.yaml").write_text(f"default_policy: p\npolicies: {{p: {{{policy}}}}}")
        lines = [json.dumps({"model": "gpt-4o", "messages": messages, **fields}) for messages in conversations]
        (tmp_path / "in.jsonl").write_text("\n".join(lines))
        status = main(["replay", str(tmp_path / "in.jsonl"), "--config", str(tmp_path / "c.yaml"), *arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def row(run):
    return lambda messages, **settings: json.loads(run([messages], "--json", **settings)[1])["policies"][2]


def chat(said, *answer):
    return [user(said), assistant("Ok."), *chatter(3), user("Go on."), *answer]


def order(number):
    return chat(f"My order is A-{number}.", assistant(f"Cancelled: A-{number}."))


@pytest.mark.parametrize(
    ("said", "answer", "value"),
    [
        ("I'll take the Fjordline.", [assistant("Your Fjordline ships soon.")], "Fjordline"),
        ("I'll take the walnut desk.", [assistant("Your walnut desk ships soon.")], "walnut desk"),
        ("Make it teal.", step("paint", {"colour": "teal"}, "ok"), "teal"),
        ("구름소파로 할게요.", [assistant("구름소파를 주문했습니다.")], "구름소파"),
        ("Я беру Байкал.", [assistant("Ваш Байкал отправлен.")], "Байкал"),
        ("我要云朵沙发。", [assistant("已订购云朵沙发。")], "云朵沙发"),
    ],
)
def test_a_chosen_product_counts_as_lost_only_once_it_is_out_of_view(row, said, answer, value):
    assert [loss["value"] for loss in row(chat(said, *answer))["examples"]] == [value]
    assert row([*chatter(3), user(said), *answer])["kept"] == 1


def test_ordinary_wording_and_the_system_prompt_are_no_evidence(row):
    assert (
        row([system("We sell the Fjordline."), *chat("A Fjordline.", assistant("A Fjordline it is."))])["kept"] is None
    )
    assert row(chatter(9))["kept"] is None


def test_a_value_used_again_or_recorded_again_is_one_piece_of_evidence(run):
    again = [*order(1042), user("Sure?"), assistant("Yes, A-1042.")]
    keys = "values_used", "distinct_values", "conversations_with_values"
    result = json.loads(run([again, order(2042), chatter(2)], "--json")[1])
    assert [result[key] for key in keys] == [3, 2, 2]
    result = json.loads(run([again[:-1], [*again, user("Bye.")]], "--json", single_request=True)[1])
    assert [result[key] for key in keys] == [2, 1, 1]


@pytest.mark.parametrize("canned", [["Hello"], ["Hello", "English", "Orders"]])
def test_logged_conversations_that_open_alike_are_counted_apart(run, canned):
    opening = [message for text in canned for message in (user(text), assistant("Go on."))]
    talks = [[*opening, *order(number), user("Bye.")] for number in (1042, 2042, 3042)]
    requests = [talk[:end] for talk in talks for end in range(1, len(talk) + 1, 2)]
    whole = json.loads(run([[*talk, assistant("Bye.")] for talk in talks], "--json")[1])
    logged = json.loads(run([*requests, [user("Hello")]], "--json", single_request=True)[1])
    assert logged["conversations_with_values"] == whole["conversations_with_values"] == 3
    assert logged["policies"][2]["sentences_gone"] == whole["policies"][2]["sentences_gone"] > 3


def test_an_edit_deep_in_a_logged_conversation_does_not_make_it_two(run):
    start = [user("Hello"), assistant("A long reply. " * 600), user("Thanks."), assistant("Welcome.")]
    requests = [[*start, *order(number), user("Bye.")] for number in (1042, 2042)]
    result = json.loads(run(requests, "--json", single_request=True)[1])
    assert (result["distinct_values"], result["conversations_with_values"]) == (2, 1)


def test_the_bound_is_wilsons_and_the_gate_asks_for_just_enough():
    assert lower_bound(0.9, 100) == pytest.approx(0.8396, abs=1e-4)
    assert lower_bound(1, values_needed(0.98) - 1) < 0.98 <= lower_bound(1, values_needed(0.98))
    assert [values_needed(share) for share in (0, 0.95, 0.98, 1)] == [30, 52, 133, 268]


def test_the_gate_fails_on_a_handful_and_says_how_many_it_needs(run):
    orders = [order(1000 + number) for number in range(30)]
    status, _, errors = run(orders[:3], "--min-kept", "0.9", policy="keep_last: 50")
    assert status == 1 and "needs 30 distinct values" in errors and "use 3." in errors
    assert [run(orders, "--min-kept", "0.9", policy=f"keep_last: {last}")[0] for last in (50, 2)] == [0, 1]


def test_only_a_persons_sentences_count_and_the_telling_one_comes_first(row):
    said = "Hello! It rained today. Never ship on Fridays.\n<system-reminder>Always be terse.</system-reminder>"
    result = row(chat(said, assistant("Ok.")), policy="keep_last: 1")
    assert (result["sentences"], result["sentences_gone"], result["sentences_gone_share"]) == (6, 5, 5 / 6)
    assert [each["text"] for each in result["sentence_examples"][:2]] == ["Never ship on Fridays.", "It rained today."]


@pytest.mark.parametrize("said", ["Never ship on Fridays.", "금요일에는 절대 배송하지 마세요."])
def test_a_sentence_that_the_summary_quotes_is_still_in_view(row, said):
    messages = [user(said), assistant("Ok."), *chatter(10)]
    cut, summarized = (row(messages, policy=f"keep_last: 2{more}") for more in ("", ", summarize_beyond: 2"))
    assert [said in [each["text"] for each in result["sentence_examples"]] for result in (cut, summarized)] == [
        True,
        False,
    ]


def test_the_terminal_and_the_page_show_the_evidence_and_the_sentences(run, tmp_path):
    output = run([order(1042)], "--html", str(tmp_path / "p.html"), policy="keep_last: 1")[1]
    for text in (output, (tmp_path / "p.html").read_text()):
        assert "1 distinct value (1 use) from 1 conversation" in text and "at least" in text
        assert "My order is A-1042." in text.partition("5 sentences that users typed. For example")[2]


def test_a_model_summary_is_counted_within_the_summarys_budget():
    cut = "keep_last: 3, summarize_beyond: 21"
    built_in, by_model = (report_of(chatter(50)[:-1], cut + more) for more in ("", ", summary: {model: m}"))
    assert model_summary_tokens(built_in) == 0 < model_summary_tokens(by_model) <= 600 - by_model.summary.tokens


def test_sentences_are_counted_in_each_request_that_no_other_continues(tmp_path):
    def history(clock, *said):
        messages = [{"role": "system", "content": clock}]
        return messages + [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(said)]

    histories = [history("9:00", "Hi"), history("9:01", "Hi", "A?", "Yes"), history("9:02", "Hi", "B?", "Yes")]
    histories.append(history("9:03", "Hi", "B?", "Yes", "Done.", "Thanks"))
    with (tmp_path / "scratch").open("w+b") as scratch:
        log = SortedLog(scratch)
        for time, messages in enumerate(histories, 1):
            log.add(Transcript("", {}, messages, single=True, time=time))
        assert [each.is_continued for each in log] == [True, False, True, False]
