"""The fields of a request that say where its prompt may go. Every call that repeats the prompt must carry them."""

from collections.abc import Mapping
from typing import Any

from trimline.wire.dialects.parts import Json

# Each is a path into the body. Its neighbours may hold credentials or personal data, so they are not taken along.
_PATHS = (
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
ROUTING_FIELDS = frozenset(path[0] for path in _PATHS)


def routing_of(request: Mapping[str, Any]) -> Json:
    """Return the part of a request that says where its prompt may go."""
    routing: Json = {}
    for *outer, name in _PATHS:
        source: Any = request
        for step in outer:
            source = source.get(step) if isinstance(source, Mapping) else None
        if isinstance(source, Mapping) and source.get(name) is not None:
            target = routing
            for step in outer:
                target = target.setdefault(step, {})
            target[name] = source[name]
    return routing
