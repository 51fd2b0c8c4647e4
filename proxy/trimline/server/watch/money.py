"""What one request cost and saved, in dollars."""

from typing import NamedTuple


class Money(NamedTuple):
    prompt_usd: float = 0  # what its prompt cost
    saved_usd: float = 0  # against sending everything, less summary calls. A loss is negative
    would_save_usd: float = 0  # the same, for what enforcing would have done in shadow mode
    summary_usd: float = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    estimated: bool = False  # the answer stated no usage, so the counts are ours and the cache is taken as warm
    unpriced: bool = False  # its model, or the one that summarized, has no known price
