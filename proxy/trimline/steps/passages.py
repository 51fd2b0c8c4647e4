"""The passages of a history that recall can search, and the block that it makes of the best."""

import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from trimline.steps import marks
from trimline.steps.state import Excerpt, History
from trimline.steps.work import Sized, Work
from trimline.text import conditions
from trimline.text.ranking import best_first, bm25, perfect_score, query_terms, with_neighbours
from trimline.text.small_talk import is_small_talk
from trimline.text.spans import chunk_size, chunk_spans
from trimline.text.terms import term_counts
from trimline.text.tokens import TokenCounter
from trimline.text.values import calendar_date

_WHOLE_MESSAGE_TOKENS = 300
_PASSAGE_TOKENS = 160
_NEIGHBOUR_SHARES = (0.5, 0.35, 0.2, 0.1)
_SHARPNESS = 1.3  # so that one good match outranks a run of weak ones
_WEAKEST = 0.07  # of the best score
_SAME_SUBJECT, _MOST_CHANGES = 4, 50  # a quarter of its words
_BARE, _SHORT = 9, 60  # tokens
_NEAR = 2  # passages over which a date that is only mentioned still counts as near
# The budget is scaled from nothing to the whole by the best hidden match, as a share of the best in view, and again
# by its share of a perfect match: small talk matches something in any long history, but little of itself.
_BESIDE_THE_VIEW, _OF_A_PERFECT_MATCH = (0.1, 0.5), (0.2, 0.45)


class Passage(msgspec.Struct, frozen=True, gc=False):
    speaker: str
    text: str
    terms: dict[str, int]
    tokens: int
    stamp: str = ""  # when it was said
    mention: str = ""  # a date that it names
    pasted: bool = False  # it was left out of a message's documents
    leans: bool = False  # it answers or takes back what came just before, and means nothing alone
    revises: bool = False  # the user changes something in it


class Found(NamedTuple):
    block: str
    texts: Sequence[str]
    tokens: int


def passages_before(history: History, end: int, work: Work) -> Iterator[tuple[int, Passage]]:
    """Each with the index of its message."""
    for index in range(end):
        admitted = history[index].admitted
        message = admitted.message
        if (admitted.by_person or message.role == "assistant") and admitted.own_words and not admitted.calling:
            texts = (
                message.texts if admitted.left_out and not (admitted.added or admitted.output) else admitted.own_words
            )
            for passage in work.cached(_read_speech, texts, admitted.speaker, admitted.date):
                yield index, passage
        for passage in work.cached(_read_excerpts, admitted.left_out) if admitted.left_out else ():
            yield index, passage


def _read_speech(work: Work, texts: tuple[str, ...], speaker: str, stamp: str) -> Sized[tuple[Passage, ...]]:
    text = "\n".join(texts).strip()
    work.spend(2 * len(text))
    pieces = [text]
    if work.count(text) > _WHOLE_MESSAGE_TOKENS:
        pieces = [text[a:b].strip() for a, b in chunk_spans(text, 0, len(text), chunk_size(text, _PASSAGE_TOKENS))]
    name, speaker = speaker.partition(" ")[2], marks.speaker(speaker)
    passages = [_passage(speaker, piece, name, work, stamp, calendar_date(piece)) for piece in pieces if piece]
    for place, each in enumerate(passages) if speaker.startswith("user") else ():
        revises = conditions.revises(each.text) or conditions.reports_change(each.text)
        passages[place] = msgspec.structs.replace(
            each, leans=len(pieces) == 1 and _leans(text, each.tokens), revises=revises
        )
    return _sized(passages)


def _leans(text: str, tokens: int) -> bool:
    if tokens <= _BARE:
        return not (is_small_talk(text) or conditions.asks(text))
    takes_back = conditions.revises(text) and conditions.leans_on(text)
    return tokens <= _SHORT and (takes_back or conditions.objects(text) or conditions.points(text))


def _read_excerpts(work: Work, excerpts: Sequence[Excerpt]) -> Sized[tuple[Passage, ...]]:
    work.spend(sum(len(excerpt.text) for excerpt in excerpts))
    passages = []
    for heading, text in excerpts:
        speaker = f"pasted document ({marks.quoted(heading.lstrip('# '))})" if heading else "pasted document"
        passages.append(msgspec.structs.replace(_passage(speaker, text, heading, work), pasted=True))
    return _sized(passages)


def _passage(speaker: str, text: str, context: str, work: Work, stamp: str = "", mention: str = "") -> Passage:
    tokens = work.counter.count(f"{speaker}: {marks.quoted(text)}")
    return Passage(speaker, text, term_counts(f"{context} {text}"), tokens, stamp, mention)


