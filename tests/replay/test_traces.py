"""The model calls of tracing libraries and gateways read as the requests that they stand for."""

import copy
import io
import json

import pytest

from tests.support.messages import assistant, calls, result, system, user
from trimline.formats.answers import Usage
from trimline.replay.logs.reader import read_conversations
from trimline.replay.transcript import BadLine
from trimline.text import exact_json

ASK, RULES, FOUND = user("Where is parcel 7?"), system("Track parcels."), '{"at":"depot"}'
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
FUNCTION = {"name": "track", "description": "Finds a parcel.", "parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}
CLAUDES_TOOL = {"name": "track", "description": "Finds a parcel.", "input_schema": SCHEMA}
CALL = calls("call_1", tool="track", arguments='{"n":7}')
LOOP = [RULES, ASK, CALL, result("call_1", FOUND)]
CHAT_USAGE = {"prompt_tokens": 100, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 60}}


def read(*records):
    data = "\n".join(map(json.dumps, records)).encode()
    return list(read_conversations(io.BufferedReader(io.BytesIO(data)), "f"))


def only(record):
    (found,) = read(record)
    assert not isinstance(found, BadLine), found
    return found


def plain(value):
    return json.loads(exact_json.dumps(value))


def generation(input, attributes=None, **more):
    logged = input if isinstance(input, str | None) else json.dumps(input)
    metadata = json.dumps({"attributes": attributes or {}})
    return {"type": "GENERATION", "model": "m", "input": logged, "metadata": metadata, **more}


