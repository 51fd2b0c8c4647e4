"""Select by search, for history: brings back the old text that matches what the user asks.

Recall depends only on the history up to that question, so it is fixed through a tool loop. If it stays, it is in place
until the cut next moves; otherwise it is gone on the user's next turn. Tool results are never recalled: they would gain
the authority of the user message that recall sits in.
"""

from typing import NamedTuple

from trimline.fold.entry import History
from trimline.fold.premises import recall_stays
from trimline.fold.standing import Cut, Standing
from trimline.fold.work import Work
from trimline.steps.notices import CUT_TOKENS
from trimline.steps.questions import open_question
from trimline.steps.recall.passages import index_of
from trimline.steps.recall.search import Excerpts, search
from trimline.steps.summary.fact import Summary
from trimline.steps.summary.place import summaries_of
from trimline.steps.view import View
from trimline.text.cues import is_small_talk
from trimline.wire.message import Block

RULE = "select.recall"
_OF_THE_HIDDEN = 4  # recall is paid for in full, so it takes back only this part of what is out of view
_SMALL_RECALL = 300  # tokens, which it may take all the same
_EFFORT = 5  # of a search, for each message
_NOTHING = Excerpts("", (), 0)


class _Situation(NamedTuple):
    """In which a question was asked."""

    cut: Cut
    summaries: tuple[Summary, ...]
    allowance: int  # tokens that are left for its recall
    recalled: tuple[str, ...]  # the passages in view since the cut moved
    restored: frozenset[int]  # the messages whose documents were whole again by then
    stays: bool


def add_recall(view: View, work: Work) -> None:
    history, conversation = view.history, view.conversation
    if not work.policy.select.recall or history[-1].last_user < 0:
        return
    stays = recall_stays(history, view.premises)
    summaries: dict[int, tuple[Summary, ...]] = {}  # by the point of their cut
    recalled: tuple[str, ...] = ()
    spent = 0
    for question, (cut, account) in _questions(view, stays):
        if account.recall <= spent:
            continue
        if cut.point not in summaries:
            summaries[cut.point] = summaries_of(conversation, cut, "", work)
        restored = frozenset([index for index in view.restored if index < history[question].last_wanting_all])
        situation = _Situation(cut, summaries[cut.point], account.recall - spent, recalled, restored, stays)
        excerpts = conversation.derive_from(question + 1, _recall, work, situation)
        if excerpts.block:
            view.add(question, RULE, Block(excerpts.block))
            recalled += tuple(excerpts.texts)
            spent += excerpts.tokens


def _questions(view: View, stays: bool) -> list[tuple[int, Standing]]:
    """The user messages that may carry recall, each with what was decided when it was first sent."""
    history = view.history
    found: list[tuple[int, Standing]] = []
    question = history[-1].last_user
    while question >= 0:
        answers = (index for index in range(question, len(history)) if history[index].original.role == "assistant")
        point = next(answers, len(history))
        if stays and point < view.cut.point:
            break
        if history[point - 1].last_user == question:
            found.append((question, view.standing_at(point)))
        question = history[question - 1].last_user if stays and question else -1
    return found[::-1]


def _recall(history: History, work: Work, situation: _Situation) -> Excerpts:
    """For the question that `history` ends with."""
    *earlier, asked = history
    question = "\n".join(asked.admitted.own_words)
    if is_small_talk(question):
        return _NOTHING
    question = f"{open_question(earlier)}\n{question}".strip()
    work.spend(_EFFORT * len(earlier))
    index, cut = index_of(earlier, work), situation.cut
    shown = set(map(hash, situation.recalled))
    whole = {earlier[message].original.digest for message in _quoted_whole(situation, work)}  # and so their repeats
    removed, staying = range(cut.floor, cut.at if cut.removed else 0), set(cut.staying)

    def is_hidden(place: int) -> bool:
        passage, message = index.passages[place], index.messages[place]
        if message in situation.restored:
            return False
        is_cut = message in removed and message not in staying and earlier[message].original.digest not in whole
        return (passage.pasted or is_cut) and passage.text_hash not in shown

    budget = _budget(earlier, situation, work)
    return search(index, is_hidden, question, budget, work.counter, sparing=situation.stays)


def _quoted_whole(situation: _Situation, work: Work) -> set[int]:
    """With a model's recap the summary quotes less than the built-in one, which is all that is known here."""
    if not situation.stays or work.policy.summary.model:
        return set()
    return {index for summary in situation.summaries for index in summary.whole}


def _budget(earlier: History, situation: _Situation, work: Work) -> int:
    assert work.policy.select.recall
    hidden = situation.cut.removed_tokens
    hidden += sum([each.original.tokens - each.admitted.message.tokens for each in earlier if each.admitted.left_out])
    saved = hidden - sum([summary.tokens for summary in situation.summaries]) - 2 * CUT_TOKENS
    most = min(int(work.policy.select.recall.size), situation.allowance, saved)
    return min(most, max(hidden // _OF_THE_HIDDEN, _SMALL_RECALL))
