"""Picks the hidden passages that best match a question, and writes them as one block.

Passages are scored by BM25, and lend part of their score to their neighbours. The weaker the best hidden match is, the
less of the token budget is used. Each passage comes back with the messages that it depends on.

Near misses never come back. "How do I get to the museum?" shares most of its words with "How do I get to the
harbour?", and its answer would mislead. Where two questions are worded alike, the words in which they differ are their
subjects. Such a question and its answer are a near miss for any later question that does not name that subject.
"""

import operator
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from trimline.text.language import HANGUL
from trimline.text.search import query_terms, rarity, scored, term_counts, wording_of
from trimline.text.tokens import TokenCounter
from trimline.transforms import notices
from trimline.transforms.recall.passages import Passage, PassageIndex
from trimline.transforms.replies import changes_subject

Wording = tuple[str, ...]

_NEIGHBOUR_SHARES = (0.5, 0.35, 0.2, 0.1)  # A match lends these shares of its score 1, 2, 3 and 4 places away.
_SHARES = (*reversed(_NEIGHBOUR_SHARES), 1, *_NEIGHBOUR_SHARES)
_MAX_MATCHES = 80  # Only the best matches are ranked and lend to their neighbours, which bounds the work.
_SHARPNESS = 1.3  # Scores are raised to this power, so that one good match outranks a run of weak ones.
_MIN_SCORE_SHARE = 0.07  # A passage below this share of the best score is noise.
_MAX_CHANGES = 50  # Only the user's latest changes are compared with each match, which bounds the work.
_NEAR_DATE_PASSAGES = 2  # A date that is only mentioned counts as near for this many passages.
_JOINT_TOKENS = 2  # This is allowed for the line break, and any "…", before a passage.

# Each pair is a range, over which the budget grows from nothing to the whole. Recall that stays is scaled by the best
# hidden match as a share of the best match in view, and again as a share of a perfect match: small talk matches
# something in any long history, but little of itself.
_BESIDE_THE_VIEW = (0.1, 0.5)
_OF_A_PERFECT_MATCH = (0.21, 0.47)
# Recall that lasts one turn is scaled only if even its best match holds very little of the question's rarest terms.
_WEAK_MATCH = (0.05, 0.2)
_MAX_KEY_TERMS = 15

_MAX_QUESTION_CHARS = 600  # Only the end of a message is compared with earlier questions.
_MIN_SHARED_WORDING = 0.5  # Questions look alike if they begin and end with this share of their words in common.
_MIN_NAMED_TERMS = 0.5  # A question names a subject if it has this share of the subject's terms.
_CLAUSE = re.compile(r"[^,.:;!?。，！？\n]+")
# These words ask for something, and are no part of it. English question words are stop words, and so have no terms.
_ASKING = re.compile(
    r"\b(?:ask|earlier|mention|please|recap|remember|remind|repeat|sa(?:y|id)|tell|told"
    rf"|아까|다시|뭐|뭔|무엇|언제|어디|얼마|어떻|누구|몇|되나|됐|했|말해|말씀|알려|줘|주세요|좀)(?:s|ed|[{HANGUL}]*)\b",
    re.IGNORECASE,
)
# Particles and endings join a Korean word, so only its first two syllables say what it is about.
_KOREAN_ENDING = re.compile(f"(?<=[{HANGUL}]{{2}})[{HANGUL}]+")


class RecalledText(NamedTuple):
    block: str
    text_hashes: tuple[int, ...]
    tokens: int


NOTHING_RECALLED = RecalledText("", (), 0)


