"""Works out the terms of a request from its policy, its model and its other fields."""

from collections.abc import Mapping
from typing import NamedTuple

from trimline.policy.kinds import AUTO, OFF
from trimline.policy.models import USUAL_OUTPUT, Model, model_named
from trimline.policy.schema import Policy
from trimline.steps.state import Terms
from trimline.wire.body import Body
from trimline.wire.dialects.base import CACHE_BREAKPOINT, CACHE_CONTROL, Dialect

_MOST_MARKS = {CACHE_CONTROL: 4, CACHE_BREAKPOINT: 3}  # OpenAI marks the request's end by itself
_MARGIN = 0.04  # of the window: our counts are not quite the provider's
_USUAL_REPLY, _OF_A_SMALL_WINDOW = 4096, 8  # for a request that names no limit
_STEPS = 64  # the reply is rounded up to this part of the window, since some clients vary it on every turn


class Window(NamedTuple):
    tokens: int  # of one call, as counted here
    reply: int  # set aside for it


def window_for(policy: Policy, name: str, body: Body, dialect: Dialect, learnt: Mapping[str, int]) -> Window | None:
    """`learnt` holds the windows that refusals have shown, by model. The smaller of that and the known one holds."""
    if policy.window == OFF:
        return None
    known = model_named(name, policy.models).window if policy.window == AUTO else int(policy.window.size)
    if not (tokens := min(filter(None, (known, learnt.get(name))), default=0)):
        return None
    reply = dialect.reply_limit(body.fields) or min(_USUAL_REPLY, tokens // _OF_A_SMALL_WINDOW)
    step = max(tokens // _STEPS, 1)
    return Window(tokens, -(-reply // step) * step)


def terms_for(policy: Policy, name: str, data: bytes, fixed: int, window: Window | None) -> Terms:
    model = model_named(name, policy.models)
    marker = CACHE_BREAKPOINT if model.takes_breakpoint else CACHE_CONTROL
    # Inside a JSON string these quotes would be escaped, so no message's text can match.
    marks = data.count(b'"%b"' % marker.encode()) if model.pricing.cache == "marks" else 0
    may_mark = policy.summary.cache_mark and (marks or model.takes_breakpoint) and marks < _MOST_MARKS[marker]
    most = None if window is None else int(window.tokens * (1 - _MARGIN)) - window.reply
    pricing = model.pricing_for(marked=bool(marks)).rounded()
    return Terms(policy, pricing, fixed, most, marker if may_mark else "", _recap_prices(policy, model))


def _recap_prices(policy: Policy, model: Model) -> tuple[float, float]:
    """Unless both prices are known, the summarizing model is taken to be as dear as this one."""
    writer = model_named(policy.summary.model, policy.models).rates if policy.summary.model else None
    if not (writer and model.rates):
        return 1, USUAL_OUTPUT
    return float(f"{writer.plain / model.rates.plain:.1g}"), float(f"{writer.output / model.rates.plain:.1g}")
