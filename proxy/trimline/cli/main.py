"""The arguments of every subcommand, and how each one ends.

The exit status is 0 when the work is done, 1 when a check, gate or trial failed, and 2 when the input is unusable.
It is 70 after an unexpected exception, so that a crash is never taken for a verdict.
"""

import argparse
import importlib
import io
import math
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib import metadata

from trimline.cli.terminal import Failure, complain
from trimline.policy.load import ConfigError

_CRASHED = 70  # EX_SOFTWARE in sysexits.h
_INTERRUPTED = 130  # as a shell reports a death by SIGINT


def _number(kind: type[float] | type[int], least: float, most: float = math.inf) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if least <= (value := kind(text)) <= most:
                return value
        except ValueError:
            pass
        bounds = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        noun = "whole number" if kind is int else "number"
        raise argparse.ArgumentTypeError(f'expected a {noun} {bounds}, not "{text}"')

    return parse


def _share(text: str) -> float:
    """Such as 0.05 or 5%."""
    if text.endswith("%"):
        return _number(float, 0, 100)(text.removesuffix("%")) / 100
    return _number(float, 0, 1)(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="trimline", description="A proxy that shrinks chat context by policy.")
    parser.add_argument("--version", action="version", version=f"trimline {metadata.version('trimline')}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, *, config: bool = True) -> Callable[..., argparse.Action]:
        add = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False).add_argument
        if config:
            add("--config", metavar="FILE", help="the YAML file of policies and teams")
        return add

    add = command("serve", "Run the proxy.")
    add("--preset", metavar="NAME", help="the default policy: default, lossless, chat, agent, rag, tight or the file's")
    add("--upstream", metavar="URL", help="a base URL as an OpenAI client takes it (default: the file's, else echo)")
    add("--host", default="127.0.0.1", help="default: %(default)s")
    add("--port", type=_number(int, 0, 65535), default=8080, metavar="N", help="default: %(default)s")
    add("--workers", type=_number(int, 1), default=1, metavar="N", help="processes (default: %(default)s)")

    add = command("run", "Run a command with its OpenAI and Anthropic calls going through the proxy.")
    add("--preset", metavar="NAME", help="a preset, or a policy from the file")
    add(
        "--upstream",
        metavar="URL",
        help="where both APIs go (default: where the environment points, else the provider)",
    )
    add("--log", metavar="FILE", default=os.devnull, help="add the proxy's log to this file")
    add("--record", metavar="FILE", help="add its requests to this file, for replay and trial")
    add(
        "--skip-server-managed-settings",
        action="store_true",
        help="route Claude Code even though it then skips your organization's server-managed settings",
    )
    add("program", nargs=argparse.REMAINDER, metavar="-- COMMAND")

    add = command("check", "List a file's errors and warnings, and each team's resolved policy.", config=False)
    add("config", nargs="?", metavar="CONFIG")
    add("--model", action="append", default=[], metavar="NAME", help="show what is known of this model; repeatable")
    add("--schema", action="store_true", help="print the JSON Schema of the file instead")

    add = command("explain", "Show what a policy does to one request, message by message.")
    add("request", nargs="?", default="-", metavar="REQUEST.json", help="default: standard input")
    add("--preset", metavar="NAME", help="a preset, or a policy from the file")
    add("--team", metavar="NAME", help="use this team's policy")
    add("--id", help="show what the model saw in the request with this X-Trimline-Request-Id, in a file or folder")
    add("--json", action="store_true", help="print JSON, with the forwarded request")

    add = command("replay", "Compare policies on recorded conversations, with no network.")
    add("files", nargs="*", metavar="FILE", help="a log or an agent's history, or a folder of them; - for stdin")
    add("--examples", action="store_true", help="replay the built-in example conversations")
    add("--preset", "--policy", action="append", default=[], metavar="NAME", help="a preset or policy; repeatable")
    add("--team", action="append", default=[], metavar="NAME", help="a team's policy; repeatable")
    add("--window", type=_number(int, 1), default=20, metavar="N", help="the sliding window's messages (default: 20)")
    add("--model", help="count and price as this model, whatever the requests name")
    add("--cache-read", type=_number(float, 0, 10), metavar="X", help="a cached token's share of the input price")
    add("--cache-write", type=_number(float, 0, 10), metavar="X", help="a newly cached token's (default: the model's)")
    add("--cache-minimum", type=_number(int, 0), metavar="N", help="the shortest cached prefix (default: the model's)")
    add("--cache-lifetime", type=_number(int, 0), metavar="SECONDS", help="from a prefix's last use")
    add("--as", dest="read_as", choices=("requests", "conversations"), help="what each record is (default: by its end)")
    add(
        "--tolerance",
        type=_share,
        default=0.05,
        metavar="X",
        help="the share of values that advice may lose (default: 5%%)",
    )
    add("--max-bill", type=_number(float, 0), metavar="X", help="exit 1 if a policy's warm bill is over this share")
    add(
        "--min-kept", type=_number(float, 0, 1), metavar="X", help="exit 1 if a policy keeps under this share of values"
    )
    add("--html", metavar="FILE", help="write a self-contained page with charts")
    add("--json", action="store_true", help="print JSON")

    add = command("trial", "Ask the model whether it does the same under a policy. This spends money.")
    add("files", nargs="+", metavar="FILE", help="whatever replay reads")
    add("--preset", "--policy", action="append", default=[], metavar="NAME", help="a preset or policy; repeatable")
    add("--team", metavar="NAME", help="only this team's records, with its upstream, and by default its policy")
    add("--upstream", metavar="URL", help="a base URL as an OpenAI client takes it (default: the file's)")
    add(
        "--max-usd",
        type=_number(float, 0, 10**6),
        required=True,
        metavar="N",
        help="over all its runs; 0 only estimates",
    )
    add("--margin", type=_number(float, 1, 50), default=5, metavar="POINTS", help="of agreement that may be lost (5)")
    add("--judge", metavar="MODEL", help="have this model compare texts")
    add("--model", help="ask this model, whatever the requests name")
    add("--max-reply", type=_number(int, 16, 10**6), default=4096, metavar="N", help="tokens of one answer (4096)")
    add("--parallel", type=_number(int, 1, 64), default=4, metavar="N", help="conversations at a time (4)")
    add("--fresh", action="store_true", help="ask anew, and use no answer from an earlier run")
    add("--as", dest="read_as", choices=("requests", "conversations"), help="what each record is (default: by its end)")
    add("--html", metavar="FILE", help="write a page with the answers that differ, side by side")
    add("--json", action="store_true", help="print JSON")

    add = command("vocabulary", "Download tiktoken's vocabularies, for use as TIKTOKEN_CACHE_DIR.", config=False)
    add("folder", metavar="FOLDER")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status.

    Without `arguments` this is the program itself, and an interrupted command dies of SIGINT instead of returning.
    A shell stops a loop or a script only then: it takes any exit status to mean that Ctrl-C was handled.
    """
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
        return 141
    except SystemExit:
        raise
    except BaseException:  # a cancelled task and a panic in a Rust extension are not an Exception
        complain(traceback.format_exc().rstrip())
        return _CRASHED
    return status
