"""Select by search, for history: brings back the old text that matches the latest question.

Recall depends only on the history up to the latest user message, so it stays fixed through a tool loop. Tool
results are never recalled: they would gain the authority of the user message that recall sits in.
"""

import re
import sys
from collections.abc import Sequence

import msgspec

from trimline.policy.schema import Policy
from trimline.steps import marks
from trimline.steps.cut import SMALLEST_CUT, split_by
from trimline.steps.state import Excerpt, Prefix, Split, View, messages_at
from trimline.steps.summary.place import summary_of
from trimline.steps.work import Sized, Work
from trimline.text.ranking import best_first, bm25, query_terms, with_neighbours
from trimline.text.small_talk import is_small_talk
from trimline.text.spans import chunk_size, chunk_spans
from trimline.text.terms import term_counts
from trimline.text.tokens import TokenCounter
from trimline.text.values import calendar_date
from trimline.wire.message import Message

_SMALL_RECALL = 300
_WHOLE_MESSAGE_TOKENS = 300
_PASSAGE_TOKENS = 160
_NEIGHBOUR_SHARES = (0.5, 0.35, 0.2, 0.1)
_SHARPNESS = 1.3  # so that one good match outranks a run of weak ones
_WEAKEST = 0.07  # of the best score
_AFTER_STAMP = re.compile(r"[:\n]|[ T,]{1,2}\d{1,2}:\d\d")
_NEAR = 2  # messages over which a date that is only mentioned still counts as near


class Passage(msgspec.Struct, frozen=True, gc=False):
    speaker: str
    text: str
    terms: dict[str, int]
    tokens: int
    date: str = ""
    stamped: bool = False  # the date opens the message, as apps stamp it, and so holds until the next stamp


def add_recall(view: View, work: Work) -> None:
    """Searches what was out of view when the latest user message was first sent, however the cut moved since."""
    history, policy, latest = view.history, view.terms.policy, view.history[-1].last_user
    if latest < 0 or not policy.select.recall or view.skipped:
        return
    answers = (index for index in range(latest, len(history)) if history[index].original.role == "assistant")
    point = next(answers, len(history))
    split = view.split if point == len(history) else split_by(history[point].cut, history, point, view.terms, work)
    if block := work.cached(_recall, Prefix(history, latest + 1), split, policy):
        view.prefaces.setdefault(latest, {})["select.recall"] = block


