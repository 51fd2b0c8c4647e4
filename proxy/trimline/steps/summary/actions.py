"""Facts from tool use: what was done, what failed, and the paths, ids and amounts seen, each with its label."""

from collections import Counter
from collections.abc import Sequence

from trimline.steps.state import Admitted
from trimline.steps.summary.calls import Step, read_step
from trimline.steps.summary.fact import Fact, Group, Rank
from trimline.steps.work import Sized, Work
from trimline.text import values
from trimline.wire.message import Call, Message

_MOST_VALUES = 400


def _read(work: Work, call: Call, result: Message) -> Sized[Step]:
    work.spend(min(len(result.raw), 500_000))
    step = read_step(call, result)
    return step, step.size + len(call.arguments)


def _mentions(work: Work, message: Message) -> Sized[tuple[str, ...]]:
    work.spend(min(len(message.raw), 20_000))
    found = values.identifiers(message.text[:20_000])
    return tuple(found), 80 * len(found)


def read_actions(removed: Sequence[Admitted], work: Work) -> tuple[dict[int, Step], set[str]]:
    """The steps by the index of their result, and the values that were spoken of."""
    steps = {index: work.cached(_read, call, each.message) for index, each in enumerate(removed) for call in each.calls}
    spoken = [each.message for each in removed if steps and each.message.role in ("user", "assistant")]
    return steps, {value for message in spoken if message.texts for value in work.cached(_mentions, message)}


def action_facts(removed: Sequence[Admitted], work: Work) -> list[Fact]:
    steps, mentioned = read_actions(removed, work)
    used = Counter([value for step in steps.values() for value in step.used])
    return _step_facts(steps, mentioned.union(used)) + _value_facts(steps, used, mentioned)


def _recency(age: int) -> float:
    """1 for the latest step, and a half for the fourth before it."""
    return 4 / (4 + age)


def _step_facts(steps: dict[int, Step], mentioned: set[str]) -> list[Fact]:
    facts = []
    times = Counter([step.line for step in steps.values()])
    for age, (index, step) in enumerate(reversed(steps.items())):
        if not (count := times.pop(step.line, 0)):
            continue  # a repeated call is shown once, with its latest result
        line = f"{step.line} ({count} times, last shown)" if count > 1 else step.line
        recency = _recency(age)
        rank = (Rank.ACTION if step.matters or step.returned else Rank.SEEN) + 24 * recency
        facts.append(Fact(Group.STEPS, "", rank, (index, 0), line))
        for place, (record, identifiers) in enumerate(step.records, 1):
            noticed = sum([value in mentioned for value in identifiers]) / max(len(identifiers), 1)
            rank = Rank.SEEN + 10 * recency + 16 * noticed + 12 * (place == 1) - place / 10
            facts.append(Fact(Group.STEPS, record, rank, (index, place), line))
    return facts


def _value_facts(steps: dict[int, Step], used: Counter[str], mentioned: set[str]) -> list[Fact]:
    """Paths are listed by tool, and other names under the file that the call was about."""
    scores: dict[str, float] = {}
    sources: dict[str, tuple[int, Step]] = {}
    for age, (index, step) in enumerate(reversed(steps.items())):
        recency = _recency(age)
        source = (index, step)
        for found, weight in ((step.used, 3 + 6 * recency), (step.seen, (1 + 5 * recency) / (1 + len(step.seen) / 40))):
            for value in found:
                scores[value] = scores.get(value, 0) + weight
            sources.update(dict.fromkeys(found, source))
    for value in mentioned.intersection(scores):
        scores[value] += 4
    defined = {name: (index, step) for index, step in steps.items() for name in step.defined}
    facts = []
    for place, value in enumerate(sorted(scores, key=scores.__getitem__, reverse=True)[:_MOST_VALUES]):
        index, step = defined.get(value) or sources[value]
        if is_path := values.is_path(value):
            label = f"{step.tool}, paths"
        elif value[0].isdigit() and "_" not in value:
            continue  # a bare number says nothing without its call
        else:
            label = f"{step.tool}, names in {step.subject}" if step.subject else f"{step.tool}, other names"
        text = f"{value} (line {step.defined[value]})" if value in defined and step.subject else value
        score = scores[value] + 3 * (is_path and value in used)
        facts.append(Fact(Group.VALUES, text, Rank.SEEN + 40 * score / (score + 6), (index, place), label))
    return facts