def typed(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": typed(each)} for key, each in value.items()]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(typed, value))}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def otlp(attributes):
    span = {"spanId": "s", "attributes": typed(attributes)["kvlistValue"]["values"]}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def gemini(call, response, **nulls):
    return [
        {"parts": [{"text": ASK["content"], **nulls}]},
        {
            "role": "model",
            "parts": [
                {"text": "Hm.", "thought": True},
                {**nulls, call: {"id": None, "name": "track", "args": {"n": 7}}},
            ],
        },
        {"role": "user", "parts": [{**nulls, response: {"name": "track", "response": {"at": "depot"}}}]},
    ]


OTEL_MESSAGES = [
    {"role": "user", "parts": [{"type": "text", "content": ASK["content"]}]},
    {
        "role": "assistant",
        "parts": [
            {"type": "tool_call", "id": "call_1", "name": "track", "arguments": {"n": 7}},
            {"type": "Vendor.TextReasoningContent", "content": {"text": ""}},
        ],
    },
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "call_1", "response": {"at": "depot"}}]},
]
OTEL = {
    "gen_ai.request.model": "m",
    "gen_ai.system": "a provider",
    "gen_ai.system_instructions": [{"type": "text", "content": RULES["content"]}],
    "gen_ai.input.messages": OTEL_MESSAGES,
    "gen_ai.tool.definitions": [{"type": "function", **FUNCTION}],
}
OPENLLMETRY = {
    "gen_ai.request.model": "m",
    "gen_ai.prompt.10.role": "tool",
    "gen_ai.prompt.10.content": FOUND,
    "gen_ai.prompt.0.role": "system",
    "gen_ai.prompt.0.content": RULES["content"],
    "gen_ai.prompt.1.role": "user",
    "gen_ai.prompt.1.content": ASK["content"],
    "gen_ai.prompt.2.role": "assistant",
    "gen_ai.prompt.2.tool_calls.0.name": "track",
    "gen_ai.prompt.2.tool_calls.0.arguments": '{"n":7}',
    "gen_ai.completion.0.role": "assistant",
    "gen_ai.completion.0.content": "At the depot.",
    "llm.request.functions.0.name": "track",
    "llm.request.functions.0.description": FUNCTION["description"],
    "llm.request.functions.0.parameters": json.dumps(SCHEMA),
}
OPENINFERENCE = {
    "openinference.span.kind": "LLM",
    "llm.model_name": "m",
    "llm.input_messages.0.message.role": "system",
    "llm.input_messages.0.message.content": RULES["content"],
    "llm.input_messages.1.message.role": "user",
    "llm.input_messages.1.message.contents.0.message_content.text": ASK["content"],
    "llm.input_messages.2.message.role": "assistant",
    "llm.input_messages.2.message.tool_calls.0.tool_call.id": "call_1",
    "llm.input_messages.2.message.tool_calls.0.tool_call.function.name": "track",
    "llm.input_messages.2.message.tool_calls.0.tool_call.function.arguments": '{"n":7}',
    "llm.input_messages.3.message.role": "tool",
    "llm.input_messages.3.message.tool_call_id": "call_1",
    "llm.input_messages.3.message.content": FOUND,
    "llm.tools.0.tool.json_schema": json.dumps(TOOL),
}
GEMINIS_SCHEMA = {"type": "OBJECT", "enum": None, "properties": {"n": {"type": "INTEGER"}}}
VERCEL_CALL = {"type": "tool-call", "toolCallId": "call_1", "toolName": "track", "input": {"n": 7}}
VERCEL_RESULT = {"type": "tool-result", "toolCallId": "call_1", "output": {"type": "json", "value": {"at": "depot"}}}
LANGCHAIN = [
    {"lc": 1, "id": ["messages", kind], "kwargs": fields}
    for kind, fields in {
        "SystemMessage": {"content": RULES["content"]},
        "HumanMessage": {"content": ASK["content"]},
        "AIMessage": {
            "content": [{"type": "tool_use", "id": "call_1"}],
            "tool_calls": [{"id": "call_1", "name": "track", "args": {"n": 7}}],
        },
        "ToolMessage": {"content": FOUND, "tool_call_id": "call_1"},
    }.items()
]
SPELLINGS = {
    "adk": generation(
        {
            "config": {
                "system_instruction": RULES["content"],
                "tools": [{"function_declarations": [FUNCTION | {"parameters": GEMINIS_SCHEMA}]}],
            },
            "contents": gemini("function_call", "function_response", inline_data=None, function_call=None),
        }
    ),
    "gemini": {
        "model": "m",
        "systemInstruction": {"parts": [{"text": RULES["content"]}]},
        "tools": [{"functionDeclarations": [FUNCTION]}],
        "contents": gemini("functionCall", "functionResponse"),
    },
    "vercel": generation(
        [RULES, ASK, assistant([VERCEL_CALL]), {"role": "tool", "content": [VERCEL_RESULT]}],
        modelParameters={"system": "a provider"},
        metadata={"tools": [json.dumps({"type": "function", **CLAUDES_TOOL}).replace("input_schema", "inputSchema")]},
    ),
    "langgraph": generation(
        [
            *LOOP[:2],
            assistant(None, additional_kwargs={"tool_calls": CALL["tool_calls"]}),
            LOOP[3],
            {"role": "tool", "content": TOOL},
        ]
    ),
    "langgraph-js": generation([*LOOP[:3], {"role": "track", "content": FOUND}], modelParameters={"tools": [TOOL]}),
    "koog": generation(
        [*LOOP[:2], {"role": "tool", "content": json.dumps(CALL["tool_calls"])}, {"role": "tool", "content": FOUND}],
        {"gen_ai.tool.definitions": json.dumps([TOOL])},
    ),
    "pydantic-ai": generation(
        None,
        {
            "gen_ai.system_instructions": RULES["content"],
            "model_request_parameters": {
                "function_tools": [],
                "output_tools": [{"name": "track", "description": "Finds a parcel.", "parameters_json_schema": SCHEMA}],
            },
        },
    )
    | {"input": OTEL_MESSAGES},
    "events": generation(
        [*LOOP[:3], {"role": "tool", "id": "call_1", "content": {"at": "depot"}, "event.name": "gen_ai.tool.message"}],
        {"gen_ai.tool.definitions": [TOOL]},
    ),
    "agno": generation({"messages": ["role='user' content='Where'"]}, OPENINFERENCE),
    "structured": otlp(OTEL),
    "plain-attributes": {"attributes": OTEL},
    "openllmetry": otlp(OPENLLMETRY),
    "openllmetry-claude": otlp(
        OPENLLMETRY
        | {
            "gen_ai.prompt.10.role": "user",
            "gen_ai.prompt.10.content": json.dumps(
                [{"type": "tool_result", "tool_use_id": "call_1", "content": FOUND}]
            ),
        }
    ),
    "openinference": otlp(OPENINFERENCE),
    "litellm": {"id": "1", "model": "m", "messages": LOOP, "call_type": "c", "model_parameters": {"tools": [TOOL]}},
    "langsmith": {
        "run_type": "llm",
        "inputs": {"messages": [LANGCHAIN]},
        "extra": {"invocation_params": {"model": "m", "tools": [CLAUDES_TOOL], "stop": None}},
    },
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_request(name):
    found = only(SPELLINGS[name])
    messages = [{key: value for key, value in each.items() if key != "name"} for each in found.messages]
    assert [{"content": None} | each for each in plain(messages)] == LOOP
    assert plain(found.fields) == {"model": "m", "tools": [TOOL]}
    assert (found.api_format.name, found.single) == ("chat", True)


def test_results_without_ids_answer_their_own_tools_calls_which_keep_their_ids():
    def turn(role, kind, *tools):
        return {"role": role, "parts": [{kind: {"name": tool}} for tool in tools]}

    step = [turn("model", "functionCall", "a", "b", "a"), turn("user", "functionResponse", "b", "a", "a")]
    short, long = (only({"contents": [ASK, *step * times]}).messages for times in (1, 2))
    answered = [each["tool_call_id"] for each in long if each["role"] == "tool"]
    assert answered == [f"call_{n}" for n in (2, 1, 3, 5, 4, 6)] and long[: len(short)] == short


@pytest.mark.parametrize(
    ("record", "messages"),
    [
        (generation(ASK), [ASK]),
        (generation({"contents": ASK["content"]}), [ASK]),
        (generation({"system": RULES["content"], "prompt": ASK["content"]}), [RULES, ASK]),
        (generation({"args": [1]}, {"llm.prompts": json.dumps([ASK["content"]])}), [ASK]),
        (generation(f"system: {RULES['content']}\nuser: Two\nlines"), [RULES, user("Two\nlines")]),
        (generation("Quote this:\nuser: Hi"), [user("Quote this:\nuser: Hi")]),
        ({"input": "user: Hi"}, [user("user: Hi")]),
    ],
)
def test_a_model_call_may_have_one_message_or_a_text(record, messages):
    assert only(record).messages == messages


def test_a_trace_gives_each_generation_once_and_names_those_without_messages():
    observations = [
        {"id": "a", "type": "SPAN", "input": LOOP},
        generation(LOOP[:2], id="b", parentObservationId="a"),
        generation({"content": "?"}, id="c"),
        generation('[{"role": "user", "content": "cut sho', id="d"),
        generation([ASK, assistant("Let me see.")], id="e"),
    ]
    trace = {"input": [user("The trace's own")], "observations": [each | {"input": None} for each in observations]}
    for record in ({"trace": trace, "observations": observations}, trace | {"observations": observations}):
        first, empty, cut, last = read(record)
        assert first.messages == LOOP[:2] and last.single
        assert empty.cause.startswith('model call "c": no messages') and '"d"' in cut.cause


def test_a_chains_model_calls_are_found_among_its_child_runs():
    child = {"run_type": "llm", "inputs": {"messages": LOOP}}
    chain = {"run_type": "chain", "inputs": {"messages": [ASK]}}
    assert only(chain | {"child_runs": [chain | {"child_runs": [child]}]}).messages == LOOP
    assert "a step of a trace" in read(chain)[0].cause


@pytest.mark.parametrize(
    ("outer", "inner", "kept"),
    [([ASK], [LOOP], [LOOP]), (LOOP, ["user: Hi"], [LOOP]), ("Hi", [[ASK], LOOP], [[ASK], LOOP])],
)
def test_a_generation_inside_another_is_counted_once(outer, inner, kept):
    children = [generation(each, id=f"c{n}", parentObservationId="p") for n, each in enumerate(inner)]
    assert [each.messages for each in read({"data": [*children, generation(outer, id="p")]})] == kept


def test_vercels_outer_step_is_no_model_call_on_a_line_of_its_own():
    outer, inner = read(*(generation([ASK], {"ai.operationId": f"ai.streamText{end}"}) for end in ("", ".doStream")))
    assert "a step of a trace" in outer.cause and inner.messages == [ASK]


def test_the_input_is_read_before_attributes_that_a_limit_may_have_cut():
    assert only(generation({"messages": [ASK] * 5}, OPENINFERENCE)).messages == [ASK] * 5


def test_a_system_prompt_in_the_history_and_beside_it_is_sent_once():
    assert only(generation([RULES, ASK], {"gen_ai.system_instructions": RULES["content"]})).messages == [RULES, ASK]


def test_a_generation_of_responses_items_keeps_them_and_gets_its_tools_from_its_attributes():
    items = [
        ASK,
        {"type": "function_call", "call_id": "c", "name": "track", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": FOUND},
    ]
    found = only(generation(items, OPENINFERENCE, modelParameters={"instructions": "Track."}))
    assert (found.api_format.name, found.messages) == ("responses", items)
    assert found.fields == {"model": "m", "instructions": "Track.", "tools": [{"type": "function", **FUNCTION}]}


def test_an_index_only_gives_the_order():
    attributes = {}
    for index in ("9" * 5000, "4000000000", "5"):
        attributes |= {f"gen_ai.prompt.{index}.role": "user", f"gen_ai.prompt.{index}.content": index[0]}
    assert only(otlp(attributes)).messages == [user("5"), user("4"), user("9")]


SETTINGS = {
    "temperature": 0,
    "top_p": 0.5,
    "parallel_tool_calls": False,
    "max_completion_tokens": 50,
    "reasoning_effort": "low",
    "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}},
    "tool_choice": {"type": "function", "function": {"name": "track"}},
}
AS_STRINGS = {name: each if isinstance(each, str) else json.dumps(each) for name, each in SETTINGS.items()}


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [ASK], "tools": [], "stop": None, **SETTINGS},
        {"messages": [ASK], "response": {"id": "r"}, "usage": CHAT_USAGE, "api_key": "k", **SETTINGS},
        {"messages": [ASK], "metadata": {"a": 1}, "model_parameters": SETTINGS | {"stream": True, "tools": []}},
        {"run_type": "llm", "inputs": {"messages": [ASK]}, "extra": {"invocation_params": SETTINGS}},
        {"type": "GENERATION", "input": [ASK], "modelParameters": AS_STRINGS},
        otlp({"gen_ai.input.messages": [ASK]} | {f"gen_ai.request.{name}": each for name, each in AS_STRINGS.items()}),
    ],
)
def test_the_fields_that_shape_an_answer_are_kept_and_a_loggers_are_not(record):
    assert plain(only(record).fields) == SETTINGS


