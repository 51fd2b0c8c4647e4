"""`rollout`: whether a conversation is among the share that is enforced.

A conversation is known by what its user first typed, and by the request's `user`. Those are the same on every turn and
every replica, and the place that they give it does not depend on the share, so raising that keeps those already in.
"""

from trimline.fold.entry import History
from trimline.wire.message import digest_of

ALL = 100  # percent
_FIRST_MESSAGES = 20


def group_of(history: History, user: str, share: float) -> str:
    """in or out; or nothing, if the policy is enforced for all."""
    if share >= ALL:
        return ""
    first = (entry.admitted for entry in history[:_FIRST_MESSAGES])
    words = next((admitted.own_words for admitted in first if admitted.asks), ())
    place = int.from_bytes(digest_of(user, words)[:4])
    return "in" if place < share / ALL * 2**32 else "out"
