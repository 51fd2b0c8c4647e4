"""Who is speaking in a user message: a person who typed, a tool whose result it carries, or the client itself.

It is decided here, once, and only what a person typed can be the request, a condition or a query for recall. In doubt
text is the person's, since the request must never be lost; but a tool's result never is, whatever it says of itself.
"""

import re

from msgspec.structs import replace

from trimline.steps.speaker.prompted_calls import call_in, command_in
from trimline.steps.state import Added, Admitted, History, Terms
from trimline.steps.work import Work
from trimline.text import conditions
from trimline.text.small_talk import is_small_talk
from trimline.text.terms import name_words
from trimline.wire.message import Call

_OPENING_TAG = re.compile(r"<([A-Za-z][\w-]{1,40})(?: [^<>\n]{0,200})?>")
_CLIENT_WORDS = frozenset(
    """reminder reminders environment env system instructions rules ide metadata time date datetime timestamp workspace
    attached additional info status notification memory memories hook caveat aborted editor""".split()
)
_RESULT_WORDS = frozenset("tool function observation returncode stdout stderr".split())
_PERSON_TAGS = "task|feedback|answer|user_?(?:message|query|request|input)"
_PERSON = re.compile(rf"<({_PERSON_TAGS})>(.*)</\1>", re.DOTALL | re.IGNORECASE)
_CLIENT_NOTE = re.compile(
    r"[\[(](?:system|reminder|automated|auto-|request interrupted|시스템|자동)|\[(?-i:ERROR|[A-Z]{3,} [A-Z ]{3,})\]"
    r"|(?:system(?: note| reminder)?|(?:current|today's) (?:date|time)[a-z ]{0,10}|현재 (?:시각|시간|날짜)) ?:"
    r"|# [\w.]{1,30}\.md instructions",
    re.IGNORECASE,
)
_RESULT_LABEL = re.compile(r"\[([\w.-]{1,60})(?: for [^\n]{0,400})?\] Result:|EXECUTION RESULT of \[([\w.-]{1,60})\]:")
_LOOSE_LABEL = re.compile(
    r"[\W_]{0,4}(?:observation|(?:tool|function|command|code|execution)[ _](?:call )?(?:result|output|response)"
    r"|exit ?code|도구 (?:실행 )?결과|실행 결과|관찰)s?\b[^\n:]{0,80}[:\n]",
    re.IGNORECASE,
)
_NAMES_A_TOOL = re.compile(r"tool|function|도구", re.IGNORECASE)  # a person may well paste a command's output
_PICTURE = Call(None, "attachment", "")
_MOST_TAGS = 200
_CAPTION, _INTERJECTION, _PREAMBLE = 200, 300, 200  # characters


def attribute(admitted: Admitted, history: History, terms: Terms, work: Work) -> Admitted:
    message = admitted.message
    if message.role == "assistant":
        prompted = None if message.calls else call_in(message.text)
        own_words = (message.text[: prompted[1]],) if prompted else message.texts
        return replace(admitted, own_words=own_words, calling=bool(message.calls or prompted))
    if message.role != "user" and not message.results:
        return admitted
    if message.results and sum([result.end - result.start for result in message.results]) == len(message.texts):
        return replace(admitted, own_words=())
    in_results = {place for result in message.results for place in range(result.start, result.end)}
    typed: list[str] = []
    output: list[str] = []
    added: list[Added] = []
    for place, text in enumerate(message.texts):
        if place not in in_results:
            _divide(text, typed, output, added)
    call = None if message.results else _answered_call(typed, output, message.attachments, history)
    if call:
        output += typed if call is not _PICTURE else ["a picture, no longer shown"]
        typed = _spoken_within(output, call)
    elif wrapped := [match[2].strip() for text in typed if (match := _PERSON.fullmatch(text.strip()))]:
        typed = wrapped if len(wrapped) == len(typed) else typed
    asks = message.role == "user" and bool(typed or not (call or added))
    calls = (call,) if call else admitted.calls
    return replace(admitted, own_words=tuple(typed), asks=asks, calls=calls, output=tuple(output), added=tuple(added))