def test_a_loggers_placeholders_are_no_settings():
    logged = {"max_tokens": -1, "top_p": "null", "reasoning_effort": "null", "response_format": "<class 'Answer'>"}
    assert only(generation([ASK], modelParameters=logged | {"tool_choice": "null"})).fields == {"model": "m"}


def test_a_bodys_own_fields_win_and_its_metadata_adds_none():
    own = {"model": "m", "max_tokens": 5, "temperature": 1, "vendor": "x", "metadata": {"top_p": 1}}
    found = only(generation(own | {"messages": [ASK]}, modelParameters={"max_completion_tokens": 9, "temperature": 0}))
    assert plain(found.fields) == own


def test_fields_are_spelled_for_the_requests_api():
    logged = SETTINGS | {"tools": [TOOL, {"type": "web_search"}]}
    responses = only(generation([ASK], modelParameters=logged | {"instructions": "Track."}))
    assert responses.api_format.name == "responses"
    assert plain(responses.fields) == {
        "model": "m",
        "instructions": "Track.",
        "tools": [{"type": "function", **FUNCTION}, {"type": "web_search"}],
        "tool_choice": {"type": "function", "name": "track"},
        "text": {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}},
        "reasoning": {"effort": "low"},
        "max_output_tokens": 50,
        "parallel_tool_calls": False,
        "temperature": 0,
        "top_p": 0.5,
    }
    body = {"system": "Track.", "messages": [ASK]}
    claudes = only(generation(body, modelParameters=logged | {"tool_choice": "required"})).fields
    assert (claudes["tools"][0], claudes["tool_choice"]) == (CLAUDES_TOOL, {"type": "any"})
    assert "max_tokens" in claudes and "response_format" not in claudes