def _sized(passages: list[Passage]) -> Sized[tuple[Passage, ...]]:
    return tuple(passages), sum(150 + sys.getsizeof(p.text) + sys.getsizeof(p.terms) for p in passages)


def search(candidates: Sequence[tuple[Passage, bool]], question: str, budget: int, counter: TokenCounter) -> Found:
    """Each candidate comes with whether it is hidden. The better those in view match, the less comes back."""
    passages = [passage for passage, _ in candidates]
    own, scores = _scores(passages, question)
    hidden = max([score for score, (_, is_hidden) in zip(own, candidates, strict=True) if is_hidden], default=0)
    in_view = max([score for score, (_, is_hidden) in zip(own, candidates, strict=True) if not is_hidden], default=0)
    if in_view:
        perfect = perfect_score(query_terms(question), [passage.terms for passage in passages])
        budget = int(
            budget * _ramp(hidden / in_view, *_BESIDE_THE_VIEW) * _ramp(hidden / perfect, *_OF_A_PERFECT_MATCH)
        )
    changes = [index for index, passage in enumerate(passages) if passage.revises][-_MOST_CHANGES:]
    groups: list[list[int]] = []
    texts: set[str] = set()
    dates = {""}
    left = budget - counter.count_phrase(marks.RECALL_OPEN + marks.RECALL_CLOSE)
    for best in best_first(scores, _WEAKEST)[:400] if left > 0 else ():
        if not candidates[best][1] or passages[best].text in texts:
            continue
        group = [
            index
            for index in _with_context(passages, best, changes)
            if index == best or passages[index].text not in texts
        ]
        new_dates = {_date_of(passages, index) for index in group} - dates
        cost = sum([passages[index].tokens + 2 for index in group]) + sum(map(counter.count_phrase, new_dates))
        if cost <= left:
            groups.append(group)
            texts.update(passages[index].text for index in group)
            dates |= new_dates
            left -= cost
    while groups:
        chosen = sorted({index for group in groups for index in group})
        block = _block(passages, chosen)
        if (tokens := counter.count(block)) <= budget:
            return Found(block, [passages[index].text for index in chosen], tokens)
        groups.pop()
    return Found("", (), 0)


def _with_context(passages: list[Passage], index: int, changes: list[int]) -> list[int]:
    """A withdrawal or a bare answer comes back with the exchange before it, or neither does.

    So does the user's latest change to the same subject.
    """
    later = [at for at in (index + 1, index + 2) if at < len(passages) and passages[at].leans]
    own = passages[index].terms.keys()
    later += [
        at for at in changes if at > index and _SAME_SUBJECT * len(own & passages[at].terms.keys()) >= len(own) > 0
    ][-1:]
    return [*range(max(index - 2, 0) if passages[index].leans else index, index), index, *later]


def _ramp(value: float, low: float, high: float) -> float:
    return min(max(value - low, 0) / (high - low), 1)


def _scores(passages: list[Passage], question: str) -> tuple[list[float], list[float]]:
    """Each passage's own, and with what its neighbours and its date add."""
    query = query_terms(question)
    own = bm25(query, [passage.terms for passage in passages])
    scores = with_neighbours([score**_SHARPNESS for score in own], _NEIGHBOUR_SHARES)
    dates = list(dict.fromkeys(passage.stamp for passage in passages))
    if any(dates):  # a question that names a month or a day favours what was said then
        matches = dict(zip(dates, bm25(query, list(map(term_counts, dates))), strict=True))
        scores = [score * (1 + 0.4 * matches[each.stamp]) for score, each in zip(scores, passages, strict=True)]
    return own, scores


def _date_of(passages: list[Passage], index: int) -> str:
    if passages[index].stamp:
        return passages[index].stamp
    near = next((p.mention for p in reversed(passages[max(index - _NEAR, 0) : index + 1]) if p.mention), "")
    return "" if not near or passages[index].mention else f"near a mention of {near}"


def _block(passages: list[Passage], chosen: list[int]) -> str:
    lines, shown, previous = [marks.RECALL_OPEN], "", -1
    for index in chosen:
        date = _date_of(passages, index)
        if date != shown and (date or index != previous + 1):
            lines.append(f"({date or 'later'})")
            shown = date
        elif previous >= 0 and index != previous + 1:
            lines.append("…")
        lines.append(f"{passages[index].speaker}: {marks.quoted(passages[index].text)}")
        previous = index
    return "\n".join([*lines, marks.RECALL_CLOSE])
