"""`trimline replay`: compares policies on logged traffic, and prints the report as text or as JSON."""

import argparse
import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tqdm import tqdm

from trimline.cli.inputs import policies_in
from trimline.cli.logs import Logs, read_logs, write_page
from trimline.cli.terminal import Failure, aligned, complain, one_line, say, say_json, say_labelled, say_wrapped
from trimline.config.edits import Traffic, advice_as_yaml, as_yaml
from trimline.config.load import load_config
from trimline.config.policies import as_name, fault_in_name
from trimline.config.schema import CachePrices, Config, Policy
from trimline.engine import Engine
from trimline.replay import page, report
from trimline.replay.comparison import Comparison, PolicyResult
from trimline.replay.examples import ABOUT_EXAMPLES
from trimline.replay.losses import values_needed
from trimline.replay.processes import replay_in_parallel
from trimline.replay.recommendation import (
    AGENT,
    CANDIDATES,
    LOSSLESS,
    Recommendation,
    for_everyone,
    how_to_follow,
    is_proven,
    merged_yaml,
    with_summaries,
)
from trimline.replay.repairs import Repair, RepairTrial, with_repairs
from trimline.replay.transcript import Transcript
from trimline.text.display import counted
from trimline.text.vocabularies import load_tokenizers

_PRESETS_FOR_EXAMPLES = ("chat", "agent")
_MAX_NAME_COLUMNS = 80  # for a team's or a tool's name, which comes from a log
_MAX_QUOTE_COLUMNS = 150
_MAX_EXAMPLES = 5
_MAX_STEM_CHARS = 58  # of a team's name that gets a number


def run(options: argparse.Namespace) -> int:
    if not (options.files or options.examples or options.config):
        raise Failure("Name a file of conversations, or try: trimline replay --examples")
    config = load_config(options.config, secrets=False)
    by_team = bool(config.teams) and not (options.preset or options.team)  # Each team is tried with its own policy.
    with read_logs(options, config, options.team, with_examples=options.examples) as logs:
        names = _names_in_yaml(filter(None, logs.models))
        overall, comparisons, repairs = _replay(logs, names, config, options, by_team)
    if not comparisons:
        raise Failure("No conversation could be read.")

    recommendations = []
    for traffic, comparison in comparisons.items():
        is_configured = traffic.team in config.teams if traffic.team else bool(options.config)
        advice = Recommendation(
            traffic,
            comparison,
            options.tolerance,
            config,
            is_configured=is_configured,
            repairs=repairs.get(traffic, ()),
            logged_name=next((logged for logged, name in names.items() if name == traffic.team), None),
        )
        recommendations.append(advice)
    notes = [ABOUT_EXAMPLES] if options.examples else []
    if options.html:  # This comes first, because a pipe may close before everything is printed.
        write_page(options.html, page.render(recommendations, notes))
    if overall and options.json:
        _print_json(overall, recommendations, logs.skipped, notes)
    else:
        _print_text(recommendations, logs.skipped, notes)

    failures = list(_failed_checks(overall, comparisons if by_team else {}, options)) if overall else []
    for failure in failures:
        complain(f"FAILED: {failure}")
    return 1 if failures else 0