def test_claudes_tools_tell_the_api_of_a_first_request_and_stay_as_they_are():
    tools = [CLAUDES_TOOL | {"cache_control": {"type": "ephemeral"}}]
    found = only({"messages": [ASK], "tools": tools})
    assert (found.api_format.name, found.fields["tools"]) == ("messages", tools)


CLAUDES_USAGE = {"input_tokens": 70, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 10}
DETAILED = {"input_tokens": 100, "output_tokens": 9, "input_token_details": {"cache_read": 60}}
OWN = {"messages": [ASK], "single_request": True, "usage": {"prompt": 100, "cached": 60, "completion": 9}}
READ, WRITTEN = Usage(100, 60, 9), Usage(100, 20, 9, 10)
USAGES = {
    "chat": ({"request": {"messages": [ASK]}, "response": {"body": json.dumps({"usage": CHAT_USAGE})}}, READ),
    "messages": (generation([ASK], output={"usage": CLAUDES_USAGE | {"output_tokens": 9}}), WRITTEN),
    "responses": (
        generation([ASK], output={"usage": {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 0}}}),
        Usage(100, 0, 0),
    ),
    "gemini": (
        generation(
            [ASK],
            output={
                "usageMetadata": {
                    "promptTokenCount": 100,
                    "cachedContentTokenCount": 60,
                    "candidatesTokenCount": 4,
                    "thoughtsTokenCount": 5,
                }
            },
        ),
        READ,
    ),
    "langfuse": (
        generation([ASK], usageDetails={"input": 80, "input_cached_tokens": 20, "output": 4, "output_reasoning": 5}),
        Usage(100, 20, 9),
    ),
    "langfuse-inclusive": (
        generation([ASK], usage_details='{"input": 100, "input_cache_read": 60, "output": 9, "total": 109}'),
        READ,
    ),
    "reply-before-langfuse": (
        generation([ASK], output={"usage": CHAT_USAGE}, usageDetails={"input": 1, "input_cache_read": 0}),
        READ,
    ),
    "langsmith": (
        {"inputs": {"messages": [ASK]}, "outputs": {"generations": [[{"message": {"usage_metadata": DETAILED}}]]}},
        READ,
    ),
    "langsmith-run": (
        {
            "inputs": {"messages": [ASK]},
            "prompt_tokens": 100,
            "completion_tokens": 9,
            "prompt_token_details": {"cache_read": 20, "cache_creation": 10},
        },
        WRITTEN,
    ),
    "litellm": ({"messages": [ASK], "prompt_tokens": 100, "metadata": {"usage_object": CHAT_USAGE}}, READ),
    "litellm-claude": (
        {"messages": [ASK], "usage": CLAUDES_USAGE | {"prompt_tokens": 100, "completion_tokens": 9}},
        WRITTEN,
    ),
    "litellms-own-cache": ({"messages": [ASK], "response": {"usage": CHAT_USAGE}, "cache_hit": True}, None),
    "otel": (
        otlp(
            OTEL
            | {
                "gen_ai.usage.input_tokens": 100,
                "gen_ai.usage.output_tokens": 9,
                "gen_ai.usage.cache_read.input_tokens": 20,
                "gen_ai.usage.cache_creation.input_tokens": 10,
            }
        ),
        WRITTEN,
    ),
    "more-cached-than-input": (
        otlp(OTEL | {"gen_ai.usage.input_tokens": 40, "gen_ai.usage.cache_read.input_tokens": 60}),
        Usage(100, 60, 0),
    ),
    "own": (OWN | {"outcome": "shadow"}, READ),
    "own-written": (OWN | {"usage": {"prompt": 100, "cached": 20, "completion": 9, "written": 10}}, WRITTEN),
    "own-forwarded": (OWN | {"forwarded": [ASK]}, None),
    "own-rewritten": (OWN | {"outcome": "rewritten"}, None),
    "total-only": (generation([ASK], usageDetails={"input": 100, "output": 9, "total": 109}), None),
    "null-cache": (OWN | {"usage": CHAT_USAGE | {"prompt_tokens_details": {"cached_tokens": None}}}, None),
    "whole-conversation": ({"messages": [ASK, assistant("There.")], "usage": CHAT_USAGE}, None),
    "earlier-answers": ({"messages": [ASK], "output": [{"usage_metadata": DETAILED}, assistant("There.")]}, None),
}


