"""Decides, once, whose each part of a message is.

Only what a person typed can be the request, a condition or a query for recall. In doubt text is the person's, since the
request must never be lost; but a tool's result never is, whatever it says of itself.
"""

import re

from msgspec.structs import replace

from trimline.fold.entry import Added, Admitted, History
from trimline.fold.work import Work
from trimline.steps.speaker.loaded import set_apart
from trimline.steps.speaker.prompted_calls import call_in, command_in
from trimline.steps.speaker.tags import PERSON, SEARCHED, Voices
from trimline.text import conditions
from trimline.text.cues import Cue, is_small_talk
from trimline.text.reasoning import without_reasoning
from trimline.text.terms import name_words
from trimline.wire.message import Call, Message

_RESULT_LABEL = re.compile(r"\[([\w.-]{1,60})(?: for [^\n]{0,400})?\] Result:|EXECUTION RESULT of \[([\w.-]{1,60})\]:")
_LOOSE_LABEL = re.compile(
    r"[\W_]{0,4}(?:observation|(?:tool|function|command|code|execution)[ _](?:call )?(?:result|output|response)"
    r"|exit ?code|도구 (?:실행 )?결과|실행 결과|관찰)s?\b[^\n:]{0,80}[:\n]",
    re.IGNORECASE,
)
_NAMES_A_TOOL = re.compile(r"tool|function|도구", re.IGNORECASE)  # a person may well paste a command's output
_ASKS_THE_USER = ("ask", "respond", "completion")  # words in a tool's name
_PICTURE = Call(None, "attachment", "")
_UNNAMED = Call(None, "tool", "")
_CAPTION, _INTERJECTION, _PREAMBLE = 200, 300, 200  # characters


def attribute(admitted: Admitted, history: History, work: Work) -> Admitted:
    message = admitted.message
    if message.role == "assistant":
        return _from_the_model(admitted)
    if not admitted.by_person:
        return admitted

    voices = _voices_beside_results(message)
    has_request = bool(history) and history[-1].last_user >= 0
    opens_the_work = set_apart(voices, admitted.calls or _calls_just_answered(history), is_first=not has_request)
    call = None if message.results else _answered_call(voices, message.attachments, history)
    if call:
        voices.output += ["a picture, no longer shown"] if call is _PICTURE else voices.typed
        typed = _spoken_within(voices.output, call)
    else:
        voices.added += [Added("output", text) for text in voices.output]  # of a command that the person ran
        voices.output, typed = [], _unwrapped(voices.typed)
    return replace(
        admitted,
        calls=(call,) if call else admitted.calls,
        words=tuple(typed),
        output=tuple(voices.output),
        added=tuple(voices.added),
        asks=message.role == "user" and bool(typed or opens_the_work or not (call or voices.added)),
    )


def _from_the_model(admitted: Admitted) -> Admitted:
    """Its own words are its answer: neither its reasoning, nor a call that it wrote as text."""
    message = admitted.message
    words = message.texts
    text = "\n".join(words)
    if not message.calls and (prompted := call_in(text)):
        return replace(admitted, calling=True, words=(without_reasoning(text[: prompted[1]]),))
    if (answer := without_reasoning(text)) != text:
        words = (answer,) if answer else ()
    return replace(admitted, calling=bool(message.calls), words=words)


def _voices_beside_results(message: Message) -> Voices:
    in_results = {place for result in message.results for place in range(result.start, result.end)}
    voices = Voices()
    for place, text in enumerate(message.texts):
        if place not in in_results:
            voices.add(text)
    return voices


def _calls_just_answered(history: History) -> tuple[Call, ...]:
    return history[-1].admitted.calls if history else ()


def _unwrapped(typed: list[str]) -> list[str]:
    """Without the tags that a client put around every part of it."""
    wrapped = [match[2].strip() for text in typed if (match := PERSON.fullmatch(text.strip()))]
    return wrapped if len(wrapped) == len(typed) else typed


def _answered_call(voices: Voices, attachments: int, history: History) -> Call | None:
    """The call whose result this user message is, if it is one."""
    if not history:
        return None
    previous, text = history[-1].admitted, "\n".join(voices.typed).strip()
    if previous.calls and attachments and len(text) <= _CAPTION and not _sounds_typed(text):
        return _PICTURE  # chat completions has no pictures in results, so they follow as this

    is_plain_reply = previous.message.role == "assistant" and not previous.message.calls
    reply = previous.message.text if is_plain_reply else ""
    prompted = call_in(reply)
    call = prompted[0] if prompted else command_in(reply)
    if labelled := _labelled_call(text, call):
        return labelled
    if voices.output and (call or (not text and (reply or previous.calls))):
        return call or _UNNAMED
    is_typed = not text or _sounds_typed(text) or PERSON.fullmatch(text)
    return call if prompted and not is_typed else None


def _labelled_call(text: str, call: Call | None) -> Call | None:
    """For a text that calls itself a result. `call` is the one that the model has just written, if any."""
    if label := _RESULT_LABEL.match(text):
        return call or Call(None, label[1] or label[2], "")
    if (loose := _LOOSE_LABEL.match(text)) and (call or _NAMES_A_TOOL.search(loose[0])):
        return call or _UNNAMED
    return None


def _sounds_typed(text: str) -> bool:
    if not text or len(text) > _INTERJECTION or "\n" in text or text[0] in "{[":
        return False
    strength, _, cues = conditions.judge(text)
    return bool(strength) or Cue.NEGATION in cues or conditions.asks(text) or is_small_talk(text)


def _spoken_within(output: list[str], call: Call) -> list[str]:
    """Clients pass on a refusal or an answer at the very start of a result, tagged, and say that it is the user's.

    It is taken out of `output`.
    """
    for place, text in enumerate(output):
        match = PERSON.search(text[:SEARCHED]) if text.rstrip().endswith(">") else None
        if not match or match.start() > _PREAMBLE or text[match.end() :].strip():
            continue
        is_first = sum(len(_RESULT_LABEL.sub("", each)) for each in output[:place]) <= _PREAMBLE
        names_the_user = "user" in _RESULT_LABEL.sub("", text[: match.start()]).lower()
        if is_first and (names_the_user or not name_words(call.name).isdisjoint(_ASKS_THE_USER)):
            output[place] = text[: match.start()]
            return [match[2].strip()]
    return []
