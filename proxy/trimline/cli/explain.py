"""`trimline explain`: shows what a policy does to one request, and why the cut is where it is.

With `--id` it instead shows what the model saw in a recorded request. Nothing is rewritten again in that case.
"""

import argparse
import contextlib
import gzip
import json
import os
import shutil
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

from trimline.cli.inputs import files_in, open_input, team_named
from trimline.cli.stored import StoredRecordings, as_record
from trimline.cli.terminal import Failure, aligned, complain, one_line, say, say_json, width
from trimline.config.kinds import AUTO, OFF
from trimline.config.load import load_config, policy_named
from trimline.config.schema import Policy
from trimline.conversation.decisions import WHOLE, RequestPoint, Weighing
from trimline.conversation.entry import growth
from trimline.engine import Destination, Engine
from trimline.engine.report import Report, shown
from trimline.formats import CHAT, FORMATS
from trimline.formats.body import POLICY_VERSION, REFUSED, BadRequest, Item, UnknownShape, items_of, joined, parse
from trimline.formats.parts import as_text
from trimline.pricing.models import cache_in_words, model_named
from trimline.prompt_cache.tracker import PrefixTracker
from trimline.replay.logs.reader import read_conversations
from trimline.replay.requests import whole_body
from trimline.replay.transcript import BadLine, Transcript
from trimline.text import exact_json
from trimline.text.display import counted
from trimline.text.vocabularies import load_tokenizers
from trimline.transforms.cut.positions import length_in_view
from trimline.transforms.cut.rules import clear_by_price, move_by_price
from trimline.transforms.view import View

_MAX_MESSAGE_CHARS = 12_000
_MAX_PRINTED_FACTS, _MAX_JSON_FACTS = 20, 200  # of those that the summary left out
_WHICH_ID = "Use the value of the response's X-Trimline-Request-Id header."
_RECORD_FIELDS = ("id", "time", "team", "user", "model", "policy", POLICY_VERSION, "outcome", "reasons", REFUSED)


def run(options: argparse.Namespace) -> int:
    if options.id:
        is_stored = options.config and not options.request
        found = (
            _find_stored(options.config, options.id) if is_stored else _find_record(options.request or "-", options.id)
        )
        _show_recorded(*found, as_json=options.json)
        return 0
    options.request = options.request or "-"
    if options.preset and options.team:
        raise Failure("Pass either --preset or --team, not both.")
    config = load_config(options.config, secrets=False)
    team = team_named(options.team, config) if options.team else None
    request = _read_request(options.request)
    policy = policy_named(options.preset or config.policy_name(team, request.model), config)
    engine, destination = Engine(load_tokenizers()), Destination(PrefixTracker())
    try:
        _, report = engine.rewrite(whole_body(request), policy, api_format=request.api_format, destination=destination)
    except BadRequest as error:
        raise Failure(f"{options.request}: {error}") from None
    if options.json:
        say_json(exact_json.dumps({"api": request.api_format.name} | _as_json(report)))
    else:
        _print_messages(report)
        _print_reasons(report, policy)
    return 0


def _read_request(name: str) -> Transcript:
    found = []
    with open_input(name) as file:
        for item in islice(read_conversations(file, name), 2):
            if isinstance(item, BadLine):
                raise Failure(str(item))
            found.append(item)
    if not found:
        raise Failure(f"{name}: the file is empty")
    if len(found) > 1:
        raise Failure(f"{name}: the file holds several requests. Choose one with --id, or use trimline replay.")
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
        "left_out": list(map(str, facts.left_out[:_MAX_JSON_FACTS])),
        "left_out_count": len(facts.left_out),
        "forwarded": [item for raw in report.as_written for item in items_of(raw)],
    }


def _columns() -> int:
    return shutil.get_terminal_size((120, 0)).columns


def _print_quoted(title: str, text: str) -> None:
    say(f"\n{title}:")
    for line in text.splitlines():
        say(f"  | {line}")


