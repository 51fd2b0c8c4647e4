"""Mock conversations for `trimline replay --examples` and for tests. They prove nothing about a policy."""

import json
import random
from typing import Any

from trimline.replay.transcript import Transcript

_History = list[dict[str, Any]]

ABOUT_EXAMPLES = (
    "The examples are mock conversations: a long Korean chat about a trip, a support agent that reads long orders, and "
    "a coding agent that edits and tests files. They show how replay works. To judge a policy, use your own traffic."
)

_PLACES = "해운대 광안리 태종대 감천마을 자갈치시장 송도 기장 전포동 영도 다대포 온천장 청사포".split()
_TRIP_TALK = (
    (
        "{} 근처에는 뭐가 있어요?",
        "{} 주변에는 바다가 보이는 산책로와 오래된 골목이 있습니다. 천천히 걸으면 반나절쯤 걸리고, 해 질 무렵 풍경이 "
        "특히 좋습니다. 길이 대체로 평탄해서 부모님과 함께 걷기에도 무리가 없습니다.",
    ),
    (
        "{}까지는 어떻게 가요?",
        "부산역에서 {}까지는 지하철을 타고 가다가 버스로 갈아타시면 됩니다. 주말 오후에는 길이 많이 막히니 오전에 "
        "출발하시는 편이 낫고, 짐이 많으면 역 보관함에 맡기고 움직이세요.",
    ),
    (
        "{}에서 점심은 뭘 먹을까요?",
        "{}에서는 돼지국밥과 밀면을 많이 찾습니다. 점심시간에는 줄이 길어서 조금 일찍 가시는 것을 권합니다. 식사 "
        "뒤에는 근처 찻집에서 쉬었다가 다음 장소로 이동하시면 됩니다.",
    ),
    (
        "비가 오면 {}에서는 뭘 하죠?",
        "비 오는 날에는 {} 가까이에 있는 전시관이나 실내 시장을 둘러보실 수 있습니다. 바닷가는 바람이 세서 우산보다 "
        "비옷이 편하고, 바닥이 미끄러우니 운동화를 신으세요.",
    ),
)
_GOODS = "kettle lamp backpack blender keyboard jacket monitor tent speaker chair".split()
_MODULES = "invoice ledger refund currency rounding export tax discount account statement".split()
_VERBS = "load parse merge apply check format split total".split()


def _add_step(messages: _History, tool: str, arguments: dict[str, Any], result: str, words: str | None = None) -> None:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
    messages.append({"role": "assistant", "content": words, "tool_calls": [call]})
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def trip_chat(seed: int = 0, turns: int = 60) -> _History:
    """Return a Korean chat in which a budget is named in the first turn, raised halfway, and needed in the last."""
    rng = random.Random(seed)
    talk = [("부모님과 부산에 가요. 숙소 예산은 30만원 이하, 계단 많은 곳은 안 돼요.", "네, 그 조건으로 찾아볼게요.")]
    for turn in range(1, turns - 1):
        place, pair = rng.choice(_PLACES), rng.choice(_TRIP_TALK)
        talk.append((pair[0].format(place), pair[1].format(place)))
        if turn == turns // 2:
            talk[-1] = ("생각해 보니 숙소 예산을 45만원으로 올릴게요.", "알겠습니다. 바뀐 예산으로 찾겠습니다.")
    talk.append(("이제 숙소를 골라 주세요.", "예산 45만원 안에서, 엘리베이터가 있는 광안리 호텔을 추천합니다."))
    messages = [{"role": "system", "content": "당신은 여행 일정을 함께 짜는 도우미입니다."}]
    for question, answer in talk:
        messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return messages


def support_agent(seed: int = 0, orders: int = 16) -> _History:
    """Return an agent's run that reads long JSON orders, and then refunds to a card that it saw at the start."""
    rng = random.Random(seed)
    card = f"card_{rng.randrange(10**6, 10**7)}"
    numbers = rng.sample(range(10**5, 10**6), orders)
    messages: _History = [
        {"role": "system", "content": "You are a shop's support agent. Confirm before you refund."},
        {"role": "user", "content": "I was charged twice for one order. Refund to my card only, never store credit."},
    ]
    _add_step(messages, "get_customer", {}, json.dumps({"name": "Sam Rivera", "card": card, "tier": "plus"}, indent=2))
    for number in numbers:
        items = [
            {
                "sku": f"SKU-{rng.randrange(10**4, 10**5)}",
                "name": name,
                "price": {"amount": rng.randrange(900, 30_000) / 100, "currency": "USD"},
                "quantity": rng.randint(1, 3),
                "fulfilment": {"warehouse": rng.choice(("east", "west")), "state": "delivered"},
            }
            for name in rng.sample(_GOODS, 7)
        ]
        order = {"order_id": f"A-{number}", "charges": 1 + (number == numbers[-1]), "items": items}
        _add_step(messages, "get_order", {"order_id": f"A-{number}"}, json.dumps(order, indent=2))
    messages.append({"role": "assistant", "content": f"Order A-{numbers[-1]} was charged twice. Shall I refund it?"})
    messages.append({"role": "user", "content": "Yes, go ahead."})
    _add_step(messages, "refund", {"order_id": f"A-{numbers[-1]}", "to": card}, '{"status": "refunded"}')
    return [*messages, {"role": "assistant", "content": "Done. The second charge is on its way back to your card."}]


def coding_agent(seed: int = 0, steps: int = 60) -> _History:
    """Return an agent's run that reads, edits and tests files, and comes back to files that it read long before."""
    rng = random.Random(seed)
    task = f"Totals are off by a cent (ticket PAY-{1000 + seed}). Fix the rounding. Do not change the public API."
    messages: _History = [{"role": "system", "content": "You are a coding agent."}, {"role": "user", "content": task}]
    read: list[tuple[str, str]] = []
    for step in range(steps):
        if step % 4 < 2:
            module = rng.choice(_MODULES)
            path = f"billing/{module}_{rng.choice(_MODULES)}.py"
            names = [f"{verb}_{module}_{rng.choice(_MODULES)}" for verb in _VERBS]
            source = "".join(
                f'def {name}(entries, rate={rng.randrange(1, 999) / 1000}):\n    """Works on one {module}."""\n'
                f"    total = sum(entry.amount * rate for entry in entries[:{rng.randrange(2, 500)}])\n"
                f"    if total < 0:\n        raise ValueError(total)\n    return round(total, 2)\n\n"
                for name in names
            )
            listing = "".join(f"{number}\t{line}\n" for number, line in enumerate(source.splitlines(), 1))
            _add_step(messages, "read_file", {"path": path}, listing, f"Let me look at the {module} code.")
            read.append((path, names[0]))
        elif step % 4 == 2:
            path, name = rng.choice(read[-8:])
            _add_step(
                messages, "edit_file", {"path": path, "function": name, "new": "return to_cents(total)"}, "Saved."
            )
        else:
            failing = f"FAILED tests/test_{rng.choice(_MODULES)}.py::test_cents - AssertionError\n"
            result = f"exit code 1\n{failing}1 failed, 40 passed" if step < steps - 4 else "exit code 0\n41 passed"
            _add_step(messages, "bash", {"command": "pytest -q"}, result)
    return [*messages, {"role": "assistant", "content": f"PAY-{1000 + seed} is fixed: totals are rounded once."}]


def examples() -> list[Transcript]:
    makers = (trip_chat, support_agent, coding_agent)
    return [Transcript(f"example {make.__name__}", {"model": "gpt-5"}, make()) for make in makers]
