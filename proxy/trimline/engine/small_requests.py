"""Two shortcuts for a request that is too small for its policy to change. Its tokens are still counted.

- A short chat of plain text, which no provider would cache, skips the whole rewrite (`report_if_plain`).
- Any other request with a short history skips the steps, but may get cache breakpoints (`report_if_too_small`).

`_may_be_changed` must know every way in which a step can change a short history. `tests/engine/test_small_requests.py`
checks that the shortcuts agree with the steps.
"""

import time
from collections.abc import Sequence

from trimline.config.schema import FULL_ROLLOUT, Policy
from trimline.engine.parsing import ParsedRequest
from trimline.engine.report import Report, outcome_of
from trimline.engine.request import RewriteRequest
from trimline.engine.window import window_for
from trimline.formats.body import joined
from trimline.formats.message import MESSAGE_OVERHEAD, Message
from trimline.formats.params import REPLY_FRAMING_TOKENS
from trimline.pricing.models import model_named
from trimline.text.tokens import Tokenizers
from trimline.transforms.documents.chunks import MIN_DOCUMENT_TOKENS

_MAX_PLAIN_BODY_BYTES = 2048
_MAX_HISTORY_BYTES = 4096  # Counting more than this on every turn would cost more than caching the conversation.


def report_if_plain(request: RewriteRequest, tokenizers: Tokenizers) -> Report | None:
    """Return the report on a request that needs no rewrite, or else None."""
    started = time.perf_counter()
    policy, destination = request.policy, request.destination
    plain = request.api_format.plain_request(request.data) if len(request.data) <= _MAX_PLAIN_BODY_BYTES else None
    if plain is None:
        return None
    model = model_named(plain.model, policy.models)
    if model.needs_breakpoints or destination.conversation_windows:
        return None

    counter = tokenizers.for_model(model.name)
    messages = [Message(b"", each.role, MESSAGE_OVERHEAD + counter.count(each.content)) for each in plain.messages]
    tokens = REPLY_FRAMING_TOKENS + sum([message.tokens for message in messages])
    reply_limit = max(plain.max_completion_tokens, plain.max_tokens)
    window = window_for(policy.window, model, reply_limit, destination.windows.get(plain.model), False)
    if model.pricing.may_cache(tokens) or (window and tokens > window.prompt) or _may_be_changed(policy, (), messages):
        return None

    outcome = outcome_of(request.mode, changed=False)
    seconds = time.perf_counter() - started
    return Report(
        policy.name,
        outcome,
        [],
        counter.name,
        plain.model,
        tokens,
        tokens,
        before=messages,
        user=plain.user,
        seconds=seconds,
    )


def report_if_too_small(parsed: ParsedRequest) -> Report | None:
    """Return the report on a request that no step of its policy can change, or None if the steps must run."""
    params = parsed.params
    if sum(map(len, parsed.items)) >= _MAX_HISTORY_BYTES or params.uses_provider_state:
        return None
    history = [parsed.context.read(joined(items)) for items in parsed.request.api_format.group(parsed.items)]
    if _may_be_changed(parsed.policy, params.system_prefix, history):
        return None

    tokens = sum([message.tokens for message in history])
    window = parsed.window()
    inputs = parsed.cut_inputs(window, [each for message in history for each in message.breakpoints])
    if window and inputs.fixed_tokens + inputs.system_prefix_tokens + tokens > window.prompt:
        return None
    return parsed.unchanged_report([*params.system_prefix, *history], tokens, window, inputs)


def _may_be_changed(policy: Policy, system_prefix: Sequence[Message], history: Sequence[Message]) -> bool:
    """Return whether a step may have something to do with a request that fits its context window."""
    if policy.repairs_prefix:  # If the upstream rejects a repair, only the steps can say which conversation that was.
        return True
    if policy.rollout < FULL_ROLLOUT:  # Its group depends on what the user first typed, which only the steps can tell.
        return True
    for message in (*system_prefix, *history):
        may_hold_documents = policy.select.keep_documents and message.tokens > MIN_DOCUMENT_TOKENS
        if message.calls or message.results or may_hold_documents:
            return True

    # Nothing is cut while the history is shorter than a length to keep. A turn or a step is at least one message.
    for keep in policy.always_kept:
        length = sum([message.tokens for message in history]) if keep.unit == "tokens" else len(history)
        if length < keep.size:
            return False
    return bool(policy.always_kept)
