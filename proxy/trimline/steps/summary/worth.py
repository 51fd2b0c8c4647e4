"""How many tokens of a summary each message is worth. Their sum is a section's allowance."""

from msgspec.structs import replace

from trimline.fold.entry import Admitted, History
from trimline.fold.work import Work
from trimline.steps.summary.actions import mentions_of, steps_of
from trimline.steps.summary.quotes import quotes_of
from trimline.text import conditions
from trimline.wire.message import SYSTEM_ROLES

_OF_SPEECH = 0.37
_MOST_FOR_A_REPLY, _MOST_FOR_A_CALL, _MOST_FOR_TEXT, _MOST_FOR_RECORDS = 80, 40, 55, 300


def weigh_message(admitted: Admitted, history: History, work: Work) -> Admitted:
    message = admitted.message
    if not work.policy.summarizes or message.role in SYSTEM_ROLES:
        return admitted
    if admitted.calling:
        return replace(admitted, worth=min(message.tokens * 2 // 3, _MOST_FOR_A_CALL * max(len(message.calls), 1)))
    if not admitted.by_person:
        return replace(admitted, worth=min(int(message.tokens * _OF_SPEECH), _MOST_FOR_A_REPLY))
    # A first message is seldom cut, and reading it would slow every short request.
    quotes = quotes_of(admitted, work) if history and history[-1].totals.steps else ()
    if admitted.calls:
        most = _MOST_FOR_RECORDS if message.texts and message.texts[0][:1] in ("{", "[") else _MOST_FOR_TEXT
        worth = min(message.tokens // 2, most * len(admitted.calls)) + sum([quote.tokens for quote in quotes])
    else:
        worth = int(message.tokens * _OF_SPEECH) if admitted.asks else 0
        worth += sum([quote.tokens for quote in quotes if quote.strength >= conditions.FIRM])
    return replace(admitted, worth=worth)


def read_ahead(entries: History, work: Work) -> None:
    """Notes what a summary will need to know of these messages."""
    for entry in entries:
        quotes_of(entry.admitted, work)
        steps_of(entry.admitted, work)
        if entry.admitted.calling:
            mentions_of(entry.admitted, work)
