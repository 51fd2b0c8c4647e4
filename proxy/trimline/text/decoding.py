"""Reads text files as editors and shells save them: UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""

import json

NOT_UTF8 = "this is not UTF-8 text. Save the file as UTF-8"


class NotText(ValueError):
    """A file is in none of the Unicode encodings. `line` is where decoding failed."""

    def __init__(self, line: int) -> None:
        super().__init__(NOT_UTF8)
        self.line = line


def encoding_of(head: bytes) -> str:
    """Return the Unicode encoding that the first four bytes show. No legacy code page is guessed."""
    return json.detect_encoding(head[:4])


def decode(data: bytes) -> str:
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        raise NotText(data.count(b"\n", 0, error.start) + 1) from None
