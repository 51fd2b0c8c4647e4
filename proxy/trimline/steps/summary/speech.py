"""Facts from what the user and the assistant said. Only the user's own sentences can be conditions."""

import re
import sys
from collections import Counter
from collections.abc import Sequence

import msgspec

from trimline.steps.summary.fact import Fact, Group, Rank
from trimline.steps.work import Sized, Work
from trimline.text import conditions, values
from trimline.text.small_talk import is_small_talk
from trimline.text.spans import clip, sentence_spans
from trimline.text.terms import term_counts
from trimline.wire.message import Message

_EDGE = 1200  # in a longer message, text this far from both ends is taken to be pasted
_MOST_SENTENCES = 150
_MOST_OF_AN_ANSWER = 12
_BARE_ANSWER = 18  # tokens
_CHATTER = 4  # sentences that differ only in their digits
_FIRST_PERSON = re.compile(
    r"\b(?:I|[Mm]y|me|[Ww]e|[Oo]ur|[Yy]ou|[Pp]lease|[Bb]udget)\b|[요줘][.!]?$|예산|(?:^| )(?:저는|제가|나는|내가)"
)
_FINDING = re.compile(
    r"\b(?:(?:issue|problem|bug|cause|fix|error) (?:is|was)|(?:because|fixed|found|passe[sd]|pass|fail(?:s|ed)"
    r"|confirmed|cancell?ed|booked|updated|refunded|decided|recommend)\b)|완료|추천|예약|원인"
)
_INTENTION = re.compile(r"(?:(?:Now|First|Next|But|So),? )?(?:[Ll]et me|[Ll]et's|I'll|I will)\b")
_TRIVIAL = re.compile(r"[\W\d_]+")


class Sentence(msgspec.Struct, frozen=True, gc=False):
    text: str
    rank: float
    is_condition: bool
    shape: int  # the same for sentences that differ only in digits and punctuation
    terms: tuple[str, ...] = ()
    revises: bool = False


def _sentences(text: str) -> list[tuple[int, str]]:
    """With their offsets, and without fenced code."""
    found, in_code = [], False
    for start, end in sentence_spans(text):
        sentence = text[start:end].strip()
        if sentence.startswith("```"):
            in_code ^= sentence.count("```") % 2 == 1
        elif sentence and not in_code and not is_small_talk(sentence):
            found.append((start, sentence.removeprefix("- ")))
    return found


def _user_sentence(text: str, strength: int, pasted: bool) -> Sentence:
    rank: float
    if strength >= conditions.FIRM:
        rank = Rank.RULE + 6 * (strength - conditions.FIRM)
    elif values.introduces(text):
        rank = Rank.IDENTITY
    elif strength >= conditions.CONDITION:
        rank = Rank.PREFERENCE + 18 * (strength - conditions.CONDITION)
    elif values.DIGIT.search(text) or values.identifiers(text) or values.has_date(text):
        rank = Rank.USER_VALUE
    else:
        rank = Rank.NAME if strength or values.has_name(text) else Rank.USER_WORDS - 4 * text.endswith("?")
    shape = _TRIVIAL.sub(" ", text.lower())
    if pasted:
        return Sentence(text, rank / 4, False, hash(shape))
    revises = (strength > 0 or not text.isascii()) and conditions.revises(text)
    return Sentence(text, rank, strength >= conditions.CONDITION, hash(shape), tuple(term_counts(shape)), revises)


def _read_user(message: Message) -> list[Sentence]:
    text = message.text
    found: list[Sentence] = []
    for start, words in _sentences(text):
        pasted = _EDGE < start < len(text) - _EDGE and not _FIRST_PERSON.search(words)
        if pasted and len(found) >= _MOST_SENTENCES:
            continue
        strength = conditions.strength(words)
        if strength >= conditions.CONDITION and found and len(found[-1].text) < 300 and conditions.refers_back(words):
            words = f"{found.pop().text} {words}"
            strength = conditions.strength(words)
        found.append(_user_sentence(words, strength, pasted))
    if message.attachments:
        found.append(Sentence(f"({message.attachments} attached, no longer shown)", Rank.USER_WORDS, False, 0))
    return found


def _read_assistant(message: Message) -> list[Sentence]:
    found: list[Sentence] = []
    for _, words in _sentences(message.text[:20_000]):
        if _INTENTION.match(words) or words.endswith((":", "?")) or len(words) < 4:
            continue
        rank: float = Rank.FILLER - 5
        if values.DIGIT.search(words, 2) or "_" in words:
            rank = Rank.ASSISTANT_VALUE + 4 * values.has_money(words)
        elif values.has_name(words) or not (found or message.calls):  # a reply's first sentence is its answer
            rank = Rank.SEEN - 2
        if _FINDING.search(words):
            rank = max(rank, Rank.SEEN) + 8
        found.append(Sentence(words, rank - min(len(found), 10), False, hash(_TRIVIAL.sub(" ", words.lower()))))
    best = set(sorted(range(len(found)), key=lambda place: -found[place].rank)[:_MOST_OF_AN_ANSWER])
    return [sentence for place, sentence in enumerate(found) if place in best]


