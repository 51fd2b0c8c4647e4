"""Formats figures for reports, and escapes text for terminals and logs."""

import re

# Control characters are commands to a terminal, and some reverse the text after them.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Return the text with its control characters escaped."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_controls_in_json(text: str) -> str:
    """Return the same JSON value with its control characters escaped. They can stand only inside strings."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "no price"
    decimals = 2 if amount >= 1 or not amount else 4
    return f"${amount:,.{decimals}f}"


def percent(share: float) -> str:
    """Return the share as a percentage, with one decimal if it is under 10%."""
    return f"{share:.1%}" if 0 < abs(share) < 0.1 else f"{share:.0%}"