def search(
    index: PassageIndex,
    is_hidden: Callable[[int], bool],
    question: str,
    budget: int,
    counter: TokenCounter,
    *,
    sparing: bool,
) -> RecalledText:
    """Return the block of recalled text for a question, within `budget` tokens.

    If `sparing`, then the less the hidden passages stand out from those in view, the less comes back.
    """
    passages = index.passages
    query = query_terms(question)
    postings = [index.holders(term) for term in sorted(query)]
    matches = scored(postings, [passage.length for passage in passages])
    if not any(map(is_hidden, matches)):
        return NOTHING_RECALLED
    misses = _near_misses(index, question, query, postings)
    matches = {place: score for place, score in matches.items() if place not in misses}
    hidden = {place: score for place, score in matches.items() if is_hidden(place)}
    if not hidden:
        return NOTHING_RECALLED

    weights = sorted([rarity(len(holders), len(passages)) for holders in postings], reverse=True)
    if sparing:
        budget = _spared(budget, matches, hidden, perfect=sum(weights))
    else:
        budget = int(budget * _ramp(max(hidden.values()) / sum(weights[:_MAX_KEY_TERMS]), *_WEAK_MATCH))
    room = budget - counter.count(notices.RECALL_OPEN + notices.RECALL_CLOSE)
    if room <= 0:
        return NOTHING_RECALLED

    ranking = [place for place in _ranked(matches if sparing else hidden, len(passages)) if place not in misses]
    groups = _groups_that_fit(index, ranking, is_hidden, room, counter)
    return _written_within(budget, index, groups, counter)


def _spared(budget: int, matches: dict[int, float], hidden: dict[int, float], perfect: float) -> int:
    """Return the part of the budget that the hidden matches earn. They get all of it if nothing in view matches."""
    best_in_view = max([matches[place] for place in matches.keys() - hidden.keys()], default=0)
    if not best_in_view:
        return budget
    best_hidden = max(hidden.values())
    beside_the_view = _ramp(best_hidden / best_in_view, *_BESIDE_THE_VIEW)
    of_a_perfect_match = _ramp(best_hidden / perfect, *_OF_A_PERFECT_MATCH)
    return int(budget * beside_the_view * of_a_perfect_match)


def _ramp(value: float, low: float, high: float) -> float:
    """Return 0 up to `low`, 1 from `high` on, and a straight line between them."""
    return min(max(value - low, 0) / (high - low), 1)


def _ranked(matches: dict[int, float], passage_count: int) -> list[int]:
    """Return places, the best first. A match lends to its neighbours, since an answer seldom repeats its question."""
    scores: dict[int, float] = {}
    for place in sorted(matches, key=matches.__getitem__, reverse=True)[:_MAX_MATCHES]:
        sharpened = matches[place] ** _SHARPNESS
        for neighbour, share in enumerate(_SHARES, place - len(_NEIGHBOUR_SHARES)):
            if 0 <= neighbour < passage_count:
                scores[neighbour] = scores.get(neighbour, 0) + share * sharpened
    min_score = _MIN_SCORE_SHARE * max(scores.values())
    strong = [place for place, score in scores.items() if score > min_score]
    return sorted(strong, key=scores.__getitem__, reverse=True)


def _groups_that_fit(
    index: PassageIndex, ranking: Iterable[int], is_hidden: Callable[[int], bool], room: int, counter: TokenCounter
) -> list[list[int]]:
    """Return the best hidden passages that fit, each in a group with its context. No text is taken twice."""
    passages = index.passages
    revising = [place for place, passage in enumerate(passages) if passage.revises]
    changes = {place: index.terms_of(place) for place in revising[-_MAX_CHANGES:]}
    groups = []
    taken_hashes: set[int] = set()
    paid_dates = {""}  # Having no date costs nothing.
    for place in ranking:
        passage = passages[place]
        if passage.tokens + _JOINT_TOKENS > room or not is_hidden(place) or passage.text_hash in taken_hashes:
            continue
        group = [at for at in _with_context(index, place, changes) if passages[at].text_hash not in taken_hashes]
        new_dates = {_date_of(passages, at) for at in group} - paid_dates
        cost = sum([passages[at].tokens + _JOINT_TOKENS for at in group]) + sum(map(counter.count, new_dates))
        if cost <= room:
            groups.append(group)
            taken_hashes.update(passages[at].text_hash for at in group)
            paid_dates |= new_dates
            room -= cost
    return groups


def _with_context(index: PassageIndex, place: int, changes: dict[int, set[str]]) -> list[int]:
    """Return a passage with its reply dependencies, and the latest of the user's `changes` to its subject."""
    subject = index.terms_of(place) if changes else set()
    later = [at for at, terms in changes.items() if at > place and changes_subject(terms, subject)]
    return [place, *index.dependencies_of(place), *later[-1:]]