def _recall(work: Work, asked: Prefix, split: Split, policy: Policy) -> Sized[str]:
    """The block to put before the last message of `asked`, or nothing."""
    history, latest = asked.history, asked.end - 1
    question = "\n".join(history[latest].admitted.own_words)
    spoken = [index for index in split.removed if history[index].original.role in ("user", "assistant")]
    selected = [index for index in range(latest) if history[index].admitted.left_out]
    if not (spoken or selected) or is_small_talk(question):
        return "", 0
    work.spend(20 * len(spoken))
    summarized = split.removed and policy.summarize_beyond
    summary = summary_of(history, split, policy.summary, "", work).tokens if summarized else 0
    hidden = sum([message.tokens for message in messages_at(history, split.removed)])
    hidden += sum(history[index].original.tokens - history[index].admitted.message.tokens for index in selected)
    # Recall is paid for in full on every turn, so it takes back only a part of what was saved.
    assert policy.select.recall
    budget = min(int(policy.select.recall.size), max(hidden // 4, _SMALL_RECALL), hidden - summary - 2 * SMALLEST_CUT)
    passages = {index: work.cached(_read_message, history[index].admitted.message) for index in spoken}
    for index in selected:
        passages[index] = passages.get(index, ()) + work.cached(_read_excerpts, history[index].admitted.left_out)
    block = _search([passages[index] for index in sorted(passages)], question, budget, work.counter)
    return block, 2 * len(block)


def _passage(speaker: str, text: str, counter: TokenCounter, context: str = "") -> Passage:
    shown = marks.quoted(text)
    date = calendar_date(text)
    stamped = bool(date) and _is_stamp(text, date)
    return Passage(
        speaker, shown, term_counts(f"{context} {text}"), counter.count(f"{speaker}: {shown}"), date, stamped
    )


def _is_stamp(text: str, date: str) -> bool:
    """As in "[3 May 2024] Hello" or "2024-05-03 10:15 Hello", but not in "May 3 is my deadline"."""
    if text[0] in "[(":
        return text.find(date) < 30
    return text.startswith(date) and _AFTER_STAMP.match(text, len(date)) is not None


def _sized(passages: list[Passage]) -> Sized[tuple[Passage, ...]]:
    return tuple(passages), sum(
        150 + sys.getsizeof(p.text) + sys.getsizeof(p.terms) + 30 * len(p.terms) for p in passages
    )


def _read_message(work: Work, message: Message) -> Sized[tuple[Passage, ...]]:
    work.spend(len(message.raw))
    text = message.text.strip()
    name = marks.quoted(" ".join(message.name[:64].split()))
    speaker = f"{message.role} ({name})" if name else message.role
    if message.tokens <= _WHOLE_MESSAGE_TOKENS:
        pieces = [text]
    else:
        pieces = [text[a:b].strip() for a, b in chunk_spans(text, 0, len(text), chunk_size(text, _PASSAGE_TOKENS))]
    return _sized([_passage(speaker, piece, work.counter, name) for piece in pieces if piece])


def _read_excerpts(work: Work, excerpts: Sequence[Excerpt]) -> Sized[tuple[Passage, ...]]:
    work.spend(sum(len(excerpt.text) for excerpt in excerpts))
    passages = []
    for heading, text in excerpts:
        speaker = f"pasted document ({marks.quoted(heading.lstrip('# '))})" if heading else "pasted document"
        passages.append(msgspec.structs.replace(_passage(speaker, text, work.counter, heading), date="", stamped=False))
    return _sized(passages)


def _search(messages: list[tuple[Passage, ...]], question: str, budget: int, counter: TokenCounter) -> str:
    passages = [passage for message in messages for passage in message]
    query = query_terms(question)
    stamps, stamp = [], ""
    for passage in passages:
        if passage.stamped:
            stamp = passage.date
        stamps.append(stamp)
    own = bm25(query, [passage.terms for passage in passages])
    scores = with_neighbours([score**_SHARPNESS for score in own], _NEIGHBOUR_SHARES)
    if stamp:
        # A question that names a month or a day favours what was said then.
        dates = list(dict.fromkeys(stamps))
        matches = dict(zip(dates, bm25(query, list(map(term_counts, dates))), strict=True))
        scores = [score * (1 + 0.4 * matches[date]) for score, date in zip(scores, stamps, strict=True)]

    def date_of(index: int) -> str:
        if stamps[index]:
            return stamps[index]
        near = next((p.date for p in reversed(passages[max(index - _NEAR, 0) : index + 1]) if p.date), "")
        return "" if not near or passages[index].date else f"near a mention of {near}"

    chosen: dict[int, None] = {}
    texts: set[str] = set()
    dates_shown = {""}
    room = budget - counter.count(marks.RECALL_OPEN + marks.RECALL_CLOSE)
    for index in best_first(scores, _WEAKEST)[:400]:
        passage, date = passages[index], date_of(index)
        cost = passage.tokens + 1 + (0 if date in dates_shown else counter.count(date) + 2)
        if cost <= room and passage.text not in texts:
            chosen[index] = None
            texts.add(passage.text)
            dates_shown.add(date)
            room -= cost
    while chosen:
        lines, shown, previous = [marks.RECALL_OPEN], "", -1
        for index in sorted(chosen):
            date = date_of(index)
            if date != shown and (date or index != previous + 1):
                lines.append(f"({date or 'later'})")
                shown = date
            elif previous >= 0 and index != previous + 1:
                lines.append("")
            lines.append(f"{passages[index].speaker}: {passages[index].text}")
            previous = index
        block = "\n".join([*lines, marks.RECALL_CLOSE])
        if counter.count(block) <= budget:
            return block
        chosen.popitem()
    return ""
