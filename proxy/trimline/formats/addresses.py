"""Where the providers serve their APIs, and the headers that say who is calling."""

import functools
import re
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import urlsplit

from trimline.formats import FORMATS, route_at

CREDENTIAL_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
# These choose one of the caller's accounts, and so must not go with the upstream's own key.
ACCOUNT_HEADERS = frozenset(
    b"openai-organization openai-project anthropic-workspace-id chatgpt-account-id x-goog-user-project".split()
)
REQUEST_ID_HEADERS = (b"x-request-id", b"request-id")  # in an answer
MODELS_ROUTE = "/models"

_VENDOR_ROOTS = ("/openai/", "/v1beta/")
_API_ROOT = r"(?:/v1|/openai(?:/v1|/deployments/[\w.-]+)?|/v1beta(?:/openai)?)?"
_BASE_ENDING = re.compile(_API_ROOT + "$")
_VERSION = re.compile(r"/v\d")
_ENDS_IN_A_VERSION = re.compile(r"/v\d[^/]*(?:/openai)?$")
_DEPLOYMENT = re.compile(r"(?<=/openai/deployments/)[^/]+")  # Azure names the model in the path.
_OTHER_STATELESS = re.compile(rf"POST {_API_ROOT}/embeddings/?|GET {_API_ROOT}{MODELS_ROUTE}(?:/[\w.:@/-]*)?")
_STORED_RESPONSE = re.compile(
    rf"(?:GET|DELETE|POST(?=.*/cancel/?$)) {_API_ROOT}/responses/(?P<id>[\w=+:-]+)(?:/input_items|/cancel)?/?"
)
# Azure's own AI services. Other hosts under azure.com are customers' machines, which take a bearer token.
_AZURE_AI = re.compile(
    r"\.(?:openai|cognitiveservices|services\.ai)\.azure\.(?:com|us|cn)$|\.api\.cognitive\.microsoft\.com$"
)


class Provider(NamedTuple):
    name: str
    variable: str  # the environment variable from which its clients take their base URL
    url: str
    ending: str  # how its clients want a base URL to end
    preferred: tuple[str, ...] = ()  # variables that some clients read before that one
    fallback: str = ""  # a variable that some clients read only if that one is not set


# LangChain reads OPENAI_API_BASE first, and LiteLLM second.
OPENAI = Provider(
    "openai", "OPENAI_BASE_URL", "https://api.openai.com/v1", "/v1", ("OPENAI_API_BASE",), "OPENAI_API_BASE"
)
ANTHROPIC = Provider(
    "anthropic", "ANTHROPIC_BASE_URL", "https://api.anthropic.com", "", ("ANTHROPIC_API_BASE", "ANTHROPIC_API_URL")
)
PROVIDERS = (OPENAI, ANTHROPIC)
CHATGPT_URL = "https://chatgpt.com/backend-api/codex"  # Codex uses this for a login with a subscription.


def provider_at(url: str) -> str | None:
    """Return the name of the provider whose own host serves this URL, if any."""
    host = urlsplit(url).hostname
    return next((provider.name for provider in PROVIDERS if urlsplit(provider.url).hostname == host), None)


@functools.lru_cache(maxsize=256)
def always_reports_usage(url: str) -> bool:
    """Return whether this upstream sends a usage chunk unasked. Hiding it would break the apps that read it."""
    return f".{urlsplit(url).hostname}".endswith(".openrouter.ai")


def path_below(base: str, path: str) -> str:
    """Return the upstream's path for a path at the proxy. `/v1` stands for `base`, the path of the upstream's URL.

    Azure's and Gemini's clients spell out the vendor's own root instead. Anthropic's clients take a base URL with no
    version. So a route that includes its version keeps it below such a URL, and gets it below a bare host.
    """
    if base and path.startswith(f"{base}/"):
        return path
    if not base and f"/v1{path}".startswith(_versioned_routes()):
        return f"/v1{path}"
    if not _ENDS_IN_A_VERSION.search(base) and path.startswith(_versioned_routes()):
        return base + path
    if path.startswith("/v1/"):
        return base + path.removeprefix("/v1")
    if path.startswith(_VENDOR_ROOTS):
        return _BASE_ENDING.sub("", base, count=1) + path
    return base + path


def is_stateless(method: str, path: str) -> bool:
    """Return whether the route neither reads, lists nor deletes anything that the provider stores."""
    if _OTHER_STATELESS.fullmatch(f"{method} {path}"):
        return True
    route = route_at(path)
    if method != "POST" or path.endswith("//") or not route:
        return False
    root = route.path.removesuffix(route.api_format.route)
    if route.api_format.route in _versioned_routes():
        return not root or f"/v1{root}" == route.api_format.route
    return re.fullmatch(_API_ROOT, root) is not None


def stored_response_in(method: str, path: str) -> str:
    """Return the id of the response that this route reads, cancels or deletes. It is empty for any other route."""
    match = _STORED_RESPONSE.fullmatch(f"{method} {path}")
    return match["id"] if match else ""


def deployment_in(path: str) -> str:
    """Return the name of the Azure deployment in a path, or an empty string."""
    match = _DEPLOYMENT.search(path)
    return match[0] if match else ""


def with_deployment(url: str, name: str) -> str:
    return _DEPLOYMENT.sub(name, url, count=1)


def credential(host: str, path: str, header_names: Collection[bytes], key: str) -> dict[bytes, bytes]:
    """Return the header in which this address takes an API key."""
    if route := route_at(path):
        key_header = route.api_format.key_header
    else:
        key_header = next((each.key_header for each in FORMATS.values() if each.own_header in header_names), b"")
    if key_header:
        return {key_header: key.encode()}
    if _AZURE_AI.search(host) or deployment_in(path):
        return {b"api-key": key.encode()}
    return {b"authorization": f"Bearer {key}".encode()}


def model_list(name: str) -> dict[str, object]:
    """Return what a server with this one model answers at `MODELS_ROUTE`."""
    return {"object": "list", "data": [{"id": name, "object": "model", "created": 0, "owned_by": "trimline"}]}


def _versioned_routes() -> tuple[str, ...]:
    return tuple(api_format.route for api_format in FORMATS.values() if _VERSION.match(api_format.route))
