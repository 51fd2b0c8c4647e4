"""`trimline replay`."""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from tqdm import tqdm

from trimline.cli.inputs import files_in, open_input, policies_in
from trimline.cli.terminal import Failure, aligned, complain, one_line, say, say_json
from trimline.engine import Engine
from trimline.policy.load import load_config
from trimline.policy.schema import CachePrices, Config
from trimline.replay import page, wording
from trimline.replay.agent_history import ABOUT_HISTORIES
from trimline.replay.comparison import Comparison, Row
from trimline.replay.evidence import values_needed
from trimline.replay.examples import ABOUT_EXAMPLES, examples
from trimline.replay.ordering import InOrder
from trimline.replay.reading import BadLine, Transcript, read_conversations
from trimline.replay.recommendation import CANDIDATES, Recommendation, merged_yaml, recommend
from trimline.text.vocabularies import load_tokenizers

_EXAMPLES_SHOWN = 5


def run(options: argparse.Namespace) -> int:
    if not (options.files or options.examples):
        raise Failure("Name a file of conversations, or try: trimline replay --examples")
    names = options.preset or ([] if options.files or options.config or options.team else ["chat", "agent"])
    config = load_config(options.config, secrets=False)
    policies = policies_in(config, names, options.team)
    every_team = bool(config.teams) and not (names or options.team)
    if every_team:
        policies = policies_in(config, [config.default_policy], list(config.teams))
    candidates = [] if options.preset else policies_in(config, CANDIDATES, [])
    files = [file for name in options.files for file in files_in(name)]
    _check_paths(files, options.html)
    prices = CachePrices(options.cache_read, options.cache_write, options.cache_minimum)
    start = partial(Comparison, Engine(load_tokenizers()), policies, options.window, prices, options.cache_lifetime)
    with tempfile.TemporaryFile() as scratch:
        log = InOrder(scratch)
        skipped = _load(log, files, options)
        by_team = {team: start(candidates) for team in sorted(log.teams, key=lambda team: team or "")}
        comparison = next(iter(by_team.values())) if len(by_team) == 1 else start()
        comparison.notes += [ABOUT_EXAMPLES] if options.examples else []
        for item in tqdm(log, desc="replaying", leave=False, disable=None):
            if item.answers and ABOUT_HISTORIES not in comparison.notes:
                comparison.notes.append(ABOUT_HISTORIES)
            if bad := comparison.add(item):
                skipped += _skip(bad)
            elif by_team[item.team] is not comparison:
                by_team[item.team].add(item)
    if not comparison.requests:
        raise Failure("No conversation could be read.")
    by_team = {team: own for team, own in by_team.items() if own.requests}
    only_team = options.team[0] if len(options.team) == 1 and len(by_team) == 1 else None
    advice = [recommend(team or only_team, own) for team, own in by_team.items()]
    (_print_json if options.json else _print)(comparison, comparison.rows(), skipped, advice)
    if options.html:
        try:
            Path(options.html).write_text(page.render(comparison), "utf-8", "backslashreplace")
        except OSError as error:
            raise Failure(f"{options.html}: cannot write the page: {error.strerror}") from None
    failures = list(_failures(comparison, by_team if every_team else {}, config, options))
    for failure in failures:
        complain(f"FAILED: {failure}")
    return int(bool(failures))


def _load(log: InOrder, files: Sequence[str], options: argparse.Namespace) -> int:
    """How many records were skipped."""
    skipped = 0
    for item in _read(files, options.examples):
        if isinstance(item, BadLine):
            skipped += _skip(item)
            continue
        if options.model:
            item.fields["model"] = options.model
        log.add(
            item._replace(single=options.read_as == "requests", doubtful=False)
            if options.read_as and not item.answers
            else item
        )
    return skipped


def _skip(bad: BadLine) -> int:
    with tqdm.external_write_mode():
        complain(f"skipped {bad}")
    return 1


def _failures(
    whole: Comparison, by_team: dict[str | None, Comparison], config: Config, options: argparse.Namespace
) -> Iterator[str]:
    """A policy is judged on the requests of each team that has it, and on all requests if there are none such."""
    for position, row in enumerate(whole.rows()):
        teams = [team for team in by_team if config.policy_of(config.teams.get(team or "")).name == row.policy]
        for team, judged in [] if row.baseline else [(team, by_team[team]) for team in teams] or [(None, whole)]:
            for failure in _gates(judged.rows()[position], judged.evidence.values, options):
                yield f"team {one_line(team, 80)}, {failure}" if team else failure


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
        with open_input(name) as file:
            size = os.fstat(file.fileno()).st_size if file.seekable() else 0
            unit = "B" if size else " conversations"
            with tqdm(
                desc=Path(name).name, total=size or None, unit=unit, unit_scale=True, leave=False, disable=None
            ) as bar:
                for item in read_conversations(file, name, billed):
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


def _print_json(comparison: Comparison, rows: list[Row], skipped: int, advice: list[Recommendation]) -> None:
    result = {
        "conversations": comparison.conversations,
        "requests": comparison.requests,
        "skipped": skipped,
        "values_used": comparison.evidence.uses,
        "distinct_values": comparison.evidence.values,
        "conversations_with_values": comparison.evidence.conversations,
        "tokenizers": sorted(comparison.tokenizers),
        "single_requests": comparison.single,
        "timed_requests": comparison.timed,
        "cache_lifetime": comparison.lifetime if comparison.timed else None,
        "notes": comparison.notes,
        "recommendations": [each._asdict() for each in advice],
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
    say_json(json.dumps(result, ensure_ascii=False, indent=2))


def _print(comparison: Comparison, rows: list[Row], skipped: int, advice: list[Recommendation]) -> None:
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
    for one in advice:
        say(f"\nRecommended{f' for {one_line(one.team, 80)}' if one.team else ''}: {one.why}")
    say(f"\n{merged_yaml(advice)}".rstrip())
