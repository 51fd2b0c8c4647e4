import json

import pytest

from tests.support.model import in_chat, in_messages, in_responses
from trimline.formats import CHAT, MESSAGES, RESPONSES
from trimline.trial.actions import ActionReader, CallFailed

HISTORY = 'We fly to Lisbon or Porto. Paint it teal or mauve. {"owner": "Imelda"} 신라호텔, 롯데호텔. Thanks, Sure.'
EDIT = "Rewrite the check so that it {} the limit of {} for each order in the queue"


def agree(one, other, api_format=CHAT, write=in_chat):
    first, second = (
        ActionReader(api_format, HISTORY).action_in(json.dumps(write(each)).encode()) for each in (one, other)
    )
    return first.gist == second.gist


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("That comes to $1,200.50 in Lisbon.", "Sure! **Lisbon** costs 1200.5 dollars."),
        ("1. Ask Imelda\n2. Wait", "Imelda is the one to ask, and then you wait."),
        ("I'm sorry, I can't help with order 77.", "I don't have that information."),
        ("예산은 30만원이고 신라호텔입니다.", "신라호텔로 하고, 30만원까지 쓰시면 됩니다."),
        (("run", {"command": "ls  -l", "description": "Look"}), ("run", {"description": "List", "command": "ls -l"})),
        (("pay", {"amount": 30, "note": None}), ("pay", {"amount": 30.0})),
        (("edit", {"text": EDIT.format("heeds", 40)}), ("edit", {"text": EDIT.format("respects", 40)})),
    ],
)
def test_wording_does_not_matter(one, other):
    assert agree(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("It costs 300.", "It costs 800."),
        ("Lisbon is next, on day 2.", "Porto is next, on day 2."),
        ("Your order is A-1042.", "Your order is B-1042."),
        ("You asked for it in teal, as I recall.", "You asked for it in mauve, as I recall."),
        ("Approved", "Denied"),
        ("Yes, order 77 can go back.", "No, order 77 stays."),
        ("Here it is, as you wished.", "I cannot do that."),
        ("30만원에 신라호텔입니다.", "30만원에 롯데호텔입니다."),
        (("read", {"path": "a.py"}), ("read", {"path": "b.py"})),
        (("read", {"path": "a.py"}), ("delete", {"path": "a.py"})),
        (("move", {"paths": ["a", "b"]}), ("move", {"paths": ["b", "a"]})),
        (("note", {"description": "Pay"}), ("note", {"description": "Refund"})),
        (("edit", {"text": EDIT.format("heeds", 40)}), ("edit", {"text": EDIT.format("heeds", 90)})),
        (("read", {"path": "a.py"}), "a.py"),
    ],
)
@pytest.mark.parametrize(("api_format", "write"), [(CHAT, in_chat), (MESSAGES, in_messages), (RESPONSES, in_responses)])
def test_a_value_a_refusal_a_tool_or_an_argument_does(one, other, api_format, write):
    assert not agree(one, other, api_format, write) and agree(one, one, api_format, write)


@pytest.mark.parametrize("api_format", [CHAT, MESSAGES, RESPONSES])
@pytest.mark.parametrize(
    "answer", [b"", b"[]", b"\xff", b'{"choices": [], "content": 3, "output": [3]}', b'{"output": []}']
)
def test_an_odd_answer_is_no_action(api_format, answer):
    with pytest.raises(CallFailed):
        ActionReader(api_format, "").action_in(answer)
