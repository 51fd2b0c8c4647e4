"""Divides what one message says into quotes, and judges each by itself. Only a person's own words can be conditions."""

import re

import msgspec

from trimline.fold.entry import Admitted
from trimline.fold.work import Work
from trimline.steps.summary.fact import Rank
from trimline.text import conditions, values
from trimline.text.small_talk import is_small_talk
from trimline.text.spans import sentence_spans
from trimline.text.terms import term_counts
from trimline.wire.message import SYSTEM_ROLES

WHOLE = 100  # tokens, up to which a message is quoted whole or not at all: half of it may say the opposite
_EDGE = 1200  # in a longer message, text this far from both ends is taken to be pasted
_MOST_SENTENCES = 150
_MOST_OF_AN_ANSWER = 12
_FIRST_PERSON = re.compile(r"\b(?:I|[Mm]y|me|[Ww]e|[Oo]ur)\b|(?:^| )(?:저는|제가|나는|내가|우리|저희)|我|私")
_ADDRESSES = re.compile(r"\b(?:[Yy]ou|[Pp]lease|[Bb]udget)\b|[요줘][.!]?$|예산")
_FINDING = re.compile(
    r"\b(?:(?:issue|problem|bug|cause|fix|error|culprit) (?:is|was)|(?:because|fixed|found|turns out"
    r"|confirmed|cancell?ed|booked|updated|refunded|decided|concluded?|recommend)\b)|완료|추천|예약|원인|때문|결론"
)
_INTENTION = re.compile(r"(?:(?:Now|First|Next|But|So),? )?(?:[Ll]et me|[Ll]et's|I'll|I will|I need to)\b")
_TRIVIAL = re.compile(r"[\W\d_]+")


class Quote(msgspec.Struct, frozen=True, gc=False):
    text: str
    place: int  # among the message's sentences
    closes: bool
    tokens: int
    rank: float  # by its cues alone
    strength: int  # as a condition
    revises: bool
    personal: bool  # it is in the first person
    shape: int  # the same for quotes that differ only in digits and punctuation
    terms: str  # with spaces between, which takes less memory than a string for each


def quotes_of(admitted: Admitted, work: Work) -> tuple[Quote, ...]:
    if admitted.message.role in SYSTEM_ROLES or (admitted.words == () and not admitted.asks):
        return ()
    return work.note(_read_quotes, admitted)


def _read_quotes(admitted: Admitted, work: Work) -> tuple[Quote, ...]:
    texts, by_user, with_calls = admitted.own_words, admitted.by_person, admitted.calling
    if admitted.asks and admitted.message.attachments:
        texts += (f"({admitted.message.attachments} attached, no longer shown)",)
    text = "\n".join(texts).strip()
    work.spend(3 * len(text) if by_user else min(len(text), 20_000))
    sentences = _sentences(text if by_user else text[:20_000])
    judged = _by_user(sentences, len(text)) if by_user else _by_assistant(sentences, with_calls)
    last = len(sentences) - 1 if "```" not in text[-20:] and (by_user or len(text) <= 20_000) else -1
    if judged and not with_calls and len(text) < 8 * WHOLE and work.count(text) <= WHOLE:
        _, _, best, rank, strength = max(judged, key=lambda each: each[3])
        if rank < Rank.IDENTITY:  # a mere cue counts by how much of the message it covers
            rank = Rank.SEEN + (rank - Rank.SEEN) * len(best) / len(text)
        judged, last = [(0, 0, text, rank, strength)], 0
    quotes = []
    for place, end, words, rank, strength in judged:
        shape = _TRIVIAL.sub(" ", words.lower())
        revises = by_user and rank >= Rank.FILLER and conditions.revises(words)
        personal, terms = _FIRST_PERSON.search(words) is not None, " ".join(term_counts(shape))
        quote = Quote(
            words, place, end == last, work.count(words), rank, strength, revises, personal, hash(shape), terms
        )
        quotes.append(quote)
    return tuple(quotes)


_Judged = tuple[int, int, str, float, int]  # its first and last sentence, its words, its rank and its strength


def _sentences(text: str) -> list[tuple[int, str]]:
    """With their offsets. Fenced code is an empty one."""
    found, in_code = [], False
    for start, end in sentence_spans(text):
        sentence = text[start:end].strip()
        if sentence.startswith("```"):
            in_code ^= sentence.count("```") % 2 == 1
            found.append((start, ""))
        elif sentence and not in_code:
            found.append((start, sentence))
    return found


def _by_user(sentences: list[tuple[int, str]], length: int) -> list[_Judged]:
    found: list[_Judged] = []
    for place, (start, words) in enumerate(sentences):
        pasted = _EDGE < start < length - _EDGE and not (_FIRST_PERSON.search(words) or _ADDRESSES.search(words))
        if is_small_talk(words) or (pasted and len(found) >= _MOST_SENTENCES):
            continue
        first, strength = place, conditions.strength(words)
        if found and found[-1][1] == place - 1 and len(found[-1][2]) < 300 and not pasted:
            qualifies = found[-1][4] >= conditions.CONDITION and conditions.revises(words)
            if qualifies or (strength >= conditions.CONDITION and conditions.refers_back(words)):
                first, _, before, _, earlier = found.pop()
                words = f"{before} {words}"
                strength = max(earlier, conditions.strength(words))
        rank = _user_rank(words, strength)
        found.append((first, place, words, rank / 4, 0) if pasted else (first, place, words, rank, strength))
    return found


def _user_rank(text: str, strength: int) -> float:
    if strength >= conditions.FIRM:
        return Rank.RULE + 6 * (strength - conditions.FIRM)
    if values.introduces(text) or conditions.reports_change(text):
        return Rank.IDENTITY
    if strength >= conditions.CONDITION:
        return Rank.PREFERENCE + 18 * (strength - conditions.CONDITION)
    if values.DIGIT.search(text) or values.identifiers(text) or values.has_date(text):
        return Rank.USER_VALUE
    return Rank.NAME if strength or values.has_name(text) else Rank.USER_WORDS - 4 * text.endswith("?")


def _by_assistant(sentences: list[tuple[int, str]], with_calls: bool) -> list[_Judged]:
    """Between two calls only what it concluded counts: how each step came out is on the step's own line."""
    found: list[_Judged] = []
    for place, (_, words) in enumerate(sentences):
        if len(words) < 4 or words.endswith((":", "?")) or _INTENTION.match(words) or is_small_talk(words):
            continue
        rank: float = Rank.FILLER + 5
        if values.DIGIT.search(words, 2) or "_" in words:
            rank = Rank.SEEN + 6 + 4 * values.has_money(words)
        elif values.has_name(words) or not found:  # a reply's first sentence is its answer
            rank = Rank.SEEN
        if _FINDING.search(words):
            rank = max(rank, Rank.SEEN) + (22 if with_calls else 8)
        elif with_calls:
            continue
        found.append((place, place, words, rank - min(len(found), 10), 0))
    return sorted(sorted(found, key=lambda each: -each[3])[: 2 if with_calls else _MOST_OF_AN_ANSWER])
