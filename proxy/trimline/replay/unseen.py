"""An agent's history lacks its tools and most of its system prompt. Their size shows in the usage that it records.

Filler of that size takes their place, so that a policy decides, and is billed, as it would be on the real request.
"""

from itertools import accumulate

from trimline.engine.report import Report
from trimline.replay.requests import logged_requests
from trimline.replay.transcript import Transcript
from trimline.text.tokens import TokenCounter
from trimline.wire.dialects import MESSAGES
from trimline.wire.dialects.parts import as_text
from trimline.wire.marks import mark_fields

_FILLER, _SAMPLE = "the ", 1000
_LEAST_SCALE, _MOST_SCALE = 1, 2  # of the provider's tokens to one of ours
_LEAST_GROWTH = 2000  # tokens, over which that can be measured
_MOST_UNSEEN = 10**6


def with_unseen_prompt(transcript: Transcript, whole: Report, counter: TokenCounter) -> Transcript:
    """The same transcript, unless it is an agent's history that states its usage."""
    field, tokens = transcript.dialect.system_field, _unseen_tokens(transcript, whole)
    if not (field and tokens):
        return transcript
    text = _FILLER * (tokens * _SAMPLE // counter.count(_FILLER * _SAMPLE))
    if transcript.dialect is MESSAGES:  # Claude Code marks it as it does the end
        system: object = [{"type": "text", "text": text, **mark_fields(transcript.fields)}]
    else:
        system = f"{text}\n{as_text(transcript.fields.get(field))}"
    return transcript._replace(fields=transcript.fields | {field: system}, unseen=tokens)


def _unseen_tokens(transcript: Transcript, whole: Report) -> int:
    """The first request's excess over what we see of it. How both counts grow tells the provider's tokens from ours."""
    if not (transcript.answers and whole.envelope):
        return 0
    seen = list(accumulate([message.tokens for message in whole.before], initial=whole.envelope.fixed_tokens))
    requests = logged_requests(transcript, whole.before)
    counts = [(seen[end], answer.usage.prompt) for end, answer in requests.items() if answer.usage]
    if not counts:
        return 0
    (first_seen, first_stated), (last_seen, last_stated) = counts[0], counts[-1]
    scale = (last_stated - first_stated) / (last_seen - first_seen) if last_seen - first_seen > _LEAST_GROWTH else 1
    scale = min(max(scale, _LEAST_SCALE), _MOST_SCALE)
    return min(max(round(first_stated / scale) - first_seen, 0), _MOST_UNSEEN)
