"""`trimline replay`."""

import argparse
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from trimline.cli.inputs import chosen_policies, open_input
from trimline.cli.terminal import Failure, aligned, complain, one_line, say
from trimline.engine import Engine
from trimline.policy.schema import CachePrices
from trimline.replay import page, wording
from trimline.replay.comparison import Comparison, Row
from trimline.replay.evidence import values_needed
from trimline.replay.examples import ABOUT_EXAMPLES, examples
from trimline.replay.reading import BadLine, Conversation, read_conversations
from trimline.text.tokens import load_tokenizers

_EXAMPLES_SHOWN = 5


def run(options: argparse.Namespace) -> int:
    if not (options.files or options.examples):
        raise Failure("Name a file of conversations, or try: trimline replay --examples")
    names = options.preset or ([] if options.files or options.config or options.team else ["chat", "agent"])
    policies = chosen_policies(options.config, names, options.team)
    _check_paths(options.files, options.html)
    prices = CachePrices(options.cache_read, options.cache_write, options.cache_minimum)
    comparison = Comparison(Engine(load_tokenizers()), policies, options.window, prices)
    comparison.notes += [ABOUT_EXAMPLES] if options.examples else []
    skipped = 0
    for item in _read(options.files, options.examples):
        if options.model and isinstance(item, Conversation):
            item.fields["model"] = options.model
        if bad := item if isinstance(item, BadLine) else comparison.add(item):
            skipped += 1
            with tqdm.external_write_mode():
                complain(f"skipped {bad}")
    if not comparison.requests:
        raise Failure("No conversation could be read.")
    rows = comparison.rows()
    (_print_json if options.json else _print)(comparison, rows, skipped)
    if options.html:
        try:
            Path(options.html).write_text(page.render(comparison), "utf-8", "backslashreplace")
        except OSError as error:
            raise Failure(f"{options.html}: cannot write the page: {error.strerror}") from None
    failures = [
        failure for row in rows if not row.baseline for failure in _gates(row, comparison.evidence.values, options)
    ]
    for failure in failures:
        complain(f"FAILED: {failure}")
    return int(bool(failures))


def _check_paths(files: Sequence[str], html: str | None) -> None:
    """Before the long part begins."""
    for name in files:
        if not os.path.exists(name) or os.path.isdir(name):
            open_input(name)
        elif html and os.path.exists(html) and os.path.samefile(name, html):
            raise Failure(f"{html}: the page would overwrite an input file")
    if html and not Path(html).parent.is_dir():
        raise Failure(f"{html}: cannot write the page: no such folder")


def _read(files: Sequence[str], with_examples: bool) -> Iterator[Conversation | BadLine]:
    if with_examples:
        yield from examples()
    for name in files:
        with open_input(name) as file:
            size = os.fstat(file.fileno()).st_size if file.seekable() else 0
            unit = "B" if size else " conversations"
            with tqdm(
                desc=Path(name).name, total=size or None, unit=unit, unit_scale=True, leave=False, disable=None
            ) as bar:
                for item in read_conversations(file, name):
                    yield item
                    bar.update(file.tell() - bar.n if size and not file.closed else 1)


def _gates(row: Row, values: int, options: argparse.Namespace) -> Iterator[str]:
    if options.max_bill is not None and row.warm_bill > options.max_bill:
        yield f"{row.policy}: the warm bill {row.warm_bill:.4f} is over --max-bill {options.max_bill:g}"
    if options.min_kept is not None and values < (needed := values_needed(options.min_kept)):
        yield (
            f"{row.policy}: --min-kept {options.min_kept:g} needs {needed:,} distinct values to judge by, and the "
            f"recorded answers use {values:,}. Replay more conversations."
        )
    if options.min_kept is not None and row.kept is not None and row.kept < options.min_kept:
        yield f"{row.policy}: {row.kept:.4f} of values kept is under --min-kept {options.min_kept:g}"


def _print_json(comparison: Comparison, rows: list[Row], skipped: int) -> None:
    result = {
        "conversations": comparison.conversations,
        "requests": comparison.requests,
        "skipped": skipped,
        "values_used": comparison.evidence.uses,
        "distinct_values": comparison.evidence.values,
        "conversations_with_values": comparison.evidence.conversations,
        "tokenizers": sorted(comparison.tokenizers),
        "models": [
            {"model": name, "source": model.source, **pricing._asdict()}
            for (name, pricing), model in comparison.assumed.items()
        ],
        "policies": [
            row._asdict()
            | {
                "examples": [loss._asdict() for loss in row.examples],
                "sentence_examples": [each._asdict() for each in row.sentence_examples],
            }
            for row in rows
        ],
    }
    print(json.dumps(result, ensure_ascii=False, indent=2))


def _print(comparison: Comparison, rows: list[Row], skipped: int) -> None:
    say(wording.headline(comparison) + (f"; {skipped:,} skipped" if skipped else "") + "\n")
    say("\n".join(aligned(wording.table(rows), left=(0,))))
    say("\n" + wording.evidence(comparison))
    if findings := wording.findings(comparison, rows):
        say("\n" + "\n".join(findings))
    for row in rows:
        if row.lost and not row.baseline:
            say(f"\nLost by {row.policy}: {row.lost:,}, such as")
            for loss in row.examples[:_EXAMPLES_SHOWN]:
                say(
                    f"  {loss.value}, used by message {loss.used_in} of {loss.source}\n    {one_line(loss.stated, 150)}"
                )
        if row.sentences_gone and not row.baseline:
            say(f"\n{wording.sentences_gone(row)}, such as")
            for each in row.sentence_examples[:_EXAMPLES_SHOWN]:
                say(f"  message {each.said_in} of {each.source}\n    {one_line(each.text, 150)}")
    say("\n" + "\n".join(wording.method(comparison, rows)))
