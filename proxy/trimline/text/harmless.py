"""Control characters are commands to a terminal, and some reverse the text after them."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def harmless_json(text: str) -> str:
    """The same value: in JSON these can stand only inside strings."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
