"""Prefixes that different requests share, wherever they end, on one worker and on several."""

import itertools
import json
import random

import pytest

from tests.support.claude import MODEL, Gpt, Worker, blocks_of, mark, prose, text
from tests.support.messages import assistant, new_engine, policy, system, user
from trimline.engine import Destination
from trimline.formats import CHAT, MESSAGES, RESPONSES
from trimline.pricing.price import Pricing
from trimline.prompt_cache import tracker as module
from trimline.prompt_cache.payoff import reward_for
from trimline.prompt_cache.tracker import PrefixTracker

GPT = "gpt-5.6"
FIELDS = {"cache_control", "prompt_cache_breakpoint"}
LINES = "".join(f"{prose(f'rule {n}', 100)}\n" for n in range(30))
EXAMPLES = [each for n in range(12) for each in (user(prose(f"example {n}", 250)), assistant(f"Title {n}"))]
APPS = {
    "examples": lambda n: [system(), *EXAMPLES, user(f"Question {n}?")],
    "a document": lambda n: [system(), user(f"{LINES}\nQuestion {n}?")],
    "a document with Windows line ends": lambda n: [user(f"{LINES}질문 {n}?".replace("\n", "\r\n"))],
    "a document in its own part": lambda n: [user([text(LINES), text(f"Question {n}?")])],
    "a name on the last line": lambda n: [system(f"{LINES}The customer is number {n}."), user("Hello")],
    "many changing lines": lambda n: [user(LINES + "".join(f"Row {n}.{row}\n" for row in range(40)))],
}


def texts_of(body):
    return [block["text"] for block in blocks_of(body)]


def up_to_last_breakpoint(body):
    ends = [end for end, block in enumerate(blocks_of(body), 1) if FIELDS & block.keys()]
    return "".join(texts_of(body)[: max(ends, default=0)])


def chat(number, turns, rules=None, size=200):
    history = [system(rules or f"{LINES}The customer is number {number}.")]
    for turn in range(turns):
        history = [*history, user(prose(f"day {turn} of chat {number}", size))]
        yield history
        history = [*history, assistant("Noted.")]


def interleaved(conversations):
    chance, waiting = random.Random(0), [list(each) for each in conversations]
    while open_ := [each for each in waiting if each][:5]:
        yield chance.choice(open_).pop(0)


@pytest.mark.parametrize("model", [MODEL, GPT])
@pytest.mark.parametrize("app", APPS)
def test_what_single_questions_share_is_cached_on_three_replicas_and_no_character_changes(app, model):
    worker = Worker(api_format=CHAT, model=model, replicas=3)
    for n in range(45):
        sent = APPS[app](n)
        assert "".join(texts_of(worker.send(sent))) == "".join(texts_of({"messages": sent}))
    assert worker.bill < 0.3 and worker.usage.cached > 0.85 * worker.usage.prompt


def test_the_split_is_at_the_end_of_the_last_line_that_is_wholly_shared():
    worker = Worker()
    got = [worker.send([user("Hi")], system=f"{LINES}\nThe customer is {name}.\nBe kind.") for name in ("Ann", "Al")]
    assert up_to_last_breakpoint(got[1]) == f"{LINES}\n" and len(got[1]["system"]) == 2


def test_each_tenant_gets_its_own_longer_prefix_although_they_take_turns():
    worker = Worker()
    for n in range(12):
        own = "".join(f"Tenant {n % 3} has rule {rule}.\n" for rule in range(50))
        got = worker.send([user("Hi")], system=f"{LINES}{own}The customer is {n}.")
    assert up_to_last_breakpoint(got) == LINES + own


def test_the_tools_that_all_users_have_are_cached_before_a_users_own():
    worker, common = Worker(), [{"name": f"t{n}", "description": prose(f"tool {n}", 500)} for n in range(4)]
    for n in range(3):
        got = worker.send([user("Hi")], tools=[*common, {"name": f"own{n}"}])
    assert ["cache_control" in tool for tool in got["tools"]] == [False, False, False, True, False]


@pytest.mark.parametrize(("same", "is_marked"), [(True, True), (False, False)])
def test_an_attachment_is_shared_only_if_its_data_is(same, is_marked):
    worker = Worker()
    for n in range(3):
        file = {"type": "document", "source": {"type": "base64", "data": "QUJD" * 300 + ("" if same else f"{n}")}}
        got = worker.send([user([file, text("What is this?" if not same else f"Page {n}?")])])
    assert ["cache_control" in block for block in blocks_of(got)] == [is_marked, False]


def test_no_part_is_left_blank():
    worker = Worker()
    for n in range(3):
        got = worker.send([user(LINES + " " * (n + 1))])
    assert all(each.strip() for each in texts_of(got))