def _divide(text: str, typed: list[str], output: list[str], added: list[Added]) -> None:
    """By the tags around a block that starts a line or ends the text, or the label that opens a note."""
    if _CLIENT_NOTE.match(text.lstrip()[:80]) and not (person := _PERSON.search(text[-20_000:])):
        note, _, rest = text.strip().partition("\n")
        is_whole = not rest or note[0] == "#" or not (note.endswith(("]", ")")) or note[0].isalpha())
        if "]" in note[:-1] and not note[1].isupper():  # as in "[system: it is noon] Book it."
            note, _, rest = text.strip().partition("]")
            note, is_whole = f"{note}]", False
        added.append(Added("note", text if is_whole else note))
        text = "" if is_whole else rest
    elif _CLIENT_NOTE.match(text.lstrip()[:80]) and person:
        added.append(Added("note", text.partition(person[0])[0]))
        text = person[2]
    start = position = 0
    for _ in range(_MOST_TAGS):
        if not (tag := _OPENING_TAG.search(text, position)):
            break
        words, position = name_words(tag[1]), tag.end()
        is_client = not words.isdisjoint(_CLIENT_WORDS) or ("context" in words and len(words) > 1)
        if (is_client or not words.isdisjoint(_RESULT_WORDS)) and (end := text.find(f"</{tag[1]}>", position)) >= 0:
            end += len(tag[1]) + 3
            stands_alone = not text[start : tag.start()].rpartition("\n")[2].strip() or end == len(text.rstrip())
            # One plain lower-case word, as in <instructions> or <date>, is how people write prompts and paste XML.
            if stands_alone and (len(words) > 1 or not words.isdisjoint(("reminder", "environment", *_RESULT_WORDS))):
                typed += [before] if (before := text[start : tag.start()].strip()) else []
                if is_client:
                    added.append(Added(tag[1], text[tag.start() : end]))
                else:
                    output.append(text[position : end - len(tag[1]) - 3] if len(words) > 1 else text[tag.start() : end])
                start = position = end
    if (rest := text[start:].strip() if start else text) and not rest.isspace():
        typed.append(rest)


def _answered_call(texts: list[str], output: list[str], attachments: int, history: History) -> Call | None:
    """The call whose result this user message is, if it is one."""
    if not history:
        return None
    previous, text = history[-1].admitted, "\n".join(texts).strip()
    if previous.calls and attachments and len(text) <= _CAPTION and not _sounds_typed(text):
        return _PICTURE  # chat completions has no pictures in results, so they follow as this
    asked = previous.message.text if previous.message.role == "assistant" and not previous.message.calls else ""
    prompted, label = call_in(asked), _RESULT_LABEL.match(text)
    call = prompted[0] if prompted else command_in(asked)
    if label or (output and (asked or previous.calls)):
        return call or Call(None, (label and (label[1] or label[2])) or "tool", "")
    if (loose := _LOOSE_LABEL.match(text)) and (call or _NAMES_A_TOOL.search(loose[0])):
        return call or Call(None, "tool", "")
    return call if prompted and text and not _sounds_typed(text) and not _PERSON.fullmatch(text) else None


def _sounds_typed(text: str) -> bool:
    if not text or len(text) > _INTERJECTION or "\n" in text or text[0] in "{[":
        return False
    return bool(conditions.strength(text)) or conditions.asks(text) or is_small_talk(text)


def _spoken_within(output: list[str], call: Call) -> list[str]:
    """Clients pass on a refusal or an answer at the very start of a result, tagged, and say that it is the user's."""
    for place, text in enumerate(output):
        match = _PERSON.search(text[:20_000]) if text.rstrip().endswith(">") else None
        if match and match.start() <= _PREAMBLE and not text[match.end() :].strip():
            preamble = _RESULT_LABEL.sub("", text[: match.start()]).lower()
            is_first = sum(len(_RESULT_LABEL.sub("", each)) for each in output[:place]) <= _PREAMBLE
            if is_first and (
                "user" in preamble or not name_words(call.name).isdisjoint(("ask", "respond", "completion"))
            ):
                output[place] = text[: match.start()]
                return [match[2].strip()]
    return []
