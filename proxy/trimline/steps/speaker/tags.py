"""Divides the text of a user message by the tags and labels that clients put around what they add."""

import re

from trimline.fold.entry import Added
from trimline.text.terms import name_words

_PERSON_TAGS = "task|feedback|answer|user_?(?:message|query|request|input)"
PERSON = re.compile(rf"<({_PERSON_TAGS})>(.*)</\1>", re.DOTALL | re.IGNORECASE)  # around what a person typed
SEARCHED = 20_000  # characters in which that is looked for

_OPENING_TAG = re.compile(r"<([A-Za-z][\w-]{1,40})(?: [^<>\n]{0,200})?>")
_CLIENT_WORDS = frozenset(
    """reminder reminders environment env system instructions rules ide metadata time date datetime timestamp workspace
    attached additional info status notification memory memories hook caveat aborted editor teammate subagent""".split()
)
_RESULT_WORDS = frozenset("tool function observation returncode stdout stderr".split())
# Any other lone word, as in <instructions> or <date>, is how people write prompts and paste XML.
_SURE_ALONE = _RESULT_WORDS | {"reminder", "environment"}
_CLIENT_NOTE = re.compile(
    r"[\[(](?:system|reminder|automated|auto-|request interrupted|시스템|자동)|\[(?-i:ERROR|[A-Z]{3,} [A-Z ]{3,})\]"
    r"|(?:system(?: note| reminder)?|(?:current|today's) (?:date|time)[a-z ]{0,10}|현재 (?:시각|시간|날짜)) ?:"
    r"|# [\w.]{1,30}\.md instructions",
    re.IGNORECASE,
)
_ANOTHER_SENTENCE = re.compile(r"[.!?] [^\W\d]")
_LABEL = 80  # characters in which a note says that it is one
_MOST_TAGS = 200


class Voices:
    """The texts of one message, by who they come from."""

    def __init__(self) -> None:
        self.typed: list[str] = []
        self.output: list[str] = []  # of a tool
        self.added: list[Added] = []  # by the client

    def add(self, text: str) -> None:
        if _opens_with_a_note(text.lstrip()):
            note, text = _note_and_rest(text)
            self.added.append(Added("note", note))
        start = position = 0  # of the text that is not yet sorted, and of the search
        for _ in range(_MOST_TAGS):
            if not (tag := _OPENING_TAG.search(text, position)):
                break
            position = tag.end()
            if end := _block_end(text, start, tag):
                if before := text[start : tag.start()].strip():
                    self.typed.append(before)
                self._add_block(text[tag.start() : end], tag)
                start = position = end
        rest = text[start:].strip() if start else text
        if rest and not rest.isspace():
            self.typed.append(rest)

    def _add_block(self, block: str, tag: re.Match[str]) -> None:
        words = name_words(tag[1])
        if _names_the_client(words):
            self.added.append(Added(tag[1], block))
        elif len(words) > 1:
            self.output.append(block.removeprefix(tag[0]).removesuffix(f"</{tag[1]}>"))
        else:  # a tag such as <stderr> says something of what it holds
            self.output.append(block)


def _opens_with_a_note(text: str) -> bool:
    """With no brackets around it, a line of several sentences may be a person's, and so it is taken for that."""
    if not _CLIENT_NOTE.match(text[:_LABEL]):
        return False
    return not (text[0].isalpha() and _ANOTHER_SENTENCE.search(text[:SEARCHED].partition("\n")[0]))


def _note_and_rest(text: str) -> tuple[str, str]:
    """Of a text that opens with the label of a client's note."""
    if person := PERSON.search(text[-SEARCHED:]):
        return text.partition(person[0])[0], person[2]
    line, _, rest = text.strip().partition("\n")
    if "]" in line[:-1] and not line[1].isupper():  # as in "[system: it is noon] Book it."
        note, _, rest = text.strip().partition("]")
        return f"{note}]", rest
    is_one_line = line[0] != "#" and (line.endswith(("]", ")")) or line[0].isalpha())
    return (line, rest) if rest and is_one_line else (text, "")


def _block_end(text: str, start: int, tag: re.Match[str]) -> int:
    """Of a client's or a tool's block that starts a line or ends the text. 0 if the tag opens no such block."""
    words = name_words(tag[1])
    is_known = _names_the_client(words) or not words.isdisjoint(_RESULT_WORDS)
    if not is_known or (len(words) < 2 and words.isdisjoint(_SURE_ALONE)):
        return 0
    closing = f"</{tag[1]}>"
    if (end := text.find(closing, tag.end())) < 0:
        return 0
    end += len(closing)
    starts_a_line = not text[start : tag.start()].rpartition("\n")[2].strip()
    return end if starts_a_line or end == len(text.rstrip()) else 0


def _names_the_client(words: set[str]) -> bool:
    return not words.isdisjoint(_CLIENT_WORDS) or ("context" in words and len(words) > 1)
