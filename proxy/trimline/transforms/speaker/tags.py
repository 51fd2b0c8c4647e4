"""Divides the text of a user message into what a person typed, what a tool gave, and what the client added.

Most additions are known by the tags and labels that clients put around them. Three kinds have no tag: the client's own
summary, a skill, and another agent's turn. They are known by where they stand and how they open. A mistake about those
costs little, since they are kept whole too.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from trimline.conversation.entry import ClientText
from trimline.formats.message import Call
from trimline.text.search import name_words
from trimline.transforms.tool_results.calls import arguments_of

# These stand in place of a tag, for what a client adds without one.
UNTAGGED_KINDS = _SUMMARY, _SKILL, _RELAYED = "summary", "skill", "relayed"

MAX_SEARCHED_CHARS = 20_000  # Only this much of a text is searched for what a person typed.
_NOTE_LABEL_CHARS = 80  # A note says that it is one within this much of its start.
_MAX_TAGS = 200
_MIN_LOADED_CHARS = 400  # A shorter text is neither a summary nor a skill.
_FIRST_LINE_CHARS = 300
_MAX_LABEL_CHARS = 40  # This fits a line such as "For context:".

_PERSON_TAGS = "task|feedback|answer|user_?(?:message|query|request|input)"
PERSON_TAG = re.compile(rf"<({_PERSON_TAGS})>(.*)</\1>", re.DOTALL | re.IGNORECASE)  # It encloses what a person typed.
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
_SUMMARIZES = re.compile(
    r"(?=.*\bsummar(?:y|i[sz]ed)\b)(?=.*\b(?:conversation|session|context|model)\b)"
    r"(?=.*\b(?:continu\w+|compact\w+|ran out|so far|to date|another|produced)\b)(?!.*\b(?:I|my|please|write|give)\b)",
    re.IGNORECASE,
)
_RELAYS = re.compile(r"\[[\w .-]{1,40}\] (?:said|thought|called tool|`[\w.-]+` tool returned)\b")
_NAMES_A_COMMAND = re.compile(r"<command[-_]name>")


class TextsBySource:
    """The texts of one message: those that a person typed, a tool's output, and those that the client added."""

    def __init__(self) -> None:
        self.typed: list[str] = []
        self.output: list[str] = []
        self.added: list[ClientText] = []

    def add(self, text: str) -> None:
        """Sort one part of the message by the tags and labels in it."""
        if _opens_with_a_note(text.lstrip()):
            note, text = _note_and_rest(text)
            self.added.append(ClientText("note", note))
        unsorted_from = search_from = 0
        for _ in range(_MAX_TAGS):
            tag = _OPENING_TAG.search(text, search_from)
            if not tag:
                break
            search_from = tag.end()
            if end := _block_end(text, unsorted_from, tag):
                if before := text[unsorted_from : tag.start()].strip():
                    self.typed.append(before)
                self._add_block(text[tag.start() : end], tag)
                unsorted_from = search_from = end
        rest = text[unsorted_from:].strip() if unsorted_from else text
        if rest and not rest.isspace():
            self.typed.append(rest)

    def _add_block(self, block: str, tag: re.Match[str]) -> None:
        words = name_words(tag[1])
        if _names_the_client(words):
            self.added.append(ClientText(tag[1], block))
        elif len(words) > 1:
            self.output.append(block.removeprefix(tag[0]).removesuffix(f"</{tag[1]}>"))
        else:  # A tag such as <stderr> says something about what it holds, so it stays.
            self.output.append(block)

    def separate_untagged(self, answered: Sequence[Call]) -> bool:
        """Move summaries, skills and other agents' turns from `typed` to `added`, and return whether there were any.

        `answered` holds the calls whose results stand just before this text.
        """
        parts, self.typed = self.typed, []
        has_relayed = any(map(_RELAYS.match, parts))
        for previous, text in pairwise(["", *parts]):
            # A command that printed something has run in the client and loads nothing, so what follows it was typed.
            follows_command = not self.output and _NAMES_A_COMMAND.search(previous)
            if _RELAYS.match(text) or (has_relayed and len(text) <= _MAX_LABEL_CHARS and text.endswith(":")):
                self.added.append(ClientText(_RELAYED, text))
            elif len(text) < _MIN_LOADED_CHARS:
                self.typed.append(text)
            elif _SUMMARIZES.match(_first_line(text)):
                self.added.append(ClientText(_SUMMARY, text))
            elif follows_command or _names_an_argument(_first_line(text), answered):
                self.added.append(ClientText(_SKILL, text))
            else:
                self.typed.append(text)
        return len(self.typed) < len(parts)


def _opens_with_a_note(text: str) -> bool:
    """Return whether a client's note opens the text. Several sentences with no brackets count as a person's."""
    if not _CLIENT_NOTE.match(text[:_NOTE_LABEL_CHARS]):
        return False
    return not (text[0].isalpha() and _ANOTHER_SENTENCE.search(text[:MAX_SEARCHED_CHARS].partition("\n")[0]))


def _note_and_rest(text: str) -> tuple[str, str]:
    """Return the client's note that opens the text, and the text after it."""
    if person := PERSON_TAG.search(text[-MAX_SEARCHED_CHARS:]):
        return text.partition(person[0])[0], person[2]
    line, _, rest = text.strip().partition("\n")
    if "]" in line[:-1] and not line[1].isupper():  # An example is "[system: it is noon] Book it."
        note, _, rest = text.strip().partition("]")
        return f"{note}]", rest
    is_one_line = line[0] != "#" and (line.endswith(("]", ")")) or line[0].isalpha())
    return (line, rest) if rest and is_one_line else (text, "")


def _block_end(text: str, start: int, tag: re.Match[str]) -> int:
    """Return the end of the client's or tool's block that the tag opens, or 0 if it opens none.

    Such a block starts a line or ends the text.
    """
    words = name_words(tag[1])
    is_known = _names_the_client(words) or not words.isdisjoint(_RESULT_WORDS)
    if not is_known or (len(words) < 2 and words.isdisjoint(_SURE_ALONE)):
        return 0
    closing = f"</{tag[1]}>"
    end = text.find(closing, tag.end())
    if end < 0:
        return 0
    end += len(closing)
    starts_a_line = not text[start : tag.start()].rpartition("\n")[2].strip()
    return end if starts_a_line or end == len(text.rstrip()) else 0


def _names_the_client(words: frozenset[str]) -> bool:
    return not words.isdisjoint(_CLIENT_WORDS) or ("context" in words and len(words) > 1)


def _first_line(text: str) -> str:
    return text[:_FIRST_LINE_CHARS].lstrip().partition("\n")[0]


def _names_an_argument(line: str, calls: Sequence[Call]) -> bool:
    """Return whether the line ends in a call's argument, as a skill's first line names the folder that it is from."""
    names = [value for call in calls for value in arguments_of(call).values() if re.fullmatch(r"[\w:-]{2,60}", value)]
    return any(line.rstrip("/ ").endswith(f"/{name.rpartition(':')[2]}") for name in names)
