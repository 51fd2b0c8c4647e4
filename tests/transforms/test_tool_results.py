import base64
import json
import re

import pytest

from tests.support.messages import calls, report_of, result, rewrite, step, text_of, user
from trimline.text.structured import data_in

PROSE = "A long description that nobody needs in order to answer the question at hand. " * 3


def trimmed(content, rules, tool="lookup"):
    content = json.dumps(content) if isinstance(content, dict) else content
    return text_of(rewrite([user("Go."), calls("a", tool=tool), result("a", content)], f"tool_results: [{rules}]")[-1])


@pytest.mark.parametrize("rule", ["{keep: [a]}", "{drop: [about, a, b, c, d, e, f]}", "{compact: true}"])
def test_numbers_stay_as_spelled_under_their_own_keys(rule):
    numbers = ['"a":1.10', '"b":9007199254740993', '"c":1e400', '"d":"30만원"', '"e":-0', '"f":' + "7" * 5000]
    text = trimmed(
        "{\n   " + ",\n   ".join([*numbers, f'"about": "{PROSE}"']).replace('":', '" : ') + "\n}" + " " * 400, rule
    )
    assert all(number in text for number in numbers)


def test_a_number_keeps_its_unit_and_its_rows_identifier_and_the_notice_names_what_went():
    rows = [{"sku": "red-kettle", "price": {"amount": 12, "currency": "EUR"}, "about": PROSE, "status": "new"}]
    assert json.loads(trimmed({"items": rows}, "{keep: [status]}")) == {
        "items": [{"sku": "red-kettle", "price": {"amount": 12, "currency": "EUR"}, "status": "new"}],
        "…": "omitted from this view: about",
    }
    assert "12" not in trimmed({"items": rows}, "{keep: [status], keep_numbers: false}")


def test_a_bare_name_matches_at_any_depth_and_a_path_from_the_root():
    value = {"about": PROSE, "items": [{"about": PROSE}], "other": {"items": [{"about": PROSE}]}}
    assert trimmed(value, "{drop: [about]}").count(PROSE) == 0
    assert json.loads(trimmed(value, "{drop: [items.*.about]}"))["items"] == [{}]
    assert trimmed(value, "{drop: [items.*.about]}").count(PROSE) == 2


def test_the_first_rule_that_matches_wins():
    rules = "{tools: [search_*], drop: [a]}, {drop: [b]}"
    value = {"a": PROSE, "b": PROSE}
    assert ["a" in json.loads(trimmed(value, rules, tool)) for tool in ("search_web", "get")] == [False, True]


def test_results_are_paired_with_calls_by_position_when_ids_repeat():
    content = json.dumps({"about": PROSE})
    history = [user("Go."), calls("a", tool="x"), result("a", content), calls("a", tool="y"), result("a", content)]
    forwarded = rewrite(history, "tool_results: [{tools: [x], drop: [about]}]")
    assert PROSE not in forwarded[2]["content"] and forwarded[4] == history[4]


def test_compact_writes_rows_and_loses_nothing_not_even_korean():
    rows = [{"이름": f"호텔 {n}", "price_per_night": n, "breakfast": True} for n in range(5)]
    text = trimmed(json.dumps(rows), "{compact: true}")
    table = json.loads(text)
    assert [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]] == rows
    assert "호텔 3" in text


@pytest.mark.parametrize(
    "content", ["plain words " * 99, '{"broken": ', json.dumps(list("abcde" * 10), separators=",:")]
)
def test_what_no_rule_can_shrink_is_left_alone(content):
    assert trimmed(content, "{drop: [x], compact: true}") == content


def test_a_result_in_text_parts_is_trimmed_too():
    text = json.dumps({"about": PROSE, "total": 5})
    for pieces in ([text], [text[:40], text[40:]]):
        parts = [{"type": "text", "text": piece} for piece in pieces]
        assert json.loads(trimmed(parts, "{drop: [about]}")) == {"total": 5, "…": "omitted from this view: about"}


def test_max_tokens_removes_whole_lines_and_counts_them_as_a_matter_of_this_view():
    lines = [f"-rw-r--r-- {n * 131} report_{n}.txt" for n in range(500)]
    kept = trimmed("\n".join(lines), "{max_tokens: 200}").splitlines()
    (notice,) = [line for line in kept if line not in lines]
    assert notice == f"[{501 - len(kept)} lines omitted from this view]"
    assert (kept[0], kept[-1]) == (lines[0], lines[-1]) and len(kept) < 30


