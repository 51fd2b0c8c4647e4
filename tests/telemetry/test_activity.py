import pytest

from tests.support.messages import assistant, body_of, new_engine, policy, request_ends, step, user
from tests.support.servers import eventually, with_policy
from trimline.telemetry.activity import Activity, activity_of


def read(path, **more):
    return step("read", {"path": path, **more}, "text")


LOOP = [
    user("Mend it."),
    *read("a"),
    *read("b"),
    *read("b", description="To be sure"),
    *read("c"),
    *read("a"),
    assistant("Done."),
    user("Thanks."),
    assistant("Bye."),
]


@pytest.mark.parametrize(
    ("settings", "mode", "out_of_view"),
    [("keep_last: 2 steps", "enforce", 1), ("keep_last: 4 steps", "enforce", 0), ("keep_last: 2 steps", "shadow", 0)],
)
def test_each_call_counts_once_by_what_the_model_saw_when_it_made_it(settings, mode, out_of_view):
    engine = new_engine()
    reports = [
        engine.rewrite(body_of(LOOP[:end]), policy(settings), mode, is_real_traffic=True).report
        for end in request_ends(LOOP)
    ]
    total = Activity(*map(sum, zip(*(activity_of(report) for report in reports), strict=True)))
    assert total == Activity(7, 2, 5, out_of_view, 2 - out_of_view)


async def test_they_reach_the_metrics_and_the_ledger_for_each_group(serve):
    proxy = await serve(with_policy("keep_last: 2 steps, rollout: 50%"))
    for number in range(8):
        await proxy.chat([user(f"Mend {number}."), *LOOP[1:11]])
    await eventually(lambda: len(proxy.log()) == 8)
    groups = (await proxy.request("GET", "/trimline/savings")).json["policies"][0]["rollout"]
    for group, result in (("in", "out_of_view"), ("out", "in_view")):
        counted = await proxy.metric("repeated_calls_total", rollout=group, result=result)
        assert counted == groups[group][f"repeats_{result}"] == groups[group]["requests"] > 0
    assert [await proxy.metric(f"{name}_total") for name in ("steps", "user_turns", "tool_calls")] == [8, 0, 8]
