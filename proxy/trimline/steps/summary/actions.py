"""Facts from tool use: a line for each step, and the values and names that belong on it."""

from collections import Counter
from collections.abc import Sequence

from trimline.fold.entry import Admitted, History
from trimline.fold.work import Work
from trimline.steps.summary.calls import Step, read_step
from trimline.steps.summary.fact import Fact, Kind, Position, Rank
from trimline.text import values

_MOST_VALUES = 1200
_LONGEST_RESULT, _LONGEST_SPEECH = 500_000, 20_000  # characters that are read
_MOST_NEW_NAMES = 15  # from one result
_FIRST_PLACE = -(10**9)  # before anything that a person typed in the same message
PLACES = 1000  # for the facts of one step; a message may hold several results


def steps_of(admitted: Admitted, work: Work) -> tuple[Step, ...]:
    return work.note(_read_steps, admitted) if admitted.calls else ()


def _read_steps(admitted: Admitted, work: Work) -> tuple[Step, ...]:
    work.spend(min(len(admitted.message.raw), _LONGEST_RESULT))
    texts = admitted.message.texts
    results = [(texts[each.start : each.end], each.failed) for each in admitted.message.results]
    pairs = zip(admitted.calls, results or [(admitted.output, False)], strict=False)
    return tuple([read_step(call, "\n".join(output), failed) for call, (output, failed) in pairs])


def mentions_of(admitted: Admitted, work: Work) -> tuple[str, ...]:
    return work.note(_read_mentions, admitted) if admitted.message.role == "assistant" or admitted.asks else ()


def _read_mentions(admitted: Admitted, work: Work) -> tuple[str, ...]:
    work.spend(min(len(admitted.message.raw), _LONGEST_SPEECH))
    return tuple(values.identifiers(admitted.message.text[:_LONGEST_SPEECH]))


def action_facts(history: History, indexes: Sequence[int], work: Work) -> list[Fact]:
    steps = {
        (index, _FIRST_PLACE + PLACES * number): step
        for index in indexes
        for number, step in enumerate(steps_of(history[index].admitted, work))
    }
    if not steps:
        return []
    mentioned = {value for index in indexes for value in mentions_of(history[index].admitted, work)}
    used = Counter([value for step in steps.values() for value in step.used])
    return _step_facts(steps, mentioned.union(used)) + _name_facts(steps, used, mentioned)


def _recency(age: int) -> float:
    """1 for the latest step, and a half for the eighth before it."""
    return 8 / (8 + age)


def _step_facts(steps: dict[Position, Step], mentioned: set[str]) -> list[Fact]:
    facts = []
    later: set[str] = set()
    latest_tasks = max((position for position, step in steps.items() if step.tasks), default=None)
    for age, (position, step) in enumerate(reversed(steps.items())):
        recency, (index, first) = _recency(age), position
        rank = (Rank.ACTION if step.matters or step.returned else Rank.STEP) + 20 * recency
        if step.tasks or step.lasts:  # an earlier to-do list is stale
            rank = Rank.IDENTITY + 20 * recency if step.lasts else Rank.RULE + 30 if position == latest_tasks else 0
        facts.append(Fact(Kind.STEP, step.line, Rank.SEEN if step.line in later else rank, position))
        if step.line not in later:  # of a repeated call, the latest result counts
            for place, (record, identifiers, unusual) in enumerate(step.records, 1):
                noticed = sum([value in mentioned for value in identifiers]) / max(len(identifiers), 1)
                rank = Rank.SEEN + 10 * recency + 16 * noticed + (40 if unusual else 12 * (place == 1)) - place / 10
                facts.append(Fact(Kind.RECORD, record, rank, (index, first + place), needs=(position,)))
        later.add(step.line)
    return facts


def _name_facts(steps: dict[Position, Step], used: Counter[str], mentioned: set[str]) -> list[Fact]:
    """Each name once, on the line of the step that defined it or else first showed it."""
    scores: dict[str, float] = {}
    sources: dict[str, Position] = {}
    for age, (position, step) in enumerate(reversed(steps.items())):
        recency = _recency(age)
        for found, weight in ((step.used, 3 + 6 * recency), (step.seen, (1 + 5 * recency) / (1 + len(step.seen) / 40))):
            for value in found:
                scores[value] = scores.get(value, 0) + weight
            sources.update(dict.fromkeys(found, position))
    for value in mentioned.intersection(scores):
        scores[value] += 4
    sources |= {name: position for position, step in steps.items() for name in step.defined}
    facts = []
    placed: Counter[Position] = Counter()
    merely_seen: Counter[Position] = Counter()
    for value in sorted(scores, key=scores.__getitem__, reverse=True)[:_MOST_VALUES]:
        position, is_path = sources[value], values.is_path(value)
        if value[0].isdigit() and "_" not in value and not is_path and value not in used:
            continue  # a bare number says nothing without its label
        noticed = value in used or value in mentioned
        merely_seen[position] += not noticed
        if noticed or merely_seen[position] <= _MOST_NEW_NAMES:
            step = steps[position]
            text = f"{value} (line {step.defined[value]})" if value in step.defined and step.subject else value
            score = scores[value] + 3 * (is_path and value in used)
            placed[position] += 1
            place = (position[0], position[1] + PLACES // 2 + placed[position])
            facts.append(Fact(Kind.NAME, text, Rank.SEEN + 40 * score / (score + 6), place, needs=(position,)))
    return facts