def _print_messages(report: Report) -> None:
    """Print a table of all the messages, and then the text of those that were changed or added."""
    changes = report.changes()
    rows, texts = [["#", "role", "fate", "before", "after", "rule"]], ["text"]
    for change in changes:
        number = "+" if change.source is None else str(change.source)
        tokens = [f"{message.tokens:,}" if message else "-" for message in (change.before, change.after)]
        rows.append([number, change.message.role, change.fate, *tokens, ", ".join(change.rules)])
        texts.append(shown(change.message))
    for line, text in zip(aligned(rows, left=(1, 2, 5)), texts, strict=True):
        say(f"{line}  {one_line(text, max(_columns() - width(line) - 3, 20))}")

    for change in changes:
        if change.after and change.rules:
            title = "The added message" if change.source is None else f"Message {change.source}"
            text = shown(change.after)
            _print_quoted(f"{title}, as forwarded", text[:_MAX_MESSAGE_CHARS])
            if rest := text[_MAX_MESSAGE_CHARS:]:
                say(f"  (Pass --json to see the other {counted(len(rest), 'character')}.)")
    if report.moved:
        _print_quoted("These lines of the system prompt are sent after the last message", report.moved.text)


def _print_reasons(report: Report, policy: Policy) -> None:
    if report.summary:
        carried, left_out = report.facts()
        say(f"\nThe summary above carries {counted(len(carried), 'fact')}, and leaves out {len(left_out):,}.")
        for fact in left_out[:_MAX_PRINTED_FACTS]:
            say(f"  - {one_line(str(fact), _columns() - 5)}")
        if others := left_out[_MAX_PRINTED_FACTS:]:
            say(f"  and {counted(len(others), 'less important fact')}")
        if policy.summary.model:
            say(f"No model was called here. The proxy would add a summary written by {policy.summary.model}.")
    cut, window = cut_facts(report), window_facts(report)
    if cut and window:
        say("\n".join(["", *cut["why"], window["why"]]))
    if policy.mode != "enforce":
        say(f"\nThe policy's mode is {policy.mode}, so the proxy would change no text. This shows mode: enforce.")
    reasons = f" ({', '.join(report.reasons)})" if report.reasons else ""
    say(
        f"\nUnder the policy {report.policy}, the outcome is {report.outcome}{reasons}. The prompt has "
        f"{report.tokens_before:,} tokens before and {report.tokens_after:,} after (tokenizer: {report.tokenizer})."
    )


def cut_facts(report: Report) -> dict[str, Any] | None:
    """Return where the cut is and why, as the JSON output has it. Costs are in uncached prompt tokens."""
    view = report.view
    if not view:
        return None
    cut, estimate = view.state
    policy, pricing = view.inputs.policy, view.inputs.cut_pricing
    moved_now = bool(cut.cause) and cut.point == len(view.history)
    why = ["The history is forwarded whole, so that the client can compact it."]
    if not cut.is_whole:
        why = [*_about_clearing(view), *([_why_it_moved(view)] if cut.cause else [])]
        if not moved_now:
            why.append(f"The cut does not move on this request, because {_why_it_stays(view)}.")
    if policy.keeps_the_bound and estimate.untrimmed:
        why.append(
            f"This conversation has cost an estimated {estimate.paid:,.0f} so far, which is "
            f"{estimate.paid / estimate.untrimmed:.2f} times the {estimate.untrimmed:,.0f} that sending everything "
            "would have cost. The unit of all these costs is one uncached prompt token."
        )
        model = model_named(report.model, policy.models)
        why.append(f"Trimline assumes that {report.model or 'an unnamed model'} has {cache_in_words(model, pricing)}.")
        if model.like:
            why.append(f"That model is not in the price table, so Trimline uses the figures of {model.like}.")

    weighed = _weighing_at_the_move(view) if moved_now else estimate.cutting
    costs = {
        "rent": weighed.carrying_cost,
        "extra": weighed.extra,
        "paid": estimate.paid,
        "unshrunk": estimate.untrimmed,
    }
    return {
        "at": cut.at,
        "cause": cut.cause or None,
        "moved_at": cut.point or None,
        "moved_now": moved_now,
        "held": None if moved_now else estimate.cutting.blocked_by or None,
        "cleared_before": cut.clearing.at,
        "cleared_at": cut.clearing.point or None,
        **{name: round(cost) if policy.keeps_the_bound else None for name, cost in costs.items()},
        "pricing": pricing._asdict(),
        "why": why,
    }


