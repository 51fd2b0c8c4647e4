"""List prices, from the table that ships inside genai-prices. Nothing is fetched."""

import functools
from typing import NamedTuple

_SAMPLE = 1000  # tokens: small enough for the lowest price tier


class Rates(NamedTuple):
    """The price of one token."""

    plain: float
    read: float  # from the prompt cache
    write: float  # into it
    output: float


@functools.lru_cache(maxsize=1024)
def list_rates(model: str) -> Rates | None:
    if not model:
        return None
    from genai_prices import Usage, calc_price  # takes half a second

    def rate(**tokens: int) -> float:
        return float(calc_price(Usage(**tokens), model_ref=model.rpartition("/")[2]).total_price) / _SAMPLE

    try:
        rates = Rates(
            rate(input_tokens=_SAMPLE),
            rate(input_tokens=_SAMPLE, cache_read_tokens=_SAMPLE),
            rate(input_tokens=_SAMPLE, cache_write_tokens=_SAMPLE),
            rate(output_tokens=_SAMPLE),
        )
    except (LookupError, ValueError):
        return None
    return rates if rates.plain else None