@pytest.mark.parametrize("name", USAGES)
def test_usage_is_read_where_it_speaks_of_the_cache(name):
    record, usage = USAGES[name]
    found = only(record)
    assert found.usage == usage and "usage" not in found.fields


def test_the_usage_of_many_requests_is_given_to_none_of_them():
    assert [each.usage for each in read({"data": [{"messages": [ASK]}] * 2, "usage": CHAT_USAGE})] == [None, None]


def spoiled(value, odd):
    """Each copy that has `odd` in the place of one of its values, even inside a string of JSON."""
    yield odd
    if isinstance(value, str) and value[:2] in ('{"', "[{"):
        yield from map(json.dumps, spoiled(json.loads(value), odd))
    elif isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for each in spoiled(value[key], odd):
                changed = copy.copy(value)
                changed[key] = each
                yield changed


@pytest.mark.parametrize("odd", [None, True, -1.5, "", "[{", [], [[]], [7], [{}], {"type": []}], ids=repr)
def test_an_odd_value_anywhere_is_read_or_skipped_with_a_cause(odd):
    with_settings = generation([ASK], modelParameters=SETTINGS | {"instructions": "Track."})
    for record in (*SPELLINGS.values(), *(record for record, _ in USAGES.values()), with_settings):
        for each in spoiled(record, odd):
            found = read({"around": each})
            assert found and all(item.cause if isinstance(item, BadLine) else item.messages for item in found)
