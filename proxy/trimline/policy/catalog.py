"""Gathers every policy of a configuration: presets, named and inline policies, and those in `policies_dir`.

A fault in the main file makes the whole configuration invalid. A fault that a file in `policies_dir` can cause,
even by being absent, must block no other team. So it only has that policy refused, with those that extend it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from trimline.policy.files import PolicyFile, read_fields
from trimline.policy.inheritance import Settings, canonical_name, presets, resolve
from trimline.policy.reader import Fields, Problem, Reader, shown, suggestion
from trimline.policy.schema import POLICY

_NAME = re.compile(r"\w[\w.-]{0,63}")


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
        self.refused: dict[str, list[str]] = defaultdict(list)  # errors, by policy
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
        if fault:  # the name is not this file's to take, so a policy that has it stays in force
            self.refused[file.path].append(f"{file.path}:1: {fault}")
            return

        reader = Reader(expands_variables=False)
        own = read_fields(file.data, POLICY, reader)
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
            if parent := next((each for each in resolved[name].parents if each in faulty), None):
                line = self._declared[name].line_of("extends")
                self._refuse(name, [Problem(line, f'extends the policy "{parent}", which has errors')])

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
