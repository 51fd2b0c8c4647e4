"""Works out the terms of a request from its policy, its model and its other fields."""

from collections.abc import Mapping
from typing import NamedTuple

from trimline.policy.kinds import AUTO, OFF
from trimline.policy.schema import Policy
from trimline.pricing.models import USUAL_OUTPUT, Model, model_named
from trimline.steps.state import Terms
from trimline.wire.body import Body
from trimline.wire.dialects import Dialect
from trimline.wire.dialects.parts import CACHE_BREAKPOINT, CACHE_CONTROL, FOR_AN_HOUR

_MOST_MARKS = {CACHE_CONTROL: 4, CACHE_BREAKPOINT: 3}  # OpenAI marks the request's end by itself
_MARGIN = 0.04  # of the window: our counts are not quite the provider's
_USUAL_REPLY, _OF_A_SMALL_WINDOW = 4096, 8  # for a request that names no limit
_HOUR, _HOUR_WRITE = b'"1h"', 2.0
# Clients put a changing stamp in a long system prompt, which must neither shift the cut nor start the fold again.
_ROUNDED_FROM, _ROUNDED_TO = 2048, 128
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


def terms_for(policy: Policy, name: str, body: Body, dialect: Dialect, fixed: int, window: Window | None) -> Terms:
    model = model_named(name, policy.models)
    field = CACHE_BREAKPOINT if model.takes_breakpoint else CACHE_CONTROL
    # Inside a JSON string these quotes would be escaped, so no message's text can match.
    quoted = b'"%b"' % field.encode()
    marks = body.data.count(quoted) if model.pricing.cache == "marks" else 0
    if b'"explicit"' in body.fields.get("prompt_cache_options", b""):
        model = model._replace(needs_marks=True, takes_breakpoint=False)
    pricing = model.pricing_for(marked=bool(marks)).rounded()
    marker = (
        field if policy.summary.cache_mark and (marks or model.takes_breakpoint) and marks < _MOST_MARKS[field] else ""
    )
    if marks and field == CACHE_CONTROL and (hours := body.data.count(_HOUR)):
        if hours >= marks:
            marker, pricing = marker and FOR_AN_HOUR, pricing._replace(write=max(pricing.write, _HOUR_WRITE))
        elif body.data.count(_HOUR, body.start, body.end):  # those must all come before any shorter one
            marker = ""
    return Terms(
        policy,
        pricing,
        fixed=fixed if fixed < _ROUNDED_FROM else -(-fixed // _ROUNDED_TO) * _ROUNDED_TO,
        most_tokens=None if window is None else int(window.tokens * (1 - _MARGIN)) - window.reply,
        marker=marker,
        fixed_marked=quoted in body.fields.get("system", b""),
        stale_thinking=dialect.stale_thinking(body.fields, name),
        alternates=dialect.alternates,
        system_follows_user=dialect.system_follows_user,
        recap_prices=_recap_prices(policy, model),
    )


def _recap_prices(policy: Policy, model: Model) -> tuple[float, float]:
    """Unless both prices are known, the summarizing model is taken to be as dear as this one."""
    writer = model_named(policy.summary.model, policy.models).rates if policy.summary.model else None
    if not (writer and model.rates):
        return 1, USUAL_OUTPUT
    return float(f"{writer.plain / model.rates.plain:.1g}"), float(f"{writer.output / model.rates.plain:.1g}")