def window_facts(report: Report) -> dict[str, Any] | None:
    """Return which context window applied, as the JSON output has it."""
    if not report.view:
        return None
    inputs, window = report.view.inputs, report.window
    model = report.model or "an unnamed model"
    if window:
        whose = f"of {model}" if inputs.policy.window == AUTO else "that the policy sets"
        why = (
            f"The context window {whose} is {window.tokens:,} tokens. After a safety margin and "
            f"{window.reply:,} for the reply, {max(inputs.max_prompt_tokens or 0, 0):,} are left for the prompt."
        )
    elif inputs.policy.window == OFF:
        why = "No context window applied, because the policy's window is off."
    else:
        why = f"No context window applied, because none is known for {model}. Set it under models."
    return {
        "tokens": window and window.tokens,
        "reply": window and window.reply,
        "most_prompt_tokens": inputs.max_prompt_tokens,
        "why": why,
    }


def _weighing_at_the_move(view: View, *, of_clearing: bool = False) -> Weighing:
    """Work out again the costs that caused the last move. The move itself reset them."""
    conversation = view.conversation
    end = view.cut.clearing.point if of_clearing else view.cut.point
    before = conversation.states[end - 1]
    point = RequestPoint(conversation.history[:end], view.inputs, before, conversation.links)
    if of_clearing:
        return clear_by_price(before, point).estimate.clearing
    return move_by_price(before, point).estimate.cutting


def _about_clearing(view: View) -> Iterator[str]:
    limit, clearing = view.inputs.policy.clear_beyond, view.cut.clearing
    if clearing.at > view.cut.at:
        cause = _cause(clearing.cause, view, of_clearing=True)
        yield f"Results before message {clearing.at} were cleared on {_when(clearing.point, view)}, because {cause}."
    if not limit or view.point.has_changed(view.cut) or view.skipped:
        return
    if not view.history[-1].totals.clearable:
        cause = "no result is large enough, or those that are cannot be had again"
    elif limit == AUTO:
        cause = _why_it_does_not_pay(view.state.estimate.clearing, view)
    else:
        length = growth(view.history, max(clearing.at, view.cut.at), len(view.history), limit.unit)
        cause = f"{length:,} {limit.unit} are uncleared. Clearing waits for more than {limit}, and keeps {_kept(view)}"
    yield f"No more results are cleared on this request, because {cause}."


def _why_it_moved(view: View) -> str:
    cut = view.cut
    effect = "" if cut.removed else " That removed nothing, since the messages before it must stay."
    return f"The cut moved to message {cut.at} on {_when(cut.point, view)}, because {_cause(cut.cause, view)}.{effect}"


def _when(point: int, view: View) -> str:
    return "this request" if point == len(view.history) else f"the request that had {point:,} messages"


def _cause(cause: str, view: View, *, of_clearing: bool = False) -> str:
    """Return why a move was made, as the rest of a sentence after "because"."""
    policy = view.inputs.policy
    if cause == "window":
        return f"the prompt exceeded the {view.inputs.max_prompt_tokens:,} tokens that the context window leaves for it"
    if cause == "reference":
        return "a new message referred to a removed one, which therefore came back into view"
    if cause == "length":
        limit = policy.clear_beyond if of_clearing and policy.clear_beyond != AUTO else policy.beyond
        return f"more than {limit or _kept(view)} were in view"
    weighing = _weighing_at_the_move(view, of_clearing=of_clearing)
    return (
        f"moving had become worth its price. Resending the old text had cost {weighing.carrying_cost:,.0f}, "
        f"and the move was priced at {weighing.extra:,.0f}"
    )


def _why_it_stays(view: View) -> str:
    """Return why the cut does not move, as the rest of a sentence after "because"."""
    policy = view.inputs.policy
    if not (policy.has_fixed_limit or policy.cuts_by_price):
        return "the policy sets no limit. Only a full context window can move the cut"
    if view.skipped or "signed_thinking" in view.reasons:
        return f"the request cannot be cut (reason code {view.skipped or 'signed_thinking'})"
    if policy.cuts_by_price:
        return _why_it_does_not_pay(view.state.estimate.cutting, view)
    lengths = [f"{length_in_view(view.cut, view.history, unit):,} {unit}" for _, unit, _ in policy.cut_thresholds]
    thresholds = " and ".join(map(str, policy.cut_thresholds))
    return (
        f"{' and '.join(lengths)} are in view. It moves once that is over {thresholds}, "
        f"and there is more than keep_last must keep ({_kept(view)})"
    )


