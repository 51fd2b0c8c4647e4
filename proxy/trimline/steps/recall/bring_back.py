"""Select by search, for history: brings back the old text that matches what the user asks.

Recall depends only on the history up to that question, so it is fixed through a tool loop. If it stays, it is in place
until the cut next moves; otherwise it is gone on the user's next turn. Tool results are never recalled: they would gain
the authority of the user message that recall sits in.
"""

import sys
from typing import NamedTuple

from trimline.policy.schema import Policy
from trimline.steps.cut.move import MARK_TOKENS
from trimline.steps.recall.passages import index_before
from trimline.steps.recall.search import Excerpts, search
from trimline.steps.state import Cut, Prefix, Standing, View, recall_stays
from trimline.steps.summary.place import summary_of
from trimline.steps.work import Sized, Work
from trimline.text.small_talk import is_small_talk
from trimline.wire.message import Block

_SMALL_RECALL = 300


class _Recalled(NamedTuple):
    """All that has been recalled since the cut moved."""

    digest: tuple[bytes, int, int] = (b"", 0, 0)
    block: str = ""  # for the latest question
    shown: frozenset[str] = frozenset()
    tokens: int = 0


def add_recall(view: View, work: Work) -> None:
    history, policy = view.history, view.terms.policy
    if not policy.select.recall or history[-1].last_user < 0:
        return
    recalled, stays = _Recalled(), recall_stays(history, view.terms)
    for question, standing in _questions(view):
        cut, allowance = standing.cut, standing.account.recall
        if allowance > recalled.tokens:
            recalled = work.cached(_recall, Prefix(history, question + 1), cut, allowance, recalled, policy, stays)
            if recalled.block:
                view.add(question, "select.recall", Block(recalled.block))


def _questions(view: View) -> list[tuple[int, Standing]]:
    """The user messages that may carry recall, each with what was decided when it was first sent."""
    history, stays = view.history, recall_stays(view.history, view.terms)
    found: list[tuple[int, Standing]] = []
    question = history[-1].last_user
    while question >= 0:
        answers = (index for index in range(question, len(history)) if history[index].original.role == "assistant")
        point = next(answers, len(history))
        if stays and point < view.cut.point:
            break
        if history[point - 1].last_user == question:
            found.append((question, history[point].standing if point < len(history) else view.standing))
        question = history[question - 1].last_user if stays and question else -1
    return found[::-1]


def _recall(
    work: Work, asked: Prefix, cut: Cut, allowance: int, earlier: _Recalled, policy: Policy, stays: bool
) -> Sized[_Recalled]:
    history, latest = asked.history, asked.end - 1
    question = "\n".join(history[latest].admitted.own_words)
    found = Excerpts("", (), 0)
    if not is_small_talk(question):
        assert policy.select.recall
        work.spend(5 * latest)
        summary = summary_of(history, cut, policy.summary, "", work)[0] if cut.sections else None
        selected = (
            [entry for entry in history[:latest] if entry.admitted.left_out] if history[latest].totals.selected else []
        )
        hidden = cut.removed_tokens + sum([entry.original.tokens - entry.admitted.message.tokens for entry in selected])
        # Recall is paid for in full, so it takes back only a part of what was saved.
        saved = hidden - (summary.tokens if summary else 0) - 2 * MARK_TOKENS
        budget = min(int(policy.select.recall.size), allowance - earlier.tokens, max(hidden // 4, _SMALL_RECALL), saved)
        # With a model's recap the summary quotes less than the built-in one, which is all that is known here.
        quoted = summary.carried if summary and stays and not policy.summary.model else ()
        shown = earlier.shown.union(fact.text for fact in quoted)
        start = cut.at if cut.removed else 0

        index = index_before(history, latest, work)

        def is_hidden(place: int) -> bool:
            passage, message = index.passages[place], index.messages[place]
            is_cut = cut.floor <= message < start and message not in cut.request
            return (passage.pasted or is_cut) and passage.text not in shown

        found = search(index, is_hidden, question, budget, work.counter, sparing=stays)
    digest = (asked.digest, allowance, hash((cut, earlier.digest)))
    recalled = _Recalled(digest, found.block, earlier.shown.union(found.texts), earlier.tokens + found.tokens)
    return recalled, sys.getsizeof(found.block) + 400 + 50 * len(recalled.shown)