def test_max_tokens_removes_whole_rows_and_leaves_json():
    rows = [{"id": n, "price": n * 1.5} for n in range(300)]
    value = json.loads(trimmed({"total": 300, "rows": rows}, "{max_tokens: 200}"))
    *kept, notice = value["rows"]
    assert value["total"] == 300 and kept and kept == rows[: len(kept)]
    assert notice == f"[{300 - len(kept)} rows omitted from this view]"


@pytest.mark.parametrize("shift", range(7))
def test_shortening_never_ends_inside_an_escape(shift):
    value = json.loads(trimmed({"text": "x" * shift + "é😀" * 900}, "{max_tokens: 100}"))
    assert re.fullmatch(r"x*[é😀]+ \[\d+ characters omitted from this view] [é😀]+", value["text"])


def test_each_of_many_parallel_results_shrinks_and_none_is_dropped():
    ids = [f"c{n}" for n in range(40)]
    forwarded = rewrite(
        [user("Go."), calls(*ids), *(result(id, "a line of output\n" * 800) for id in ids)],
        "keep_last: 2, summarize_beyond: 4, tool_results: [{max_tokens: 100}]",
    )
    assert [message["tool_call_id"] for message in forwarded[2:]] == ids and len(text_of(*forwarded)) < 20_000


@pytest.mark.parametrize(("tool", "changes"), [("read_file", False), ("Bash", False), ("get_order", True)])
def test_the_agent_preset_leaves_file_and_shell_output_exact(tool, changes):
    history = [user("Go."), calls("a", tool=tool), result("a", json.dumps({"a": list(range(50))}, indent=4))]
    assert (rewrite(history, "agent") != history) == changes


ORDERS = [{"주문": f"가-{n}", "상태": "배송 중", "about": PROSE, "선물": None} for n in range(6)]
SHAPES = {
    "repr": str(ORDERS),
    "envelope": json.dumps({"content": [{"type": "text", "text": json.dumps(ORDERS)}], "isError": False}),
    "bare parts": json.dumps([{"type": "text", "text": json.dumps(ORDERS)}]),
    "repr of parts": str([{"type": "text", "text": str(ORDERS), "annotations": None}]),
}


@pytest.mark.parametrize("rule", ["{keep: [주문, 상태, 선물]}", "{drop: [about]}", "{drop: ['*.about']}"])
@pytest.mark.parametrize("shape", SHAPES)
def test_rules_reach_the_data_however_it_is_wrapped(shape, rule):
    assert data_in(SHAPES[shape]) == ORDERS
    *rows, note = data_in(trimmed(SHAPES[shape], rule))
    assert rows == [{"주문": f"가-{n}", "상태": "배송 중", "선물": None} for n in range(6)] and "about" in note


def test_a_repr_keeps_its_numbers_spelling_and_what_json_has_no_form_for():
    text = trimmed(f"{{'a': -1.10, 'at': datetime.date(2025, 3, 1), 'about': '{PROSE}'}}", "{drop: [about]}")
    assert text.startswith('{"a":-1.10,"at":"datetime.date(2025, 3, 1)",')


@pytest.mark.parametrize(
    "content", [PROSE, json.dumps({"about": PROSE}), json.dumps({"content": [{"type": "text", "text": PROSE}]})]
)
def test_a_rule_that_cannot_apply_leaves_the_result_and_says_so_while_it_is_in_view(content):
    history, rules = [user("Go."), *step("lookup", {}, content)], "keep_last: 3, tool_results: [{keep: [name]}]"
    report = report_of(history, rules)
    assert (report.outcome, report.reasons) == ("unchanged", ["rule_not_applied"])
    assert not report_of(history + step("lookup", {}, "OK") * 4, rules).reasons
    assert not report_of(history, "agent").reasons


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("check {} passed, errors: 0", "check 7 FAILED: expected 3"),
        ("{}번 항목 처리 완료", "급여 항목 처리 실패: 계좌 없음"),
        ("tiedosto {} kopioitu", "levy on täynnä"),
    ],
)
def test_max_tokens_keeps_the_line_that_stands_out_in_any_language(usual, odd):
    lines = [usual.format(n) for n in range(800)]
    kept = trimmed("\n".join([*lines[:400], odd, *lines[400:]]), "{max_tokens: 200}").splitlines()
    assert odd in kept and (kept[0], kept[-1]) == (lines[0], lines[-1])
    counts = [int(line[1:].split()[0]) if "omitted" in line else 1 for line in kept]
    assert sum(counts) == 801


