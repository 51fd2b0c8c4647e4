"""`trimline serve`."""

import argparse

from trimline.advice import config_warnings
from trimline.cli.terminal import Failure, complain
from trimline.policy.describe import public_url
from trimline.server import run as server
from trimline.server.reload import Source
from trimline.text.vocabularies import ESTIMATE_NOTICE, available_vocabularies


def run(options: argparse.Namespace) -> int:
    source = Source(options.config, options.preset, options.upstream)
    data = source.read()
    config = source.parse(data)
    vocabularies = available_vocabularies()
    try:
        listener = server.listen(options.host, options.port)
    except OSError as error:
        raise Failure(f"cannot listen on {options.host}:{options.port}: {error.strerror}") from None
    host = f"[{options.host}]" if ":" in options.host else options.host
    complain(
        f"Trimline is at http://{host}:{listener.getsockname()[1]}/v1 "
        f"(policy {config.default_policy}, upstream {public_url(config.upstream)})"
    )
    for warning in config_warnings(config):
        complain(f"warning: {warning}")
    if not vocabularies:
        complain(f"warning: {ESTIMATE_NOTICE}")
    server.run(listener, source, data, vocabularies, options.workers, config.limits.shutdown_grace)
    return 0