def _why_it_does_not_pay(weighing: Weighing, view: View) -> str:
    causes = {
        "length": f"the history is not yet long enough for {view.inputs.policy.beyond}",
        "rent": f"moving is not yet worth its price. Resending the old text has cost {weighing.carrying_cost:,.0f} so "
        f"far. A move is made once that reaches the {weighing.extra:,.0f} at which it is priced",
        "tenth": "a move could put the bill over 10% above sending everything",
        WHOLE: "the client will soon need its whole history to compact, and a move would not pay by then",
        "cut": "the cut itself moves by price, which saves more",
        "words": "the summary would not yet have room for all that the user typed. A larger move later will",
        "minimum": f"under {view.inputs.pricing.minimum:,} tokens would remain, which is too few for the prompt cache",
    }
    too_short = f"at least {_kept(view)} must stay, and a move must free a large enough share of the prompt"
    return causes.get(weighing.blocked_by, too_short)


def _kept(view: View) -> str:
    return " and ".join(map(str, view.inputs.policy.keep_lengths))


def _show_recorded(path: str, record: dict[str, Any], *, as_json: bool) -> None:
    api_format = FORMATS.get(as_text(record.get("api")), CHAT)
    received = record.get(api_format.history_field, [])
    forwarded = record.get("forwarded", received)
    about = {key: record[key] for key in _RECORD_FIELDS if record.get(key)}
    if as_json:
        about |= {"api": api_format.name, "received": received, "forwarded": forwarded}
        say_json(exact_json.dumps(about | ({"answer": record["answer"]} if "answer" in record else {})))
        return
    try:
        groups = api_format.group([Item(exact_json.encode(item)) for item in forwarded])
        messages = [api_format.read(joined(items), len) for items in groups]
    except (BadRequest, UnknownShape, TypeError):
        raise Failure(f"{path}: the history of {record['id']} is damaged") from None
    for key, value in about.items():
        say(f"{key}: {' '.join(as_text(value).split())}")
    what_happened = "The upstream rejected" if REFUSED in record else "The model saw"
    say(f"\nThe client sent {counted(len(received), 'message')}. {what_happened} the {len(forwarded):,} below.")
    if api_format.system_field and record.get(api_format.system_field):
        _print_quoted(api_format.system_field, as_text(record[api_format.system_field]))
    for message in messages:
        _print_quoted(message.role, shown(message))
    if answer := record.get("answer"):
        lines = [f"{each['tool']}({each['text']})" if each["tool"] else each["text"] for each in answer]
        _print_quoted("The model answered", "\n".join(lines))


def _find_stored(config_path: str, request_id: str) -> tuple[str, dict[str, Any]]:
    """Return the store's name, and a record with the fields that were forwarded."""
    with contextlib.closing(StoredRecordings(load_config(config_path, secrets=False))) as store:
        request = store.request(request_id)
    if not request:
        raise Failure(
            f'No request in {store.name} has the id "{request_id}". It may have expired.{store.about_files} {_WHICH_ID}'
        )
    record, sent = as_record(request), parse(request.body(request.forwarded), 0)
    if field := request.api_format.system_field:
        record[field] = sent.get(field)
    answer = [each._asdict() for each in request.answer]
    return store.name, record | {"forwarded": sent[request.api_format.history_field], "answer": answer}


def _find_record(name: str, request_id: str) -> tuple[str, dict[str, Any]]:
    """Return a record and its file's path. Search all of a folder, or else a file and its last rotated copy."""
    quoted_id = json.dumps(request_id).encode()
    for path in (*files_in(name), *filter(os.path.isfile, [f"{name}.1"])):
        for line in _read_lines(path):
            if quoted_id in line:
                with contextlib.suppress(ValueError):
                    record = exact_json.loads(line.decode("utf-8-sig"))
                    if isinstance(record, dict) and record.get("id") == request_id:
                        return path, record
    where = " in any file of this folder" if os.path.isdir(name) else ""
    raise Failure(f'{name}: no recorded request{where} has the id "{request_id}". {_WHICH_ID}')


def _read_lines(path: str) -> Iterator[bytes]:
    """Yield a file's lines. Damage is only reported, because another file may hold the request."""
    with open_input(path) as file:
        try:
            yield from gzip.GzipFile(fileobj=file) if path.lower().endswith(".gz") else file
        except (OSError, EOFError, zlib.error) as error:
            complain(f"{path}: the rest of the file cannot be read: {error}")
