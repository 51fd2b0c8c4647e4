"""Logs as spreadsheets, pandas and people save them."""

import csv
import gzip
import io
import json
import os
import stat
from datetime import UTC, datetime

import pytest

from tests.support.messages import user
from trimline.cli.logs import write_page
from trimline.cli.main import main
from trimline.replay.logs.reader import read_conversations

HELLO = [user("Hello")]
KOREAN = [user("지난주에 주문한 의자가 아직 도착하지 않았습니다. 배송 상태를 확인해 주세요.")]


def table(*rows, delimiter=","):
    """Return a CSV file with these rows. One without messages gets a greeting."""
    rows = [{"messages": json.dumps(HELLO)} | row for row in rows]
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def saying(messages):
    return {"messages": json.dumps(messages, ensure_ascii=False)}


def read(data, name="f.csv"):
    """Return the items in the order of their lines, and the warnings."""
    warnings = []
    file = io.BufferedReader(io.BytesIO(data.encode() if isinstance(data, str) else data))
    items = read_conversations(file, name, warn=lambda *parts: warnings.append(" ".join(parts)))
    return sorted(items, key=lambda item: int(item.source.partition(":")[2])), warnings


def times(*written):
    items, warnings = read(table(*({"time": time} for time in written)))
    return [item.time and f"{datetime.fromtimestamp(item.time, UTC):%Y-%m-%d %H:%M}" for item in items], warnings


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "above", ["sep=_\n", "Weekly report\n\n", "Report__\n", "Source_app\n", "By team, by day, all\n"]
)
def test_lines_above_the_header_are_passed_over(above, delimiter):
    text = above.replace("_", delimiter) + table({"team": "sales"}, delimiter=delimiter)
    (item,), _ = read(text)
    assert (item.team, item.messages) == ("sales", HELLO)
    assert item.source == f"f.csv:{len(text.splitlines())}"


def test_the_header_is_the_widest_line_above_the_data_if_no_column_has_a_known_name():
    (item,), _ = read('Report,,\n,team,body\nrow,sales,"{""input"": [{""role"": ""user"", ""content"": ""Hello""}]}"')
    assert (item.team, item.messages) == ("sales", HELLO)


def test_a_line_inside_a_quoted_cell_is_no_header():
    (item,), _ = read('team,input\nsales,"Fill in:\nname,input,output"')
    assert item.messages == [user("Fill in:\nname,input,output")]


def test_messages_are_read_as_pandas_writes_them():
    messages = [user('It\'s "ready"\n안녕'), {"role": "assistant", "content": None}]
    (item,), _ = read(table({"messages": repr(messages)}))
    assert item.messages == messages


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("input,prompt_tokens,cached_tokens\nHello,1,200,0", "more cells than the header"),
        (table({"messages": '[{"role": "us'}), 'the cell under "messages" is not valid JSON'),
        (table({"messages": "[{'role': print('x')}]"}), 'the cell under "messages" is not valid JSON'),
        ('team,input\nsales,"Hello\nand\nmore', "not valid CSV"),
    ],
)
def test_a_damaged_row_names_its_line_and_cause(text, cause):
    (bad,), _ = read(text)
    assert bad.source == "f.csv:2" and cause in bad.cause


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_korean_excels_encoding_is_read_and_named_however_late_it_shows(pack):
    items, (warning,) = read(pack(table(*[{}] * 80, *[saying(KOREAN)] * 60).encode("cp949")))
    assert [item.messages for item in items] == [HELLO] * 80 + [KOREAN] * 60
    assert "cp949" in warning


def test_a_binary_file_named_csv_is_no_crash():
    items, _ = read(b'{\xfe\n|"\x00,\\d;;\t" \xff\r')
    assert "cannot be read" in items[-1].cause


def test_utf_8_is_never_taken_for_another_encoding():
    drawing = [user("┌─┬┐│├┼😀§¶" * 60)]
    (item,), warnings = read(table(saying(drawing)))
    assert (item.messages, warnings) == (drawing, [])


def test_a_damaged_byte_in_utf_8_loses_only_its_row():
    data = table(saying(KOREAN), {}, saying(KOREAN)).encode().replace(b"Hello", b"\xff")
    (first, bad, last), _ = read(data)
    assert first.messages == last.messages == KOREAN
    assert "not UTF-8" in bad.cause


@pytest.mark.parametrize(
    "written",
    [
        "2026/04/05 18:00",
        "2026. 4. 5. 18:00",
        "5 Apr 2026 6:00 PM",
        "Sun, 05 Apr 2026 20:00:00 +0200",
        "2026-04-05 18:00:00 KST",
        "20260405180000",
        "46117.75",
        "46117,75",
    ],
)
def test_a_date_with_one_meaning_is_read(written):
    assert times(written) == (["2026-04-05 18:00"], [])


@pytest.mark.parametrize(
    ("written", "last", "meant"),
    [
        ("04/05/2026 18:00", "04/25/2026 18:00", "2026-04-05 18:00"),
        ("04/05/2026 18:00", "25/05/2026 18:00", "2026-05-04 18:00"),
        ("4.5.2026 18:00", "25.5.2026 18:00", "2026-05-04 18:00"),
        ("4/5/26 18:00", "4/25/26 18:00", "2026-04-05 18:00"),
    ],
)
def test_a_later_row_settles_the_order_of_day_and_month(written, last, meant):
    found, warnings = times(written, last)
    assert (found[0], warnings) == (meant, [])


