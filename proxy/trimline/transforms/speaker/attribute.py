"""Decides whose each part of a message is.

Only what a person typed can be the request, a condition or a query for recall. In doubt, text counts as the person's,
since the request must never be lost. A tool's result never does, whatever it says of itself.
"""

import re

from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.conversation.entry import ClientText, History, ProcessedMessage
from trimline.formats.message import Call
from trimline.text.cues import Cue, asks, is_small_talk, judge
from trimline.text.reasoning import without_reasoning
from trimline.text.search import name_words
from trimline.transforms.speaker.prompted_calls import call_in, command_in
from trimline.transforms.speaker.tags import MAX_SEARCHED_CHARS, PERSON_TAG, TextsBySource

_MAX_CAPTION_CHARS = 200  # A client puts this much beside a picture that a tool returned.
_MAX_INTERJECTION_CHARS = 300  # A person types this much in place of a result.
_MAX_PREAMBLE_CHARS = 200  # A client puts this much of a result before the user's words in it.

_RESULT_LABEL = re.compile(r"\[([\w.-]{1,60})(?: for [^\n]{0,400})?\] Result:|EXECUTION RESULT of \[([\w.-]{1,60})\]:")
_LOOSE_LABEL = re.compile(
    r"[\W_]{0,4}(?:observation|(?:tool|function|command|code|execution)[ _](?:call )?(?:result|output|response)"
    r"|exit ?code|도구 (?:실행 )?결과|실행 결과|관찰)s?\b[^\n:]{0,80}[:\n]",
    re.IGNORECASE,
)
_NAMES_A_TOOL = re.compile(r"tool|function|도구", re.IGNORECASE)  # A person may well paste a command's output.
_ASKS_THE_USER = ("ask", "respond", "completion")  # These are words in a tool's name.
PICTURE_CALL = Call(None, "attachment", "")
_UNNAMED_CALL = Call(None, "tool", "")


def attribute_speakers(processed: ProcessedMessage, history: History, context: StepContext) -> ProcessedMessage:
    """Sort a message's text into its speaker's own words, a tool's output and the client's additions."""
    message = processed.message
    if message.role == "assistant":
        return _from_the_model(processed)
    if not processed.by_person:
        return processed

    outside_results = list(message.texts)
    for result in reversed(message.results):
        del outside_results[result.start : result.end]
    if message.results and not outside_results:
        return replace(processed, words=(), has_user_text=message.role == "user")

    texts = TextsBySource()
    for text in outside_results:
        texts.add(text)
    answered = processed.calls
    if history and not answered:
        answered = history[-1].processed.calls
    # A client's summary or a skill is what there is to work on, if no request has come yet.
    opens_the_work = texts.separate_untagged(answered) and not (history and history[-1].last_user >= 0)

    call = None if message.results else _answered_call(texts, message.attachments, history)
    if call:
        texts.output += ["a picture, no longer shown"] if call is PICTURE_CALL else texts.typed
        typed = _take_user_words(texts.output, call)
    else:
        # Any output is that of a command which the person ran.
        texts.added += [ClientText("output", text) for text in texts.output]
        texts.output = []
        typed = _unwrapped(texts.typed)
    return replace(
        processed,
        calls=(call,) if call else processed.calls,
        words=tuple(typed),
        output=tuple(texts.output),
        added=tuple(texts.added),
        has_user_text=message.role == "user" and bool(typed or opens_the_work or not (call or texts.added)),
    )


def _from_the_model(processed: ProcessedMessage) -> ProcessedMessage:
    """Set the model's own words to its answer, without its reasoning or a call that it wrote as text."""
    message = processed.message
    words = message.texts
    text = "\n".join(words)
    prompted = not message.calls and call_in(text)
    if prompted:
        return replace(processed, calling=True, words=(without_reasoning(text[: prompted[1]]),))
    answer = without_reasoning(text)
    if answer != text:
        words = (answer,) if answer else ()
    return replace(processed, calling=bool(message.calls), words=words)


def _unwrapped(typed: list[str]) -> list[str]:
    """Return the texts without their tags, if the client put tags such as `<task>` around every one of them."""
    wrapped = [match[2].strip() for text in typed if (match := PERSON_TAG.fullmatch(text.strip()))]
    return wrapped if len(wrapped) == len(typed) else typed


def _answered_call(texts: TextsBySource, attachments: int, history: History) -> Call | None:
    """Return the call whose result this user message is, or None if it is not a result."""
    if not history:
        return None
    previous, text = history[-1].processed, "\n".join(texts.typed).strip()
    if previous.calls and attachments and len(text) <= _MAX_CAPTION_CHARS and not _sounds_typed(text):
        return PICTURE_CALL  # Chat Completions allows no pictures in results, so they follow in a user message.

    is_plain_reply = previous.message.role == "assistant" and not previous.message.calls
    reply = previous.message.text if is_plain_reply else ""
    prompted = call_in(reply)
    call = prompted[0] if prompted else command_in(reply)
    if label := _RESULT_LABEL.match(text):
        return call or Call(None, label[1] or label[2], "")
    loose_label = _LOOSE_LABEL.match(text)
    if loose_label and (call or _NAMES_A_TOOL.search(loose_label[0])):
        return call or _UNNAMED_CALL
    if texts.output and (call or (not text and (reply or previous.calls))):
        return call or _UNNAMED_CALL
    if prompted and text and not (_sounds_typed(text) or PERSON_TAG.fullmatch(text)):
        return call
    return None


def _sounds_typed(text: str) -> bool:
    if not text or len(text) > _MAX_INTERJECTION_CHARS or "\n" in text or text[0] in "{[":
        return False
    strength, _, cues = judge(text)
    return bool(strength) or Cue.NEGATION in cues or asks(text) or is_small_talk(text)


def _take_user_words(output: list[str], call: Call) -> list[str]:
    """Remove the user's words from a result's `output`, and return them.

    Clients pass on a refusal or an answer at the very start of a result, in a tag, and say that it is the user's.
    """
    for place, text in enumerate(output):
        match = text.rstrip().endswith(">") and PERSON_TAG.search(text[:MAX_SEARCHED_CHARS])
        if not match or match.start() > _MAX_PREAMBLE_CHARS or text[match.end() :].strip():
            continue
        is_first = sum(len(_RESULT_LABEL.sub("", each)) for each in output[:place]) <= _MAX_PREAMBLE_CHARS
        names_the_user = "user" in _RESULT_LABEL.sub("", text[: match.start()]).lower()
        if is_first and (names_the_user or not name_words(call.name).isdisjoint(_ASKS_THE_USER)):
            output[place] = text[: match.start()]
            return [match[2].strip()]
    return []
