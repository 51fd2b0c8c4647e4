"""Where a record's questions go, and with which key. A key from the file goes only to the URL that it stands beside."""

import os
from dataclasses import replace

from trimline.policy.load import ConfigError
from trimline.policy.schema import Config, Upstream
from trimline.wire.addresses import provider_at
from trimline.wire.dialects import Dialect


def upstream_for(config: Config, team: str | None, url: str | None, dialect: Dialect) -> Upstream:
    """`url` is the one on the command line, if any. Raises ConfigError."""
    upstream = config.upstream_of(config.teams.get(team or ""))
    if url:
        same = (each for each in (upstream, config.upstream) if each.url.rstrip("/") == url.rstrip("/"))
        upstream = next(same, upstream.without_secrets(url))
    if upstream.url == "echo":
        raise ConfigError("A trial needs a real model. Give --upstream URL, or a --config whose upstream is not echo.")
    for value in (upstream.url, upstream.api_key or "", *upstream.headers.values()):
        if "${" in value:  # the file was read without its secrets, so that only those of this upstream need be set
            name = value.partition("${")[2].partition("}")[0]
            raise ConfigError(f"The file's upstream needs the environment variable {name}, which is not set.")
    if upstream.lends_credential:
        return upstream
    return replace(upstream, api_key=_key_from_environment(upstream.url, dialect))


def _key_from_environment(url: str, dialect: Dialect) -> str | None:
    """That of the API's provider, except that neither provider is ever sent the other's."""
    variable = f"{provider_at(url) or dialect.provider}_API_KEY".upper()
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{variable} holds a character that no key has.")
    return key or None
