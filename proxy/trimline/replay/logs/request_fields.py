"""Gathers the fields of a request beside its history, from wherever its log keeps them.

A body keeps its own. What it lacks comes from the parameters logged around it, the nearest first, and is respelled
for its API: such a request may be sent to a provider, which would refuse a logger's members or placeholders.
"""

import contextlib
import re
from typing import Any

from trimline.replay.logs.facts import is_log_entry
from trimline.replay.logs.finding import LoggedCall
from trimline.replay.logs.members import decoded, decoded_object, first_stated, is_stated, plain_name, with_annexes
from trimline.replay.logs.spellings.tools import tool_choice_for, tools_for
from trimline.text import exact_json
from trimline.wire.body import POLICY_VERSION
from trimline.wire.dialects import CHAT, MESSAGES, RESPONSES, Dialect
from trimline.wire.dialects.parts import Json, as_text, inner, objects_among
from trimline.wire.routing import ROUTING_FIELDS, routing_of

# What stands before a field's plain name among a span's attributes.
_PREFIXES = ("", "genairequest", "genai", "llmrequest", "llm", "aiprompt", "aisettings")
_TOOLS = ("tools", "tooldefinitions", "functions", "functiontools")
_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_NOT_SENT = ("api", "id", "team", "url", "forwarded")
_POSITIVE = re.compile("[1-9][0-9]*")  # some tracers write -1 for no limit


class LoggedFields:
    def __init__(self, call: LoggedCall) -> None:
        self._holder, *around = call.records
        self._field = call.field
        self._is_body = bool(call.field) and not is_log_entry(self._holder)
        records = around if self._is_body else call.records
        self._places = [place for record in records for place in with_annexes(record)]

    def has_instructions(self) -> bool:
        """Only the Responses API has that name for the system prompt."""
        return isinstance(self._logged("instructions"), str)

    def system_prompt(self, dialect: Dialect) -> str:
        """Anywhere but beside the history, "system" names the provider."""
        logged = first_stated(self._holder, "system")
        logged = logged or self._logged("systeminstruction", "systeminstructions")
        if not logged and dialect is RESPONSES:
            logged = self._logged("instructions")
        return _text_of(logged)

    def for_api(self, dialect: Dialect, more_tools: list[Json]) -> Json:
        own = self._own(dialect)
        fields = self._settings(dialect) | self._routing()
        if own.keys().isdisjoint(_LIMITS):
            fields |= self._limit(dialect)
        if dialect.system_field:
            fields[dialect.system_field] = self.system_prompt(dialect)
        if "functions" not in own:
            own["tools"] = tools_for(dialect, own.get("tools") or more_tools) or self._tools(dialect)
        return {name: value for name, value in (fields | own).items() if is_stated(value)}

    def _own(self, dialect: Dialect) -> Json:
        if not self._field:
            return {}
        left_out = {self._field, *_NOT_SENT, MESSAGES.system_field} - {dialect.system_field}
        own = {name: value for name, value in self._holder.items() if is_stated(value) and name not in left_out}
        if self._is_body:
            return own
        return {name: value for name, value in own.items() if dialect.is_recorded(name)}

    def _routing(self) -> Json:
        """Return the fields that say where the prompt may go.

        Loggers have a `provider` of their own, which is a name, and tags of their own in the records around a call.
        """
        if POLICY_VERSION in self._holder:
            return routing_of(self._holder)
        logged = {name: decoded(self._logged(plain_name(name))) for name in ROUTING_FIELDS - {"tags", "metadata"}}
        providers = (decoded_object(place.get("provider")) for place in self._places)
        logged["provider"] = next(filter(None, providers), None)
        logged |= {name: decoded(self._holder.get(name)) for name in ("tags", "metadata")}
        return routing_of(logged | decoded_object(self._holder.get("extra_body") or self._logged("extrabody")))

    def _logged(self, *names: str) -> Any:
        spelled = [prefix + name for name in names for prefix in _PREFIXES]
        found = (place[name] for place in self._places for name in spelled if name in place)
        return next(found, None)

    def _tools(self, dialect: Dialect) -> list[Json]:
        """Pydantic AI lists apart the tools by which an agent gives its result."""
        return tools_for(dialect, self._logged(*_TOOLS)) + tools_for(dialect, self._logged("outputtools"))

    def _limit(self, dialect: Dialect) -> Json:
        for name in _LIMITS:
            limit = _scalar(self._logged(name.replace("_", "")), exact_json.Number)
            if _POSITIVE.fullmatch(as_text(limit)):
                return {name if name in dialect.reply_fields else dialect.reply_fields[-1]: limit}
        return {}

    def _settings(self, dialect: Dialect) -> Json:
        """Those that the API has, with None for any that was not logged."""
        settings = {
            "temperature": _scalar(self._logged("temperature"), exact_json.Number),
            "top_p": _scalar(self._logged("topp"), exact_json.Number),
            "tool_choice": tool_choice_for(dialect, self._logged("toolchoice")),
        }
        if dialect is MESSAGES:
            return settings | {"thinking": _typed(self._logged("thinking"))}
        settings["parallel_tool_calls"] = _scalar(self._logged("paralleltoolcalls"), bool)
        form = _typed(self._logged("responseformat"))
        effort = self._logged("reasoningeffort") or decoded_object(self._logged("reasoning")).get("effort")
        effort = _word(effort)
        if dialect is CHAT:
            return settings | {"response_format": form, "reasoning_effort": effort}
        if form:
            settings["text"] = {"format": {"type": form["type"]} | inner(form, "json_schema")}
        elif "format" in (text := decoded_object(self._logged("text"))):
            settings["text"] = text
        if effort:
            settings["reasoning"] = {"effort": effort}
        return settings


def _scalar(value: Any, kind: type) -> Any:
    """None unless it is of this kind. Attributes and tables have numbers and booleans as strings."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = exact_json.loads(value.lower())
    return value if isinstance(value, kind) else None


def _word(value: Any) -> str | None:
    return value if isinstance(value, str) and value.isalpha() and value != "null" else None


def _typed(value: Any) -> Json:
    """Empty unless it is an object with a type. LangChain logs the name of a schema's class in its place."""
    value = decoded_object(value)
    return value if "type" in value else {}


def _text_of(logged: Any) -> str:
    """Of a string, a list of parts, or a message of parts."""
    value = decoded(logged)
    if isinstance(value, dict):
        value = value.get("parts")
    texts = [as_text(first_stated(part, "text", "content")) for part in objects_among(value)]
    if any(texts):
        return "\n".join(texts)
    if isinstance(logged, list):
        return "\n".join(each for each in logged if isinstance(each, str))
    return logged if isinstance(logged, str) else ""
