"""Gathers a request's tools, system prompt and settings from wherever its log keeps them.

A logged request body keeps its own fields. Those that it lacks come from the parameters logged around it, the nearest
first. They are converted to the request's API format, because a trial sends the request to a provider, which would
reject a logger's own fields or placeholders.
"""

import contextlib
import re
from typing import Any

from trimline.formats import CHAT, MESSAGES, RESPONSES, ApiFormat
from trimline.formats.body import POLICY_VERSION
from trimline.formats.params import ROUTING_FIELDS, routing_of
from trimline.formats.parts import Json, as_text, inner, objects_among
from trimline.replay.logs.calls import LoggedCall
from trimline.replay.logs.records import (
    by_plain_name,
    decoded,
    decoded_object,
    first_value,
    has_value,
    is_log_entry,
    plain_name,
    with_parameters,
)
from trimline.text import exact_json

# In a span's attributes, one of these stands before a field's plain name.
_ATTRIBUTE_PREFIXES = ("", "genairequest", "genai", "llmrequest", "llm", "aiprompt", "aisettings")
_TOOL_FIELDS = ("tools", "tooldefinitions", "functions", "functiontools")
_SCHEMA_FIELDS = ("parameters", "inputschema", "parametersjsonschema", "jsonschema")
_REPLY_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_NEVER_SENT = ("api", "id", "team", "url", "forwarded")
_TOOL_CHOICE_MODES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}
_POSITIVE = re.compile("[1-9][0-9]*")  # Some tracers write -1 for no limit.


class LoggedFields:
    """The fields of one logged call, except its history."""

    def __init__(self, call: LoggedCall) -> None:
        self._holder, *around = call.records
        self._history_field = call.field
        self._is_body = bool(call.field) and not is_log_entry(self._holder)
        records = around if self._is_body else call.records
        self._objects = [each for record in records for each in with_parameters(record)]

    def find(self, *names: str) -> Any:
        """Return the nearest parameter that has one of these plain names, or None."""
        spellings = [prefix + name for name in names for prefix in _ATTRIBUTE_PREFIXES]
        for each in self._objects:
            for name in spellings:
                if name in each:
                    return each[name]
        return None

    def system_prompt(self, api_format: ApiFormat) -> str:
        """Return the text of a system prompt that was logged as a string, a list of parts or a message."""
        # A field "system" is the prompt only beside the history. Anywhere else it names the provider.
        logged = self._holder.get("system") or self.find("systeminstruction", "systeminstructions")
        if not logged and api_format is RESPONSES:
            logged = self.find("instructions")
        parts = decoded(logged)
        if isinstance(parts, dict):
            parts = parts.get("parts")
        texts = [as_text(first_value(part, "text", "content")) for part in objects_among(parts)]
        if any(texts):
            return "\n".join(texts)
        if isinstance(logged, list):
            return "\n".join(each for each in logged if isinstance(each, str))
        return logged if isinstance(logged, str) else ""

    def for_api(self, api_format: ApiFormat, tools_in_history: list[Json]) -> Json:
        """Return all the fields as this API takes them."""
        own = self._own_fields(api_format)
        fields = self._settings(api_format) | self._routing()
        if own.keys().isdisjoint(_REPLY_LIMITS):
            fields |= self._reply_limit(api_format)
        if api_format.system_field:
            fields[api_format.system_field] = self.system_prompt(api_format)
        if "functions" not in own:
            own["tools"] = _convert_tools(api_format, own.get("tools") or tools_in_history)
            if not own["tools"]:
                own["tools"] = _convert_tools(api_format, self.find(*_TOOL_FIELDS))
                # Pydantic AI has a separate list of the tools through which an agent returns its result.
                own["tools"] += _convert_tools(api_format, self.find("outputtools"))
        return {name: value for name, value in (fields | own).items() if has_value(value)}

    def _own_fields(self, api_format: ApiFormat) -> Json:
        if not self._history_field:
            return {}
        left_out = {self._history_field, *_NEVER_SENT, MESSAGES.system_field} - {api_format.system_field}
        return {
            name: value
            for name, value in self._holder.items()
            if has_value(value) and name not in left_out and (self._is_body or api_format.is_recorded(name))
        }

    def _routing(self) -> Json:
        """Return the fields that say where the prompt may go.

        Two of these must not be confused with a logger's own. A logger's `provider` is a name, and the request's is an
        object. A logger's tags are in the records around the call.
        """
        if POLICY_VERSION in self._holder:
            return routing_of(self._holder)
        logged = {name: decoded(self.find(plain_name(name))) for name in ROUTING_FIELDS}
        providers = (decoded_object(each.get("provider")) for each in self._objects)
        logged["provider"] = next(filter(None, providers), None)
        logged |= {name: decoded(self._holder.get(name)) for name in ("tags", "metadata")}
        return routing_of(logged | decoded_object(self._holder.get("extra_body") or self.find("extrabody")))

    def _reply_limit(self, api_format: ApiFormat) -> Json:
        for name in _REPLY_LIMITS:
            limit = self._scalar(plain_name(name), exact_json.Number)
            if _POSITIVE.fullmatch(as_text(limit)):
                return {name if name in api_format.reply_fields else api_format.reply_fields[-1]: limit}
        return {}

    def _settings(self, api_format: ApiFormat) -> Json:
        """Return the settings that this API has. Those that were not logged are None or empty."""
        settings = {
            "temperature": self._scalar("temperature", exact_json.Number),
            "top_p": self._scalar("topp", exact_json.Number),
            "tool_choice": _convert_tool_choice(api_format, self.find("toolchoice")),
        }
        if api_format is MESSAGES:
            return settings | {"thinking": self._typed_object("thinking")}
        settings["parallel_tool_calls"] = self._scalar("paralleltoolcalls", bool)
        response_format = self._typed_object("responseformat")
        effort = self.find("reasoningeffort") or decoded_object(self.find("reasoning")).get("effort")
        if not isinstance(effort, str) or not effort.isalpha() or effort == "null":
            effort = None
        if api_format is CHAT:
            return settings | {"response_format": response_format, "reasoning_effort": effort}
        if response_format:
            settings["text"] = {"format": {"type": response_format["type"]} | inner(response_format, "json_schema")}
        elif "format" in (text := decoded_object(self.find("text"))):
            settings["text"] = text
        if effort:
            settings["reasoning"] = {"effort": effort}
        return settings

    def _scalar(self, name: str, kind: type) -> Any:
        """Return a parameter if it is of this kind. Attributes and tables hold numbers and booleans as strings."""
        value = self.find(name)
        if isinstance(value, str):
            with contextlib.suppress(ValueError):
                value = exact_json.loads(value.lower())
        return value if isinstance(value, kind) else None

    def _typed_object(self, name: str) -> Json:
        """Return a parameter if it is an object with a type. LangChain logs the name of a schema's class instead."""
        value = decoded_object(self.find(name))
        return value if "type" in value else {}


