"""`trimline serve`."""

import argparse
import dataclasses
import ipaddress

from trimline.advice import config_warnings, refusal_warnings
from trimline.cli.terminal import Failure, complain
from trimline.policy.describe import public_url
from trimline.policy.files import read_files
from trimline.server import run as server
from trimline.server.reload import Source
from trimline.text.vocabularies import ESTIMATE_NOTICE, available_vocabularies


def run(options: argparse.Namespace) -> int:
    source = Source(options.config, options.preset, options.upstream)
    files = read_files(source.path)
    config = source.parse(files)
    vocabularies = available_vocabularies()
    try:
        listener = server.listen(options.host, options.port)
    except OSError as error:
        raise Failure(f"cannot listen on {options.host}:{options.port}: {error.strerror}") from None
    address, port = listener.getsockname()[:2]
    source = dataclasses.replace(source, is_loopback=ipaddress.ip_address(address).is_loopback)
    host = f"[{options.host}]" if ":" in options.host else options.host
    complain(
        f"Trimline is at http://{host}:{port}/v1 "
        f"(policy {config.policy_of(None).name}, upstream {public_url(config.upstream)})"
    )
    for warning in [*refusal_warnings(config), *config_warnings(config)]:
        complain(f"warning: {warning}")
    if not vocabularies:
        complain(f"warning: {ESTIMATE_NOTICE}")
    server.run(listener, source, files, vocabularies, options.workers, config.limits.shutdown_grace)
    return 0