def forwarded_twice(api_format, request):
    """Returns the second of two requests that share all but their last line."""
    engine, tracker = new_engine(), PrefixTracker()
    for n in range(2):
        data = json.dumps(request(f"{LINES}Question {n}?")).encode()
        body, report = engine.rewrite(data, policy("lossless"), "enforce", api_format, Destination(tracker))
        report.plan.remember(tracker)
    return json.loads(body)


SIGNED = assistant([{"type": "thinking", "thinking": "", "signature": "abc"}, text("Ok.")])


@pytest.mark.parametrize(
    ("api_format", "fields", "is_split"),
    [
        (MESSAGES, {"model": "claude-opus-5-5"}, True),
        (MESSAGES, {"model": "claude-opus-5-5", "thinking": {"type": "disabled"}}, True),
        (MESSAGES, {"model": "claude-opus-5-5", "thinking": {"type": "adaptive"}}, False),
        (MESSAGES, {"model": "claude-fable-5-2"}, False),
        (MESSAGES, {"model": "claude-opus-5-5", "later": [SIGNED, user("And?")]}, False),
        (MESSAGES, {"model": MODEL, "thinking": {"type": "enabled", "budget_tokens": 2000}}, True),
        (MESSAGES, {"model": MODEL, **mark()}, False),
        (MESSAGES, {"model": MODEL, "system": [text("Be brief.", **mark())]}, False),
        (CHAT, {"model": "claude-opus-5-5", "reasoning_effort": "high"}, False),
        (CHAT, {"model": "qwen/qwen3-coder-plus"}, True),
        (RESPONSES, {"model": GPT}, True),
        (RESPONSES, {"model": GPT, "reasoning": {"effort": "none"}}, True),
        (RESPONSES, {"model": GPT, "reasoning": {"effort": "low"}}, False),
        (RESPONSES, {"model": GPT, "include": ["reasoning.encrypted_content"]}, False),
        (RESPONSES, {"model": GPT, "previous_response_id": "resp_1"}, False),
    ],
)
def test_a_text_stays_whole_beside_the_clients_breakpoints_and_where_thinking_is_bound(api_format, fields, is_split):
    later = fields.get("later", [])
    got = forwarded_twice(api_format, lambda said: {**fields, api_format.history_field: [user(said), *later]})
    assert (len(blocks_of({"messages": got[api_format.history_field][:1]})) == 2) == is_split


def test_a_bare_input_string_is_split_as_a_user_message():
    (message,) = forwarded_twice(RESPONSES, lambda said: {"model": GPT, "input": said})["input"]
    shared = {"type": "input_text", "text": LINES, "prompt_cache_breakpoint": {"mode": "explicit"}}
    assert message == user([shared, {"type": "input_text", "text": "Question 1?"}])


@pytest.mark.parametrize("model", [MODEL, GPT])
@pytest.mark.parametrize("replicas", [1, 3])
def test_a_conversation_keeps_its_split(model, replicas):
    worker, splits = Worker(api_format=CHAT, model=model, replicas=replicas), {}
    for sent in interleaved(chat(n, 6) for n in range(15)):
        got = worker.send(sent)
        splits.setdefault(sent[0]["content"], []).append(len(blocks_of({"messages": got["messages"][:1]})))
    # Replicas agree once each has seen two conversations.
    settled = list(splits.values())[0 if replicas == 1 else 5 :]
    assert all(len(set(each)) == 1 for each in settled) and settled[-1] == [2] * 6


def test_replicas_agree_on_the_split_of_a_conversation_that_only_one_of_them_saw_first():
    worker, splits = Worker(api_format=CHAT, replicas=2), []
    for first, second, third in zip(*(chat(n, 6) for n in range(3)), strict=True):
        got, *_ = map(worker.send, (first, second, third))
        splits.append(len(blocks_of({"messages": got["messages"][:1]})))
    assert splits == [1, 2, 2, 2, 2, 2]


def test_a_conversations_end_is_written_by_workers_that_have_never_seen_it():
    worker = Worker(api_format=CHAT, replicas=10)
    for sent in chat(0, 10, "Be brief.", 1200):
        worker.send(sent)
    assert worker.usage.cached > 0.85 * worker.usage.prompt


def unrelated(count):
    return [[user(prose(f"case {n}", 2000))] for n in range(count)]


@pytest.mark.parametrize("reports_usage", [True, False])
def test_gpt_stops_writing_what_is_never_read_and_tries_again_ever_more_rarely(reports_usage):
    worker = Worker(api_format=CHAT, model=GPT)
    worker.reports_usage = reports_usage
    writing = [n for n, sent in enumerate(unrelated(60)) if "prompt_cache_options" not in worker.send(sent)]
    assert writing == [0, 1, 2, 3, 20, 53] and worker.bill < 0.83


