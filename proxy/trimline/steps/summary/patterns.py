"""Facts that the team asked for: the matches of `summary.carry`, each with the words around it."""

import functools
import re
from collections.abc import Sequence
from itertools import islice

from trimline.steps.summary.fact import Fact, Group, Rank
from trimline.steps.work import Sized, Work
from trimline.text.spans import clip
from trimline.wire.message import Call, Message

_MOST_MATCHES = 200  # of one pattern in one message
_LONGEST_MATCH = 300


def _matches(message: Message, patterns: tuple[str, ...]) -> Sized[tuple[tuple[str, str, str], ...]]:
    """Each match, alone and in its context, with the name of the tool if it stood in a call's arguments."""
    found = []
    for tool, text in [("", message.text), *((call.name, call.arguments) for call in message.calls)]:
        for pattern in patterns:
            for match in islice(re.finditer(pattern, text), _MOST_MATCHES):
                before = text[max(match.start() - 40, 0) : match.start()].rpartition("\n")[2].rpartition(". ")[2]
                if len(before) == 40:
                    before = before.partition(" ")[2] or before[-24:]
                value = match[0][:_LONGEST_MATCH]
                found.append((value, (before + value).strip(), tool))
    return tuple(found), sum(300 + 4 * len(context) for _, context, _ in found)


def pattern_facts(
    messages: Sequence[Message], calls: dict[int, Call], patterns: tuple[str, ...], work: Work
) -> list[Fact]:
    if not patterns:
        return []
    facts: dict[str, Fact] = {}
    readings = work.each(patterns, messages, functools.partial(_matches, patterns=patterns))
    for index, (message, matches) in enumerate(zip(messages, readings, strict=True)):
        for place, (value, context, tool) in enumerate(matches):
            if tool := tool or (calls[index].name if index in calls else ""):
                fact = Fact(Group.VALUES, context, Rank.PATTERN, (index, place), f"{clip(tool, 64)}, to carry")
            else:
                group = Group.USER if message.role == "user" else Group.ASSISTANT
                fact = Fact(group, context, Rank.PATTERN, (index, place))
            if value.strip():
                facts.setdefault(value, fact)
    return list(facts.values())
