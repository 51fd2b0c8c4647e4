"""Finds the model calls in a record, whichever tool logged it.

A call is an object that holds a list of messages. It may lie at any depth, even as JSON inside a string. Its model,
time and team are the nearest ones on the way down to it. A list may hold many calls. An object holds only one, however
often it repeats the messages.

In a trace, only the spans that are model calls count, because the steps around them repeat their messages. Such a span
is found even if it holds no messages, so that the user can be told why it was skipped.
"""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from trimline.formats import CHAT, history_fields
from trimline.formats.parts import Json, as_text, inner, objects_among
from trimline.replay.logs.messages import is_message
from trimline.replay.logs.records import (
    by_plain_name,
    decoded,
    decoded_object,
    facts_in,
    first_value,
    is_reply,
    looks_like_json,
    route_of,
)
from trimline.text import exact_json

_INPUTS = ("input", "inputs", "input.value")  # These are searched first, because other copies may be cut short.
_PROMPTS = ("input", "input.value", "contents", "prompt", "prompts", "gen_ai.prompt", "llm.prompts")

_LANGFUSE_CALL = "GENERATION"
_LANGFUSE_STEPS = ("SPAN", "EVENT", "AGENT", "CHAIN", "TOOL", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
_VERCEL_CALLS = (".doGenerate", ".doStream")  # Langfuse also labels the steps around these as generations.
# The fields that name a span's kind, each with the kinds that are model calls. The first field that a span has decides.
_CALL_KINDS = {
    "run_type": ("llm",),
    "openinference.span.kind": ("LLM",),
    "gen_ai.operation.name": ("chat", "generate_content", "text_completion"),
}

_FLATTENED = re.compile(r"(.+?)\.([0-9]+(?:\..+)?)")  # a list's name, and the path from its first index on
_MAX_PATH_STEPS = 12  # OpenInference's longest path, to an image's address, has 8.
_ELEMENT_KINDS = ("message", "message_content", "tool_call", "tool")  # OpenInference puts these in each path.
_PART_TYPES = ("text", "image", "image_url", "tool_use", "tool_result")


class SpanIds(NamedTuple):
    """The ids of a span and of its parent. An id that was not logged is empty."""

    id: str
    parent: str


class LoggedCall(NamedTuple):
    history: list[Any] | str  # empty if the call was logged without it
    records: tuple[Json, ...]  # the object that holds the history, then the objects around it that hold no other call
    facts: Json  # the result of `facts_in`, and the record's "api"
    field: str | None = None  # the history's field, if the first of `records` is an API's request body
    span: SpanIds | None = None  # set if a trace says that this is a model call


def find_calls(record: Any) -> list[LoggedCall]:
    if not isinstance(record, dict):
        return []
    facts = {"api": record.get("api")}
    return _without_repeats(_search(record, facts)) or _unusual_body(record, facts)


def _unusual_body(record: Json, facts: Json) -> list[LoggedCall]:
    """Find a body that the search misses: its `input` is plain text, or its messages have a fault to report."""
    body: Any = record
    if CHAT.history_field not in record:
        body = record.get("body", record.get("params", record))  # as in a batch file
    if not isinstance(body, dict) or not history_fields(body) or is_model_call(with_attributes(record)) is False:
        return []
    field = history_fields(body)[0]
    history = body[field]
    is_prompt = isinstance(history, str) and CHAT.history_field not in body and not looks_like_json(history)
    if history and (is_prompt or isinstance(history, list)):
        return [LoggedCall(history, (body, record), facts | facts_in(record) | facts_in(body), field)]
    return []


def _search(value: Any, facts: Json) -> list[LoggedCall]:
    """Return the calls in a value. `facts` come from the objects around it."""
    if isinstance(value, list):
        return [call for each in value for call in _search(each, facts)]
    if not isinstance(value, dict):
        return []
    record = with_attributes(value)
    facts = facts | facts_in(record)
    route = route_of(facts)
    if route and route.is_token_count:  # A request that only counts tokens is not billed.
        return []
    for spans in filter(_is_list_of_spans, record.values()):
        if calls := _search(spans, facts):
            return calls

    is_call = is_model_call(record)
    if is_call is not None:
        return _search_span(record, facts) if is_call else []
    for field in history_fields(record):
        if history := _as_history(record[field]):
            return [LoggedCall(history, (record,), facts, field)]
    return _search_fields(record, facts)


def _search_span(span: Json, facts: Json) -> list[LoggedCall]:
    """Return the calls in a span that is a model call. There is always at least one."""
    fields = by_plain_name(span)
    own = first_value(fields, "spanid", "id")
    parent = first_value(fields, "parentobservationid", "parentrunid", "parentspanid")
    ids = SpanIds(as_text(own), as_text(parent))
    calls = [call for call in _search_fields(span, facts) if call.history] or [_lone_prompt(span, facts)]
    return [call._replace(span=call.span or ids) for call in calls]


def _search_fields(record: Json, facts: Json) -> list[LoggedCall]:
    """Return the calls in the first field that has any. Inputs are searched first, and replies are never searched."""
    fields = {name: decoded(value) for name, value in record.items() if not is_reply(name) and name != "forwarded"}
    inputs = [fields.pop(name) for name in _INPUTS if name in fields]
    for values in (inputs, fields.values()):
        for value in values:
            if history := _as_history(value):
                return [LoggedCall(history, (record,), facts)]
        for value in values:
            calls = _search(value, facts)
            if len(calls) == 1 and not calls[0].span:  # The object's tools and usage belong to its only call.
                return [calls[0]._replace(records=(*calls[0].records, record))]
            if calls:
                return calls
    return []


def _as_history(value: Any) -> list[Any]:
    """Return the value if it is a list of messages, and otherwise an empty list."""
    if not isinstance(value, list):
        return []
    if len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # a batch of one
    return value if any(map(is_message, value)) else []


def _lone_prompt(span: Json, facts: Json) -> LoggedCall:
    """Return the call of a span that has no list of messages. It may have one message, or a text."""
    inputs = [decoded_object(span.get(name)) for name in _INPUTS]
    for holder in (*inputs, span):
        for name in _PROMPTS:
            if history := _as_prompt(decoded(holder.get(name))):
                return LoggedCall(history, (holder, span), facts)
    return LoggedCall([], (span,), facts)


def _as_prompt(value: Any) -> list[Any] | str:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        value = value[0]
    if isinstance(value, str):
        return "" if looks_like_json(value) else value  # JSON that could not be decoded was cut short.
    return [value] if is_message(value) else objects_among(value)


def _without_repeats(calls: list[LoggedCall]) -> list[LoggedCall]:
    """Drop calls that were logged twice, one directly inside the other. The inner one stays, unless it says less."""

    def detail(call: LoggedCall) -> tuple[bool, bool]:
        """Rank messages above a text, and a text above nothing."""
        return bool(call.history), isinstance(call.history, list)

    children = defaultdict(list)
    for call in calls:
        if call.span and call.span.parent not in ("", call.span.id):
            children[call.span.parent].append(call)
    repeats = set()
    for call in calls:
        if call.span and call.span.id in children:
            child, *others = children[call.span.id]
            repeats.add(id(child if not others and detail(call) > detail(child) else call))
    return [call for call in calls if id(call) not in repeats]


def is_model_call(span: Json) -> bool | None:
    """Return whether a span is a model call or another step. Return None for an object that does not say."""
    if "ai.operationId" in span:
        return as_text(span["ai.operationId"]).endswith(_VERCEL_CALLS)
    if span.get("type") in (_LANGFUSE_CALL, *_LANGFUSE_STEPS):
        return span["type"] not in _LANGFUSE_STEPS
    for name, kinds in _CALL_KINDS.items():
        if name in span:
            return span[name] in kinds
    return None


def _is_list_of_spans(value: Any) -> bool:
    return any(is_model_call(each) is not None for each in objects_among(value))


def with_attributes(record: Json) -> Json:
    """Return the object with its OpenTelemetry attributes as ordinary fields. Its own fields take precedence.

    Typed values are unwrapped, and flattened names such as `gen_ai.prompt.0.role` become lists again.
    """
    fields = dict(record)
    attributes = fields.pop("attributes", None)
    if record.get("type") == _LANGFUSE_CALL:  # Langfuse keeps a generation's attributes in its metadata.
        fields["metadata"] = dict(decoded_object(record.get("metadata")))
        attributes = fields["metadata"].pop("attributes", attributes)
    attributes = decoded(attributes)
    if not isinstance(attributes, dict):
        attributes = _from_otlp_pairs(attributes)

    plain: Json = {}
    trees: dict[str, Json] = {}
    for name, value in (attributes | fields).items():
        if flattened := _FLATTENED.fullmatch(name):
            _put(trees.setdefault(flattened[1], {}), flattened[2], value)
        else:
            plain[name] = value
    return plain | {name: _with_lists(tree) for name, tree in trees.items()}


def _from_otlp_pairs(pairs: Any) -> Json:
    return {as_text(pair.get("key")): _from_otlp_value(pair.get("value")) for pair in objects_among(pairs)}


def _from_otlp_value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "arrayValue" in value:
        return [_from_otlp_value(each) for each in objects_among(inner(value, "arrayValue").get("values"))]
    if "kvlistValue" in value:
        return _from_otlp_pairs(inner(value, "kvlistValue").get("values"))
    digits = value.get("intValue")
    if isinstance(digits, str) and re.fullmatch("0|-?[1-9][0-9]*", digits):  # OTLP writes an integer as a string.
        return exact_json.Number(digits)
    for kind in ("intValue", "stringValue", "doubleValue", "boolValue"):
        if kind in value:
            return value[kind]
    return None


def _put(tree: Json, path: str, value: Any) -> None:
    """Set the value at a dotted path in a tree of dicts."""
    *steps, last = path.split(".", _MAX_PATH_STEPS)
    for step in steps:
        if step not in _ELEMENT_KINDS:
            tree[step] = inner(tree, step)
            tree = tree[step]
    if last == "content":  # An attribute cannot hold a list of parts, so OpenLLMetry writes such a list as JSON.
        parts = decoded(value)
        known = [part for part in objects_among(parts) if part.get("type") in _PART_TYPES]
        if known and len(known) == len(parts):
            value = parts
    tree[last] = value


def _with_lists(tree: Any) -> Any:
    """Turn each dict whose keys are all numbers into a list. A number only gives the order, so a huge one is cheap."""
    if not isinstance(tree, dict):
        return tree
    if tree and all(step.isdecimal() for step in tree):
        indexes = sorted(tree, key=lambda index: (len(index), index))
        return [_with_lists(tree[index]) for index in indexes]
    return {step: _with_lists(branch) for step, branch in tree.items()}
