"""`trimline replay`."""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from tqdm import tqdm

from trimline.cli.inputs import files_in, open_input, policies_in
from trimline.cli.replay_report import LONGEST_TEAM, print_json, print_text
from trimline.cli.terminal import Failure, complain, one_line
from trimline.engine import Engine
from trimline.policy.load import load_config
from trimline.policy.schema import CachePrices, Config, Policy
from trimline.replay import page
from trimline.replay.agent_history import ABOUT_HISTORIES
from trimline.replay.comparison import Comparison, Row
from trimline.replay.evidence import values_needed
from trimline.replay.examples import ABOUT_EXAMPLES, examples
from trimline.replay.ordering import InOrder
from trimline.replay.reading import BadLine, Transcript, read_conversations
from trimline.replay.recommendation import CANDIDATES, Recommendation, recommend
from trimline.text.vocabularies import load_tokenizers

_FOR_THE_EXAMPLES = ("chat", "agent")  # the presets that the built-in conversations show off

_ByTeam = dict[str | None, Comparison]  # requests that name no team are under None


def run(options: argparse.Namespace) -> int:
    if not (options.files or options.examples):
        raise Failure("Name a file of conversations, or try: trimline replay --examples")
    config = load_config(options.config, secrets=False)
    policies = _policies(config, options)
    candidates = [] if options.preset else policies_in(config, CANDIDATES, [])
    files = [file for name in options.files for file in files_in(name)]
    _check_paths(files, options.html)

    prices = CachePrices(options.cache_read, options.cache_write, options.cache_minimum, options.cache_lifetime)
    engine = Engine(load_tokenizers())
    new_comparison = partial(Comparison, engine, policies, options.window, prices)
    with tempfile.TemporaryFile() as scratch:
        log = InOrder(scratch)
        skipped = _load(log, files, options)
        whole, by_team = _comparisons(log, new_comparison, candidates)
        if options.examples:
            whole.notes.append(ABOUT_EXAMPLES)
        skipped += _replay(log, whole, by_team)
    if not whole.requests:
        raise Failure("No conversation could be read.")

    by_team = {team: own for team, own in by_team.items() if own.requests}
    _report(whole, by_team, skipped, options)
    return _exit_status(whole, by_team, config, options)


def _policies(config: Config, options: argparse.Namespace) -> list[Policy]:
    """Those that are compared in the table."""
    if _compares_every_team(config, options):
        return policies_in(config, [config.default_policy], list(config.teams))
    return policies_in(config, _policy_names(options), options.team)


def _policy_names(options: argparse.Namespace) -> Sequence[str]:
    if options.preset or options.files or options.config or options.team:
        return list(options.preset)
    return _FOR_THE_EXAMPLES


def _compares_every_team(config: Config, options: argparse.Namespace) -> bool:
    return bool(config.teams) and not (_policy_names(options) or options.team)


def _check_paths(files: Sequence[str], html: str | None) -> None:
    """Before the long part begins."""
    for name in files:
        if not os.path.exists(name):
            open_input(name)
        elif html and os.path.exists(html) and os.path.samefile(name, html):
            raise Failure(f"{html}: the page would overwrite an input file")
    if html and not Path(html).parent.is_dir():
        raise Failure(f"{html}: cannot write the page: no such folder")


def _load(log: InOrder, files: Sequence[str], options: argparse.Namespace) -> int:
    """Returns how many records were skipped."""
    skipped = 0
    for item in _read(files, options.examples):
        if isinstance(item, BadLine):
            _report_skipped(item)
            skipped += 1
            continue
        if options.model:
            item.fields["model"] = options.model
        if options.read_as and not item.answers:
            item = item._replace(single=options.read_as == "requests", doubtful=False)
        log.add(item)
    return skipped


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


def _report_skipped(bad: BadLine) -> None:
    with tqdm.external_write_mode():
        complain(f"skipped {bad}")


def _comparisons(
    log: InOrder, new_comparison: Callable[[Sequence[Policy]], Comparison], candidates: Sequence[Policy]
) -> tuple[Comparison, _ByTeam]:
    """One for the whole log, and one for each team, which also tries the candidates. A lone team's serves as both."""
    teams = sorted(log.teams, key=lambda team: team or "")
    by_team = {team: new_comparison(candidates) for team in teams}
    if len(teams) == 1:
        return by_team[teams[0]], by_team
    return new_comparison(()), by_team


def _replay(log: InOrder, whole: Comparison, by_team: _ByTeam) -> int:
    """Returns how many records were skipped."""
    skipped = 0
    for item in tqdm(log, desc="replaying", leave=False, disable=None):
        if item.answers and ABOUT_HISTORIES not in whole.notes:
            whole.notes.append(ABOUT_HISTORIES)
        if bad := whole.add(item):
            _report_skipped(bad)
            skipped += 1
        elif by_team[item.team] is not whole:
            by_team[item.team].add(item)
    return skipped


def _report(whole: Comparison, by_team: _ByTeam, skipped: int, options: argparse.Namespace) -> None:
    advice = _advice(by_team, options.team)
    show = print_json if options.json else print_text
    show(whole, whole.rows(), skipped, advice)
    if options.html:
        try:
            Path(options.html).write_text(page.render(whole), "utf-8", "backslashreplace")
        except OSError as error:
            raise Failure(f"{options.html}: cannot write the page: {error.strerror}") from None


def _advice(by_team: _ByTeam, named_teams: Sequence[str]) -> list[Recommendation]:
    """A log that names no team is taken to be that of the one team on the command line."""
    only_team = None
    if len(named_teams) == 1 and len(by_team) == 1:
        only_team = named_teams[0]
    return [recommend(team or only_team, own) for team, own in by_team.items()]


def _exit_status(whole: Comparison, by_team: _ByTeam, config: Config, options: argparse.Namespace) -> int:
    """1 if a policy fails --max-bill or --min-kept. Each failure is also printed."""
    judged_apart = by_team if _compares_every_team(config, options) else {}
    failures = list(_failures(whole, judged_apart, config, options))
    for failure in failures:
        complain(f"FAILED: {failure}")
    return 1 if failures else 0


def _failures(whole: Comparison, by_team: _ByTeam, config: Config, options: argparse.Namespace) -> Iterator[str]:
    """A policy is judged on the requests of each team that has it, and on all requests if there are none such."""
    for position, row in enumerate(whole.rows()):
        if row.baseline:
            continue
        judges = _teams_with(row.policy, by_team, config) or {None: whole}
        for team, comparison in judges.items():
            prefix = f"team {one_line(team, LONGEST_TEAM)}, " if team else ""
            for failure in _gates(comparison.rows()[position], comparison.evidence.values, options):
                yield prefix + failure


def _teams_with(policy: str, by_team: _ByTeam, config: Config) -> _ByTeam:
    return {team: own for team, own in by_team.items() if config.policy_of(config.teams.get(team or "")).name == policy}


def _gates(row: Row, values: int, options: argparse.Namespace) -> Iterator[str]:
    if options.max_bill is not None and row.warm_bill > options.max_bill:
        yield f"{row.policy}: the warm bill {row.warm_bill:.4f} is over --max-bill {options.max_bill:g}"
    if options.min_kept is None:
        return
    needed = values_needed(options.min_kept)
    if values < needed:
        yield (
            f"{row.policy}: --min-kept {options.min_kept:g} needs {needed:,} distinct values to judge by, and the "
            f"recorded answers use {values:,}. Replay more conversations."
        )
    if row.kept is not None and row.kept < options.min_kept:
        yield f"{row.policy}: {row.kept:.4f} of values kept is under --min-kept {options.min_kept:g}"
