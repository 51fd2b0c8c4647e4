"""What a plan should cost, if the provider's cache works as documented."""

from collections.abc import Sequence

from trimline.policy.schema import Models
from trimline.pricing.models import model_named
from trimline.trial.judge import CALLS_FOR_A_PAIR, USUAL_PROMPT
from trimline.trial.plan import Sample
from trimline.trial.questions import cost_of_call

_USUAL_REPLY = 300  # tokens, reasoning included


def cost_of_conversation(samples: Sequence[Sample], models: Models, judge: str | None) -> float:
    """In dollars. Every model must have a price."""
    dollars = 0.0
    cached: dict[str | None, int] = {}  # the tokens of the latest request of each policy, and of the original
    for sample in samples:
        model = model_named(sample.model, models)
        calls = [(sample.tokens, cached.get(None, 0)), (sample.tokens, sample.tokens)]
        cached[None] = sample.tokens
        for policy, change in sample.changes.items():
            extends = not change.has_moved and cached.get(policy, 0) <= change.tokens
            calls.append((change.tokens, cached.get(policy, 0) if extends else 0))
            cached[policy] = change.tokens
        for tokens, found in calls:
            usage = model.pricing.usage(tokens, found)._replace(completion=_USUAL_REPLY)
            dollars += cost_of_call(sample.model, model, usage)
        if judge and (rates := model_named(judge, models).rates):
            dollars += len(sample.changes) * CALLS_FOR_A_PAIR * USUAL_PROMPT * rates.plain
    return dollars
