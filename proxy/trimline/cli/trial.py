"""`trimline trial`: plans a trial, shows its estimate, runs it, and prints the result as text or as JSON."""

import argparse
import asyncio
import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import signal
import sqlite3
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from trimline.cli.inputs import policies_in, team_named
from trimline.cli.logs import read_logs, write_page
from trimline.cli.terminal import Failure, complain, one_line, say, say_json, say_labelled, say_wrapped
from trimline.config.edits import Traffic, advice_as_yaml, as_written, traffic_under
from trimline.config.load import load_config, upstream_option
from trimline.config.schema import Config, Models, Policy
from trimline.engine import Engine
from trimline.pricing.models import model_named
from trimline.replay.transcript import Transcript
from trimline.storage.sqlite import NewerFormat
from trimline.storage.store import locate
from trimline.text.display import counted, dollars
from trimline.text.vocabularies import load_tokenizers
from trimline.trial.budget import Budget, journal_path
from trimline.trial.findings import HARM, NO_HARM, Findings
from trimline.trial.plan import Plan, Planner, SampledRequest, estimate_cost
from trimline.trial.questions import Breakpoints, QuestionWriter
from trimline.trial.report import CAUTION, TrialReport
from trimline.trial.run import INTERRUPTED, TrialRun
from trimline.trial.upstream import ModelClient, upstream_for

_MAX_PRINTED_PAIRS, _MAX_JSON_PAIRS = 3, 20  # for each policy
_MAX_QUOTE_COLUMNS = 150

_REPAIR_KEYS = ("sort_tools", "drop_tools", "move_to_end", "cache_lifetime")


def run(options: argparse.Namespace) -> int:
    config = load_config(options.config, secrets=False)
    team = team_named(options.team, config) if options.team else None
    uses_team_policies = team and not options.preset
    policies = policies_in(config, options.preset, [options.team] if uses_team_policies else [])
    models = policies[0].models
    url = options.upstream and upstream_option(options.upstream)
    engine = Engine(load_tokenizers())

    def writer_for(transcript: Transcript) -> QuestionWriter:
        upstream = upstream_for(config, options.team or transcript.team, url, transcript.api_format)
        return QuestionWriter(upstream, transcript, models, options.max_reply)

    with read_logs(options, config, [options.team] if team else []) as logs:
        planner = Planner(engine, policies)
        for position, transcript in enumerate(tqdm(logs, desc="planning", leave=False, disable=None)):
            if team and transcript.team not in (None, options.team):
                planner.skipped["other_team"] += 1
                continue
            writer_for(transcript)  # A missing upstream or key must show before any money is spent.
            only = config.policy_name(team, transcript.model) if uses_team_policies else None
            if bad := planner.add(position, transcript, only):
                logs.skip(bad)
        if not (planner.requests or planner.skipped):
            raise Failure("No conversation could be read.")
        if logs.skipped:
            planner.skipped["unreadable"] = logs.skipped

        plan = planner.plan()
        _check_prices({options.judge, *(sample.model for samples in plan for sample in samples)}, models)
        estimates = [estimate_cost(samples, models, options.judge) for samples in plan]
        margin, is_judged = options.margin / 100, bool(options.judge)
        findings = [
            Findings(each, margin, planner.changed[each.name], planner.requests, is_judged=is_judged)
            for each in policies
        ]
        uncached = sum([estimate_cost(samples, models, options.judge, is_reused=False) for samples in plan])
        complain(_describe_estimate(plan, estimates, uncached, findings[0], options.max_usd))

        client = ModelClient(Budget(options.max_usd, _trial_id(logs[0], options, config)))
        request_of = functools.partial(SampledRequest, engine, logs)
        trial = TrialRun(findings, client, request_of, writer_for, Breakpoints(engine, models), options.judge)
        try:
            asyncio.run(_run_with_progress(trial, plan, options))
        except (sqlite3.Error, OSError, NewerFormat) as error:
            cause = str(error) or "a later release wrote this file"
            raise Failure(
                f"{journal_path()}: cannot store the answers: {cause}. Set XDG_STATE_HOME to use another folder."
            ) from None
        logged_teams = [name for name in logs.models if name in config.teams]
        meant_for = options.team or (logged_teams[0] if len(logged_teams) == len(logs.models) == 1 else None)
        report = TrialReport(trial, plan, estimates, planner.skipped, functools.partial(_yaml_for, config, meant_for))
        if options.html:
            write_page(options.html, report.as_html())
        if options.json:
            _print_json(report)
        else:
            _print_text(report)
    return _exit_status(report)