def _replay(
    logs: Logs, names: dict[str, str], config: Config, options: argparse.Namespace, by_team: bool
) -> tuple[Comparison | None, dict[Traffic, Comparison], dict[Traffic, list[Repair]]]:
    """Return the comparison of the whole log, the comparison of each kind of traffic, and each kind's repairs.

    With several kinds of traffic, the whole log is compared only if the JSON report or a check needs that.
    """
    if by_team:
        policies = policies_in(config, [config.default_policy], list(config.teams))
    elif options.preset or options.files or options.config or options.team:
        policies = policies_in(config, options.preset, options.team)
    else:
        policies = policies_in(config, _PRESETS_FOR_EXAMPLES)
    candidates = policies_in(config, [LOSSLESS] if options.preset else CANDIDATES)
    candidates += [with_summaries(each) for each in candidates if each.name == AGENT]
    prices = CachePrices(options.cache_read, options.cache_write, options.cache_minimum, options.cache_lifetime)
    engine = Engine(load_tokenizers())

    traffic_of = _traffic_in(logs, names, config, options.team)
    kinds = sorted(set(traffic_of.values()), key=str)
    own = {each: [config.policies[each.policy]] if by_team and len(kinds) > 1 else policies for each in kinds}

    def replay_more(policies: dict[Traffic, list[Policy]]) -> dict[Traffic, Comparison]:
        comparisons = {traffic: Comparison(engine, each, None, prices) for traffic, each in policies.items() if each}

        def replay(is_main: bool) -> None:
            for transcript in _with_progress(logs, "trying repairs", is_main):
                if comparison := comparisons.get(traffic_of[transcript.team, transcript.model]):
                    comparison.add(transcript)

        if comparisons:
            replay_in_parallel(list(comparisons.values()), replay, logs)
        return comparisons

    def candidates_of(traffic: Traffic) -> list[Policy]:
        in_part = [each for each in own[traffic] if each.is_partly_enforced]
        return [*candidates, *map(for_everyone, in_part)]

    comparisons = {each: Comparison(engine, own[each], options.window, prices, candidates_of(each)) for each in kinds}
    overall = None
    if len(kinds) == 1:
        overall = comparisons[kinds[0]]
    elif options.json or options.max_bill is not None or options.min_kept is not None:
        overall = Comparison(engine, policies, options.window, prices)

    def replay(is_main: bool) -> None:
        for transcript in _with_progress(logs, "replaying", is_main):
            comparison = comparisons[traffic_of[transcript.team, transcript.model]]
            bad = comparison.add(transcript)
            if bad and is_main:
                logs.skip(bad)
            elif overall and overall is not comparison and not bad:
                overall.add(transcript)

    replay_in_parallel(list(dict.fromkeys([*comparisons.values(), *filter(None, [overall])])), replay, logs)
    comparisons = {traffic: each for traffic, each in comparisons.items() if each.requests}

    # That pass has shown which repairs may help. If some pay, the candidates are compared again with them.
    trials = {traffic: RepairTrial(each) for traffic, each in comparisons.items()}
    tried = replay_more({traffic: trial.policies for traffic, trial in trials.items()})
    repairs = {traffic: trials[traffic].repairs(each) for traffic, each in tried.items()}
    repaired = {
        traffic: with_repairs([*candidates_of(traffic), *own[traffic]], found) for traffic, found in repairs.items()
    }
    for traffic, comparison in replay_more(repaired).items():
        comparisons[traffic].take_candidates(comparison)
    return overall, comparisons, repairs


def _with_progress(logs: Logs, title: str, is_shown: bool) -> Iterable[Transcript]:
    return tqdm(logs, desc=title, leave=False, disable=None) if is_shown else logs


def _names_in_yaml(logged: Iterable[str]) -> dict[str, str]:
    """Return the name that each logged team has in a configuration. No two teams get the same one."""
    logged = sorted(logged)
    names = {name: name for name in logged if not fault_in_name(name)}
    for name in [each for each in logged if each not in names]:
        numbered = (f"{as_name(name)[:_MAX_STEM_CHARS]}-{number}" for number in itertools.count(2))
        names[name] = next(each for each in itertools.chain([as_name(name)], numbered) if each not in names.values())
    return names


def _traffic_in(
    logs: Logs, names: dict[str, str], config: Config, named_teams: list[str]
) -> dict[tuple[str | None, str], Traffic]:
    """Return the traffic that each logged team and model belongs to.

    A log that names no team belongs to the team on the command line, if there is exactly one.
    """
    only_team = named_teams[0] if len(named_teams) == len(logs.models) == 1 else None
    traffic = {}
    for logged_team, models in logs.models.items():
        name = names[logged_team] if logged_team else only_team
        team = config.teams.get(name or "")
        for model in models:
            pattern = team.pattern_for(model) if team else None
            traffic[logged_team, model] = Traffic(name, pattern, config.policy_of(team, model).name)
    return traffic


