import gzip
import io
import json

import pytest

from tests.support.messages import assistant, user
from trimline.replay.logs import files, reader
from trimline.replay.transcript import BadLine

CONVERSATIONS = [[user(f"안녕 {n}\u2028]}}"), assistant("Hi " * 30)] for n in range(3)]
ROWS = [{"messages": messages} for messages in CONVERSATIONS]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
TEXT = "\n".join(LINES)


@pytest.fixture(params=[7, files._BLOCK_CHARS])
def read(request, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_CHARS", request.param)

    def read(data, name="f"):
        found = reader.read_conversations(io.BufferedReader(io.BytesIO(data)), name)
        return [item.source if isinstance(item, BadLine) else item.messages for item in found]

    return read


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        gzip.compress(TEXT.encode("utf-8-sig")),
        TEXT.replace("\n", "\r\n\r\n").encode("utf-16"),
        json.dumps(ROWS).encode(),
        json.dumps(ROWS, indent=2).encode(),
        json.dumps(CONVERSATIONS).encode(),
        "\n".join(json.dumps({"custom_id": "x", "url": "/v1/chat/completions", "body": row}) for row in ROWS).encode(),
    ],
    ids=["lines", "gzip", "utf-16", "array", "indented", "lists", "batch"],
)
def test_every_form_gives_the_same_conversations(read, data):
    assert read(data) == CONVERSATIONS


@pytest.mark.parametrize(
    "bad",
    [
        b"garbage",
        b'{"messages": [',
        b'{"messages": [{"role": "us',
        b'{"messages": 5}',
        b'{"a": NaN}',
        b'{"a": "\xff"}',
        b'{"a":' * 5000,
    ],
    ids=lambda bad: str(bad[:20]),
)
def test_a_bad_line_is_reported_by_number_and_the_rest_goes_on(read, bad):
    first, second, third = (line.encode() for line in LINES)
    assert read(b"\n".join([first, bad, second, third])) == [CONVERSATIONS[0], "f:2", *CONVERSATIONS[1:]]


def test_a_bad_element_of_an_indented_array_loses_no_other(read):
    text = json.dumps(ROWS, indent=2).replace(" 1\\u2028", '" oops')
    assert read(text.encode()) == [CONVERSATIONS[0], "f:14", CONVERSATIONS[2]]


def test_a_gzip_file_that_is_cut_short_gives_what_it_holds_and_says_so(read):
    *conversations, last = read(gzip.compress((TEXT + "\n").encode() * 200)[:-6])
    assert len(conversations) > 500 and last.startswith("f:")


def test_an_array_on_one_line_that_is_cut_short_gives_its_earlier_elements(read):
    *conversations, last = read(gzip.compress(json.dumps(ROWS * 200).encode())[:-6])
    assert conversations[:500] == (CONVERSATIONS * 200)[:500] and last == "f:1"


@pytest.mark.parametrize(
    ("name", "between", "header"),
    [
        ("f.csv", ",", ["id", "messages"]),
        ("f.csv", ", ", ["id", "messages"]),
        ("f.csv", ";", ["cost, in cents", "messages"]),
        ("f.csv", "; ", ['"id"', '"messages"']),
        ("f.csv", "\t", ["id", "messages"]),
        ("f.TSV", "\t", ["id", "messages"]),
        ("f.csv", ",", ["messages"]),
        ("f.csv", ",", ['"messages"']),
    ],
)
def test_a_table_reads_the_same_whatever_parts_its_cells(read, name, between, header):
    cells = ['"{}"'.format(json.dumps(messages).replace('"', '""')) for messages in CONVERSATIONS]
    rows = [header, *(["7", cell][-len(header) :] for cell in cells), [" "] * len(header)]
    assert read("\r\n".join(map(between.join, rows)).encode(), name) == CONVERSATIONS


def table(text):
    return list(reader.read_conversations(io.BufferedReader(io.BytesIO(text.encode())), "f.csv"))


def test_spaces_that_line_up_a_tables_columns_are_no_part_of_a_name():
    (row,) = table("team    , model  , input\nsupport , gpt-4o , Hello\n")
    assert (row.team, row.fields["model"]) == ("support", "gpt-4o")
