"""`trimline explain`."""

import argparse
import shutil
from itertools import islice
from typing import Any

from trimline.cli.inputs import open_input, team_named
from trimline.cli.look_up import look_up
from trimline.cli.terminal import Failure, aligned, one_line, say, say_json, width
from trimline.cli.why import cut_facts, window_facts
from trimline.engine import Destination, Engine
from trimline.engine.report import Change, Report, shown
from trimline.policy.load import load_config, policy_named
from trimline.policy.schema import Policy
from trimline.replay.reading import BadLine, Transcript, read_conversations
from trimline.replay.requests import whole_body
from trimline.steps.marks.seen import Seen
from trimline.text import exact_json
from trimline.text.vocabularies import load_tokenizers
from trimline.wire.body import BadRequest, items_of

_LONGEST_SHOWN = 12_000
_MOST_LEFT_OUT, _MOST_IN_JSON = 20, 200  # facts


def run(options: argparse.Namespace) -> int:
    if options.id:
        return look_up(options.request, options.id, as_json=options.json)
    if options.preset and options.team:
        raise Failure("Give --preset or --team, not both.")
    config = load_config(options.config, secrets=False)
    team = team_named(options.team, config) if options.team else None
    request, engine = _request(options.request), Engine(load_tokenizers())
    policy = policy_named(options.preset or config.policy_name(team, request.model), config)
    try:
        report = engine.rewrite(
            whole_body(request), policy, dialect=request.dialect, destination=Destination(Seen())
        ).report
    except BadRequest as error:
        raise Failure(f"{options.request}: {error}") from None
    if options.json:
        say_json(exact_json.dumps({"api": request.dialect.name} | _as_json(report)))
    else:
        _print(report, policy)
    return 0


def _request(name: str) -> Transcript:
    with open_input(name) as file:
        found = []
        for item in islice(read_conversations(file, name), 2):
            if isinstance(item, BadLine):
                raise Failure(str(item))
            found.append(item)
    if len(found) != 1:
        raise Failure(
            f"{name}: "
            + ("holds several requests; name one with --id, or use trimline replay" if found else "is empty")
        )
    return found[0]


def _as_json(report: Report) -> dict[str, Any]:
    facts = report.facts()
    return {
        "policy": report.policy,
        "outcome": report.outcome,
        "reasons": report.reasons,
        "tokenizer": report.tokenizer,
        "tokens_before": report.tokens_before,
        "tokens_after": report.tokens_after,
        "cut": cut_facts(report),
        "window": window_facts(report),
        "messages": [
            {
                "index": change.source,
                "role": change.message.role,
                "fate": change.fate,
                "rules": change.rules,
                "tokens_before": change.before.tokens if change.before else 0,
                "tokens_after": change.after.tokens if change.after else 0,
            }
            for change in report.changes()
        ],
        "carried": list(map(str, facts.carried)),
        "left_out": list(map(str, facts.left_out[:_MOST_IN_JSON])),
        "left_out_count": len(facts.left_out),
        "forwarded": [item for raw in report.as_written for item in items_of(raw)],
    }


def _cells(change: Change) -> list[str]:
    tokens = [f"{message.tokens:,}" if message else "-" for message in (change.before, change.after)]
    number = "+" if change.source is None else str(change.source)
    return [number, change.message.role, change.fate, *tokens, ", ".join(change.rules)]


def _print(report: Report, policy: Policy) -> None:
    columns = shutil.get_terminal_size((120, 0)).columns
    changes = report.changes()
    lines = aligned([["#", "role", "fate", "before", "after", "rule"], *map(_cells, changes)], left=(1, 2, 5))
    for line, text in zip(lines, ["text", *(shown(change.message) for change in changes)], strict=True):
        say(f"{line}  {one_line(text, max(columns - width(line) - 3, 20))}")
    for change in changes:
        if change.after and change.rules:
            title = "The added message" if change.source is None else f"Message {change.source}"
            text = shown(change.after)
            excess = len(text) - _LONGEST_SHOWN
            more = f"\n({excess:,} more characters; see --json)" if excess > 0 else ""
            say(f"\n{title}, as forwarded:")
            say("\n".join(f"  | {line}" for line in (text[:_LONGEST_SHOWN] + more).splitlines()))
    if report.summary:
        carried, left_out = report.facts()
        say(f"\nFacts carried: {len(carried)}, in the summary above. Left out: {len(left_out)}.")
        for fact in left_out[:_MOST_LEFT_OUT]:
            say(f"  - {one_line(str(fact), columns - 5)}")
        if len(left_out) > _MOST_LEFT_OUT:
            say(f"  and {len(left_out) - _MOST_LEFT_OUT} lesser ones")
        if policy.summary.model:
            say(f"No model was called: the proxy would add a recap by {policy.summary.model}.")
    if (cut := cut_facts(report)) and (window := window_facts(report)):
        say("\n" + "\n".join([*cut["why"], window["why"]]))
    if policy.mode != "enforce":
        say(f"\nThe policy's mode is {policy.mode}, so the proxy would change no text. This is what enforce does.")
    reasons = f" ({', '.join(report.reasons)})" if report.reasons else ""
    say(
        f"\nPolicy {report.policy}: {report.outcome}{reasons}. {report.tokens_before:,} tokens before, "
        f"{report.tokens_after:,} after, counted by {report.tokenizer}."
    )
