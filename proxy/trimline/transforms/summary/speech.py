"""Makes facts from what the user and the model said.

What a person typed stays whole whenever all of it fits, and then nothing is ranked. Otherwise what they pasted goes
first. If their own words are still too many, as in a long chat, their conditions come first, and then their short
replies with the questions. The rest competes with the model's answers by novelty, and small talk comes last.

The model's words are quoted from the start of each answer.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from operator import attrgetter

from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.conversation.entry import History, ProcessedMessage
from trimline.text.cues import Cue, Strength, asks, cues_in, is_pleasantry, is_small_talk
from trimline.text.spans import break_before, clip, sentence_spans, sentences
from trimline.transforms import replies
from trimline.transforms.sentences import (
    MAX_WHOLE_TOKENS,
    Sentence,
    as_one_sentence,
    quoted_tokens,
    read_sentence,
    sentences_of,
    spoken,
    spoken_tokens,
)
from trimline.transforms.summary.facts import Fact, Position, Tier, Voice, cost_of

_MAX_FINDINGS_TOKENS = 1000  # An answer that follows tool calls holds findings and proposals, so more of it is quoted.
_FINDINGS_DIVISOR = 8  # Such an answer takes at most an eighth of the summary.
_OPEN_ANSWER_SHARE = 0.7
_ANSWERING_STEPS = 2  # For this many steps after a person spoke, words beside a call may be the answer.
_MAX_ASIDE_CHARS = 200
_MAX_READ_CHARS = 4000
_MAX_CHOICES = 10
_MAX_CHOICE_CHARS = 110
_MAX_LEAD_TOKENS = 10  # An answer with no more than this before its closing question stays in one piece.

_CONTEXT_MESSAGES = 40  # A section's words are new or not beside this many messages before it.
_MAX_RARE_SENTENCES = 4  # A term that more sentences hold is common in this conversation.
_MIN_RARE_SHARE = 0.3  # A condition ranks last unless this share of its terms is rare.
_MAX_TASK_SHARE = 0.5  # The task that opened the conversation takes this share of the room ahead of the rest.
_PADDING_TOKENS = 20  # These are added to each sentence's length, so that a lone new word does not win.
_PERSONAL_WEIGHT = 1.7  # What speakers say about themselves counts this many times.
_MAX_QUIET_WEIGHT = 1.5  # The side that says less counts at most this many times.

_QUESTION_PLACE = 1  # A closing question directly follows the rest of its message.
_OFFER_PLACE = 10_000  # An answer's ending follows its start after a gap.
_TOP_SCORE = 100  # This is above the score of any condition.
_BOTTOM_SCORE = -1  # This is below the score of any reply.


def speech_in_full(history: History, indexes: Sequence[int], context: StepContext) -> list[Fact]:
    """Return one fact for all that each message says."""
    facts = []
    for index in indexes:
        processed = history[index].processed
        if text := spoken(processed):
            tier = Tier.TYPED if processed.by_person else Tier.EXCERPT
            tokens = spoken_tokens(processed, text, context)
            facts.append(Fact(voice_of(processed), text, tokens, (index, 0), tier, index, processed.speaker))
    return facts


def spoken_facts(
    history: History,
    indexes: Sequence[int],
    room: int,
    open_answer: int | None,
    context: StepContext,
    longer_by: int = 0,
) -> list[Fact]:
    """Return the facts of the messages at `indexes`, ranked for about `room` tokens.

    The last message of `history` stays in view. Each answer may be `longer_by` so many tokens than usual. The
    `open_answer`, to which the user is replying, may take most of the room that the typed words leave.
    """
    typed = speech_in_full(history, [index for index in indexes if history[index].processed.by_person], context)
    by_model = [index for index in indexes if history[index].original.role == "assistant"]
    answers: list[Fact] = []
    for index in by_model:
        spare = int(_OPEN_ANSWER_SHARE * (room - cost_of(typed))) if index == open_answer else 0
        answers += _answer_facts(history, index, longer_by, spare, context)
    if cost_of([*typed, *answers]) > room:
        answers = [part for fact in answers for part in _with_its_question_apart(fact, history, context)]

    # Under `auto` the room is reckoned from the typed words, which must not give way to the model's questions.
    for_questions = 0
    if context.policy.has_fixed_limit:
        endings = {fact.index: fact for fact in answers}.values()
        for_questions = cost_of([fact for fact in endings if replies.is_short_reply(history, fact.index + 1, context)])
    if typed and cost_of(typed) + for_questions > room:
        typed = _typed_excerpts(history, [fact.index for fact in typed], room, for_questions, context)
    facts = sorted([*typed, *answers], key=attrgetter("position"))
    if cost_of([fact for fact in facts if fact.tier <= Tier.EXCERPT]) > room:
        facts = _scored_by_novelty(facts, history, context)
    return _with_dependencies(facts, history, context)


def voice_of(processed: ProcessedMessage) -> Voice:
    return Voice.ASIDE if processed.calling else Voice.SPEECH


# The model's words


def answer_limit(processed: ProcessedMessage, history: History, index: int, context: StepContext) -> int:
    """Return how many tokens are quoted of the model's message at `index`, or 0 if it is not an answer."""
    request = history[index - 1].last_user if index else -1
    if request < 0:
        return 0 if processed.calling else MAX_WHOLE_TOKENS
    so_far, at_request = history[index - 1].totals, history[request].totals
    if processed.calling:
        may_answer = so_far.steps - at_request.steps < _ANSWERING_STEPS and processed.own_words
        return MAX_WHOLE_TOKENS if may_answer else 0
    follows_calls = so_far.results != at_request.results
    is_mostly_results = 2 * so_far.results >= so_far.processed
    if follows_calls or is_mostly_results:
        return max(min(_MAX_FINDINGS_TOKENS, context.policy.summary.max_tokens // _FINDINGS_DIVISOR), MAX_WHOLE_TOKENS)
    return MAX_WHOLE_TOKENS


def _answer_facts(history: History, index: int, longer_by: int, min_limit: int, context: StepContext) -> Iterator[Fact]:
    """Yield the start of the model's answer at `index`, and its closing offer if the user took that up."""
    processed = history[index].processed
    limit = answer_limit(processed, history, index, context)
    if not limit:
        text, tokens = context.memoize(aside_of, processed)
        if text:
            yield Fact(Voice.ASIDE, text, tokens, (index, 0), Tier.DETAIL, index - len(history), processed.speaker)
        return

    voice, speaker = voice_of(processed), processed.speaker
    limit = max(limit + longer_by, min_limit)
    quoted = text = spoken(processed)
    tokens = spoken_tokens(processed, text, context)
    is_all = tokens <= limit
    if not is_all:
        quoted = _first_sentences(text, len(text) * limit // tokens)
        tokens = quoted_tokens(quoted, context)
    if quoted:
        yield Fact(voice, quoted, tokens, (index, 0), Tier.EXCERPT, index, speaker, closes=is_all)
    if is_all or index not in replies.depends_on(history, index + 1, context):
        return
    if offer := _offer_in(text[len(quoted) :]):
        tokens = quoted_tokens(offer, context)
        yield Fact(voice, offer, tokens, (index, _OFFER_PLACE), Tier.DETAIL, index, speaker, opens=False)


def _first_sentences(text: str, max_chars: int) -> str:
    """Return the whole sentences within `max_chars`, or else whole words if those sentences are very short."""
    end = max([end for _, end in sentence_spans(text, 0, max_chars) if end < max_chars], default=0)
    if end <= max_chars // 3:
        end = break_before(text, 0, max_chars)
    return text[:end].rstrip()


def _offer_in(rest: str) -> str:
    """Return the choices and the closing question in the rest of an answer, for a reply that picks from them."""
    ending = rest[-_MAX_READ_CHARS:]
    choices = replies.LIST_ITEM.findall(ending)
    lines = [clip(choice, _MAX_CHOICE_CHARS) for choice in choices[-_MAX_CHOICES:]]
    last = replies.closing_question(rest) or "".join(sentences(ending)[-1:])
    if last and not (choices and last in choices[-1]):
        lines.append(last)
    return "\n".join(lines)


def aside_of(processed: ProcessedMessage, context: StepContext) -> tuple[str, int]:
    """Return what is quoted of the model's words beside a call, and its tokens."""
    context.spend(_MAX_READ_CHARS // 4)
    aside = _findings_in(spoken(processed))
    return aside, context.count(aside)


def _findings_in(text: str) -> str:
    """Return what the model said that it had found. What it would do next shows in the call itself."""
    found = ""
    for sentence in sentences(text[:_MAX_READ_CHARS].partition("```")[0]):
        if Cue.ANNOUNCEMENT in cues_in(sentence) or sentence.endswith(":") or asks(sentence) or is_small_talk(sentence):
            if found:
                break
        elif len(found) + len(sentence) < _MAX_ASIDE_CHARS:
            found = f"{found} {sentence}".lstrip()
        else:
            return f"{found} …" if found else clip(sentence, _MAX_ASIDE_CHARS)
    return found if text.endswith(found) else f"{found} …"


def _with_its_question_apart(fact: Fact, history: History, context: StepContext) -> list[Fact]:
    """Split a whole answer before its closing question, so that a short reply can stay with that question alone."""
    is_divisible = fact.is_whole and fact.tokens > _MAX_LEAD_TOKENS
    if not (is_divisible and replies.is_short_reply(history, fact.index + 1, context)):
        return [fact]
    question = _question_with_choices(fact.text)
    tokens = quoted_tokens(question, context)
    if not question or fact.tokens - tokens <= _MAX_LEAD_TOKENS:
        return [fact]
    lead, position = fact.text.removesuffix(question).rstrip(), (fact.index, _QUESTION_PLACE)
    return [
        replace(fact, text=lead, tokens=fact.tokens - tokens, closes=False),
        replace(fact, text=question, tokens=tokens, position=position, tier=Tier.DETAIL, opens=False),
    ]


def _question_with_choices(text: str) -> str:
    """Return the end of a text from its question on. A list of choices comes with the sentence that introduces it."""
    item = replies.LIST_ITEM.search(text)
    if not item:
        return replies.closing_question(text)
    starts = [start for start, _ in sentence_spans(text, 0, len(text[: item.start()].rstrip()))]
    return text[max(starts, default=0) :].lstrip()


# A person's words, where they do not all fit


def _typed_excerpts(
    history: History, indexes: Sequence[int], room: int, for_questions: int, context: StepContext
) -> list[Fact]:
    """Return a ranked fact for each typed sentence. `for_questions` of the room is already taken."""
    said = [pair for index in indexes for pair in _sentence_facts(history, index, context)]
    if cost_of([fact for fact, sentence in said if not sentence.pasted]) + for_questions <= room:
        return [fact if sentence.pasted else replace(fact, tier=Tier.TYPED) for fact, sentence in said]

    short_replies = {index for index in indexes if replies.is_short_reply(history, index, context)}
    said = _without_repeats(said, short_replies, history)
    common = _common_terms([*_sentences_before(history, indexes[0], context), *(sentence for _, sentence in said)])
    facts = _with_conditions_first(said, common)
    for place, fact in enumerate(facts):
        if fact.index in short_replies:
            facts[place] = replace(fact, tier=min(fact.tier, Tier.REPLY))
    if not indexes[0] or history[indexes[0] - 1].last_user < 0:
        _promote_opening_task(facts, int(_MAX_TASK_SHARE * room))
    return facts


def _sentence_facts(history: History, index: int, context: StepContext) -> list[tuple[Fact, Sentence]]:
    processed = history[index].processed
    text = spoken(processed)
    said: list[tuple[Fact, Sentence]] = []
    place = previous_end = 0
    for sentence in sentences_of(processed, context):
        between, words = text[previous_end : sentence.start], text[sentence.start : sentence.end]
        place += 2 if between.strip() else 1  # A place is skipped where text is, so that a gap is written there.
        if previous_end and "\n" in between:
            words = f"\n{words}"
        fact = Fact(Voice.SPEECH, words, sentence.tokens, (index, place), Tier.EXCERPT, index, processed.speaker)
        fact = replace(fact, opens=not sentence.start, closes=sentence.end == len(text))
        if sentence.pasted:  # The nearer it is to either end of the message, the higher it ranks.
            fact = replace(fact, tier=Tier.PASTED, score=-min(sentence.start, len(text) - sentence.end))
        if sentence.heading >= 0:
            fact = replace(fact, needs=(said[sentence.heading][0].position,))
        said.append((fact, sentence))
        previous_end = sentence.end
    return said


def _without_repeats(
    said: list[tuple[Fact, Sentence]], short_replies: set[int], history: History
) -> list[tuple[Fact, Sentence]]:
    """Keep only the latest of a repeated message, so that going back to an earlier choice reads as the last word.

    The same short reply to another question is not a repeat.
    """

    def meaning_of(fact: Fact) -> Hashable:
        question = history[fact.index - 1].original.digest if fact.index in short_replies else None
        return fact.speaker, fact.text, question

    latest = {meaning_of(fact): fact for fact, _ in said}
    return [(fact, sentence) for fact, sentence in said if not fact.is_whole or latest[meaning_of(fact)] is fact]


def _with_conditions_first(said: list[tuple[Fact, Sentence]], common: set[str]) -> list[Fact]:
    """Return the facts, with conditions in their own tier. Those made of the `common` terms rank lower.

    A later change to the same subject may override a condition, so it ranks as high and is needed with the condition.
    """
    facts: list[Fact] = []
    subjects: dict[int, set[str]] = {}  # These are the rare terms of each condition, by its place in `facts`.
    for fact, sentence in said:
        terms = _terms(sentence)
        rare = set(terms) - common
        is_condition = sentence.strength >= Strength.RULE
        if sentence.strength and (rare or not terms):
            score = len(rare) / max(len(terms), 1)
            if score >= _MIN_RARE_SHARE or not terms:
                score += sentence.strength
            changed = []
            if sentence.revises:
                changed = [place for place, subject in subjects.items() if replies.changes_subject(rare, subject)]
            for place in changed:
                score = max(score, facts[place].score)
                facts[place] = replace(facts[place], needs=(*facts[place].needs, fact.position))
                is_condition = True
            if is_condition:
                subjects[len(facts)] = rare
                fact = replace(fact, tier=Tier.CONDITION, score=score)
        facts.append(replace(fact, is_condition=is_condition))
    return facts


def _promote_opening_task(facts: list[Fact], room: int) -> None:
    """Rank the start of the conversation's first message with the preserved text, up to `room` tokens."""
    for place, fact in enumerate(facts):
        room -= fact.tokens
        if room < 0 or fact.index != facts[0].index:
            break
        if fact.tier in (Tier.REPLY, Tier.EXCERPT) and not is_small_talk(fact.text):
            facts[place] = replace(fact, tier=Tier.PRESERVED, score=-place)


def _common_terms(said: list[Sentence]) -> set[str]:
    """Return the terms that many sentences hold. Chatter keeps to the same few words, however it varies them."""
    holders = Counter([term for sentence in said for term in _terms(sentence)])
    threshold = max(_MAX_RARE_SENTENCES, len(said) // _CONTEXT_MESSAGES)
    return {term for term, count in holders.items() if count > threshold}


# Both sides together


def _scored_by_novelty(facts: list[Fact], history: History, context: StepContext) -> list[Fact]:
    """Score replies and excerpts by their new terms for each token, favouring the first person and the quieter side."""
    volume: Counter[str] = Counter()
    for fact in facts:
        volume[fact.speaker] += fact.tokens
    mean_volume = volume.total() / len(volume)
    before = _sentences_before(history, facts[0].index, context)
    seen = Counter([term for sentence in before for term in _terms(sentence)])
    scored = []
    for fact in facts:
        if fact.tier <= Tier.EXCERPT:
            sentence = _sentence_of(fact, history, context)
            terms = _terms(sentence)
            if fact.tier is Tier.EXCERPT and is_small_talk(fact.text):
                fact = replace(fact, score=0)
            elif fact.tier in (Tier.REPLY, Tier.EXCERPT):
                novelty = sum([(1 + seen[term]) ** -0.5 for term in terms]) / (fact.tokens + _PADDING_TOKENS)
                weight = min(mean_volume / max(volume[fact.speaker], 1), _MAX_QUIET_WEIGHT)
                if sentence.personal:
                    weight *= _PERSONAL_WEIGHT
                fact = replace(fact, score=novelty * weight)
            seen.update(terms)
        scored.append(fact)
    return scored


def _sentences_before(history: History, start: int, context: StepContext) -> list[Sentence]:
    """Return the short messages just before a section."""
    before = history[max(start - _CONTEXT_MESSAGES, 0) : start]
    speech = [entry.processed for entry in before if not (entry.is_pinned_system or entry.processed.calling)]
    return list(filter(None, [as_one_sentence(processed, context) for processed in speech]))


def _sentence_of(fact: Fact, history: History, context: StepContext) -> Sentence:
    whole = fact.is_whole and as_one_sentence(history[fact.index].processed, context)
    return whole or read_sentence(fact.text, (0, min(len(fact.text), _MAX_READ_CHARS)), fact.tokens, by_person=False)


def _terms(sentence: Sentence) -> list[str]:
    """Return each term once. Numbers count, since two statements that differ in one are not repeats."""
    return list(dict.fromkeys(sentence.terms.split()))


def _with_dependencies(facts: list[Fact], history: History, context: StepContext) -> list[Fact]:
    """Return the facts, each needing the messages that its own depends on.

    A message that is sure to be in view cannot give way, so what it depends on is promoted above the conditions.
    """
    by_message: dict[int, list[Fact]] = {}
    for fact in facts:
        by_message.setdefault(fact.index, []).append(fact)

    def endings_of(indexes: list[int], needed_by: int) -> list[Position]:
        count = 1 if replies.is_short_reply(history, needed_by, context) else 2
        return [fact.position for index in indexes for fact in by_message.get(index, ())[-count:]]

    last = len(history) - 1
    promoted = set(endings_of(replies.depends_on(history, last, context), last))
    needs: dict[int, list[Position]] = {}
    reply_to: dict[int, Position] = {}
    for index, (first, *_) in by_message.items():
        processed, earlier = history[index].processed, replies.depends_on(history, index, context)
        if first.tier is Tier.TYPED:
            if not is_pleasantry(spoken(processed)):
                promoted.update(endings_of(earlier, index))
        elif first.tier <= Tier.EXCERPT:
            needs[index] = endings_of(replies.quoted_with(history, index, context), index)
        if not earlier:
            continue
        if replies.is_short_reply(history, index, context):  # Without the reply, its question would look unanswered.
            reply_to[index - 1] = first.position
        if min(earlier) < facts[0].index and replies.dependency_of(processed, context).may_take_back:
            promoted.update(endings_of([index], index))  # An earlier section has quoted what it takes back.

    linked = []
    for fact in facts:
        index = fact.index
        ending = by_message[index][-1].position
        leads_to_reply = not fact.closes and (index in reply_to or ending in promoted)
        if fact.position in promoted and fact.tier >= Tier.CONDITION:
            fact = replace(fact, tier=Tier.CONDITION, score=_TOP_SCORE)
        elif leads_to_reply and replies.needs_whole_offer(history, index + 1, context):
            fact = replace(fact, tier=Tier.REPLY, score=_BOTTOM_SCORE, needs=(ending,))
        needed = [*fact.needs, *needs.get(index, ())]
        if fact.closes and index in reply_to:
            needed.append(reply_to[index])
        linked.append(replace(fact, needs=tuple(needed)))
    return linked
