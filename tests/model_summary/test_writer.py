import asyncio
import json

import pytest

from tests.support.messages import assistant, body_of, chatter, new_engine, policy, rewrite, text_of, user
from tests.support.servers import completion
from trimline.engine import RewriteRequest
from trimline.model_summary.writer import Access
from trimline.text.tokens import ESTIMATE
from trimline.transforms.cut.cost import MAX_SUMMARY_CALLS

CUT = "keep_last: 2, summarize_beyond: 20"
HISTORY = [user("My budget is $900, and I am Dana Whitlock."), assistant("Noted."), *chatter(15), user("So?")]


class Model:
    def __init__(self, store):
        self.engine, self.store, self.calls = new_engine(), store, []
        self.status, self.reply, self.delay = 200, completion("They talked."), 0

    async def send(self, body):
        self.calls.append(body)
        await asyncio.sleep(self.delay)
        return self.status, self.reply if isinstance(self.reply, bytes) else json.dumps(self.reply).encode()

    async def forward(self, history=HISTORY, summary="", cut=CUT):
        chosen = policy(f"{cut}, summary: {{model: writer, {summary}}}")
        access = Access(b"scope", self.store, self.send, lambda cause: None)
        body, self.report = await self.engine.serve(RewriteRequest(body_of(history), chosen, deadline=30), access)
        return json.loads(body)["messages"]


@pytest.fixture
async def model(tmp_path):
    model = Model(str(tmp_path / "summaries.db"))
    yield model
    await model.engine.close()


@pytest.mark.parametrize("by_model", [False, True])
@pytest.mark.parametrize(
    ("first", "change", "question"),
    [
        ("예산은 30만원 이하", "예산을 45만원으로 올릴게요", "호텔 골라 주세요"),
        ("My budget is $300 at most.", "Actually, make that $450.", "Pick a hotel."),
    ],
)
async def test_a_budget_from_turn_1_changed_in_turn_100_is_right_in_turn_200(model, by_model, first, change, question):
    history = [
        user(first),
        assistant("Ok."),
        *chatter(98),
        user(change),
        assistant("Ok."),
        *chatter(99, 98),
        user(question),
    ]
    text = text_of(*(await model.forward(history, cut="extends: tight") if by_model else rewrite(history, "tight")))
    assert text.index("later overrides earlier") < text.index(first) < text.index(change)
    assert ("They talked." in text) == by_model


async def test_the_call_is_minimal_and_states_its_task_around_the_transcript(model):
    await model.forward(summary="instructions: Name the hotel., params: {temperature: 0}")
    (call,) = model.calls
    assert set(call) == {"model", "messages", "temperature"}
    before, transcript, after = (
        text_of(*call["messages"]).replace("</transcript>", "<transcript>").split("<transcript>")
    )
    assert all(word in before for word in ("number", "names", "condition", "Name the hotel."))
    assert "user: My budget is $900" in transcript and "Do not continue" in after


async def test_code_appends_what_the_model_left_out_and_drops_a_number_it_made_up(model):
    model.reply = completion("They discussed sights. The budget is $9,000.")
    text = text_of(*await model.forward())
    assert "They discussed sights." in text and "My budget is $900, and I am Dana Whitlock." in text
    assert "9,000" not in text


@pytest.mark.parametrize(
    ("status", "reply", "reason"),
    [
        (429, {"error": {"message": "slow down"}}, "error"),
        (200, b'{"choices": [{"mess', "malformed"),
        (200, completion(" \n"), "blank"),
        (200, completion(None, reasoning_content="Let me think."), "blank"),
        (200, completion("<think>Let me think."), "blank"),
        (200, completion("They talked and", "length"), "unfinished"),
        (200, completion("Sure.", tool_calls=[{"id": "a"}]), "unfinished"),
        (200, completion("On and on. " * 900), "too_long"),
        (200, None, "timeout"),
    ],
)
async def test_a_bad_reply_gives_the_built_in_summary_and_later_turns_keep_to_it(model, status, reply, reason):
    model.status, model.reply, model.delay = status, reply, 0 if reply else 60
    settings = "" if reply else "timeout: 50ms"
    assert await model.forward(summary=settings) == rewrite(HISTORY, CUT)
    assert model.report.reasons == [f"summary_{reason}"]
    model.status, model.reply, model.delay = 200, completion("They talked."), 0
    assert await model.forward(summary=settings) == rewrite(HISTORY, CUT)
    assert len(model.calls) == 1


async def test_each_summary_builds_on_the_one_before(model):
    for end in range(1, len(history := [*HISTORY[:2], *chatter(35)]), 2):
        forwarded = await model.forward(history[:end])
    prompts = [text_of(*call["messages"]) for call in model.calls]
    assert ["<summary_so_far>\nThey talked." in prompt for prompt in prompts] == [False, True, True]
    assert ["sight 0." in prompt for prompt in prompts] == [True, False, False]
    assert "$900" in text_of(*forwarded)


async def test_a_long_history_met_cold_takes_few_calls_each_within_the_window(model):
    forwarded = await model.forward(
        [*HISTORY[:2], *chatter(1000), user("x " * 9000), *HISTORY[1:]], "window: 2000, max_tokens: 300"
    )
    assert len(model.calls) == MAX_SUMMARY_CALLS
    assert all(ESTIMATE.count(text_of(*call["messages"])) <= 2000 - 300 for call in model.calls)
    assert "$900" in text_of(*forwarded)


async def test_concurrent_requests_share_one_call_which_outlives_the_first_to_hang_up(model):
    model.delay = 0.2
    first, *others = [asyncio.create_task(model.forward()) for _ in range(10)]
    while not model.calls:
        await asyncio.sleep(0.01)
    first.cancel()
    assert all("They talked." in text_of(*forwarded) for forwarded in await asyncio.gather(*others))
    assert len(model.calls) == 1


@pytest.mark.parametrize("place", ["corrupt.db", "corrupt.db/below/a/file"])
async def test_a_store_that_cannot_be_used_fails_no_request_and_is_not_overwritten(model, tmp_path, place):
    (tmp_path / "corrupt.db").write_bytes(b"not a database" * 99)
    model.store = str(tmp_path / place)
    assert await model.forward() == rewrite(HISTORY, CUT)
    assert model.report.reasons == ["store_unavailable"]
    assert (tmp_path / "corrupt.db").read_bytes() == b"not a database" * 99
