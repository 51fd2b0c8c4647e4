"""Finds the one change to a policy that repairs the most pairs.

A change repairs a pair if every value that its view lacked is then in view. Each change is tried on the requests
themselves, and no model is asked. Among the changes that repair equally many pairs, the one that sends least wins.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from trimline.trial.findings import Findings
from trimline.trial.pairs import Variant, keeps, variants_for
from trimline.trial.plan import Sample, SampledRequest

_MAX_PAIRS = 100
_MAX_VARIANTS = 24


class Remedy(NamedTuple):
    variant: Variant
    repaired: int
    tried: int  # the pairs whose view lacked a value
    tokens: float  # what it sends in those pairs, as a share of the originals


def best_remedy(findings: Findings, request_of: Callable[[Sample], SampledRequest]) -> Remedy | None:
    pairs = [pair for pair in findings.pairs if pair.missing][:_MAX_PAIRS]
    suggested: Counter[str] = Counter()
    variants: dict[str, Variant] = {}
    for pair in pairs:
        report = request_of(pair.sample).under(findings.policy).report
        for missing in pair.missing:
            own = {each.description: each for each in variants_for(missing, findings.policy, report)}
            variants |= own
            suggested.update(own.keys())

    # Each pair suggests its own `keep_last`, and only the largest of those can repair them all.
    largest = max(
        variants.values(),
        key=lambda each: [keep.size for keep in each.policy.keep_last if keep.unit == "messages"],
        default=None,
    )
    chosen = {name: variants[name] for name, _ in suggested.most_common(_MAX_VARIANTS)}
    if largest:
        chosen[largest.description] = largest

    repaired: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    for pair in pairs:
        request = request_of(pair.sample)
        for name, variant in chosen.items():
            report = request.under(variant.policy).report
            repaired[name] += keeps(report, pair.missing)
            tokens[name] += report.tokens_after
    best = max(chosen, key=lambda name: (repaired[name], -tokens[name]), default="")
    if not repaired[best]:
        return None
    return Remedy(chosen[best], repaired[best], len(pairs), tokens[best] / sum([pair.sample.tokens for pair in pairs]))
