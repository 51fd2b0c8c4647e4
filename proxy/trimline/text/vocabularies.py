"""Loads tiktoken's vocabularies without the network, and downloads them when asked.

`tiktoken.get_encoding` has no offline mode: it downloads a missing file, and deletes one that fails its check. So
tiktoken only downloads here, and this module reads the files that it leaves in its cache folder.
"""

import binascii
import contextlib
import functools
import hashlib
import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar

import tiktoken
import tiktoken.load

from trimline.text.tokens import ENCODINGS, Tokenizers, exact_counter

_DOWNLOAD_WAIT_SECONDS = 0.7  # A first start waits only this long, so that it serves within about a second.

ESTIMATE_NOTICE = (
    "Token counts are estimates: tiktoken's vocabulary is not on this machine. For exact counts, run "
    "`trimline vocabulary FOLDER` where there is network, and set TIKTOKEN_CACHE_DIR to that folder."
)


class Vocabulary(NamedTuple):
    name: str
    url: str
    sha256: str
    split_pattern: str  # This divides a text into the words that are encoded one by one.


# Copied from tiktoken_ext/openai_public.py, which gives them out only by downloading. A test compares the two.
_O200K = Vocabulary(
    name="o200k_base",
    url="https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken",
    sha256="446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
    split_pattern=(
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
        r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ),
)
_CL100K = Vocabulary(
    name="cl100k_base",
    url="https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken",
    sha256="223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
    split_pattern=(
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
        r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
    ),
)
VOCABULARIES = {vocabulary.name: vocabulary for vocabulary in (_O200K, _CL100K)}

_Opened = TypeVar("_Opened")
_loading = threading.Lock()  # This keeps two threads from both building an encoding.
_unsaved: dict[Vocabulary, bytes] = {}  # These downloads could not be saved, as on a read-only disk.


def load_tokenizers(vocabularies: Iterable[str] = ENCODINGS) -> Tokenizers:
    """Return counters for the vocabularies that are on this machine. Each is loaded once in a process."""
    with _loading:
        encodings = _open_each(vocabularies, _encoding)
    return Tokenizers({name: exact_counter(encoding) for name, encoding in encodings.items()})


def available_vocabularies() -> list[str]:
    """Return the names of the vocabularies to serve with, after a short try at downloading them if there are none.

    A download that is too slow serves the next start. A folder that the user named is taken as complete. The files are
    checked but not loaded, which spares a supervisor 100 MB that only its workers need.
    """
    found = list(_open_each(ENCODINGS, _checked_contents))
    if found or "TIKTOKEN_CACHE_DIR" in os.environ:
        return found
    return list(ENCODINGS) if download_vocabularies(_DOWNLOAD_WAIT_SECONDS) else []


def download_vocabularies(wait: float) -> bool:
    """Return whether all vocabularies arrive within `wait` seconds. tiktoken has no timeout, so it gets a thread."""
    complete = threading.Event()

    def download_all() -> None:
        with contextlib.suppress(Exception):
            for name in ENCODINGS:
                _download(VOCABULARIES[name])
            complete.set()

    thread = threading.Thread(target=download_all, daemon=True)
    thread.start()
    thread.join(wait)
    return complete.is_set()


def _download(vocabulary: Vocabulary) -> None:
    """Have tiktoken download a vocabulary. It keeps a sound file, and replaces a damaged one."""
    contents = tiktoken.load.read_file_cached(vocabulary.url, vocabulary.sha256)
    try:
        _checked_contents(vocabulary)
    except (OSError, ValueError):
        _unsaved[vocabulary] = contents


def _open_each(names: Iterable[str], open_one: Callable[[Vocabulary], _Opened]) -> dict[str, _Opened]:
    """Open each vocabulary that can be opened. A missing file is usual, so only other faults are logged."""
    opened = {}
    for name in names:
        try:
            opened[name] = open_one(VOCABULARIES[name])
        except FileNotFoundError:
            continue
        except (OSError, ValueError) as error:
            logging.getLogger(__name__).warning("The vocabulary %s is not used: %s.", name, error)
    return opened


@functools.cache
def _encoding(vocabulary: Vocabulary) -> tiktoken.Encoding:
    """Build the encoding. It has no special tokens, since all text is counted as ordinary text."""
    lines = map(bytes.split, _checked_contents(vocabulary).splitlines())
    ranks = {binascii.a2b_base64(token): int(rank) for token, rank in lines}
    return tiktoken.Encoding(
        vocabulary.name, pat_str=vocabulary.split_pattern, mergeable_ranks=ranks, special_tokens={}
    )


def _checked_contents(vocabulary: Vocabulary) -> bytes:
    if vocabulary in _unsaved:
        return _unsaved[vocabulary]
    folder = _cache_folder()
    file = Path(folder, hashlib.sha1(vocabulary.url.encode(), usedforsecurity=False).hexdigest())
    if not folder or not os.path.exists(file):
        raise FileNotFoundError(file)
    contents = file.read_bytes()
    if hashlib.sha256(contents).hexdigest() != vocabulary.sha256:
        raise ValueError("the file is damaged. `trimline vocabulary FOLDER` replaces it")
    return contents


def _cache_folder() -> str:
    """Return the folder that tiktoken would choose. An empty name turns its cache off."""
    for variable in ("TIKTOKEN_CACHE_DIR", "DATA_GYM_CACHE_DIR"):
        if variable in os.environ:
            return os.environ[variable]
    return os.path.join(tempfile.gettempdir(), "data-gym-cache")
