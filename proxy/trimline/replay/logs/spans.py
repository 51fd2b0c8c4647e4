"""Tells a trace's model calls from the steps around them, which repeat their messages."""

from typing import Any, NamedTuple

from trimline.replay.logs.attributes import with_attributes
from trimline.replay.logs.members import by_plain_name, decoded_object, first_stated
from trimline.wire.dialects.parts import Json, as_text, objects_among

_GENERATION = "GENERATION"
_STEPS = ("SPAN", "EVENT", "AGENT", "CHAIN", "TOOL", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
# The members that name a span's kind, each with the kinds that are model calls. The first that a span has decides.
_CALLS = {
    "run_type": ("llm",),
    "openinference.span.kind": ("LLM",),
    "gen_ai.operation.name": ("chat", "generate_content", "text_completion"),
}
_VERCEL_CALLS = (".doGenerate", ".doStream")  # Langfuse takes the steps around these for generations too


class Span(NamedTuple):
    """Of a model call. An id that was not logged is empty."""

    id: str
    parent: str


def opened(record: Json) -> Json:
    """With its attributes among its members. Langfuse keeps a generation's in its metadata."""
    if record.get("type") != _GENERATION:
        return with_attributes(record, record.get("attributes"))
    metadata = dict(decoded_object(record.get("metadata")))
    attributes = metadata.pop("attributes", record.get("attributes"))
    return with_attributes(record | {"metadata": metadata}, attributes)


def is_model_call(record: Json) -> bool | None:
    """False for a trace's other steps, and None for an object that does not say what it is."""
    if "ai.operationId" in record:
        return as_text(record["ai.operationId"]).endswith(_VERCEL_CALLS)
    if record.get("type") in (_GENERATION, *_STEPS):
        return bool(record["type"] == _GENERATION)
    for name, kinds in _CALLS.items():
        if name in record:
            return record[name] in kinds
    return None


def is_list_of_spans(value: Any) -> bool:
    return any(is_model_call(each) is not None for each in objects_among(value))


def span_of(record: Json) -> Span:
    members = by_plain_name(record)
    own = first_stated(members, "spanid", "id")
    parent = first_stated(members, "parentobservationid", "parentrunid", "parentspanid")
    return Span(as_text(own), as_text(parent))
