"""The logs that a command is given: checked, read with a progress bar, and put in the order in which they were sent."""

import argparse
import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from trimline.cli.inputs import files_in, open_input
from trimline.cli.terminal import Failure, complain
from trimline.replay.examples import examples
from trimline.replay.ordering import InOrder
from trimline.replay.reading import BadLine, Transcript, read_conversations


class Logs:
    def __init__(self, in_order: InOrder) -> None:
        self.in_order = in_order
        self.skipped = 0

    def skip(self, bad: BadLine) -> None:
        self.skipped += 1
        with tqdm.external_write_mode():
            complain(f"skipped {bad}")


@contextlib.contextmanager
def logs_of(options: argparse.Namespace, *, with_examples: bool = False) -> Iterator[Logs]:
    files = [file for name in options.files for file in files_in(name)]
    _check_paths(files, options.html)
    with tempfile.TemporaryFile() as scratch:
        logs = Logs(InOrder(scratch))
        for item in _read(files, with_examples):
            if isinstance(item, BadLine):
                logs.skip(item)
            else:
                logs.in_order.add(_as_told(item, options))
        yield logs


def write_page(path: str, html: str) -> None:
    try:
        Path(path).write_text(html, "utf-8", "backslashreplace")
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


def _read(files: Sequence[str], with_examples: bool) -> Iterator[Transcript | BadLine]:
    if with_examples:
        yield from examples()
    billed: set[int] = set()
    for name in files:
        yield from _read_with_progress(name, billed)


def _read_with_progress(name: str, billed: set[int]) -> Iterator[Transcript | BadLine]:
    """The bar counts bytes, or conversations where the size is unknown, as of a pipe."""
    with open_input(name) as file:
        size = os.fstat(file.fileno()).st_size if file.seekable() else 0
        unit = "B" if size else " conversations"
        bar = tqdm(desc=Path(name).name, total=size or None, unit=unit, unit_scale=True, leave=False, disable=None)
        with bar:
            for item in read_conversations(file, name, billed):
                yield item
                if size and not file.closed:
                    bar.update(file.tell() - bar.n)
                else:
                    bar.update(1)
