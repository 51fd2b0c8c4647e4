"""Facts that the team asked for: the matches of `summary.carry`, each with the words around it."""

import re
from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from trimline.fold.entry import Admitted, History
from trimline.fold.work import Work
from trimline.steps.summary.fact import Fact, Tier, Voice
from trimline.text.reasoning import without_reasoning
from trimline.text.spans import clip

_MOST_MATCHES = 200  # of one pattern in one message
_LONGEST_MATCH = 300
_FIRST_PLACE = 10**8  # after every other fact of the message


def _matches(admitted: Admitted, work: Work) -> tuple[tuple[str, str, str], ...]:
    """Each match, alone and in its context, with the name of the tool if it stood in a call's arguments."""
    message, patterns = admitted.message, work.policy.summary.carry
    work.spend(len(message.raw))
    found = []
    said = without_reasoning(message.text) if message.role == "assistant" else message.text
    for tool, text in [("", said), *((call.name, call.arguments) for call in message.calls)]:
        for pattern in patterns:
            for match in islice(re.finditer(pattern, text), _MOST_MATCHES):
                before = text[max(match.start() - 40, 0) : match.start()].rpartition("\n")[2].rpartition(". ")[2]
                if len(before) == 40:
                    before = before.partition(" ")[2] or before[-24:]
                value = match[0][:_LONGEST_MATCH]
                found.append((value, (before + value).strip(), tool))
    return tuple(found)


def _added_by(admitted: Admitted, value: str) -> str:
    return "client" if admitted.by_person and not any(value in words for words in admitted.own_words) else ""


def pattern_facts(history: History, indexes: Sequence[int], work: Work) -> list[Fact]:
    facts: dict[str, Fact] = {}
    for index in indexes if work.policy.summary.carry else ():
        admitted = history[index].admitted
        for place, (value, context, tool) in enumerate(work.note(_matches, admitted), _FIRST_PLACE):
            if tool := tool or (admitted.calls[0].name if admitted.calls else "") or _added_by(admitted, value):
                text = f"{clip(tool, 64)}: {context}"
                fact = Fact(Voice.CALL, text, work.count(text), (index, place), Tier.PATTERN)
            else:
                voice = Voice.ASIDE if admitted.calling else Voice.SPEECH
                fact = Fact(voice, context, work.count(context), (index, 2 * place), Tier.PATTERN)
                fact = replace(fact, speaker=admitted.speaker, opens=False, closes=False)
            if value.strip():
                facts.setdefault(value, fact)
    return list(facts.values())