def _read(work: Work, message: Message) -> Sized[tuple[Sentence, ...]]:
    work.spend(len(message.raw))
    found = _read_user(message) if message.role == "user" else _read_assistant(message)
    return tuple(found), sum(180 + sys.getsizeof(sentence.text) + 20 * len(sentence.terms) for sentence in found)


def _as_answer(reply: Message, previous: Message) -> Fact | None:
    """A bare "300" or "yes" means nothing without the question, which is quoted as the other side's."""
    if previous.role not in ("user", "assistant") or previous.role == reply.role or not (text := reply.text.strip()):
        return None
    ending = previous.text[-300:].rstrip()
    if not ending.endswith(("?", "？")) or text.endswith("?") or len(text.split()) > 4:
        return None
    question = clip(ending[[*sentence_spans(ending)][-1][0] :], 140)
    said = f'{text} (asked "{question}")'
    if reply.role == "assistant":
        return Fact(Group.ASSISTANT, said, Rank.ASSISTANT_VALUE, (0, 0)) if values.DIGIT.search(text) else None
    strength = conditions.strength(f"{question[:-1]} {text}")
    if strength < conditions.FIRM and not values.DIGIT.search(text):
        return None
    group = Group.CONDITIONS if strength >= conditions.FIRM else Group.USER
    rank = _user_sentence(text, max(strength, conditions.strength(text)), False).rank
    return Fact(group, said, rank, (0, 0))


def read_speech(messages: Sequence[Message], work: Work) -> dict[int, tuple[Sentence, ...]]:
    spoken = {index: m for index, m in enumerate(messages) if m.texts and m.role in ("user", "assistant")}
    return {index: work.cached(_read, message) for index, message in spoken.items()}


def spoken_facts(messages: Sequence[Message], task_room: int, work: Work) -> list[Fact]:
    """`task_room` is how many characters of the first user message count as the task."""
    # Only the latest of a repeated sentence counts, so that going back to an earlier choice reads as the last word.
    latest: dict[tuple[bool, str], tuple[tuple[int, int], Sentence]] = {}
    answers = {}
    task: set[str] = set()
    for index, sentences in read_speech(messages, work).items():
        message = messages[index]
        by_user = message.role == "user"
        if index and message.tokens <= _BARE_ANSWER and (answer := _as_answer(message, messages[index - 1])):
            rank = answer.rank + 6 * index / len(messages)
            answers[answer.text] = msgspec.structs.replace(answer, rank=rank, position=(index, 0))
            continue
        for place, sentence in enumerate(sentences):
            latest.pop((by_user, sentence.text), None)
            latest[by_user, sentence.text] = ((index, place), sentence)
            if by_user and task_room > 0:
                task.add(sentence.text)
                task_room -= len(sentence.text)
        if by_user and sentences:
            task_room = 0
    return [*answers.values(), *_ranked(latest, task, len(messages))]


def _ranked(said: dict[tuple[bool, str], tuple[tuple[int, int], Sentence]], task: set[str], count: int) -> list[Fact]:
    repeats = Counter([sentence.shape for _, sentence in said.values()])
    last_of_shape = {sentence.shape: position for position, sentence in said.values()}
    spread = Counter([term for _, sentence in said.values() for term in sentence.terms])
    common = max(4, sum(by_user for by_user, _ in said) // 40)
    seen_shapes = set()
    topic_rank: dict[str, float] = {}
    facts = []
    for (by_user, text), (position, sentence) in said.items():
        rank = sentence.rank + 6 * position[0] / count
        rare = [term for term in sentence.terms if spread[term] <= common]
        if sentence.terms and sentence.rank <= Rank.RULE:  # chatter keeps to the same few words, however it varies them
            rank -= (rank - Rank.FILLER) * 0.5 * (1 - len(rare) / len(sentence.terms)) ** 2
        if text in task and by_user:
            opening = Rank.RULE + 8 if sentence.rank >= Rank.PREFERENCE else Rank.TASK
            rank = max(rank + 6, opening - position[1] / 10)
        is_condition = sentence.is_condition
        repeated = repeats[sentence.shape]
        if repeated >= _CHATTER and sentence.shape in seen_shapes and last_of_shape[sentence.shape] != position:
            if repeated > 3 * _CHATTER and not sentence.is_condition:
                continue
            rank = Rank.FILLER + rank / 10
        elif is_condition or sentence.revises:
            # A later word on the same subject may override an earlier one, so it must never be the first to go.
            earlier = [topic_rank[term] for term in rare if term in topic_rank]
            if earlier and len(earlier) * (10 if sentence.revises else 3) >= len(sentence.terms):
                rank, is_condition = max(rank, max(earlier) + 0.01), True
            if is_condition:
                topic_rank.update({term: max(rank, topic_rank.get(term, 0)) for term in rare})
        seen_shapes.add(sentence.shape)
        group = Group.CONDITIONS if is_condition else Group.USER if by_user else Group.ASSISTANT
        facts.append(Fact(group, text, rank, position))
    return facts
