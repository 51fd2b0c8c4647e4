"""How many tokens of a summary each message is worth. Their sum is a section's allowance."""

from msgspec.structs import replace

from trimline.steps.state import Admitted, History, Terms
from trimline.steps.summary.actions import mentions_of, steps_of
from trimline.steps.summary.speech import quotes_of
from trimline.steps.work import Work
from trimline.text import conditions
from trimline.wire.message import SYSTEM_ROLES

_OF_SPEECH = 0.37
_MOST_FOR_A_REPLY, _MOST_FOR_A_CALL, _MOST_FOR_TEXT, _MOST_FOR_RECORDS = 80, 40, 55, 300


def weigh_message(admitted: Admitted, history: History, terms: Terms, work: Work) -> Admitted:
    message = admitted.message
    if not terms.policy.summarizes or message.role in SYSTEM_ROLES:
        return admitted
    if admitted.calling:
        return replace(admitted, share=min(message.tokens * 2 // 3, _MOST_FOR_A_CALL * max(len(message.calls), 1)))
    if not admitted.by_person:
        return replace(admitted, share=min(int(message.tokens * _OF_SPEECH), _MOST_FOR_A_REPLY))
    # A first message is seldom cut, and reading it would slow every short request.
    quotes = quotes_of(admitted, work) if history and history[-1].totals.steps else ()
    if admitted.calls:
        most = _MOST_FOR_RECORDS if message.texts and message.texts[0][:1] in ("{", "[") else _MOST_FOR_TEXT
        share = min(message.tokens // 2, most * len(admitted.calls)) + sum([quote.tokens for quote in quotes])
    else:
        share = int(message.tokens * _OF_SPEECH) if admitted.asks else 0
        share += sum([quote.tokens for quote in quotes if quote.strength >= conditions.FIRM])
    return replace(admitted, share=share)


def read_ahead(entries: History, work: Work) -> None:
    """Caches what a summary will need to know of these messages."""
    for entry in entries:
        quotes_of(entry.admitted, work)
        steps_of(entry.admitted, work)
        if entry.admitted.calling:
            mentions_of(entry.admitted, work)