def _written_within(budget: int, index: PassageIndex, groups: list[list[int]], counter: TokenCounter) -> RecalledText:
    """Write the block. The groups' costs were estimates, so the weakest go until the block itself fits."""
    for count in range(len(groups), 0, -1):
        chosen = sorted({place for group in groups[:count] for place in group})
        block = _block(index, chosen)
        tokens = counter.count(block)
        if tokens <= budget:
            return RecalledText(block, tuple(index.passages[place].text_hash for place in chosen), tokens)
    return NOTHING_RECALLED


def _date_of(passages: Sequence[Passage], place: int) -> str:
    """Return when a passage was said, or else a date named just before it. One that names a date needs none."""
    passage = passages[place]
    if passage.stamp:
        return passage.stamp
    if passage.mention:
        return ""
    for earlier in reversed(passages[max(place - _NEAR_DATE_PASSAGES, 0) : place]):
        if earlier.mention:
            return f"near a mention of {earlier.mention}"
    return ""


def _block(index: PassageIndex, chosen: list[int]) -> str:
    """Write a line for each passage, with a date wherever that changes and "…" wherever passages were skipped."""
    lines = [notices.RECALL_OPEN]
    shown_date = ""
    for previous, place in pairwise([-1, *chosen]):
        date = _date_of(index.passages, place)
        after_gap = place != previous + 1
        if date != shown_date and (date or after_gap):
            lines.append(f"({date or 'later'})")
            shown_date = date
        elif after_gap and previous >= 0:
            lines.append("…")
        lines.append(f"{index.passages[place].speaker}: {notices.quoted(index.text_of(place))}")
    lines.append(notices.RECALL_CLOSE)
    return "\n".join(lines)


def _near_misses(
    index: PassageIndex, question: str, query: frozenset[str], postings: Iterable[dict[int, int]]
) -> set[int]:
    """Return the places of the passages that must not come back. `postings` has the holders of each query term."""
    places_by_text: dict[str, list[int]] = defaultdict(list)
    for place, passage in enumerate(index.passages):
        if passage.wording:
            places_by_text[passage.wording].append(place)
    asked_at = {tuple(text.split()): places for text, places in places_by_text.items()}
    if not asked_at:
        return set()
    terms = {wording: index.terms_of(places[-1]) for wording, places in asked_at.items()}
    question = question[-_MAX_QUESTION_CHARS:]
    clauses = {wording_of(clause): clause for clause in [question, *_CLAUSE.findall(question)]}
    terms |= {wording: set(term_counts(clause)) for wording, clause in clauses.items()}

    found: set[int] = set()
    holders_by_term = [holders.keys() for holders in postings if holders]
    for wording, others in _look_alikes(terms).items():
        subjects = [terms[wording] - terms[other] for other in others]
        if all(len(subject & query) >= _MIN_NAMED_TERMS * len(subject) for subject in subjects):
            continue
        rivals = [clauses[other] for other in others if other in clauses]
        wanted = [[f" {term} " for term in _asked_about(asked)] for asked in rivals or [question]]
        for message in map(index.messages.__getitem__, asked_at.get(wording, ())):
            exchange = [*index.places_of(message), *index.places_of(message + 1)]
            places = {place for place in exchange if not index.passages[place].pasted}
            said = "".join([index.passages[place].terms for place in places])
            if any(all(map(said.__contains__, own)) for own in wanted):
                continue
            # A question that is worded differently may be about something that only this exchange has.
            if rivals or not any(holders <= places for holders in holders_by_term):
                found |= places
    return found


def _asked_about(question: str) -> set[str]:
    """Return the terms of a question that an exchange must hold in order to answer it."""
    question = unicodedata.normalize("NFKC", question)
    return set(term_counts(_KOREAN_ENDING.sub("", _ASKING.sub(" ", question))))


def _look_alikes(wordings: Collection[Wording]) -> dict[Wording, set[Wording]]:
    """Return the wordings that are most like each one, among those that are like it at all.

    Sorting puts each wording beside the one that begins most like it, and then beside the one that ends most like it.
    """
    found: dict[Wording, set[Wording]] = defaultdict(set)
    by_end = sorted(wordings, key=lambda wording: wording[::-1])
    for first, second in [*pairwise(sorted(wordings)), *pairwise(by_end)]:
        shared = _shared_start(first, second) + _shared_start(first[::-1], second[::-1])
        if shared >= _MIN_SHARED_WORDING * max(len(first), len(second)):
            found[first].add(second)
            found[second].add(first)
    return found


def _shared_start(first: Wording, second: Wording) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second)))
