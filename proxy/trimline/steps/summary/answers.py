"""The model's own words: the start of each answer, and a sentence of what it said between calls."""

from trimline.fold.entry import Admitted, History
from trimline.fold.work import Work
from trimline.steps.remarks import WHOLE, spoken, spoken_tokens
from trimline.steps.ties import LIST_ITEM, closing_question
from trimline.text.conditions import asks
from trimline.text.cues import Cue, cues_in, is_small_talk
from trimline.text.spans import break_before, clip, sentence_spans, sentences

_AMONG_CALLS = 1000  # tokens of an answer after calls, or in a history made of them. It holds findings and proposals
_OF_THE_SUMMARY = 8  # such an answer takes at most this part of it
_PROMPT_STEPS = 2  # after a person spoke, in which words beside a call may be the answer
_ASIDE = 200  # characters
_READ = 4000  # characters
_LONGEST_ITEM, _MOST_ITEMS = 110, 10


def answer_limit(admitted: Admitted, history: History, index: int, work: Work) -> int:
    """The tokens that are quoted of the model's message at `index`. 0 if it is no answer."""
    if not index or (request := history[index - 1].last_user) < 0:
        return 0 if admitted.calling else WHOLE
    so_far, asked = history[index - 1].totals, history[request].totals
    if admitted.calling:
        return WHOLE if so_far.steps - asked.steps < _PROMPT_STEPS and admitted.own_words else 0
    if so_far.results == asked.results and 2 * so_far.results < so_far.admitted:
        return WHOLE
    return max(min(_AMONG_CALLS, work.policy.summary.max_tokens // _OF_THE_SUMMARY), WHOLE)


def start_of(admitted: Admitted, limit: int, work: Work) -> tuple[str, int, bool]:
    """Its first whole sentences within `limit` tokens, their tokens, and whether they are all of it."""
    text = spoken(admitted)
    if (tokens := spoken_tokens(admitted, text, work)) <= limit:
        return text, tokens, True
    room = len(text) * limit // tokens
    ends = [end for _, end in sentence_spans(text, 0, min(room, len(text))) if end < room]
    start = text[: ends[-1] if ends and ends[-1] > room // 3 else break_before(text, 0, room)].rstrip()
    return start, work.count(start) + start.count("\n"), False


def offer_in(rest: str) -> str:
    """The choices and the closing question in the rest of an answer, for a reply that picks from them."""
    items = LIST_ITEM.findall(rest[-_READ:])
    lines = [clip(item, _LONGEST_ITEM) for item in items[-_MOST_ITEMS:]]
    last = closing_question(rest) or "".join(sentences(rest[-_READ:])[-1:])
    if last and not (items and last in items[-1]):
        lines.append(last)
    return "\n".join(lines)


def aside_of(admitted: Admitted, work: Work) -> str:
    """What it found, if it said so. What it would do next shows in the call."""
    work.spend(_READ // 4)
    text, found = spoken(admitted), ""
    for sentence in sentences(text[:_READ].partition("```")[0]):
        if Cue.ANNOUNCEMENT in cues_in(sentence) or sentence.endswith(":") or asks(sentence) or is_small_talk(sentence):
            if found:
                break
        elif len(found) + len(sentence) < _ASIDE:
            found = f"{found} {sentence}".lstrip()
        else:
            return f"{found} …" if found else clip(sentence, _ASIDE)
    return found if text.endswith(found) else f"{found} …"