@pytest.mark.parametrize("others", [[], ["05/05/2026"], ["25/04/2026", "04/25/2026"]])
def test_a_date_that_no_row_settles_is_warned_of(others):
    found, (warning,) = times("04/05/2026", *others)
    assert found[0] == "2026-04-05 00:00"
    assert warning.startswith('f.csv:2: the date "04/05/2026" is ambiguous, and is read as month/day/year. Write')


@pytest.mark.parametrize("written", ["18:00:00", "Apr 5 18:00", "2026", "0.53", "yesterday", "31/31/2026"])
def test_a_time_that_is_no_date_is_warned_of(written):
    found, (warning,) = times(written)
    assert found == [None] and f'f.csv:2: the time "{written}"' in warning


def test_a_duration_named_time_does_not_hide_the_date():
    (item,), warnings = read(table({"time": "0.53", "timestamp": "2 Jan 1970"}))
    assert (item.time, item.single_is_guessed, warnings) == (86400, False, [])


def usage(written):
    row = {"prompt_tokens": written, "cached_tokens": "0", "cached_tokens_cost": "1.250", "tokens_per_second": "9.5"}
    (item,), warnings = read(table(row))
    return item.usage and (item.usage.prompt, item.usage.cached), warnings


@pytest.mark.parametrize(
    "written", ["3400.0", "3400.000", "3,400", "3.400", "3\xa0400", "3,400.00", "3.400,0", "3.4E+03", "３４００"]
)
def test_a_count_is_read_however_it_is_written(written):
    assert usage(written) == ((3400, 0), [])


@pytest.mark.parametrize("written", ["3.000", "3400.5", "3,4", "about 3400", "1e999999"])
def test_a_count_that_is_not_clearly_whole_is_warned_of(written):
    found, (warning,) = usage(written)
    assert found is None and warning.startswith(f'f.csv:2: prompt_tokens "{written}"')


@pytest.mark.parametrize("written", ["NaN", "n/a", "-1"])
def test_a_missing_count_needs_no_warning(written):
    assert usage(written) == (None, [])


@pytest.mark.parametrize(("number", "prompt"), [("3400.0", 3400), ("3.000", 3), ("3.400", None)])
def test_a_point_in_a_json_number_is_a_decimal_point(number, prompt):
    (item,), _ = read(f'{{"input": "Hello", "usage": {{"prompt": {number}, "cached": 0}}}}', "f")
    assert (item.usage and item.usage.prompt) == prompt


@pytest.fixture
def replay(tmp_path, capsys):
    def replay(name, text):
        (tmp_path / name).write_text(text)
        main(["replay", str(tmp_path / name), "--json", "--preset", "lossless"])
        out, err = capsys.readouterr()
        return out and json.loads(out), err.splitlines()

    return replay


@pytest.mark.parametrize(
    ("name", "line"), [("f.jsonl", '{"level": "info"}\n'), ("f.csv", "a,b\n"), ("f.log", "GET /\n")]
)
def test_a_file_in_another_format_gets_one_line(replay, name, line):
    _, (skipped, failure) = replay(name, line * 1000)
    assert "not in a format that Trimline reads" in skipped
    assert failure == "No conversation could be read."


def test_a_log_that_starts_badly_is_read_and_every_skipped_record_is_counted(replay):
    result, errors = replay("f.jsonl", "{}\n" * 25 + '{"input": "Hello"}\n{}')
    assert (result["requests"], result["skipped"], len(errors)) == (1, 26, 22)
    assert errors[20].startswith("skipped 5 more records") and "f.jsonl:27" in errors[21]


def test_a_warning_is_printed_once_for_a_file(replay):
    result, (warning,) = replay("f.csv", table({"time": "04/05/2026"}, {"time": "04/06/2026"}))
    assert result["timed_requests"] == 2 and "f.csv:2" in warning


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_page_is_private(tmp_path):
    write_page(str(tmp_path / "page.html"), "prompts")
    assert mode_of(tmp_path / "page.html") == 0o600


@pytest.mark.parametrize("name", ["page.html", "link.html"])
def test_a_page_is_hidden_even_from_a_reader_of_the_file_that_it_replaces(tmp_path, name):
    page = tmp_path / "page.html"
    page.write_text("old")
    page.chmod(0o644)
    (tmp_path / "link.html").symlink_to(page)
    with page.open() as reader:
        write_page(str(tmp_path / name), "prompts")
        assert reader.read() == "old"
    assert (page.read_text(), mode_of(page)) == ("prompts", 0o600)


def test_a_file_that_the_shell_opened_keeps_its_mode(tmp_path):
    output = tmp_path / "output"
    with output.open("w") as file:
        output.chmod(0o644)
        write_page(f"/dev/fd/{file.fileno()}", "prompts")
    assert (output.read_text(), mode_of(output)) == ("prompts", 0o644)


def test_a_named_pipe_is_written_to(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_page(str(tmp_path / "pipe"), "prompts")
        assert reader.read() == "prompts"
