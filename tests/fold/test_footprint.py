import sys

from trimline.fold.footprint import Footprint
from trimline.wire.message import Call


def test_what_two_values_share_is_counted_once():
    text, footprint = "word " * 1000, Footprint()
    first, second = Call(None, "", text), {"key": [text]}
    assert footprint.of(first) == sys.getsizeof(first) + sys.getsizeof(text)
    assert footprint.of(second) == sum(map(sys.getsizeof, (second, "key", second["key"])))
