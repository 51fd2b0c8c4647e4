"""How many tokens of a summary each message needs. This goes by counts, since every request waits for it."""

from msgspec.structs import replace

from trimline.fold.entry import Admitted, History, Worth
from trimline.fold.work import Work
from trimline.steps.remarks import WHOLE, spoken, spoken_tokens
from trimline.steps.summary.answers import answer_limit
from trimline.wire.message import MESSAGE_OVERHEAD, SYSTEM_ROLES

LINE = 8  # tokens beside a quote: its speaker, and a gap or a date
_FENCE = 12  # tokens of closing a fence before a person's words, and opening it after them
_FOR_AN_OFFER = 300  # tokens of the questions that end a long answer, should the user take them up
_FOR_A_CALL, _FOR_TEXT, _FOR_DATA = 50, 50, 300  # the most tokens, on average, of a call and of its result


def weigh_message(admitted: Admitted, history: History, work: Work) -> Admitted:
    message = admitted.message
    if not work.policy.summarizes or message.role in SYSTEM_ROLES:
        return admitted
    worth = (
        _of_a_user_message(admitted, history, work) if admitted.by_person else _of_an_answer(admitted, history, work)
    )
    if work.policy.has_fixed_limit:
        worth = replace(worth, whole=_tokens_in_full(admitted, work))
    return replace(admitted, worth=worth)


def _tokens_in_full(admitted: Admitted, work: Work) -> int:
    message = admitted.message
    if admitted.calling or admitted.steps or admitted.briefs:
        line_breaks = message.raw.count(b"\\n")  # each is followed by an indent
        return message.tokens + line_breaks + _FENCE * max(admitted.steps, 1)
    return spoken_tokens(admitted, spoken(admitted), work) + LINE


def _of_an_answer(admitted: Admitted, history: History, work: Work) -> Worth:
    message, limit = admitted.message, answer_limit(admitted, history, len(history), work)
    answer = 0
    if limit:
        tokens = spoken_tokens(admitted, spoken(admitted), work)
        answer = (tokens if work.policy.has_fixed_limit else min(tokens + MESSAGE_OVERHEAD, limit)) + LINE
        if WHOLE < limit < tokens:
            answer += _FOR_AN_OFFER
    calls = _FOR_A_CALL * max(len(message.calls), 1) if admitted.calling else 0
    calls += (_FOR_A_CALL + _FOR_TEXT) * message.served
    return Worth(answers=answer, bulk=min(message.tokens + _FENCE * message.served, calls))


def _of_a_user_message(admitted: Admitted, history: History, work: Work) -> Worth:
    typed = briefs = bulk = 0
    if text := spoken(admitted):
        after_calls = bool(history) and history[-1].totals.results > 0
        typed = spoken_tokens(admitted, text, work) + LINE + (_FENCE if after_calls else 0)
    for brief in admitted.briefs:
        if brief.from_user:
            typed += brief.tokens + LINE
        else:
            briefs += brief.tokens + LINE + _FENCE
    if admitted.calls:
        message = admitted.message
        most = _FOR_DATA if message.texts and message.texts[0][:1] in ("{", "[") else _FOR_TEXT
        bulk = min(message.tokens, most * len(admitted.calls))
    return Worth(typed, briefs, 0, bulk)
