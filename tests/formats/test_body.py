import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimline.formats import CHAT
from trimline.formats.body import split
from trimline.formats.message import digest_of
from trimline.text import exact_json

TEXT = st.text(st.characters(exclude_categories=()) | st.sampled_from('"\\[]{},'), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT | st.just("messages"), inner, max_size=3),
    max_leaves=8,
)
FIELDS = st.dictionaries(TEXT, VALUES, max_size=2)


@given(FIELDS, st.lists(VALUES, max_size=4), FIELDS, st.sampled_from([None, 0, 2]))
def test_splitting_and_splicing_agree_with_the_standard_library(before, messages, after, indent):
    data = json.dumps(before | {"messages": []} | after | {"messages": messages}, indent=indent).encode()
    request, body = json.loads(data), split(data, "messages")
    assert [json.loads(bytes(item)) for item in body.items] == request["messages"]
    assert json.loads(body.with_history([b"1"])) == request | {"messages": [1]}


@pytest.mark.parametrize(
    "data",
    [
        b'{"messages": [0], "messages": [1, 2]}',
        b'{"m\\u0065ssages": [1, 2]}',
        b'\xef\xbb\xbf{"messages": [1, 2]}',
        b'{"a": [1, 2], "messages": [1, 2], "a": [1, 2]}',
    ],
)
def test_repeated_and_escaped_keys_and_a_byte_order_mark_read_as_a_provider_reads_them(data):
    body = split(data, "messages")
    assert list(map(bytes, body.items)) == [b"1", b"2"] and json.loads(body.with_history([]))["messages"] == []


@given(VALUES)
def test_exact_json_comes_out_as_it_went_in(value):
    text = json.dumps(value)
    assert json.loads(exact_json.encode(exact_json.loads(text))) == json.loads(text)


@pytest.mark.parametrize("name", [b"cache_control", b"c\\u0061che_control", b"prompt_cache_breakpoint"])
def test_a_breakpoint_is_found_however_its_name_is_spelled(name):
    raw = b'{"role": "user", "content": [{"type": "text", "text": "Hi", "%b": {"type": "ephemeral"}}]}' % name
    assert len(CHAT.read(raw, len).breakpoints) == 1


@pytest.mark.parametrize("length", [5, 2**18], ids=["hashed at once", "hashed in slices"])
def test_a_digest_is_spelled_the_same_for_short_and_long_texts(length):
    texts = ["é" * length, "", "half a pair: \ud83d"]
    spelled = b"user\xff" + "é".encode() * length + b"\xff\xffhalf a pair: \xed\xa0\xbd"
    assert digest_of("user", texts) == hashlib.sha256(spelled).digest()
