"""The parameters of a request: everything but its history. They are read anew from every request."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol, TypeVar

import msgspec

from trimline.formats.breakpoints import Breakpoint
from trimline.formats.message import Count, Message, checksum_of
from trimline.formats.parts import Json

# The paths of a body's routing fields. Their neighbours are left out, as they may hold credentials or personal data.
_ROUTING_PATHS = (
    ("inference_geo",),  # Anthropic
    ("storage_routing",),  # OpenAI
    ("provider",),  # OpenRouter, Vercel
    ("zdr",),
    *(
        ("providerOptions", "gateway", option)  # Vercel
        for option in ("only", "order", "zeroDataRetention", "disallowPromptTraining")
    ),
    ("allowed_model_region",),  # LiteLLM, which also routes by tags
    ("no-log",),
    ("tags",),
    ("metadata", "tags"),
    ("litellm_metadata", "tags"),
)
ROUTING_FIELDS = frozenset(path[0] for path in _ROUTING_PATHS)

T = TypeVar("T")

# What is done with signed thinking once a cut has changed the prompt to which it is bound: it can be kept, we strip it,
# the provider is asked to drop it, or the cut is refused.
StaleThinking = Literal["keep", "strip", "drop", "refuse"]
# Whether the model binds its thinking to the exact prompt. It may do so unasked, which only a signed reply shows.
Binding = Literal["never", "if_signed", "always"]

TOOLS_ROLE, SYSTEM_FIELD_ROLE = "tools", "instructions"

_CLAUDE = re.compile(r"claude|\b(?:opus|sonnet|haiku|fable|mythos)\b", re.IGNORECASE)
_BEFORE_BINDING = re.compile(r"(?:claude|opus|sonnet|haiku)-(?:[34]\b|5\b(?![.-][1-9]\b))", re.IGNORECASE)

REPLY_FRAMING_TOKENS = 3  # These open the model's turn.


def routing_of(request: Mapping[str, Any]) -> Json:
    """Return the fields that say where a request's prompt may go.

    Every call that repeats the prompt must carry them.
    """
    routing: Json = {}
    for *outer, name in _ROUTING_PATHS:
        source: Any = request
        for step in outer:
            source = source.get(step) if isinstance(source, Mapping) else None
        if isinstance(source, Mapping) and source.get(name) is not None:
            target = routing
            for step in outer:
                target = target.setdefault(step, {})
            target[name] = source[name]
    return routing


def is_claude(model: str) -> bool:
    return _CLAUDE.search(model) is not None


def is_newer_claude(model: str) -> bool:
    """Return whether this is a Claude that checks the prompt before its thinking."""
    return is_claude(model) and not _BEFORE_BINDING.search(model)


class Measurer(Protocol):
    def measured(self, measure: Callable[[bytes, Count], T], raw: bytes) -> T:
        """Return `measure(raw, count)`, perhaps from a cache, as many requests share a system prompt and tools."""


class RequestParams(msgspec.Struct, frozen=True):
    model: str
    user: str  # who the app says is asking
    # These two fields are described like messages. Their `raw` is the field's JSON, and is empty if there is none.
    tools: Message
    system: Message  # the system prompt, where the API has a field for it
    system_prefix: tuple[Message, ...]  # the system messages that open the history, if they are pinned
    end_breakpoints: tuple[Breakpoint, ...]  # The provider is asked to put these at the prompt's end.
    explicit_caching: bool  # The request has turned off the caching that needs no breakpoint.
    has_cache_options: bool  # It says how OpenAI is to cache it.
    breakpoint: Breakpoint  # an OpenAI breakpoint with the lifetime that the request's options set
    settings: int  # a hash of the fields that must stay the same if the cache is to find the history
    reply_limit: int  # the limit on the reply's tokens, or 0 if the request sets none
    stale_thinking: StaleThinking
    binding: Binding
    uses_provider_state: bool  # The provider holds a part of the history.
    is_stream: bool
    resumes: bool  # The request must match an earlier one, except for the reply so far.

    @property
    def fixed_tokens(self) -> int:
        """The prompt's tokens outside the list of messages, which no rewrite changes."""
        return REPLY_FRAMING_TOKENS + self.tools.tokens + self.system.tokens

    @property
    def model_hash(self) -> int:
        """A hash of the model's name that is the same in every process."""
        return checksum_of(self.model)

    @property
    def system_prefix_tokens(self) -> int:
        return sum([message.tokens for message in self.system_prefix])

    def all_breakpoints(self, in_messages: list[Breakpoint]) -> list[Breakpoint]:
        """Return all of the request's breakpoints in the order of its prompt, given those in its messages."""
        return [*self.tools.breakpoints, *self.system.breakpoints, *in_messages, *self.end_breakpoints]
