"""`trimline trial`."""

import argparse
import asyncio
import contextlib
import functools
import hashlib
import os
import signal
import sqlite3
from collections.abc import Callable, Sequence

from tqdm import tqdm

from trimline.cli.inputs import policies_in, url_in
from trimline.cli.logs import Logs, logs_of, write_page
from trimline.cli.terminal import Failure, complain, one_line
from trimline.cli.trial_report import print_json, print_text
from trimline.engine import Engine
from trimline.policy.load import load_config
from trimline.policy.schema import Config, Models
from trimline.pricing.models import model_named
from trimline.recaps.sqlite_file import NewerFormat
from trimline.replay.transcript import Transcript
from trimline.text.figures import counted, dollars
from trimline.text.vocabularies import load_tokenizers
from trimline.trial import page
from trimline.trial.access import upstream_for
from trimline.trial.budget import Budget
from trimline.trial.estimate import cost_of_conversation
from trimline.trial.findings import HARM, NO_HARM, Findings, conversations_needed
from trimline.trial.journal import Journal, journal_path
from trimline.trial.outcome import Outcome
from trimline.trial.plan import Planner, Sample
from trimline.trial.questions import Questions
from trimline.trial.run import INTERRUPTED, Run
from trimline.trial.samples import Samples
from trimline.trial.upstream import Upstreams
from trimline.trial.wording import why_no_pair

_Plan = list[list[Sample]]
_QuestionsFor = Callable[[Transcript], Questions]


def run(options: argparse.Namespace) -> int:
    config = load_config(options.config, secrets=False)
    teams = [options.team] if options.team else []
    policies_in(config, [], teams)  # an unknown team is an error, whichever policy is tried
    policies = policies_in(config, options.preset, [] if options.preset else teams)
    models, engine = policies[0].models, Engine(load_tokenizers())
    questions_for = functools.partial(_questions_for, config, models, url_in(options.upstream), options)
    with logs_of(options) as logs:
        planner = _planned(logs, Planner(engine, policies), questions_for, config, options)
        plan = planner.plan()
        _check_prices([*{sample.model for samples in plan for sample in samples}, options.judge], models)
        estimates = [cost_of_conversation(samples, models, options.judge) for samples in plan]
        findings = [
            Findings(
                each, options.margin / 100, planner.changed[each.name], planner.requests, is_judged=bool(options.judge)
            )
            for each in policies
        ]
        complain(_estimate(plan, estimates, findings[0], options.max_usd))

        samples, journal = Samples(engine, logs.in_order), Journal(_identity(logs.in_order[0], options))
        try:
            done, budget, calls = asyncio.run(_tried(plan, findings, samples, questions_for, journal, options))
        except (sqlite3.Error, OSError, NewerFormat) as error:
            cause = str(error) or "a later release wrote it"
            raise Failure(f"{journal_path()}: cannot keep the answers: {cause}. XDG_STATE_HOME moves it.") from None
        outcome = Outcome(findings, done, budget, calls, planner.skipped, plan, estimates, samples)
        if options.html:
            write_page(options.html, page.render(outcome))
        (print_json if options.json else print_text)(outcome)
    return _exit_status(outcome, only_estimates=not options.max_usd)


def _questions_for(
    config: Config, models: Models, url: str | None, options: argparse.Namespace, transcript: Transcript
) -> Questions:
    upstream = upstream_for(config, options.team or transcript.team, url, transcript.dialect)
    return Questions(upstream, transcript, models, options.max_reply)


def _planned(
    logs: Logs, planner: Planner, questions_for: _QuestionsFor, config: Config, options: argparse.Namespace
) -> Planner:
    team = options.team
    for place, transcript in enumerate(tqdm(logs.in_order, desc="planning", leave=False, disable=None)):
        if team and transcript.team not in (None, team):
            planner.skipped["other_team"] += 1
            continue
        questions_for(transcript)  # so that a missing upstream or key shows before any money is spent
        only = config.policy_name(config.teams[team], transcript.model) if team and not options.preset else None
        if bad := planner.add(place, transcript, only):
            logs.skip(bad)
    if not (planner.requests or planner.skipped):
        raise Failure("No conversation could be read.")
    if logs.skipped:
        planner.skipped["unreadable"] = logs.skipped
    return planner


