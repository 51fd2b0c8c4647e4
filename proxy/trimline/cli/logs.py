"""The logs that a command is given: checked, read with a progress bar, and put in the order in which they were sent."""

import argparse
import contextlib
import functools
import itertools
import os
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from trimline.cli.inputs import files_in, open_input
from trimline.cli.terminal import Failure, complain
from trimline.replay.examples import examples
from trimline.replay.ordering import InOrder
from trimline.replay.reading import BadLine, Transcript, read_conversations

_MOST_HELD = 20  # skipped records that are listed from before a file's first request
_NOT_A_LOG = (
    "it is not in a format that Trimline reads (JSON Lines, JSON, or a table named .csv or .tsv), "
    "or holds no usable request"
)
_STREAM_FOLDERS = ("/dev", "/dev/fd", "/proc/self/fd")  # their entries lead to files that the shell opened


class Logs:
    def __init__(self, in_order: InOrder) -> None:
        self.in_order = in_order
        self.skipped = 0

    def skip(self, bad: BadLine) -> None:
        self.skipped += 1
        _tell(f"skipped {bad}")

    def add_file(self, name: str, items: Iterator[Transcript | BadLine], options: argparse.Namespace) -> None:
        """Add a file's requests. Skipped records are listed only once the file has proved to be a log."""
        held: list[BadLine] = []
        count = 0
        first = None
        for item in items:
            if isinstance(item, Transcript):
                first = item
                break
            count += 1
            if count <= _MOST_HELD:
                held.append(item)
        self.skipped += count

        if first is None:
            if held:
                _tell(f"skipped {name}: {_NOT_A_LOG}. The first fault is at {held[0]}")
            return
        for bad in held:
            _tell(f"skipped {bad}")
        if count > len(held):
            _tell(f"skipped {count - len(held):,} more records of {name}")
        for item in itertools.chain([first], items):
            if isinstance(item, BadLine):
                self.skip(item)
            else:
                self.in_order.add(_as_told(item, options))


def _tell(text: str) -> None:
    """Print a line on stderr, clear of the progress bar."""
    with tqdm.external_write_mode():
        complain(text)


@contextlib.contextmanager
def logs_of(options: argparse.Namespace, *, with_examples: bool = False) -> Iterator[Logs]:
    files = [file for name in options.files for file in files_in(name)]
    _check_paths(files, options.html)
    with tempfile.TemporaryFile() as scratch:
        logs = Logs(InOrder(scratch))
        if with_examples:
            logs.add_file("examples", iter(examples()), options)
        billed: set[int] = set()
        for name in files:
            logs.add_file(name, _read_with_progress(name, billed), options)
        _warn_of_similar_teams(logs.in_order.models)
        yield logs


def _warn_of_similar_teams(names: Iterable[str | None]) -> None:
    """Warn of names that differ only in case, width or punctuation. The proxy tells those apart, so replay does too."""
    first_spelling: dict[str, str] = {}
    for name in filter(None, names):
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))
        if (other := first_spelling.setdefault(letters, name)) != name:
            _tell(f'warning: "{other}" and "{name}" count as two teams. If they are one, spell its name in one way')


def write_page(path: str, html: str) -> None:
    """Write a report that only its owner can read, since it quotes prompts.

    An older file is replaced, as others may have it open. A device or a pipe is written to as it is.
    """
    try:
        is_stream = os.path.dirname(os.path.abspath(path)) in _STREAM_FOLDERS
        if os.path.exists(path) and (is_stream or not os.path.isfile(path)):
            target, mode = path, "w"
        else:
            target, mode = os.path.realpath(path), "x"
            Path(target).unlink(missing_ok=True)
        opener = functools.partial(os.open, mode=0o600)
        with open(target, mode, encoding="utf-8", errors="backslashreplace", opener=opener) as file:
            file.write(html)
    except OSError as error:
        raise Failure(f"{path}: cannot write the page: {error.strerror}") from None


def _as_told(transcript: Transcript, options: argparse.Namespace) -> Transcript:
    if options.model:
        is_another = transcript.fields.get("model", options.model) != options.model
        transcript = transcript._replace(
            fields=transcript.fields | {"model": options.model}, is_for_another_model=is_another
        )
    if options.read_as and not transcript.answers:
        transcript = transcript._replace(single=options.read_as == "requests", doubtful=False)
    return transcript


def _check_paths(files: Sequence[str], html: str | None) -> None:
    """Before the long part begins."""
    for name in files:
        if not os.path.exists(name):
            open_input(name)
        elif html and os.path.exists(html) and os.path.samefile(name, html):
            raise Failure(f"{html}: the page would overwrite an input file")
    if html and not Path(html).parent.is_dir():
        raise Failure(f"{html}: cannot write the page: no such folder")


def _read_with_progress(name: str, billed: set[int]) -> Iterator[Transcript | BadLine]:
    """The bar counts bytes, or conversations where the size is unknown, as of a pipe."""
    causes: set[str] = set()

    def warn(value: str, cause: str) -> None:
        """Print only the file's first warning of each kind."""
        if cause not in causes:
            causes.add(cause)
            _tell(f"warning: {value} {cause}")

    with open_input(name) as file:
        size = os.fstat(file.fileno()).st_size if file.seekable() else 0
        unit = "B" if size else " conversations"
        bar = tqdm(desc=Path(name).name, total=size or None, unit=unit, unit_scale=True, leave=False, disable=None)
        with bar:
            for item in read_conversations(file, name, billed, warn):
                yield item
                if size and not file.closed:
                    bar.update(file.tell() - bar.n)
                else:
                    bar.update(1)
