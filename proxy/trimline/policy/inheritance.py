"""Resolves `extends`: a policy's own keys are laid over those of its parents, down from a preset."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any, NamedTuple

from trimline.policy.kinds import AUTO, Group
from trimline.policy.reader import Fields, Problem, Reader, suggestion
from trimline.policy.schema import Config, SummarySettings

Settings = dict[str, Any]

_OTHER_CUT = {"summarize_beyond": "drop_beyond", "drop_beyond": "summarize_beyond"}
# The `summary.max_tokens` of each `auto` preset under a fixed limit or a `summary.model`.
# The key of a stored model summary includes this size, so changing one orphans what is stored.
_SMALL_SUMMARY_TOKENS = {"default": 2000, "chat": 400, "agent": 2400}


class Resolved(NamedTuple):
    settings: Settings
    parents: list[str]  # the nearest first. The last may be a preset, or a name that is not defined
    problems: list[Problem]


@functools.cache
def presets() -> dict[str, Fields]:
    text = resources.files(__package__).joinpath("presets.yaml").read_text("utf-8")
    return dict(Reader().read_document(text, Group(Config))["policies"])


def canonical_name(name: str, policies: Mapping[str, object]) -> str:
    """Return the name under which a policy is defined. A preset's name may be written in any letter case."""
    if name not in policies and name.lower() in presets():
        return name.lower()
    return name


def overlaid(base: Settings, own: Settings) -> Settings:
    """Return `base` with the keys of `own`. Maps are merged, and all other values are replaced."""
    merged = dict(base)
    for key, value in own.items():
        both_maps = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = overlaid(base[key], value) if both_maps else value
    return merged


def resolve(name: str, declared: Mapping[str, Fields]) -> Resolved:
    """Work out all the settings of one of the `declared` policies."""
    parents, problems = _parents_of(name, declared)
    layers = [declared[each] for each in reversed([name, *parents]) if each in declared]
    preset = parents[-1] if parents else ""
    settings = _stacked(presets().get(preset) or {}, layers)
    if preset in _SMALL_SUMMARY_TOKENS:
        settings = _stacked(_inherited_from(preset, settings), layers)
    return Resolved(settings, parents, [*problems, *_contradictions(declared[name], settings)])


def _parents_of(name: str, declared: Mapping[str, Fields]) -> tuple[list[str], list[Problem]]:
    chain = [name]
    while chain[-1] in declared and (written := declared[chain[-1]].get("extends")):
        parent = canonical_name(written, declared)
        line = declared[name].line_of("extends")
        if parent == name:
            return chain[1:], [Problem(line, f"extends goes in a circle: {' > '.join([*chain, parent])}")]
        if parent in chain:  # the policies in that circle report it
            break
        if len(chain) == 1 and parent not in declared and parent not in presets():
            hint = suggestion(parent, [*presets(), *declared])
            return [parent], [Problem(line, f'extends an unknown policy "{parent}". {hint}')]
        chain.append(parent)
    return chain[1:], []


def _inherited_from(preset: str, settings: Settings) -> Settings:
    """Return an `auto` preset without the large sizes that would not suit a policy with these settings."""
    inherited: Settings = presets()[preset]
    is_auto = AUTO in map(settings.get, _OTHER_CUT)
    if not is_auto:
        inherited = inherited | {"keep_last": None}
    if not is_auto or (settings.get("summary") or {}).get("model"):
        inherited = overlaid(inherited, {"summary": {"max_tokens": _SMALL_SUMMARY_TOKENS[preset]}})
    return inherited


def _stacked(base: Settings, layers: list[Fields]) -> Settings:
    """Lay each layer over the one before. A layer that sets one kind of cut clears the other kind."""
    for own in layers:
        cleared: Settings = {other: None for key, other in _OTHER_CUT.items() if own.get(key)}
        base = overlaid(base | cleared, own)
    return base


def _contradictions(own: Fields, settings: Settings) -> Iterator[Problem]:
    if all(own.get(key) for key in _OTHER_CUT):
        yield Problem(own.line_of("drop_beyond"), "set summarize_beyond or drop_beyond, not both")

    for key, keep in itertools.product(_OTHER_CUT, settings.get("keep_last") or ()):
        limit = settings.get(key)
        if limit and keep.unit == limit.unit and keep.size > limit.size:
            line = own.line_of(key if key in own else "keep_last")
            inherited = "" if "keep_last" in own else ", inherited"
            yield Problem(line, f"keep_last ({keep}{inherited}) is more than {key} ({limit})")

    summary = settings.get("summary") or {}
    window = summary.get("window") or SummarySettings.window
    max_tokens = summary.get("max_tokens") or SummarySettings.max_tokens
    if summary.get("model") and window < 3 * max_tokens:
        yield Problem(own.line_of("summary"), "summary.window must be at least three times max_tokens")