def _check_prices(names: Sequence[str | None], models: Models) -> None:
    for name in sorted(filter(None, names)):
        if not model_named(name, models).rates:
            shown = one_line(name, 100)
            raise Failure(
                f'The model "{shown}" has no known price, so --max-usd could not be kept. Nothing was sent.\n'
                "State its dollars for a million tokens in the file that --config names, as below. For a model that "
                "costs you nothing, any small price above 0 will do.\n\n"
                f'models:\n  "{shown}": {{input: 0.10, output: 0.40}}'
            )


def _estimate(plan: _Plan, estimates: list[float], findings: Findings, most: float) -> str:
    if not plan:
        return "Estimate: there is nothing to ask, so nothing is spent."
    requests = counted(sum(map(len, plan)), "request")
    words = (
        f"Estimate: about {dollars(sum(estimates))} for {requests} from {counted(len(plan), 'conversation')}. "
        f"It stops sooner with a verdict, or when a call might take it over {dollars(most)}."
    )
    fewest = conversations_needed(findings.values, findings.margin) or 0
    if fewest > len(plan):
        return f"{words} These can show harm, but no_harm takes at least {fewest:,} conversations at this --margin."
    return f"{words} no_harm takes at least {fewest:,} conversations, or about {dollars(sum(estimates[:fewest]))}."


async def _tried(
    plan: _Plan,
    findings: list[Findings],
    samples: Samples,
    questions_for: _QuestionsFor,
    journal: Journal,
    options: argparse.Namespace,
) -> tuple[Run, Budget, int]:
    async with contextlib.aclosing(journal):
        await journal.open(is_fresh=options.fresh)
        budget = Budget(options.max_usd, journal)
        async with contextlib.aclosing(Upstreams(budget, journal)) as upstreams:
            trial = Run(findings, samples, upstreams, questions_for, options.judge)
            _stop_gently_on_a_signal(trial)
            with tqdm(desc="asking", total=sum(map(len, plan)), unit=" requests", leave=False, disable=None) as bar:

                def on_progress() -> None:
                    bar.set_postfix_str(f"spent {dollars(budget.spent)}", refresh=False)
                    bar.update()

                await trial.through(plan, options.parallel, on_progress)
            return trial, budget, upstreams.calls


def _identity(first: Transcript, options: argparse.Namespace) -> str:
    """Return the name under which runs share a budget, whatever their policies and even while their files grow.

    A pipe has no path, and is known by its first record.
    """
    files = {os.path.realpath(name) if name != "-" else ascii(first.messages) for name in options.files}
    return hashlib.sha256(ascii((sorted(files), options.team, options.model)).encode()).hexdigest()


def _stop_gently_on_a_signal(trial: Run) -> None:
    loop = asyncio.get_running_loop()

    def stop(number: int) -> None:
        complain("Waiting for the calls under way, which are paid for. Interrupt again to stop at once.")
        loop.remove_signal_handler(number)
        trial.stop(INTERRUPTED)

    with contextlib.suppress(NotImplementedError, RuntimeError):  # on Windows, and off the main thread
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop, number)


def _exit_status(outcome: Outcome, *, only_estimates: bool) -> int:
    if outcome.verdict == HARM:
        return 1
    if outcome.run.stopped_by == INTERRUPTED:
        return 130
    has_pairs = any(each.pairs for each in outcome.findings)
    if outcome.verdict == NO_HARM or (only_estimates and outcome.plan):
        return 0
    if not has_pairs:
        complain(f"No pair could be made. {why_no_pair(outcome)}")
        return 2
    if outcome.run.lasting_error:
        complain(f"The upstream ended the run before a verdict: {outcome.run.lasting_error}")
        return 2
    return 0
