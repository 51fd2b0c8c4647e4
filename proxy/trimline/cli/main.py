"""Defines the arguments of every subcommand, runs one, and turns its errors into an exit status.

The exit status is 0 when the work is done, 1 when a check or a trial failed, and 2 when the input is unusable.
It is 70 after an unexpected exception, so that a crash is never taken for a verdict.
"""

import argparse
import contextlib
import gc
import importlib
import io
import math
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

from trimline.cli.terminal import Failure, complain
from trimline.config.load import ConfigError

_ALLOCATIONS_PER_COLLECTION = 50_000  # With the default of 700, a replay spends much of its time collecting.
_CRASHED = 70  # EX_SOFTWARE in sysexits.h
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports a death by SIGINT or SIGPIPE


def _number(kind: type[float] | type[int], low: float, high: float = math.inf) -> Callable[[str], float]:
    """Return an argument type that accepts a number in this range."""

    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if low <= kind(text) <= high:
                return kind(text)
        bounds = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
        noun = "whole number" if kind is int else "number"
        raise argparse.ArgumentTypeError(f'expected a {noun} {bounds}, not "{text}"')

    return parse


def _share(text: str) -> float:
    """Parse a share such as 0.05 or 5%."""
    if text.endswith("%"):
        return _number(float, 0, 100)(text.removesuffix("%")) / 100
    return _number(float, 0, 1)(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="trimline", description="A proxy that shrinks chat context by policy.")
    parser.add_argument("--version", action="version", version=f"trimline {metadata.version('trimline')}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, *, config: bool = True) -> Callable[..., object]:
        """Add a subcommand, and return a function that adds one argument to it."""
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

        def add(flags: str, metavar: str | None, text: str, **settings: Any) -> None:
            """Add an argument under its space-separated flags. One that has no metavar is a switch."""
            if isinstance(settings.get("default"), int | float):
                text += " The default is %(default)s."
            settings |= {"metavar": metavar} if metavar else {"action": "store_true"}
            subparser.add_argument(*flags.split(), help=text, **settings)

        if config:
            add("--config", "FILE", "Read policies and teams from this YAML file.")
        return add

    repeatable = {"action": "append", "default": []}
    presets = "default, lossless, chat, agent, rag or tight"

    add = command("serve", "Run the proxy.")
    add("--preset", "NAME", f"Make this the default policy. Name one from the file, or a preset: {presets}.")
    add("--upstream", "URL", "Forward to this base URL. The default is the file's upstream, or else the echo mock.")
    add("--host", "HOST", "Listen on this address. The default is %(default)s.", default="127.0.0.1")
    add("--port", "N", "Listen on this port.", type=_number(int, 0, 65535), default=8080)
    add("--workers", "N", "Run this many processes.", type=_number(int, 1), default=1)

    add = command("run", "Run a command with its OpenAI and Anthropic calls going through the proxy.")
    add("--preset", "NAME", f"Apply this policy. Name one from the file, or a preset: {presets}.")
    add("--upstream", "URL", "Forward all calls to this base URL. By default, they go where they would have gone.")
    add("--log", "FILE", "Add the proxy's log to this file.", default=os.devnull)
    add("--record", "FILE", "Add the requests to this file, for replay and trial.")
    add("--skip-server-managed-settings", None, "Route Claude Code even if it then skips your organization's settings.")
    add("program", "-- COMMAND", "Run this command.", nargs=argparse.REMAINDER)

    add = command("check", "List a file's errors and warnings, and each team's resolved policy.", config=False)
    add("config", "CONFIG", "Check this YAML file.", nargs="?")
    add("--model", "NAME", "Show this model's window, prices and cache. You can repeat the flag.", **repeatable)
    add("--schema", None, "Print the JSON Schema of the configuration instead.")

    add = command("explain", "Show what a policy does to one request, message by message.")
    add("request", "REQUEST.json", "Read this file. The default is standard input.", nargs="?")
    add("--preset", "NAME", f"Apply this policy. Name one from the file, or a preset: {presets}.")
    add("--team", "NAME", "Apply this team's policy.")
    add("--id", "ID", "Show what the model saw. Find this request id in a file, a folder or the store of --config.")
    add("--json", None, "Print JSON, which includes the forwarded history.")

    replay = add = command("replay", "Compare policies on logged conversations. This calls no model.")
    add(
        "files",
        "FILE",
        "Read these logs or folders, or - for standard input. The default is the store of --config.",
        nargs="*",
    )
    add("--examples", None, "Replay the built-in example conversations.")
    add("--team", "NAME", "Try this team's policy. You can repeat the flag.", **repeatable)
    add("--window", "N", "Compare with a sliding window of this many messages.", type=_number(int, 1), default=20)
    add("--model", "MODEL", "Count and price all requests as this model.")
    add("--cache-read", "X", "Price a cache read at X times the input price.", type=_number(float, 0, 10))
    add("--cache-write", "X", "Price a cache write at X times the input price.", type=_number(float, 0, 10))
    add("--cache-minimum", "N", "Assume that only prefixes of at least N tokens are cached.", type=_number(int, 0))
    add("--cache-lifetime", "SECONDS", "Assume that a prefix expires this long after a use.", type=_number(int, 0))
    add("--tolerance", "X", "Let a recommended policy lose this share of values.", type=_share, default=0.05)
    add("--max-bill", "X", "Exit with 1 if a policy's warm bill is above this share.", type=_number(float, 0))
    add("--min-kept", "X", "Exit with 1 if a policy keeps less than this share of values.", type=_number(float, 0, 1))

    trial = add = command("trial", "Test whether the model gives the same answers under a policy. This spends money.")
    add("files", "FILE", "Read these logs, as replay does. The default is the store of --config.", nargs="*")
    dollars = _number(float, 0, 10**6)
    add("--max-usd", "N", "Spend at most N dollars over all runs. With 0, only estimate.", type=dollars, required=True)
    add("--team", "NAME", "Use only this team's records, with its upstream and, by default, its policy.")
    add("--upstream", "URL", "Call this base URL. The default is the file's upstream.")
    add("--margin", "POINTS", "Accept this loss of agreement, in points.", type=_number(float, 1, 50), default=5)
    add("--judge", "MODEL", "Let this model decide whether two texts agree.")
    add("--model", "MODEL", "Ask this model instead of the logged one.")
    add("--max-reply", "N", "Limit each answer to N tokens.", type=_number(int, 16, 10**6), default=4096)
    add("--parallel", "N", "Test this many conversations at a time.", type=_number(int, 1, 64), default=4)
    add("--fresh", None, "Ignore the answers of earlier runs, and start a new budget.")

    for add in (replay, trial):
        add("--preset --policy", "NAME", "Try this preset or policy. You can repeat the flag.", **repeatable)
        add(
            "--as",
            "{requests,conversations}",
            "Read all records as this kind. By default, each record's last message decides.",
            dest="read_as",
            choices=("requests", "conversations"),
        )
        add("--html", "FILE", "Also write the report as one web page.")
        add("--json", None, "Print the report as JSON.")

    add = command("vocabulary", "Download tiktoken's vocabularies, for exact token counts offline.", config=False)
    add("folder", "FOLDER", "Save them in this folder, which TIKTOKEN_CACHE_DIR can then name.")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status.

    Without `arguments` this is the program itself, and an interrupted command dies of SIGINT instead of returning.
    A shell stops a loop or a script only then: it takes any exit status to mean that Ctrl-C was handled.
    """
    if arguments is None:
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    status = _run_subcommand(arguments)
    if status == _INTERRUPTED and arguments is None:
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt  # Python shuts down in order, and then sends itself the signal
    return status


def _run_subcommand(arguments: Sequence[str] | None) -> int:
    options = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8" if getattr(options, "json", False) else None, errors="backslashreplace")
    try:
        status: int = importlib.import_module(f"trimline.cli.{options.command}").run(options)
        sys.stdout.flush()
    except (ConfigError, Failure) as error:
        complain(str(error))
        return 1 if options.command == "check" and isinstance(error, ConfigError) else 2
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except SystemExit:
        raise
    except BaseException:  # A cancelled task and a panic in a Rust extension are not an Exception.
        complain(traceback.format_exc().rstrip())
        return _CRASHED
    return status
