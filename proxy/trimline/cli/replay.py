"""`trimline replay`."""

import argparse
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from trimline.cli.inputs import policies_in
from trimline.cli.logs import Logs, logs_of, write_page
from trimline.cli.replay_report import LONGEST_NAME, print_json, print_text
from trimline.cli.terminal import Failure, complain, one_line
from trimline.engine import Engine
from trimline.policy.load import load_config
from trimline.policy.schema import CachePrices, Config, Policy
from trimline.replay.comparison import Comparison
from trimline.replay.evidence import values_needed
from trimline.replay.examples import ABOUT_EXAMPLES
from trimline.replay.recommendation import CANDIDATES, LOSSLESS, Recommendation, Traffic, recommend
from trimline.replay.report import page
from trimline.replay.tally import Row
from trimline.text.vocabularies import load_tokenizers

_FOR_THE_EXAMPLES = ("chat", "agent")  # the presets that the built-in conversations show off

_ByTraffic = dict[Traffic, Comparison]


def run(options: argparse.Namespace) -> int:
    if not (options.files or options.examples):
        raise Failure("Name a file of conversations, or try: trimline replay --examples")
    config = load_config(options.config, secrets=False)
    with logs_of(options, with_examples=options.examples) as logs:
        traffic = _traffic_in(logs, config, options)
        whole, by_traffic = _comparisons(set(traffic.values()), config, options)
        _replay(logs, traffic, whole, by_traffic)
    if not (by_traffic := {each: own for each, own in by_traffic.items() if own.requests}):
        raise Failure("No conversation could be read.")

    advice, notes = _advice(by_traffic, config, options), [ABOUT_EXAMPLES] if options.examples else []
    if options.html:  # first, since a pipe may close before all is printed
        write_page(options.html, page.render(advice, notes))
    if whole and options.json:
        print_json(whole, advice, logs.skipped, notes)
    else:
        print_text(advice, logs.skipped, notes)
    return _exit_status(whole, by_traffic, config, options) if whole else 0


def _policies(config: Config, options: argparse.Namespace) -> list[Policy]:
    """Those that are asked for."""
    if _compares_every_team(config, options):
        return policies_in(config, [config.default_policy], list(config.teams))
    return policies_in(config, _policy_names(options), options.team)


def _policy_names(options: argparse.Namespace) -> Sequence[str]:
    if options.preset or options.files or options.config or options.team:
        return list(options.preset)
    return _FOR_THE_EXAMPLES


def _compares_every_team(config: Config, options: argparse.Namespace) -> bool:
    return bool(config.teams) and not (_policy_names(options) or options.team)


def _traffic_in(logs: Logs, config: Config, options: argparse.Namespace) -> dict[tuple[str | None, str], Traffic]:
    """Return the traffic that each logged team and model belongs to.

    A log that names no team is taken to be that of the one team on the command line.
    """
    models = logs.in_order.models
    only_team = options.team[0] if len(options.team) == 1 and len(models) == 1 else None
    traffic = {}
    for logged_team, own_models in models.items():
        name = logged_team or only_team
        team = config.teams.get(name or "")
        for model in own_models:
            traffic[logged_team, model] = Traffic(name, team.pattern_for(model) if team else None)
    return traffic


def _policy_for(traffic: Traffic, config: Config) -> Policy:
    team = config.teams.get(traffic.team or "")
    if team and traffic.pattern:
        return config.policies[team.by_model[traffic.pattern]]
    return config.policy_of(team)


def _comparisons(
    traffic: set[Traffic], config: Config, options: argparse.Namespace
) -> tuple[Comparison | None, _ByTraffic]:
    """Return one for the whole log if JSON or a gate needs it, and one with the candidates for each kind of traffic."""
    policies = _policies(config, options)
    candidates = policies_in(config, [LOSSLESS] if options.preset else CANDIDATES, [])
    prices = CachePrices(options.cache_read, options.cache_write, options.cache_minimum, options.cache_lifetime)
    engine = Engine(load_tokenizers())
    if len(traffic) == 1:
        whole = Comparison(engine, policies, options.window, prices, candidates)
        return whole, dict.fromkeys(traffic, whole)
    by_traffic = {}
    for each in sorted(traffic, key=str):
        own = [_policy_for(each, config)] if _compares_every_team(config, options) else policies
        by_traffic[each] = Comparison(engine, own, options.window, prices, candidates)
    is_needed = options.json or options.max_bill is not None or options.min_kept is not None
    return Comparison(engine, policies, options.window, prices) if is_needed else None, by_traffic


def _replay(
    logs: Logs, traffic: dict[tuple[str | None, str], Traffic], whole: Comparison | None, by_traffic: _ByTraffic
) -> None:
    for item in tqdm(logs.in_order, desc="replaying", leave=False, disable=None):
        own = by_traffic[traffic[item.team, item.model]]
        if bad := own.add(item):
            logs.skip(bad)
        elif whole and whole is not own:
            whole.add(item)


def _advice(by_traffic: _ByTraffic, config: Config, options: argparse.Namespace) -> list[Recommendation]:
    advice = []
    for traffic, comparison in by_traffic.items():
        is_configured = traffic.team in config.teams if traffic.team else bool(options.config)
        current = _policy_for(traffic, config)
        in_force = current.name if is_configured and current.mode == "enforce" else None
        advice.append(recommend(traffic, comparison, options.tolerance, in_force))
    return advice


def _exit_status(whole: Comparison, by_traffic: _ByTraffic, config: Config, options: argparse.Namespace) -> int:
    """1 if a policy fails --max-bill or --min-kept. Each failure is also printed."""
    judged_apart = by_traffic if _compares_every_team(config, options) else {}
    failures = list(_failures(whole, judged_apart, config, options))
    for failure in failures:
        complain(f"FAILED: {failure}")
    return 1 if failures else 0


def _failures(whole: Comparison, by_traffic: _ByTraffic, config: Config, options: argparse.Namespace) -> Iterator[str]:
    """A policy is judged on the requests of each team that has it, and on all requests if there are none such."""
    for row in whole.rows():
        if row.baseline:
            continue
        judges = {each: own for each, own in by_traffic.items() if _policy_for(each, config).name == row.policy}
        for traffic, comparison in (judges or {Traffic(): whole}).items():
            prefix = f"team {one_line(str(traffic), LONGEST_NAME)}, " if traffic.team else ""
            own = next(each for each in comparison.rows() if each.policy == row.policy and not each.baseline)
            for failure in _gates(own, comparison.evidence.values, options):
                yield prefix + failure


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