def is_tool_definition(message: Any) -> bool:
    """Return whether a message is really a tool's definition. Langfuse appends those to the history."""
    if not isinstance(message, dict) or message.get("role") != "tool" or "tool_call_id" in message:
        return False
    content = inner(message, "content")
    fields = by_plain_name(content)
    has_schema = "name" in fields and not fields.keys().isdisjoint(_SCHEMA_FIELDS)
    return has_schema or "name" in inner(content, "function") or "functiondeclarations" in fields


def _convert_tools(api_format: ApiFormat, logged: Any) -> list[Json]:
    logged = decoded(logged)
    tools = []
    if isinstance(logged, list):
        for tool in filter(None, map(decoded_object, logged)):
            tools += _convert_tool(api_format, tool)
    return tools


def _convert_tool(api_format: ApiFormat, tool: Json) -> list[Json]:
    """Return the definitions in one logged tool. One that the API accepts, or that is not a function, is unchanged."""
    fields = by_plain_name(tool)
    if "functiondeclarations" in fields:
        return _convert_tools(api_format, _from_gemini_schema(fields["functiondeclarations"]))
    nested = decoded_object(fields.get("jsonschema"))
    if nested and nested.get("type") != "object":  # OpenInference has either the whole tool here, or its parameters.
        return _convert_tool(api_format, nested)
    logged = inner(tool, "function") or tool
    is_function = "name" in logged and tool.get("type") in (None, "function")
    if _is_accepted(api_format, tool) or not is_function:
        return [tool]

    fields = by_plain_name(logged)
    function: Json = {name: fields[name] for name in ("name", "description") if name in fields}
    schema = decoded_object(first_value(fields, *_SCHEMA_FIELDS)) or {"type": "object", "properties": {}}
    if api_format is MESSAGES:
        return [function | {"input_schema": schema}]
    function["parameters"] = schema
    if "strict" in fields:
        function["strict"] = fields["strict"] is True
    if api_format is CHAT:
        return [{"type": "function", "function": function}]
    return [{"type": "function"} | function]


def _is_accepted(api_format: ApiFormat, tool: Json) -> bool:
    if api_format is MESSAGES:
        return isinstance(tool.get("input_schema"), dict)
    if api_format is CHAT:
        return "function" in tool and "type" in tool
    return "type" in tool and isinstance(tool.get("parameters"), dict)


def _from_gemini_schema(value: Any) -> Any:
    """Return ordinary JSON Schema. Gemini's SDKs write types in capitals, and null for every keyword that is unset."""
    if isinstance(value, list):
        return list(map(_from_gemini_schema, value))
    if not isinstance(value, dict):
        return value
    schema = {name: _from_gemini_schema(each) for name, each in value.items() if each is not None}
    if isinstance(schema.get("type"), str):
        schema["type"] = schema["type"].lower()
    return schema


def _convert_tool_choice(api_format: ApiFormat, logged: Any) -> Any:
    """Return `tool_choice` for this API, or None if the logged value is neither a mode nor one tool's name."""
    choice = decoded_object(logged) or {"type": logged}
    if name := first_value(inner(choice, "function") or choice, "name", "toolName"):
        if api_format is CHAT:
            return {"type": "function", "function": {"name": name}}
        return {"type": "tool" if api_format is MESSAGES else "function", "name": name}
    mode = _TOOL_CHOICE_MODES.get(as_text(choice.get("type")))
    if mode and api_format is MESSAGES:
        return {"type": mode.replace("required", "any")}
    return mode
