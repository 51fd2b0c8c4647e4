"""What the price table lacks, from the makers' own documents: limits on the prompt and on its cache."""

from typing import NamedTuple

from trimline.model_table import own_name, version_of
from trimline.pricing.price import CACHE_LIFETIME, CACHE_MINIMUM

LONG_WINDOW = 1_000_000  # tokens, which a beta header opens on Claude

# Claude's shortest cached prefix: for each line of models, the version from which each figure holds.
_CLAUDE_MINIMUMS = {
    "opus": {(4, 5): 4096, (4, 7): 2048, (4, 8): 1024, (5, 0): 512},
    "sonnet": {(5, 5): 512},
    "haiku": {(0, 0): 2048, (4, 5): 4096, (5, 5): 512},
    "fable": {(0, 0): 512},
    "mythos": {(0, 0): 512},
}
_GPT_REPLY = 128_000  # tokens of the window that a prompt may never take
_GPT_5_WINDOW = 400_000
_GPT_BLOCK = 128  # tokens, until gpt-5.6
_GPT_LIFETIME = 1800  # seconds, from gpt-5.6 on


class Limits(NamedTuple):
    most_prompt: int | None = None  # tokens, where that is less than the window
    reply_gives_way: bool = False  # a prompt and a limit on the reply may together pass the window
    has_long_window: bool = False  # for a caller that asks for it
    cache_minimum: int = CACHE_MINIMUM
    cache_lifetime: int = CACHE_LIFETIME
    cache_block: int = 1


def limits_of_claude(name: str) -> Limits:
    own = own_name(name)
    version = version_of(own)
    minimums = next((figures for line, figures in _CLAUDE_MINIMUMS.items() if line in own), {})
    since = max([each for each in minimums if each <= version], default=None)
    return Limits(
        reply_gives_way=version >= (4, 5),
        has_long_window=version >= (4, 0),
        cache_minimum=CACHE_MINIMUM if since is None else minimums[since],
    )


def limits_of_gpt(name: str, window: int | None) -> Limits:
    own = own_name(name)
    version = version_of(own) if own.startswith("gpt-") else (0, 0)
    if version >= (5, 6):
        return Limits(most_prompt=window and window - _GPT_REPLY, cache_lifetime=_GPT_LIFETIME)
    return Limits(most_prompt=window - _GPT_REPLY if window == _GPT_5_WINDOW else None, cache_block=_GPT_BLOCK)