def _failed_checks(
    overall: Comparison, by_traffic: dict[Traffic, Comparison], options: argparse.Namespace
) -> Iterator[str]:
    """Describe each failure of --max-bill or --min-kept.

    A policy is checked on the requests of each team that has it. If no team has it, it is checked on all requests.
    """
    for policy in [totals.policy.name for totals in overall.asked_for if not totals.is_baseline]:
        users = {traffic: each for traffic, each in by_traffic.items() if traffic.policy == policy}
        for traffic, comparison in (users or {Traffic(): overall}).items():
            result = next(each for each in comparison.results() if each.policy == policy and not each.baseline)
            for failure in _check(result, comparison.evidence.values, options):
                yield f"policy {policy}{_for_team(traffic)}: {failure}"


def _check(result: PolicyResult, values: int, options: argparse.Namespace) -> Iterator[str]:
    if options.max_bill is not None and result.warm_bill > options.max_bill:
        yield f"The warm bill is {result.warm_bill:.4f}, which is above --max-bill {options.max_bill:g}."
    if options.min_kept is None:
        return
    needed = values_needed(options.min_kept)
    if values < needed:
        yield (
            f"--min-kept {options.min_kept:g} needs {needed:,} distinct values, but the logged answers use {values:,}. "
            "Replay more conversations."
        )
    if result.kept is not None and result.kept < options.min_kept:
        yield f"The share of values kept is {result.kept:.4f}, which is below --min-kept {options.min_kept:g}."


def _for_team(traffic: Traffic) -> str:
    return f" for {one_line(str(traffic), _MAX_NAME_COLUMNS)}" if traffic.team else ""


def _print_text(recommendations: list[Recommendation], skipped: int, notes: Sequence[str]) -> None:
    say(report.headline(recommendations))
    if skipped:
        say(f"Skipped {counted(skipped, 'record')}.")
    for note in notes:
        say_wrapped(note)
    for advice in recommendations:
        say()
        say_wrapped(
            f"Recommended{_for_team(advice.traffic._replace(team=advice.logged_name))}: {report.verdict(advice)}"
        )
        for title, facts in report.steps(advice).items():
            say_wrapped(title, "  ")
            say_labelled(facts, "    ")
    sentence, lines = how_to_follow(recommendations)
    say(f"\n{sentence}\n\n{lines.rstrip()}")
    for advice in recommendations:
        _print_details(advice)
    say()
    say_wrapped(report.TABLE_LEGEND)


def _print_details(advice: Recommendation) -> None:
    say(f"\n\nEvery policy tried{_for_team(advice.traffic)}\n")
    say("\n".join(aligned(report.table(advice.results), left=(0,))) + "\n")
    for line in (report.evidence(advice.comparison), *report.warnings(advice)):
        say_wrapped(line)

    say("\nWhere the money goes")
    parts = report.where_the_money_goes(advice)
    rows = [[report.amount(advice, share), one_line(name, _MAX_NAME_COLUMNS)] for name, share in parts]
    for line in aligned(rows, left=(1,)):
        say(f"  {line}".rstrip())
    if never_called := report.tools_never_called(advice):
        say_wrapped(never_called, "  ")
    say("\nWhy the cache missed")
    for line in report.why_the_cache_missed(advice):
        say_wrapped(line, "  - ")

    for result in report.detailed_policies(advice):
        if result.lost:
            say(f"\n{result.policy} loses {counted(result.lost, 'value')}. For example:")
        for loss in result.examples[:_MAX_EXAMPLES]:
            say(f"  {loss.value}, used by message {loss.used_in} of {loss.source}")
            say(f"    {one_line(loss.stated, _MAX_QUOTE_COLUMNS)}")
        if result.sentences_gone:
            say(f"\n{result.policy}: {report.sentences_gone(result)} For example:")
            for sentence in result.sentence_examples[:_MAX_EXAMPLES]:
                say(f"  message {sentence.said_in} of {sentence.source}")
                say(f"    {one_line(sentence.text, _MAX_QUOTE_COLUMNS)}")
    say("\nWhat the figures assume")
    for note in report.assumptions(advice.comparison):
        say_wrapped(note, "  - ")


