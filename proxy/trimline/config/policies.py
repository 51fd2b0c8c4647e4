"""Gathers every policy of a configuration: presets, named and inline policies, and those in `policies_dir`.

Each policy's own keys are laid over those of the policy that it `extends`, and so on down from a preset.

A fault in the main file makes the whole configuration invalid. A fault that a file in `policies_dir` can cause, even by
being absent, must block no other team. So only that policy is rejected, with those that extend it.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

from trimline.config.files import PolicyFile
from trimline.config.kinds import Group
from trimline.config.reader import Fields, Problem, Reader, shown, suggestion
from trimline.config.schema import POLICY, Config, SummarySettings

Settings = dict[str, Any]

_OTHER_CUT = {"summarize_beyond": "drop_beyond", "drop_beyond": "summarize_beyond"}
_LIMITS = ("clear_beyond", *_OTHER_CUT)
# The `summary.max_tokens` of each `auto` preset under a fixed limit or a `summary.model`.
# The key of a stored model summary includes this size, so changing one orphans what is stored.
_SMALL_SUMMARY_TOKENS = {"default": 2000, "chat": 400, "agent": 2400}

_NAME = re.compile(r"\w[\w.-]{0,63}")


class Resolved(NamedTuple):
    settings: Settings
    parents: list[str]  # The nearest is first. The last may be a preset, or a name that is not defined.
    problems: list[Problem]


@functools.cache
def presets() -> dict[str, Fields]:
    data = resources.files(__package__).joinpath("presets.yaml").read_bytes()
    return dict(Reader().read_document(data, Group(Config))["policies"])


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
        if parent in chain:  # The policies in that circle report it.
            break
        if len(chain) == 1 and parent not in declared and parent not in presets():
            hint = suggestion(parent, [*presets(), *declared])
            return [parent], [Problem(line, f'extends an unknown policy "{parent}". {hint}')]
        chain.append(parent)
    return chain[1:], []


def _inherited_from(preset: str, settings: Settings) -> Settings:
    """Return an `auto` preset without the large sizes that would not suit a policy with these settings."""
    inherited: Settings = presets()[preset]
    cut_is_auto = any(limit.is_auto for limit in map(settings.get, _OTHER_CUT) if limit)
    limits = list(filter(None, map(settings.get, _LIMITS)))
    if not (limits and all(limit.is_auto for limit in limits)):
        inherited = inherited | {"keep_last": None}
    if not cut_is_auto or (settings.get("summary") or {}).get("model"):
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

    for key, keep in itertools.product(_LIMITS, settings.get("keep_last") or ()):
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


def as_name(text: str) -> str:
    """Return the nearest name that a team or a policy may have."""
    return "-".join(_NAME.findall(text))[:64] or "unnamed"


def fault_in_name(name: str) -> str:
    """Return why a team or a policy cannot have this name, or an empty string if it can."""
    if _NAME.fullmatch(name):
        return ""
    return f'the name "{shown(name)}" must be up to 64 letters, digits, _ . or -'


class Catalog:
    """Resolves the policies of the main file's `fields`, in which it replaces each inline policy with a name."""

    def __init__(self, fields: Fields, source: str, files: Sequence[PolicyFile]) -> None:
        self.settings: dict[str, Settings] = dict(presets())
        self.problems: list[Problem] = []  # of the main file
        self.refused: dict[str, list[str]] = defaultdict(list)  # the errors of each rejected policy
        self._source = source
        self._has_folder = bool(fields.get("policies_dir"))
        self._declared: dict[str, Fields] = {}
        self._paths: dict[str, str] = {}  # of the policies that have their own files

        self._add_named(fields.get("policies") or Fields())
        for owner, key, inline_name in _references(fields):
            if isinstance(owner[key], Fields):
                self._declared[inline_name] = owner[key]
                owner[key] = inline_name
        for file in files:
            self._add_file(file)
        self._resolve_all()
        for owner, key, _ in _references(fields):
            owner[key] = canonical_name(owner[key], self.settings)
            self._check_reference(owner[key], owner.line_of(key))

    def keys_of(self, name: str) -> dict[str, list[str]]:
        """Return the keys that a policy sets itself, apart from `extends`, each with those that stand under it."""
        own = self._declared.get(name, Fields())
        return {key: list(own[key]) if isinstance(own[key], Fields) else [] for key in own if key != "extends"}

    def _add_named(self, policies: Fields) -> None:
        for name, own in policies.items():
            line = policies.line_of(name)
            if fault := _fault_in_policy_name(name):
                self.problems.append(Problem(line, fault))
            if name not in presets():
                self._declared[name] = own or Fields(line)

    def _add_file(self, file: PolicyFile) -> None:
        name = file.name
        if name in self._paths:
            self.refused[name].append(f'{file.path}:1: {self._paths[name]} defines the policy "{name}" too')
            return
        fault = _fault_in_policy_name(name)
        if name in self._declared:
            fault = f'{self._source} already defines the policy "{name}"'
        if fault:  # This file may not take the name, so any policy that has it stays in force.
            self.refused[file.path].append(f"{file.path}:1: {fault}")
            return

        reader = Reader(expands_variables=False)
        own = reader.read_document(file.data, POLICY)
        self._declared[name] = own
        self._paths[name] = file.path
        if not (own or reader.problems):
            reader.problems.append(Problem(1, file.error or "the file is empty, or sets nothing"))
        self._refuse(name, reader.problems)

    def _resolve_all(self) -> None:
        resolved = {name: resolve(name, self._declared) for name in self._declared}
        for name, (settings, parents, problems) in resolved.items():
            self.settings[name] = settings
            if any(map(self._belongs_to_folder, [name, *parents])):
                self._refuse(name, problems)
            else:
                self.problems += problems

        faulty = set(self.refused)
        for name in resolved.keys() - faulty:
            if parents := [each for each in resolved[name].parents if each in faulty]:
                line = self._declared[name].line_of("extends")
                self._refuse(name, [Problem(line, f'extends the policy "{parents[0]}", which has errors')])

    def _check_reference(self, name: str, line: int) -> None:
        if name in self.settings:
            return
        known = [each for each in self.settings if not fault_in_name(each)]
        problem = Problem(line, f'unknown policy "{name}". {suggestion(name, known)}')
        if self._has_folder:
            self.settings[name] = {}
            self._refuse(name, [problem])
        else:
            self.problems.append(problem)

    def _belongs_to_folder(self, name: str) -> bool:
        """Return whether a policy has its own file, or is missing and so may have had one."""
        is_missing = name not in self._declared and name not in presets()
        return name in self._paths or (self._has_folder and is_missing)

    def _refuse(self, name: str, problems: list[Problem]) -> None:
        path = self._paths.get(name, self._source)
        for line, cause in sorted(set(problems)):
            self.refused[name].append(f"{path}:{line}: {cause}")


def _fault_in_policy_name(name: str) -> str:
    if name in presets():
        return f'"{name}" is a preset\'s name. Choose another, and write "extends: {name}"'
    return fault_in_name(name)


def _references(fields: Fields) -> Iterator[tuple[Fields, str, str]]:
    """Yield each place that chooses a policy: the map, its key, and the name for a policy written there inline."""
    places = [(fields, "default_policy", "default/inline")]
    for name, team in (fields.get("teams") or {}).items():
        if team is None:
            continue
        places.append((team, "policy", f"teams/{name}"))
        by_model = team.get("by_model") or Fields()
        places += [(by_model, pattern, f"teams/{name}/{pattern}") for pattern in by_model]
    for owner, key, inline_name in places:
        if owner.get(key) is not None:
            yield owner, key, inline_name
