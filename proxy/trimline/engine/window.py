"""Finds the context window that a request must fit."""

import functools
from typing import NamedTuple

from trimline.config.kinds import AUTO, OFF, Amount
from trimline.engine.request import LearntWindow
from trimline.pricing.models import LONG_WINDOW, Model, ModelLimits

_MARGIN_SHARE = 0.04  # of the window, because our token counts are not quite the provider's
NEARLY_FULL_SHARE = 0.8  # Coding agents compact at a little more than this.
_MIN_SHARE_OF_RATIO = 0.85  # `token_ratio` is cautious. On some text a model counts this much less.
_DEFAULT_REPLY_TOKENS = 4096  # for a request that sets no limit
_MAX_REPLY_FRACTION = 8  # An eighth of the window is enough for a reply, unless the provider demands its whole limit.
_REPLY_ROUNDING_FRACTION = 64  # Some clients vary their reply limit on every turn, which must not move the cut.


class Window(NamedTuple):
    tokens: int  # of prompt and reply together
    reply: int  # the tokens that are set aside for the reply
    is_learnt: bool = False  # An upstream's error has shown it.
    may_drop_documents: bool = False
    token_ratio: float = 1  # The sizes above are in the model's tokens, of which it counts so many for each of ours.
    # The lengths of a prompt, by our count, that nearly fill it. The provider may still accept the longest.
    nearly_full: range = range(0)

    @property
    def prompt(self) -> int:
        """The most tokens, by our count, that a prompt may have."""
        return int((int(self.tokens * (1 - _MARGIN_SHARE)) - self.reply) / self.token_ratio)


@functools.lru_cache(maxsize=1024)
def window_for(
    setting: Amount, model: Model, reply_limit: int, learnt: LearntWindow | None, has_long_window: bool
) -> Window | None:
    """Return the smaller of the known window and the learnt one. `setting` is the policy's `window`."""
    if setting == OFF:
        return None
    tokens, limits = model.window, model.limits
    if setting != AUTO:
        tokens, limits = int(setting.size), ModelLimits(token_ratio=limits.token_ratio)
    elif has_long_window and limits.has_long_window:
        tokens = max(tokens or 0, LONG_WINDOW)

    is_learnt = False
    if learnt and (not tokens or learnt.tokens * limits.token_ratio < tokens):  # A learnt window is in our tokens.
        tokens, limits, is_learnt = learnt.tokens, ModelLimits(), True
    if not tokens:
        return None

    reply = reply_limit or _DEFAULT_REPLY_TOKENS
    if limits.reply_gives_way or not reply_limit:
        reply = min(reply, tokens // _MAX_REPLY_FRACTION)
    reply = round_up(reply, max(tokens // _REPLY_ROUNDING_FRACTION, 1))
    max_prompt = min(limits.max_prompt or tokens, tokens)
    required_reply = max(reply if reply_limit and not limits.reply_gives_way else 0, tokens - max_prompt)
    capacity = (tokens - required_reply) / max(_MIN_SHARE_OF_RATIO * limits.token_ratio, 1)
    if learnt:
        capacity = min(capacity, learnt.tokens - reply_limit)
    start = min(NEARLY_FULL_SHARE * max_prompt / limits.token_ratio, (1 - _MARGIN_SHARE) * capacity)
    nearly_full = range(int(start) + 1, int(capacity) + 1)
    may_drop_documents = bool(learnt and learnt.may_drop_documents)
    return Window(tokens, max(reply, required_reply), is_learnt, may_drop_documents, limits.token_ratio, nearly_full)


def round_up(tokens: int, step: int) -> int:
    return -(-tokens // step) * step