@pytest.mark.parametrize("wrap", [str, lambda text: json.dumps([{"type": "text", "text": text}])])
def test_max_tokens_keeps_the_rows_that_the_call_asks_for_and_those_that_failed(wrap):
    rows = [{"id": n, "지점": "여수" if n == 170 else "서울", "ok": n != 230, "error": None} for n in range(300)]
    history = [user("Go."), *step("lookup", {"q": "여수"}, wrap(json.dumps(rows)))]
    kept = data_in(text_of(rewrite(history, "tool_results: [{max_tokens: 300}]")[-1]))
    assert {"0", "170", "230"} <= {str(row["id"]) for row in kept if isinstance(row, dict)} and len(kept) < 30


def test_max_tokens_keeps_both_ends_of_one_long_line():
    text = trimmed("시작 " + "전송 중 " * 2000 + "용량이 모자랍니다", "{max_tokens: 150}")
    assert text.startswith("시작") and text.endswith("용량이 모자랍니다") and "characters omitted" in text


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
@pytest.mark.parametrize("wrap", ["그림:\n{}\n합계 41,000원".format, lambda blob: {"png": blob, "합계": "41,000원"}])
def test_base64_goes_whole_and_leaves_the_room_to_the_rest(wrap, encode):
    text = trimmed(wrap(encode(bytes(range(256)) * 40).decode()), "{max_tokens: 300}")
    assert "base64 characters omitted" in text and "41,000원" in text and len(text) < 100


WHY = "That parcel was handed to another carrier"


@pytest.mark.parametrize("keep", ["[name, status]", "[]"])
@pytest.mark.parametrize(
    "error",
    [
        {"status": "Error", "message": WHY},
        {"error": WHY},
        {"errorMessage": WHY},
        {"error": {"type": "not_found", "message": WHY, "stack": PROSE}},
        {"errors": [{"message": WHY, "stack": PROSE}]},
        {"errors": [WHY]},
        {"success": False, "reason": WHY},
        {"ok": False, "description": WHY},
        {"status": 409, "detail": WHY},
        {"status": "declined", "decline_reason": WHY},
        {"code": "NOT_FOUND", "message": WHY},
        {"statusCode": 500, "body": WHY},
        {"exit_code": 1, "stderr": WHY},
        {"name": "batch", "rows": [{"status": "failed", "msg": WHY}]},
        {"isError": True, "content": [{"type": "text", "text": json.dumps({"message": WHY, "stack": PROSE})}]},
    ],
)
def test_an_errors_message_survives_keep_and_its_other_fields_do_not(error, keep):
    text = trimmed(error if "isError" in error else error | {"stack": PROSE}, f"{{keep: {keep}}}")
    assert WHY in text and "nobody needs" not in text


@pytest.mark.parametrize("failure", [{"success": False}, {"status": "failed"}, {"isError": True}])
def test_a_failure_never_reads_as_a_success(failure):
    result = json.loads(trimmed(failure | {"amount": 50, "stack": PROSE}, "{keep: []}"))
    assert result == failure | {"amount": 50, "…": "omitted from this view: stack"}


def test_drop_takes_even_an_errors_message():
    assert "nobody" not in trimmed({"status": "error", "message": PROSE}, "{keep: [status], drop: [message]}")


@pytest.mark.parametrize(
    "fields",
    [
        {"status": "sent"},
        {"status": 200, "error": None},
        {"status": "ok", "error_count": 2},
        {"status": "not_started", "exit_code": 0},
    ],
)
def test_a_message_that_is_no_error_follows_keep(fields):
    assert "nobody" not in trimmed(fields | {"message": PROSE}, "{keep: [status]}")


def test_an_empty_keep_strips_everything_except_numbers():
    row = {"id": "A-7", "price": 12.5, "currency": "EUR", "weight": "30 kg", "about": PROSE, "colour": "red"}
    assert json.loads(trimmed(row, "{keep: []}")) == {
        "id": "A-7",
        "price": 12.5,
        "currency": "EUR",
        "weight": "30 kg",
        "…": "omitted from this view: about, colour",
    }
