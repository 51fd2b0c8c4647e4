"""`trimline serve`: checks the configuration, opens the port, prints any warnings and starts the workers."""

import argparse
import dataclasses
import ipaddress

from trimline.advice import config_warnings, policy_file_warnings
from trimline.cli.terminal import complain, failing_with
from trimline.config.describe import public_url
from trimline.config.files import read_files
from trimline.server import run as server
from trimline.server.reload import Source
from trimline.text.vocabularies import ESTIMATE_NOTICE, available_vocabularies


def run(options: argparse.Namespace) -> int:
    source = Source(options.config, options.preset, options.upstream)
    files = read_files(source.path)
    config = source.parse(files)
    vocabularies = available_vocabularies()
    with failing_with(f"cannot listen on {options.host}:{options.port}"):
        listener = server.listen(options.host, options.port)
    address, port = listener.getsockname()[:2]
    source = dataclasses.replace(source, is_loopback=ipaddress.ip_address(address).is_loopback)
    host = f"[{options.host}]" if ":" in options.host else options.host
    complain(
        f"Trimline is at http://{host}:{port}/v1 "
        f"(policy {config.policy_of(None).name}, upstream {public_url(config.upstream)})"
    )
    for warning in [*policy_file_warnings(config), *config_warnings(config)]:
        complain(f"warning: {warning}")
    if not vocabularies:
        complain(f"warning: {ESTIMATE_NOTICE}")
    server.run(listener, source, files, vocabularies, options.workers, config.limits.shutdown_grace)
    return 0
