"""A foreign web page cannot use the proxy or read its figures."""

import pytest

from tests.support.servers import CHAT
from trimline.config.load import ConfigError, parse_config
from trimline.server.auth import Authenticator
from trimline.server.client import Client
from trimline.server.errors import ProxyError

CONFIG = b"""
admin_key: admin
allowed_hosts: [LLM.example.com, "https://app.example.com:8443/", "*.corp.test"]
teams: {a: {keys: [team-key]}}
"""


def refusal_of(*, is_loopback=True, **headers):
    config = parse_config(CONFIG, "c.yaml")
    pairs = [(name.encode(), value.encode()) for name, value in ({"host": "127.0.0.1:8080"} | headers).items()]
    try:
        client = Client({"type": "http", "path": "/", "query_string": b"", "headers": pairs}, None)
        Authenticator(config, is_loopback=is_loopback).check_origin(client)
    except ProxyError as refusal:
        assert refusal.status == 403 and "allowed_hosts" in refusal.message
        return refusal.code
    return None


@pytest.mark.parametrize(
    "origin",
    [
        *("http://localhost:3000", "tauri://localhost", "http://app.localhost", "http://127.0.0.1:5173"),
        *("http://[::1]:80", "https://llm.example.com", "https://app.example.com", "https://wiki.corp.test"),
    ],
)
def test_a_local_or_listed_origin_is_accepted(origin):
    assert refusal_of(origin=origin) is None


@pytest.mark.parametrize(
    "origin",
    [
        *("https://page.example", "null", "http://localhost.page.example", "http://127.0.0.1.page.example"),
        *("http://203.0.113.7", "http://host.docker.internal", "https://llm.example.com.page.example", "http://["),
    ],
)
@pytest.mark.parametrize("is_loopback", [True, False])
def test_any_other_origin_is_refused_on_any_listener(origin, is_loopback):
    assert refusal_of(origin=origin, is_loopback=is_loopback) == "origin_not_allowed"


def test_the_proxys_own_origin_is_accepted_but_not_from_a_rebound_name():
    own = {"host": "proxy.internal:8080", "origin": "http://proxy.internal:8080"}
    assert refusal_of(**own, is_loopback=False) is None
    assert refusal_of(**own | {"origin": "http://proxy.internal:9"}, is_loopback=False) == "origin_not_allowed"
    assert refusal_of(**own) == refusal_of(host="page.example") == "host_not_allowed"


@pytest.mark.parametrize("host", ["LOCALHOST.:1", "10.1.2.3", "[::1]:80", "host.docker.internal:1", "llm.example.com"])
def test_a_loopback_listener_accepts_addresses_and_known_names(host):
    assert refusal_of(host=host) is None


def test_only_a_valid_key_is_exempt():
    foreign = {"host": "page.example", "origin": "https://other.example"}
    codes = [refusal_of(**foreign, authorization=f"Bearer {key}") for key in ("team-key", "admin", "sk-any")]
    assert codes == [None, None, "origin_not_allowed"]


@pytest.mark.parametrize("entry", [b"a.example, b.example", b".example.com"])
def test_an_entry_that_could_match_nothing_is_an_error(entry):
    with pytest.raises(ConfigError, match="one host name"):
        parse_config(b'allowed_hosts: ["%b"]' % entry, "c.yaml")


async def test_every_route_but_the_health_routes_is_guarded(serve, upstream):
    proxy = await serve()
    for headers in ({"Origin": "https://page.example"}, {"Host": "page.example"}):
        for method, path in [("POST", CHAT), ("OPTIONS", CHAT), ("GET", "/v1/models"), ("GET", "/metrics")]:
            assert (await proxy.request(method, path, headers=headers)).status == 403
        for path, status in [("/trimline/", 403), ("/trimline/savings", 403), ("/healthz", 200), ("/readyz", 200)]:
            assert (await proxy.request("GET", path, headers=headers)).status == status
    assert upstream.seen == []
