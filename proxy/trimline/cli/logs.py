"""Reads the logs for `replay` and `trial`, with a progress bar and warnings, and writes the page of either."""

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

from trimline.cli.inputs import files_in, open_input, team_named
from trimline.cli.stored import StoredRecordings, as_record
from trimline.cli.terminal import Failure, complain, failing_with
from trimline.config.schema import Config
from trimline.replay.examples import examples
from trimline.replay.logs.reader import read_conversations, read_record
from trimline.replay.transcript import BadLine, SortedLog, Transcript

_MAX_LISTED_BEFORE_FIRST_REQUEST = 20  # skipped records of one file
_NOT_A_LOG = (
    "it is not in a format that Trimline reads (JSON Lines, JSON, or a table named .csv or .tsv), "
    "or it holds no usable request"
)
_STREAM_FOLDERS = ("/dev", "/dev/fd", "/proc/self/fd")  # Their entries lead to files that the shell opened.


class Logs(SortedLog):
    """The transcripts of all the files, and the number of records that were skipped."""

    skipped = 0

    def skip(self, bad: BadLine) -> None:
        self.skipped += 1
        _tell(f"skipped {bad}")

    def add_file(self, name: str, items: Iterator[Transcript | BadLine], options: argparse.Namespace) -> None:
        """Add a file's requests. Skipped records are listed only once the file has proved to be a log."""
        held: list[BadLine] = []
        count = 0
        for first in items:
            if isinstance(first, Transcript):
                break
            self.skipped += 1
            count += 1
            if count <= _MAX_LISTED_BEFORE_FIRST_REQUEST:
                held.append(first)
        else:
            if held:
                _tell(f"skipped {name}: {_NOT_A_LOG}. The first fault is at {held[0]}")
            return

        for bad in held:
            _tell(f"skipped {bad}")
        if count > len(held):
            _tell(f"skipped {count - len(held):,} more records of {name}")
        for item in itertools.chain([first], items):
            self.add_item(item, options)

    def add_item(self, item: Transcript | BadLine, options: argparse.Namespace) -> None:
        if isinstance(item, BadLine):
            self.skip(item)
        else:
            self.add(_with_flags_applied(item, options))


@contextlib.contextmanager
def read_logs(
    options: argparse.Namespace, config: Config, teams: Sequence[str], *, with_examples: bool = False
) -> Iterator[Logs]:
    """Read the files on the command line, or else the teams' recordings in the store.

    All paths are checked first, because reading may take long.
    """
    files = [file for name in options.files for file in files_in(name)]
    page = options.html
    for name in files:
        if not os.path.exists(name):
            open_input(name)  # This raises the right error, unless the name stands for standard input.
        elif page and os.path.exists(page) and os.path.samefile(name, page):
            raise Failure(f"{page}: the page would overwrite an input file")
    if page and not Path(page).parent.is_dir():
        raise Failure(f"{page}: cannot write the page: no such folder")

    with tempfile.TemporaryFile() as scratch:
        logs = Logs(scratch)
        if with_examples:
            logs.add_file("examples", iter(examples()), options)
        elif not files:
            _add_stored(logs, config, teams, options)
        billed: set[int] = set()
        for name in files:
            logs.add_file(name, _read_with_progress(name, billed), options)
        _warn_of_similar_teams(logs.models)
        yield logs


def _add_stored(logs: Logs, config: Config, teams: Sequence[str], options: argparse.Namespace) -> None:
    if not options.config:
        raise Failure("Name a file of conversations, or pass --config to read the recordings in its store.")
    for team in teams:
        team_named(team, config)
    with contextlib.closing(StoredRecordings(config)) as store:
        for request in tqdm(store.requests(teams), desc="reading", unit=" requests", leave=False, disable=None):
            for item in read_record(f"request {request.entry['id']}", as_record(request), lambda value, cause: None):
                logs.add_item(item, options)


def _read_with_progress(name: str, billed: set[int]) -> Iterator[Transcript | BadLine]:
    """Read one file. The bar counts bytes, or conversations if the size is unknown, as it is for a pipe."""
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
                bar.update(file.tell() - bar.n if size and not file.closed else 1)


def _with_flags_applied(transcript: Transcript, options: argparse.Namespace) -> Transcript:
    """Apply --model and --as."""
    if options.model:
        is_another = transcript.fields.get("model", options.model) != options.model
        fields = transcript.fields | {"model": options.model}
        transcript = transcript._replace(fields=fields, is_for_another_model=is_another)
    if options.read_as and not transcript.replies:
        transcript = transcript._replace(single=options.read_as == "requests", single_is_guessed=False)
    return transcript


def _warn_of_similar_teams(names: Iterable[str | None]) -> None:
    """Warn of names that differ only in case, width or punctuation. The proxy tells those apart, so replay does too."""
    first_spelling: dict[str, str] = {}
    for name in filter(None, names):
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))
        other = first_spelling.setdefault(letters, name)
        if other != name:
            _tell(f'warning: "{other}" and "{name}" count as two teams. If they are one team, use one spelling')


def _tell(text: str) -> None:
    """Print a line on standard error, clear of the progress bar."""
    with tqdm.external_write_mode():
        complain(text)


def write_page(path: str, html: str) -> None:
    """Write a page that only its owner can read, because it quotes prompts.

    An older file is replaced instead of overwritten, as others may have it open. A device or a pipe is just written to.
    """
    with failing_with(f"{path}: cannot write the page"):
        is_stream = os.path.dirname(os.path.abspath(path)) in _STREAM_FOLDERS
        if os.path.exists(path) and (is_stream or not os.path.isfile(path)):
            target, mode = path, "w"
        else:
            target, mode = os.path.realpath(path), "x"
            Path(target).unlink(missing_ok=True)
        opener = functools.partial(os.open, mode=0o600)
        with open(target, mode, encoding="utf-8", errors="backslashreplace", opener=opener) as file:
            file.write(html)