def _yaml_for(config: Config, team: str | None, tried: Policy, wanted: Policy) -> str:
    """Return the YAML that puts `wanted` in place of `tried`, or else of the team's policy.

    The cache repairs of the policy that it replaces are kept.
    """
    teams = [team] if team else [None, *config.teams]
    traffic = next(filter(None, [traffic_under(each, tried.name, config) for each in teams]), None)
    traffic = traffic or Traffic(team, None, config.policy_name(config.teams.get(team or "")))
    in_force = config.policies[traffic.policy]
    repairs = {key: getattr(wanted, key) or getattr(in_force, key) for key in _REPAIR_KEYS}
    return advice_as_yaml(traffic.settings(as_written(tried, dataclasses.replace(wanted, **repairs))), config)


def _check_prices(names: Iterable[str | None], models: Models) -> None:
    for name in sorted(filter(None, names)):
        if not model_named(name, models).rates:
            shown = one_line(name, 100)
            raise Failure(
                f'The model "{shown}" has no known price, so the trial cannot enforce --max-usd. Nothing was sent.\n'
                "Set its price, in dollars per million tokens, in the --config file as shown below. If the model costs "
                "you nothing, use any small price above 0.\n\n"
                f'models:\n  "{shown}": {{input: 0.10, output: 0.40}}'
            )


def _describe_estimate(plan: Plan, estimates: list[float], uncached: float, findings: Findings, max_usd: float) -> str:
    if not plan:
        return "Estimate: there is no request to test, so nothing will be spent."
    fewest = findings.more_conversations() or 0
    text = (
        f"Estimate: about {dollars(sum(estimates))} for {counted(sum(map(len, plan)), 'request')} from "
        f"{counted(len(plan), 'conversation')}, or {dollars(uncached)} if each request misses the prompt cache. "
        f"The trial stops early if it reaches a verdict, or if a call might take it over {dollars(max_usd)}. "
        f"At this --margin, no_harm needs at least {fewest:,} conversations"
    )
    if fewest > len(plan):
        return f"{text}, so this log can only show harm."
    return f"{text}, which cost about {dollars(sum(estimates[:fewest]))}."


def _trial_id(first: Transcript, options: argparse.Namespace, config: Config) -> str:
    """Return the name under which runs share a budget, whatever their policies and even while their files grow.

    A pipe has no path, so it is known by its first record.
    """
    files = {os.path.realpath(name) if name != "-" else ascii(first.messages) for name in options.files}
    files = files or {f"the store at {locate(config.store)}"}
    return hashlib.sha256(ascii((sorted(files), options.team, options.model)).encode()).hexdigest()


async def _run_with_progress(trial: TrialRun, plan: Plan, options: argparse.Namespace) -> None:
    loop = asyncio.get_running_loop()
    budget = trial.client.budget

    def stop_gently(number: int) -> None:
        complain("Waiting for the calls in progress, which are already paid for. Interrupt again to stop at once.")
        loop.remove_signal_handler(number)
        trial.stop(INTERRUPTED)

    def on_progress() -> None:
        bar.set_postfix_str(f"spent {dollars(budget.spent)}", refresh=False)
        bar.update()

    async with contextlib.aclosing(budget), contextlib.aclosing(trial.client):
        await budget.open(is_fresh=options.fresh)
        with contextlib.suppress(NotImplementedError, RuntimeError):  # on Windows, and off the main thread
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, stop_gently, number)
        with tqdm(desc="asking", total=sum(map(len, plan)), unit=" requests", leave=False, disable=None) as bar:
            await trial.work_through(plan, options.parallel, on_progress)


