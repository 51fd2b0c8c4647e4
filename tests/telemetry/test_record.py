"""Records that are counted in a batch give the same metrics and ledger rows as records counted one by one."""

import random

import pytest
from prometheus_client.parser import text_string_to_metric_families

from trimline.formats.answers import Usage
from trimline.ledger.rows import add_to, figures_of
from trimline.server.bookkeeping import _for_each
from trimline.telemetry.activity import Activity
from trimline.telemetry.metrics import Metrics
from trimline.telemetry.record import Cost, RequestRecord, merge_alike

LABELS = {
    "team": "other",
    "policy": "other",
    "model": "other",
    "rollout": "in",
    "is_token_count": True,
    "is_mock": True,
    "status": 500,
    "error": "upstream_timeout",
    "outcome": "shadow",
    "reasons": ("deadline",),
    "warm": True,
    "is_answered": False,
    "usage": None,
    "cost": None,
}


def random_record(chance):
    """Most records are alike, and each of the others differs in one label."""
    saved, would_save = chance.choice([3, 2, -1]), chance.choice([0, 5, -2])
    cost = Cost(2, saved, would_save, estimated=chance.random() < 0.2, unpriced=chance.random() < 0.2, tokens_removed=7)
    fields = {
        "status": 200,
        "outcome": "rewritten",
        "is_answered": True,
        "tokens_before": chance.randrange(1000),
        "tokens_after": chance.randrange(1000),
        "usage": Usage(*chance.sample(range(9), 4)),
        "activity": Activity(*chance.sample(range(9), 5)),
        "cost": cost,
        "loss_causes": ("move" * (saved < 0), "documents" * (would_save < 0)),
    }
    if chance.random() < 0.5:
        fields.update([chance.choice(list(LABELS.items()))])
    return RequestRecord("POST", "/", **fields)


def counted(records):
    metrics, rows = Metrics(), {}
    for record in records:
        metrics.add(record)
        metrics.add_cost(record)
        if record.cost:
            row = rows.setdefault((record.team, record.policy, record.model, record.rollout), {})
            add_to(row, figures_of(record, 0))
    samples = [each for family in text_string_to_metric_families(metrics.render().decode()) for each in family.samples]
    return {(each.name, str(each.labels)): each.value for each in samples if each.name.endswith("_total")}, rows


@pytest.mark.parametrize("seed", range(3))
def test_merging_changes_no_metric_and_no_row(seed):
    chance = random.Random(seed)
    records = [random_record(chance) for _ in range(600)]
    merged = merge_alike(records)
    assert len(merged) < 400
    assert counted(merged) == counted(records)


def test_a_fault_in_one_request_does_not_cost_the_rest_of_its_batch(caplog):
    done = []
    _for_each([{"a": 1}, {"the prompt": 2}, {"a": 3}], lambda each: done.append(each["a"]))
    assert done == [1, 3] and "KeyError" in caplog.text
