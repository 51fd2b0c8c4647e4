"""Facts that the team asked for: the matches of `summary.carry`, each with the words around it."""

import re
from collections.abc import Sequence
from itertools import islice

from trimline.steps.state import Admitted
from trimline.steps.summary.fact import Fact, Group, Rank
from trimline.steps.work import Sized, Work
from trimline.text.spans import clip
from trimline.wire.message import Message

_MOST_MATCHES = 200  # of one pattern in one message
_LONGEST_MATCH = 300


def _matches(work: Work, message: Message, patterns: tuple[str, ...]) -> Sized[tuple[tuple[str, str, str], ...]]:
    """Each match, alone and in its context, with the name of the tool if it stood in a call's arguments."""
    work.spend(len(message.raw))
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


def pattern_facts(removed: Sequence[Admitted], patterns: tuple[str, ...], work: Work) -> list[Fact]:
    if not patterns:
        return []
    facts: dict[str, Fact] = {}
    for index, each in enumerate(removed):
        message = each.message
        for place, (value, context, tool) in enumerate(work.cached(_matches, message, patterns)):
            if tool := tool or (each.calls[0].name if each.calls else ""):
                fact = Fact(Group.VALUES, context, Rank.PATTERN, (index, place), f"{clip(tool, 64)}, to carry")
            else:
                group = Group.USER if message.role == "user" else Group.ASSISTANT
                fact = Fact(group, context, Rank.PATTERN, (index, place))
            if value.strip():
                facts.setdefault(value, fact)
    return list(facts.values())