@pytest.mark.parametrize("reports_usage", [True, False])
def test_gpt_writes_again_once_conversations_go_on(reports_usage):
    worker = Worker(api_format=CHAT, model=GPT, replicas=2)
    worker.reports_usage = reports_usage
    for sent in unrelated(20):
        worker.send(sent)
    modes = [
        "prompt_cache_options" in worker.send(sent) for sent in interleaved(chat(n, 4, "Hi.", 1500) for n in range(30))
    ]
    assert modes[0] and sum(modes[-60:]) <= 6


@pytest.mark.parametrize("times", [2, 3])
def test_gpt_goes_on_writing_prompts_that_are_each_sent_again(times):
    worker = Worker(api_format=CHAT, model=GPT)
    for sent in unrelated(15):
        for _ in range(times):
            worker.send(sent)
    assert worker.bill == 1


def test_a_conversation_on_gpt_keeps_its_shared_prefix_marked_and_stops_writing_if_nothing_is_found():
    worker = Worker(api_format=CHAT, model=GPT)
    worker.send([system(LINES), user("Hi")])
    modes = []
    for turn, sent in enumerate(chat(0, 24, LINES)):
        if turn > 3:
            worker.behind = Gpt()  # Each request now goes to another account.
        got = worker.send(sent)
        modes.append("prompt_cache_options" in got)
        assert turn > 3 or up_to_last_breakpoint(got) == LINES
    assert not any(modes[:5]) and any(modes)


@pytest.mark.parametrize("own", [{"prompt_cache_options": {"ttl": "30m"}}, {"prompt_cache_retention": "24h"}])
def test_the_clients_own_cache_options_are_left_alone(own):
    worker = Worker(api_format=CHAT, model=GPT)
    for sent in unrelated(8):
        assert worker.send(sent, **own) == {"model": GPT, "messages": sent, **own}


def sized(number, *sizes):
    """Returns the requests of a conversation whose user messages have these sizes."""
    history = []
    for turn, size in enumerate(sizes):
        history = [*history, user(prose(f"part {turn} of case {number}", size))]
        yield history
        history = [*history, assistant("Noted.")]


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize(
    ("model", "conversations"),
    [
        (MODEL, [(1200, 100, 100), (12_000,)]),
        (MODEL, [(1200, 12_000)]),
        (MODEL, [(1200, 100, 12_000)]),
        (GPT, [*[(1200,)] * 6, (12_000, 20)]),
    ],
    ids=["small chats and large questions", "a large second turn", "a large last turn", "rare large follow-ups"],
)
def test_small_writes_and_large_ones_are_judged_apart(model, conversations, replicas):
    worker, numbers = Worker(api_format=CHAT, model=model, replicas=replicas), itertools.count()
    for round_ in range(24):
        if round_ == 12:  # The workers have learnt by now.
            worker.direct.bill = worker.behind.bill = 0
        for sizes in conversations:
            for sent in sized(next(numbers), *sizes):
                worker.send(sent)
    assert worker.bill < 1.04


def test_a_made_up_earlier_turn_is_not_written_for_ever():
    worker = Worker(api_format=CHAT)
    for n in range(40):
        if n == 20:
            worker.direct.bill = worker.behind.bill = 0
        for sent in (*sized(n, 1200, 100, 100), list(sized(-n - 1, 12_000, 20))[-1]):
            worker.send(sent)
    assert worker.bill < 1


def test_documents_that_are_each_asked_about_only_twice_stop_being_written():
    worker = Worker()
    for n in range(80):
        worker.send([user(f"Report {n // 2}\n{LINES}Question {n}?")])
    assert worker.bill < 1.025


def test_prefixes_that_are_shared_by_chance_earn_no_fresh_credit():
    worker, chance = Worker(), random.Random(0)
    tools = [{"name": f"t{n}", "description": prose(f"tool {n}", 600)} for n in range(12)]
    for sent in interleaved(chat(n, 8, "Be brief.", 50) for n in range(20)):
        worker.send(sent[1:], tools=chance.sample(tools, 12))
    assert worker.bill < 1.02


@pytest.mark.parametrize(("write", "reward"), [(1, 3), (1.25, 3), (2, 1), (2.5, 1)])
def test_a_read_pays_for_fewer_writes_if_they_cost_more(write, reward):
    assert reward_for(Pricing(write=write)) == reward


def test_the_memory_of_prefixes_is_bounded_and_keeps_what_is_in_use(monkeypatch):
    monkeypatch.setattr(module, "_MAX_PREFIXES", 20)
    worker, rules = Worker(), prose("the rules", 1500)
    for n in range(60):
        got = worker.send([user(f"Question {n}?")], system=rules)
    assert len(next(worker._trackers)._memory.prefixes) == 20 and up_to_last_breakpoint(got) == rules
