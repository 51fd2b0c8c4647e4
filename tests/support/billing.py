"""Workers in front of a provider that knows the true bill, with and without them."""

import functools
import json
import random

from tests.support.generated import english
from tests.support.messages import body_of, new_engine, policy, request_ends, system, user
from tests.support.meter import MODELS, Meter
from trimline.config.load import load_config
from trimline.formats.answers import Usage
from trimline.ledger.cost import cost_of
from trimline.ledger.losses import loss_causes
from trimline.ledger.rows import Key, add_to, figures_of
from trimline.ledger.savings import Savings
from trimline.ledger.versions import CacheHistory
from trimline.pricing.models import model_named
from trimline.telemetry.record import RequestRecord

START = 1_790_000_000


class Provider:
    """Its tokens are not ours. It may lose its cache every so many requests, or pay no heed to marks."""

    def __init__(self, model, loses_every=10**6, ignores_marks=False, lifetime=None, scale=1.2):
        self.model, self.loses_every, self.ignores_marks = model, loses_every, ignores_marks
        self.lifetime = lifetime or model_named(model).pricing.lifetime
        self.scale, self.requests, self.dollars = scale, 0, 0

    def answer(self, messages, now=0):
        if self.requests % self.loses_every == 0:
            self.meter = Meter(*MODELS[self.model], self.lifetime)
        if self.ignores_marks:
            messages = json.loads(json.dumps(messages).replace("prompt_cache_breakpoint", "unknown"))
        self.requests += 1
        total, cached = self.meter.add(messages, now)
        total, cached = round(self.scale * total), round(self.scale * cached)
        if self.meter.cache == "prefix":
            cached -= cached % 128
        usage = Usage(total, cached, 5, total - cached if self.meter.write > 1 and total >= self.scale * 1024 else 0)
        self.dollars += model_named(self.model).rates.of_prompt(usage)
        return usage


_ENGINE = new_engine()  # shared, since many tests send the same traffic and its caches change no result


class Billing:
    """Each request goes to a worker picked by chance. Several workers share nothing, as when the store is down."""

    def __init__(self, settings, model, mode="enforce", workers=1, states_usage=True, **provider):
        self.policy, self.model, self.mode, self.states_usage = policy(settings), model, mode, states_usage
        self.direct, self.behind, self.enforced = (Provider(model, **provider) for _ in range(3))
        self._engine, self._workers = _ENGINE, [CacheHistory() for _ in range(workers)]
        self._chance, self._row = random.Random(0), {}

    def send(self, requests):
        """Each is a time and a history."""
        for now, messages in requests:
            request = body_of(messages, model=self.model)
            self.direct.answer(messages, now)
            body, report = self._engine.rewrite(request, self.policy, self.mode, is_real_traffic=True)
            enforced = body if self.mode == "enforce" else self._engine.rewrite(request, self.policy).body
            self.enforced.answer(json.loads(enforced)["messages"], now)
            worker = self._chance.choice(self._workers)
            versions = worker.note_answer(0, report, model_named(self.model), START + now, START + now)
            usage = self.behind.answer(json.loads(body)["messages"], now)
            cost = cost_of(versions, usage if self.states_usage else None, worker, is_shared=len(self._workers) == 1)
            causes = loss_causes(versions, cost)
            record = RequestRecord("POST", "/", outcome=report.outcome, is_answered=True, cost=cost, loss_causes=causes)
            add_to(self._row, figures_of(record, 0))
        return self

    @property
    def truth(self):
        return self.direct.dollars - self.enforced.dollars

    @property
    def shown(self):
        return Savings({Key(0, "", "p", self.model, ""): dict(self._row)}, range(1), load_config(None)).as_json({})

    @property
    def claimed(self):
        """The saving, with the least and the most that it may be."""
        total, kind = self.shown["total"], "saved" if self.mode == "enforce" else "would_save"
        return total[f"{kind}_usd"], *total[f"{kind}_range_usd"]


def turns_of(history, pause=lambda turn: 10):
    now = 0
    for turn, end in enumerate(request_ends(history)):
        now += pause(turn)
        yield now, history[:end]


@functools.cache
def document(seed, parts=60):
    chance = random.Random(seed)
    return "\n\n".join(f"## Gate {n}\n{english(chance, 130)} Gate G{n} opens at {n} o'clock." for n in range(parts))


def questions(count, document_of=lambda number: document(0), pause=5):
    for number in range(count):
        yield (
            pause * number,
            [system(), user(f"{document_of(number)}\n\nWhen does gate G{number % 60} open, sir {number}?")],
        )
