import copy
import json

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

import trimline


def tool_loop(turns):
    history = [SystemMessage("Be brief."), HumanMessage("My budget is $300 at most.")]
    for n in range(turns):
        history.append(AIMessage("", tool_calls=[{"name": "look", "args": {"page": n}, "id": f"c{n}"}]))
        history.append(
            ToolMessage(json.dumps({"rows": list(range(200))}, indent=4), tool_call_id=f"c{n}", id=f"m{n}", artifact=n)
        )
    return history


def test_kept_messages_are_the_callers_own_and_the_summary_is_a_langchain_message():
    history = tool_loop(10)
    view = trimline.trim(history, {"keep_last": 4, "summarize_beyond": 6})
    assert view.outcome == "rewritten" and len(view.messages) < 12
    assert view.messages[0] is history[0] and view.messages[-1] is history[-1] and view.messages[-2] is history[-2]
    assert all(isinstance(each, BaseMessage) for each in view.messages) and "$300" in str(view.messages)


def test_a_shortened_result_is_a_copy_that_keeps_its_other_fields():
    history = tool_loop(3)
    before = copy.deepcopy(history)
    by_id = {each.id: each for each in history}
    view = trimline.trim(history, {"tool_results": [{"compact": True}]}).messages
    changed = [each for each in view if each.type == "tool" and each is not by_id[each.id]]
    assert changed and history == before
    for message in changed:
        original = by_id[message.id]
        assert len(message.content) < len(original.content)
        assert (message.tool_call_id, message.artifact) == (original.tool_call_id, original.artifact)


def test_a_cache_mark_is_seen_and_outlasts_the_summary():
    marked = {"type": "text", "text": "Count on. " * 600, "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    history = [
        SystemMessage("Rule. " * 900),
        HumanMessage("Never skip."),
        *[AIMessage("Fine. " * 900), HumanMessage("More.")] * 6,
    ]
    history.append(AIMessage("Ok."))
    policy = {"keep_last": 1, "summarize_beyond": 1}
    view = trimline.trim([*history, HumanMessage([marked])], policy, model="claude-opus-5-5")
    summary, *_, own = view.messages[1].content
    assert own == marked and summary["cache_control"] == marked["cache_control"]
