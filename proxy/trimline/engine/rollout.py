"""`rollout`: whether a conversation is among the share that is enforced.

A conversation is known by what its user first typed, and by the request's `user`. Those are the same on every turn and
every replica, and the place that they give it does not depend on the share, so raising that keeps those already in.
"""

from trimline.engine.request import Request
from trimline.wire.body import peek
from trimline.wire.dialects.parts import as_text
from trimline.wire.message import digest_of

_OPENING = 20  # messages


def group_of(request: Request) -> str:
    """in or out; or nothing, if the policy is enforced for all."""
    share = request.view.terms.policy.rollout
    if share >= 100:
        return ""
    opening = (entry.admitted for entry in request.view.history[:_OPENING])
    words = next((admitted.own_words for admitted in opening if admitted.asks), ())
    digest = digest_of(as_text(peek(request.body.fields.get("user", b"null"), 1)), words)
    return "in" if int.from_bytes(digest[:4]) < share / 100 * 2**32 else "out"
