"""tiktoken's vocabularies: loading them with no network, and downloading them when asked."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterable
from unittest import mock

import tiktoken
import tiktoken.load
import tiktoken.registry

from trimline.text.tokens import ENCODINGS, Tokenizers, exact_counter

_DOWNLOAD_WAIT = 0.7

ESTIMATE_NOTICE = (
    "Token counts are estimates: tiktoken's vocabulary is not on this machine. For exact counts, run "
    "`trimline vocabulary FOLDER` where there is network, and set TIKTOKEN_CACHE_DIR to that folder."
)


def _from_disk(names: Iterable[str]) -> dict[str, tiktoken.Encoding]:
    """tiktoken has no offline mode: it downloads a missing file, and deletes one that fails its check.

    Both are turned into errors here. Its lock keeps other threads' calls to `get_encoding` out meanwhile.
    """
    check_hash = tiktoken.load.check_hash

    def require_hash(data: bytes, expected_hash: str) -> bool:
        if not check_hash(data, expected_hash):
            raise ValueError("the file is damaged. `trimline vocabulary FOLDER` replaces it")
        return True

    encodings = {}
    for name in names:
        try:
            with (
                tiktoken.registry._lock,
                mock.patch.object(tiktoken.load, "read_file", side_effect=FileNotFoundError),
                mock.patch.object(tiktoken.load, "check_hash", require_hash),
            ):
                encodings[name] = tiktoken.get_encoding(name)
        except FileNotFoundError:
            continue
        except (OSError, ValueError) as error:
            logging.getLogger(__name__).warning("The vocabulary %s is not used: %s.", name, error)
    return encodings


def download_vocabularies(wait: float) -> bool:
    """Whether all are loaded within `wait` seconds. tiktoken's download has no timeout, so it gets a thread."""
    complete = threading.Event()

    def download() -> None:
        with contextlib.suppress(Exception):
            for name in ENCODINGS:
                tiktoken.get_encoding(name)
            complete.set()

    thread = threading.Thread(target=download, daemon=True)
    thread.start()
    thread.join(wait)
    return complete.is_set()


def available_vocabularies() -> list[str]:
    """The encodings to serve with. A slow download serves the next start. A named folder is taken as complete."""
    found = list(_from_disk(ENCODINGS))
    if found or "TIKTOKEN_CACHE_DIR" in os.environ:
        return found
    return list(ENCODINGS) if download_vocabularies(_DOWNLOAD_WAIT) else []


def load_tokenizers(vocabularies: Iterable[str] = ENCODINGS) -> Tokenizers:
    """Uses no network."""
    return Tokenizers({name: exact_counter(encoding) for name, encoding in _from_disk(vocabularies).items()})
