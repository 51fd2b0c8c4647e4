import asyncio
import ssl

import httpx
import pytest
import trustme

from tests.support.servers import Upstream
from trimline.server.connections import proxy_for
from trimline.server.outgoing import target


@pytest.fixture
async def private_upstream(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = Upstream()
    await server.start(ssl_context=context)
    yield server.url.replace("http:", "https:"), str(tmp_path / "ca.pem")
    await server.stop()


async def test_a_private_authority_is_trusted_only_when_named(serve, private_upstream):
    url, ca_file = private_upstream
    assert (await (await serve(f"upstream: {url}")).chat()).code == (502, "upstream_untrusted")
    assert (await (await serve(f"upstream: {{url: '{url}', ca_file: '{ca_file}'}}")).chat()).status == 200
    assert (await (await serve(f"upstream: {url}", SSL_CERT_FILE=ca_file)).chat()).status == 200


@pytest.mark.parametrize(("no_proxy", "tunnels"), [("example.test", 1), ("127.0.0.1", 0)])
async def test_https_proxy_and_no_proxy_are_obeyed(serve, private_upstream, no_proxy, tunnels):
    url, ca_file = private_upstream
    heads = []

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", httpx.URL(url).port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer), return_exceptions=True)

    server = await asyncio.start_server(tunnel, "127.0.0.1")
    address = f"http://me:pw@127.0.0.1:{server.sockets[0].getsockname()[1]}"
    proxy = await serve(f"upstream: {url}", SSL_CERT_FILE=ca_file, HTTPS_PROXY=address, NO_PROXY=no_proxy)
    assert (await proxy.chat(key="secret")).status == 200
    server.close()
    assert [head.startswith(b"CONNECT") and b"Basic " in head and b"secret" not in head for head in heads] == [
        True
    ] * tunnels


@pytest.mark.parametrize(
    ("url", "proxied"),
    [
        ("https://a.example.test", True),
        ("https://a.corp.test:8443", False),
        ("https://10.1.2.3", False),
        ("http://a.test", False),
    ],
)
def test_no_proxy_takes_domains_and_ranges(monkeypatch, url, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", ".corp.test, 10.0.0.0/8")
    assert proxy_for(httpx.URL(url)) == ("http://proxy.test:3128" if proxied else None)


@pytest.mark.parametrize(
    ("base", "path", "query", "expected"),
    [
        ("/v1", "/v1/chat/completions", "", "/v1/chat/completions"),
        ("/v1", "/chat/completions", "", "/v1/chat/completions"),
        ("", "/v1/models", "", "/models"),
        ("/api/v1", "/v1/models", "a=1&a=2", "/api/v1/models?a=1&a=2"),
        ("/v1beta/openai", "/v1/chat/completions", "key=k", "/v1beta/openai/chat/completions?key=k"),
        ("/v1beta/openai", "/v1beta/openai/chat/completions", "", "/v1beta/openai/chat/completions"),
        ("/gw/v1", "/openai/deployments/d/embeddings", "", "/gw/openai/deployments/d/embeddings"),
        ("/openai/deployments/d?api-version=1", "/v1/embeddings", "", "/openai/deployments/d/embeddings?api-version=1"),
        ("/openai/v1?api-version=1", "/v1/models", "api-version=2", "/openai/v1/models?api-version=2"),
        ("", "//other.test/x", "", "//other.test/x"),
    ],
)
def test_a_path_lands_under_the_base_url(base, path, query, expected):
    assert str(target(f"https://up.test{base}", path, query.encode())) == f"https://up.test{expected}"