def _print_json(overall: Comparison, recommendations: list[Recommendation], skipped: int, notes: list[str]) -> None:
    models = overall.everything.bill.models
    result = {
        "conversations": overall.conversations,
        "requests": overall.requests,
        "skipped": skipped,
        "values_used": overall.evidence.uses,
        "distinct_values": overall.evidence.values,
        "conversations_with_values": overall.evidence.conversations,
        "tokenizers": sorted(overall.tokenizers),
        "single_requests": overall.single_requests,
        "timed_requests": overall.timed_requests,
        "requests_with_usage": overall.requests_with_usage,
        "cache_lifetime": max(pricing.lifetime for _, pricing in models) if overall.timed_requests else None,
        "notes": [*notes, report.ABOUT_SESSION_FILES] if overall.lacks_prompts else notes,
        "recommendations": list(map(_advice_as_json, recommendations)),
        "models": [
            {"model": name, "source": model.source, **pricing._asdict()} for (name, pricing), model in models.items()
        ],
        "policies": overall.results(),
    }
    say_json(json.dumps(result, ensure_ascii=False, indent=2, default=dataclasses.asdict))


def _advice_as_json(advice: Recommendation) -> dict[str, Any]:
    comparison = advice.comparison
    return {
        "team": advice.logged_name,
        "by_model": advice.traffic.pattern,
        **_step_as_json(advice, advice.chosen or advice.everything),
        "policy": advice.chosen and advice.chosen.policy,
        **(_in_shadow_as_json(advice) if advice.runs_in_shadow else {"mode": "enforce" if advice.chosen else "off"}),
        "yaml": merged_yaml([advice]),
        "how": "\n".join(how_to_follow([advice])),
        "why": report.verdict(advice),
        "requests": comparison.requests,
        "distinct_values": comparison.evidence.values,
        "conversations_with_values": comparison.evidence.conversations,
        "steps": [_step_as_json(advice, result) for result in (advice.lossless, advice.trimming) if result],
        "repairs": [vars(repair) | {"yaml": as_yaml(repair.settings)} for repair in advice.repairs],
        "policies": advice.results,
        "spending": comparison.spending.parts(),
        "tools_never_called": list(comparison.spending.never_called()),
        "cache_misses": comparison.cache_misses.causes(),
    }


def _in_shadow_as_json(advice: Recommendation) -> dict[str, Any]:
    """Return what the advised YAML saves while it runs a policy in shadow mode, which is only by caching."""
    assert advice.chosen
    bill = advice.chosen.shadow_bill
    usd = advice.saved_dollars(bill)
    parts = {"saved_by_caching_usd": usd, "saved_by_trimming_usd": None if usd is None else 0.0}
    return {"mode": "shadow", "saved": 1 - bill, "saved_dollars": usd, **parts}


def _step_as_json(advice: Recommendation, result: PolicyResult) -> dict[str, Any]:
    return {
        "policy": result.policy,
        "saved": 1 - result.warm_bill,
        "saved_dollars": advice.saved_dollars(result.warm_bill),
        "saved_by_caching_usd": result.saved_by_caching_usd,
        "saved_by_trimming_usd": result.saved_by_trimming_usd,
        "lost": result.lost,
        "within_tolerance": advice.tolerates(result),
        "evidence": "strong" if is_proven(result) else "weak",
        "yaml": advice_as_yaml(advice.settings(result), advice.config),
    }
