"""Adds recalled text to the user's messages.

Recall depends only on the history up to its question, so it does not change during a tool loop. Recall that stays is in
view until the cut next moves. Other recall is gone on the user's next turn. Tool results are never recalled, since they
would gain the authority of the user message that holds them.
"""

from typing import NamedTuple

from trimline.conversation.context import StepContext
from trimline.conversation.decisions import Cut, CutState, recall_stays
from trimline.conversation.entry import History, latest_first
from trimline.formats.message import Block
from trimline.text.cues import is_small_talk
from trimline.transforms.notices import CUT_TOKENS
from trimline.transforms.questions import open_question
from trimline.transforms.recall.passages import PassageIndex
from trimline.transforms.recall.search import NOTHING_RECALLED, RecalledText, search
from trimline.transforms.summary.facts import Summary
from trimline.transforms.summary.insert import summaries_of
from trimline.transforms.view import View

RECALL_RULE = "select.recall"
_HIDDEN_DIVISOR = 4  # Recall is paid for in full, so it takes back at most a quarter of what is out of view.
_SMALL_RECALL_TOKENS = 300  # It may take this much all the same.
_EFFORT_PER_MESSAGE = 5


class _Situation(NamedTuple):
    """All that a question's recall depends on, besides the history up to it."""

    cut: Cut
    summaries: tuple[Summary, ...]
    budget: int  # This many tokens are left for recall.
    recalled: tuple[int, ...]  # These are the hashes of the passages that have been recalled since the cut moved.
    restored: frozenset[int]  # These messages' documents were whole again by then.
    stays: bool


def add_recall(view: View, context: StepContext) -> None:
    history, conversation = view.history, view.conversation
    if not context.policy.select.recall:
        return
    stays = recall_stays(history, view.inputs)
    summaries: dict[int, tuple[Summary, ...]] = {}  # They are keyed by the point at which their cut moved.
    recalled: tuple[int, ...] = ()
    spent = 0
    for question, (cut, estimate) in _questions(view, stays):
        if estimate.recall <= spent:
            continue
        if cut.point not in summaries:
            summaries[cut.point] = summaries_of(conversation, cut, "", context)
        restored = frozenset(index for index in view.restored if index < history[question].last_wanting_whole_document)
        situation = _Situation(cut, summaries[cut.point], estimate.recall - spent, recalled, restored, stays)
        excerpts = conversation.derive_from(question + 1, _recall, context, situation)
        if excerpts.block:
            view.add(question, RECALL_RULE, Block(excerpts.block))
            recalled += excerpts.text_hashes
            spent += excerpts.tokens


def _questions(view: View, stays: bool) -> list[tuple[int, CutState]]:
    """Return the user messages that may carry recall, each with what was decided when it was first sent."""
    history = view.history
    found: list[tuple[int, CutState]] = []
    for question in latest_first(history, "last_user"):
        point = question
        while point < len(history) and history[point].original.role != "assistant":
            point += 1
        if stays and point < view.cut.point:
            break
        if history[point - 1].last_user == question:
            found.append((question, view.state_at(point)))
        if not stays:
            break
    return found[::-1]


def _recall(history: History, context: StepContext, situation: _Situation) -> RecalledText:
    """Return what is recalled for the question that `history` ends with."""
    *earlier, asked = history
    question = "\n".join(asked.processed.own_words)
    if is_small_talk(question):
        return NOTHING_RECALLED
    question = f"{open_question(earlier, len(earlier))}\n{question}".strip()
    context.spend(_EFFORT_PER_MESSAGE * len(earlier))
    index, cut = PassageIndex(earlier, context), situation.cut
    shown = set(situation.recalled)
    removed, staying = range(cut.floor, cut.at if cut.removed else 0), set(cut.staying)

    # A message that the summary quotes whole is in view, and so are its repeats. Only the built-in summary is known
    # here, and it quotes more than the real one does when that includes a model summary.
    quoted = set()
    if situation.stays and not context.policy.summary.model:
        quoted = {earlier[message].original.digest for summary in situation.summaries for message in summary.whole}

    def is_hidden(place: int) -> bool:
        passage, message = index.passages[place], index.messages[place]
        if message in situation.restored or passage.text_hash in shown:
            return False
        if passage.pasted:
            return True
        return message in removed and message not in staying and earlier[message].original.digest not in quoted

    budget = _budget(earlier, situation, context)
    return search(index, is_hidden, question, budget, context.counter, sparing=situation.stays)


def _budget(earlier: History, situation: _Situation, context: StepContext) -> int:
    """Return the tokens that this question's recall may take, which are never more than trimming saved."""
    assert context.policy.select.recall
    hidden = situation.cut.removed_tokens
    hidden += sum([each.original.tokens - each.processed.message.tokens for each in earlier if each.processed.left_out])
    saved = hidden - sum([summary.tokens for summary in situation.summaries]) - 2 * CUT_TOKENS
    share_of_hidden = max(hidden // _HIDDEN_DIVISOR, _SMALL_RECALL_TOKENS)
    return min(int(context.policy.select.recall.size), situation.budget, saved, share_of_hidden)