def _exit_status(report: TrialReport) -> int:
    """Return the exit status. If it is 2, also print why the trial has no verdict."""
    if report.worst_verdict == HARM:
        return 1
    if report.run.stopped_by == INTERRUPTED:
        return 130
    is_only_an_estimate = report.plan and not report.budget.limit
    if report.worst_verdict == NO_HARM or is_only_an_estimate:
        return 0
    if not any(findings.pairs for findings in report.run.findings):
        complain(f"No pair could be made. {report.why_no_pair()}")
        return 2
    if report.run.lasting_error:
        complain(f"An error from the upstream ended the trial before it had a verdict: {report.run.lasting_error}")
        return 2
    return 0


def _print_text(report: TrialReport) -> None:
    for findings in report.run.findings:
        say_wrapped(f"Policy {findings.policy.name}: {report.verdict(findings)}")
        if fix := report.fixes[findings.policy.name]:
            say_wrapped(fix.why)
            say(f"\n{fix.yaml}" if fix.yaml else "")
        say_labelled(report.facts(findings), "  ")
        for pair, missing, _ in report.differences(findings, _MAX_PRINTED_PAIRS):
            say(f"\n  The answers differ in {pair.source}, after {counted(pair.sample.end, 'message')}:")
            facts = {
                "Original": one_line(pair.originals[0].shown, _MAX_QUOTE_COLUMNS),
                "View": one_line(pair.on_view.shown, _MAX_QUOTE_COLUMNS),
            }
            for value, keys in missing[:1]:
                facts["Missing"] = f"{value.value}, from message {value.message}. {report.how_to_keep(keys)}"
            say_labelled(facts, "    ")
        say()
    for line in report.about_the_run():
        say_wrapped(line)
    say()
    say_wrapped(CAUTION)


def _print_json(report: TrialReport) -> None:
    policies = [_findings_as_json(report, findings) for findings in report.run.findings]
    result = {
        **(policies[0] if len(policies) == 1 else {}),
        "verdict": report.worst_verdict,
        "spent_usd": round(report.budget.spent, 8),
        "spent_earlier_usd": round(report.budget.spent_earlier, 8),
        "estimated_usd": round(sum(report.estimates), 8),
        "calls": report.run.client.calls,
        "stopped_by": report.run.stopped_by or None,
        "skipped": report.skipped,
        "errors": report.run.errors,
        "policies": policies,
    }
    say_json(json.dumps(result, ensure_ascii=False, indent=2))


def _findings_as_json(report: TrialReport, findings: Findings) -> dict[str, Any]:
    more, fix = report.shortfall(findings), report.fixes[findings.policy.name]
    return {
        "policy": findings.policy.name,
        "verdict": findings.verdict,
        "why": report.verdict(findings),
        "fix": fix and fix._asdict(),
        "loss": findings.loss,
        "interval": [round(bound, 4) for bound in findings.observations.bounds()] if findings.pairs else None,
        "margin": findings.margin,
        "agreement_with_itself": findings.with_itself,
        "pairs": len(findings.pairs),
        "conversations": findings.conversations,
        "requests_changed": findings.changed,
        "asked_again": sum(pair.asked_again for pair in findings.pairs),
        "more": more and more._asdict(),
        "differences": [
            {
                "source": pair.source,
                "messages": pair.sample.end,
                "original": [action.shown for action in pair.originals],
                "view": pair.on_view.shown,
                "asked_again": pair.asked_again,
                "lacked": [value._asdict() | {"kept_by": keys} for value, keys in missing],
            }
            for pair, missing, _ in report.differences(findings, _MAX_JSON_PAIRS)
        ],
    }
