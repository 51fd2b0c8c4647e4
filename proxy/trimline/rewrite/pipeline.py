"""The steps in order. `plan` goes as far as the cut, so that a model's summary can be fetched before `apply`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from trimline.policy.schema import Policy
from trimline.rewrite.report import Placed
from trimline.steps import marks
from trimline.steps.cut import NO_CUT, Cut, Move, cut_for, moves_of
from trimline.steps.documents import Selected, select_documents
from trimline.steps.recall import recall
from trimline.steps.summary.compose import Summary, summarize
from trimline.steps.tool_results.rules import trim_results
from trimline.steps.work import Work
from trimline.wire.message import Message, new_message
from trimline.wire.validity import broken_rule, pair_results

_SMALLEST_CUT = 9  # tokens, below which the mark would be no shorter than what it stands for
_SMALL_RECALL = 300


class InvalidRewrite(Exception):
    """The argument names the rule of `wire.validity` that the result would break."""


@dataclass(slots=True)
class Plan:
    policy: Policy
    original: Sequence[Message]
    messages: list[Message]  # with tool results trimmed and documents selected
    rules: dict[int, str] = field(default_factory=dict)
    selected: dict[int, Selected] = field(default_factory=dict)
    moves: Sequence[Move] = ()
    room: float = -1  # how much the kept part may grow with no further move
    cut: Cut = NO_CUT
    skipped: str = ""  # why there is no cut and no recall

    @property
    def wants_model(self) -> bool:
        return bool(self.cut.removed and self.policy.summarize_beyond and self.policy.summary.model)


@dataclass(slots=True)
class Rewritten:
    placed: list[Placed]
    rules: dict[int, list[str]]
    summary: Summary | None


def plan(original: Sequence[Message], policy: Policy, work: Work) -> Plan:
    result = Plan(policy, original, list(original))
    calls = pair_results(original)
    if calls is None:
        result.skipped = "invalid_history"
        return result
    for index, (message, rule) in trim_results(original, calls, policy, work).items():
        result.messages[index], result.rules[index] = message, rule
    result.selected = select_documents(original, policy.select.keep_documents, work)
    for index, selected in result.selected.items():
        result.messages[index], result.rules[index] = selected.message, "select.keep_documents"
    moves, room = moves_of(result.messages, policy)
    if (moves or result.selected) and any(message.signed for message in original):
        result.skipped = "signed_thinking"
    else:
        result.moves, result.room = moves, room
        result.cut = _cut_at(result, len(original))
    return result


def _cut_at(plan: Plan, point: int) -> Cut:
    cut = cut_for(plan.messages, plan.moves, point, plan.policy)
    worthwhile = len(cut.removed) > 1 or sum(plan.messages[index].tokens for index in cut.removed) >= _SMALLEST_CUT
    return cut if worthwhile or not plan.policy.summarize_beyond else NO_CUT


def apply(plan: Plan, prose: str, work: Work) -> Rewritten | None:
    """None if nothing changes. `prose` is the model's summary of what the cut removes, or empty."""
    if not (plan.rules or plan.cut.removed):
        return None
    policy, messages, cut = plan.policy, plan.messages, plan.cut
    latest = next((i for i in range(len(messages) - 1, -1, -1) if messages[i].role == "user"), None)
    body = [*cut.request, *range(cut.at, len(messages))]
    prefaces: dict[int, dict[str, str]] = {}
    summary = added_system = None
    if cut.removed and policy.summarize_beyond:
        summary = _summary(plan, cut, prose, work)
        preface = summary.text
        if policy.summary.placement == "system":
            added_system, preface = (
                new_message({"role": "system", "content": summary.text}, work.counter),
                summary.tool_data,
            )
        if preface:
            prefaces[body[0]] = {"summary": preface}
    elif cut.removed:
        prefaces[body[0]] = {"mark of the cut": marks.CUT}
    if latest is not None and policy.select.recall and not plan.skipped and (block := _recall(plan, latest, work)):
        prefaces.setdefault(latest, {})["select.recall"] = block

    rules = {index: [rule] for index, rule in plan.rules.items()}
    edited = {}
    for index, blocks in prefaces.items():
        edited[index] = work.prefaced(messages[index], tuple(blocks.values()))
        rules.setdefault(index, []).extend(blocks)
    placed = [Placed(index, edited.get(index) or messages[index]) for index in (*cut.pinned, *body)]
    if added_system:
        placed.insert(len(cut.pinned), Placed(None, added_system))

    request = () if latest is None else _own_words(plan, latest)
    after = [entry.message for entry in placed]
    if rule := broken_rule(plan.original, after, request=request, pinned=policy.pin_system, added_system=added_system):
        raise InvalidRewrite(rule)
    return Rewritten(placed, rules, summary)


def _own_words(plan: Plan, index: int) -> tuple[str, ...]:
    return plan.selected[index].own_words if index in plan.selected else plan.original[index].texts


def _summary(plan: Plan, cut: Cut, prose: str, work: Work) -> Summary:
    removed, request = ([plan.messages[index] for index in part] for part in (cut.removed, cut.request))
    return summarize(removed, request, plan.policy.summary, prose, work)


def _recall(plan: Plan, latest: int, work: Work) -> str:
    """Searches what was out of view when the latest user message was first sent, however the cut moved since."""
    messages, policy = plan.messages, plan.policy
    point = next((i for i in range(latest, len(messages)) if messages[i].role == "assistant"), len(messages))
    cut = plan.cut if point == len(messages) else _cut_at(plan, point)
    earlier = {index: selected for index, selected in plan.selected.items() if index < latest}
    hidden = sum([messages[index].tokens for index in cut.removed])
    summary = _summary(plan, cut, "", work).tokens if cut.removed and policy.summarize_beyond else 0
    hidden += sum(plan.original[index].tokens - messages[index].tokens for index in earlier)
    # Recall is paid for in full on every turn, so it takes back only a part of what was saved.
    assert policy.select.recall
    budget = min(int(policy.select.recall.size), max(hidden // 4, _SMALL_RECALL), hidden - summary - 2 * _SMALLEST_CUT)
    return recall(messages, cut.removed, earlier, "\n".join(_own_words(plan, latest)), budget, work)
