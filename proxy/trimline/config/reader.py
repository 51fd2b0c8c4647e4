"""Reads YAML against the schema into plain values, collecting every problem with its line.

Scalars are read as text and parsed by their setting's kind, so YAML's guesses (`off`, `no`, `1e3`) never apply.
"""

import difflib
import json
import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import yaml

from trimline.config.kinds import TEXT, AnyJson, Group, Kind, ListOf, MapOf, NameOr, Scalar
from trimline.text.decoding import NotText, decode

VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
_PLAIN_NAME = re.compile(r"(?!.*(?:[^\W_]{20}|\d\D+\d\D+\d|[a-z][A-Z].*[a-z][A-Z]))(?![a-z]{2}-)[\w .*?/-]{1,40}")
_QUOTED = re.compile(r"""('[^']{1,2}'|'<[a-z ]+>')|'[^']{3,}'|"[^"]{3,}\"""")  # The group is YAML's own syntax.
_INVALID = object()


class Problem(NamedTuple):
    line: int
    cause: str


class Fields(dict[str, Any]):
    """A mapping that remembers where it and its keys stood."""

    def __init__(self, line: int = 1) -> None:
        super().__init__()
        self.line = line
        self.lines: dict[str, int] = {}
        self.complete = True  # It is False if a key was rejected, so that no second error calls that key missing.

    def line_of(self, key: str) -> int:
        return self.lines.get(key, self.line)


def suggestion(word: str, valid: Iterable[str]) -> str:
    names = list(valid)
    if nearest := difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.55):
        return f'Did you mean "{nearest[0]}"?'
    return f"Valid here: {', '.join(names) or 'none'}."


def shown(name: str) -> str:
    """Return a key as an error may quote it. If a space is missing, as in `api_key:SECRET`, a key holds a secret."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    head = name.partition(":")[0]
    return f"{head}:…" if _PLAIN_NAME.fullmatch(head) else "…"


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _syntax_problem(error: yaml.MarkedYAMLError, text: str) -> Problem:
    """Describe a syntax error, with a hint at its usual causes. Quoted text is left out, since it may be a secret."""
    position = error.problem_mark or error.context_mark
    line = position.line + 1 if position else 1
    context = f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""
    cause = _QUOTED.sub(lambda match: match[1] or "…", f"not valid YAML: {error.problem}{context}.")

    source = "".join(text.splitlines()[line - 1 : line])
    if "${" in source:
        cause += ' Put "${VAR}" in quotes inside [ ] or { }.'
    if "alias" in cause:
        cause += " Put a pattern that begins with * in quotes."
    if "\t" in source:
        cause += " Indent with spaces."
    if "\xa0" in text:
        pasted = text.count("\n", 0, text.index("\xa0")) + 1
        cause += f" Line {pasted} has a no-break space: type an ordinary one."
    return Problem(line, cause)


class Reader:
    def __init__(self, secrets: bool = True, *, expands_variables: bool = True) -> None:
        self.problems: list[Problem] = []
        self._secrets = secrets
        self._expands_variables = expands_variables

    def read_document(self, data: bytes, section: Group) -> Fields:
        """Read a file's bytes as YAML with the keys of `section`, and add its faults to `problems`."""
        value = None
        try:
            text = decode(data)
            documents = [node for node in yaml.compose_all(text, yaml.SafeLoader) if node.tag != _NULL]
            if len(documents) > 1:
                self._reject(documents[1], "a second YAML document begins here; the file must hold one")
            value = self._read(documents[0], section, "") if documents else None
        except NotText as error:
            self.problems.append(Problem(error.line, str(error)))
        except yaml.MarkedYAMLError as error:
            self.problems.append(_syntax_problem(error, text))
        except yaml.reader.ReaderError as error:
            self.problems.append(Problem(text.count("\n", 0, error.position) + 1, f"not valid YAML: {error.reason}"))
        except RecursionError:
            self.problems.append(Problem(1, "the file nests too deep, or an anchor refers to itself"))
        return value if isinstance(value, Fields) else Fields()

    def _reject(self, node: yaml.Node, cause: str) -> object:
        self.problems.append(Problem(_line(node), cause))
        return _INVALID

    def _read(self, node: yaml.Node, kind: Kind, path: str) -> Any:
        if node.tag == _NULL:
            return None
        if isinstance(kind, NameOr):
            kind = TEXT if isinstance(node, yaml.ScalarNode) else kind.group
        if isinstance(kind, Scalar):
            return self._scalar(node, kind, path)
        if isinstance(kind, AnyJson):
            try:
                return json.loads(json.dumps(yaml.safe_load(yaml.serialize(node)), allow_nan=False))
            except (TypeError, ValueError):
                return self._reject(node, f"{path}: expected a JSON value")
        if isinstance(kind, ListOf):
            items = []
            for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
                value = self._read(item, kind.item, path)
                items.append(self._reject(item, f"{path}: an item is empty") if value is None else value)
            return tuple(item for item in items if item is not _INVALID)
        if isinstance(node, yaml.ScalarNode) and isinstance(kind, Group) and kind.shorthand:
            node = yaml.MappingNode("", [(yaml.ScalarNode("", kind.shorthand, node.start_mark), node)], node.start_mark)
        if not isinstance(node, yaml.MappingNode):
            return self._reject(node, f'{path or "the file"}: expected "key: value" lines')
        return self._mapping(node, kind, path)

    def _mapping(self, node: yaml.MappingNode, kind: MapOf | Group, path: str) -> Fields:
        fields = Fields(_line(node))
        known = len(self.problems)
        for name, (key, value_node) in self._members(node).items():
            if isinstance(kind, Group) and name not in kind.settings:
                hint = 'Put a space after ":".' if ":" in name else suggestion(name, kind.settings)
                self._reject(key, f'unknown key "{shown(name)}"{path and " in "}{path}. {hint}')
                continue
            inner = kind.value if isinstance(kind, MapOf) else kind.settings[name].metadata["kind"]
            value = self._read(value_node, inner, f"{path}.{shown(name)}".lstrip("."))
            if value is not _INVALID:
                fields[name], fields.lines[name] = value, _line(key)
        fields.complete = len(self.problems) == known
        return fields

    def _members(self, node: yaml.MappingNode) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Return a mapping's keys and values by name, including those that `<<` merges in."""
        inherited: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if key.tag == _MERGE:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if isinstance(source, yaml.MappingNode):
                        inherited = self._members(source) | inherited
                    else:
                        self._reject(source, '"<<" takes a mapping')
            elif not isinstance(key, yaml.ScalarNode):
                self._reject(key, "a key must be plain text")
            elif (name := key.value.strip()) in own:
                self._reject(key, f'duplicate key "{shown(name)}", first on line {_line(own[name][0])}')
            else:
                own[name] = (key, value)
        return inherited | own

    def _scalar(self, node: yaml.Node, kind: Scalar, path: str) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            return self._reject(
                node, f"{path}: expected a single value, not a list or mapping. Quote text that has a colon"
            )
        unset = []

        def substitute(match: re.Match[str]) -> str:
            if match[1]:
                return match[0][1:]
            value = os.environ.get(match[2]) or match[3]
            if value is None:
                unset.append(match[2])
            return value or ""

        text = VARIABLE.sub(substitute, node.value) if self._expands_variables else node.value
        if unset and kind.secret and not self._secrets:
            return node.value
        if unset:
            return self._reject(node, f"{path}: the environment variable {unset[0]} is not set, or is empty")
        try:
            return kind.parse(text.strip())
        except ValueError as error:
            given = "" if kind.secret else f", not {json.dumps(node.value[:80], ensure_ascii=False)}"
            cause = f"{path}: expected {error}{given}"
            if "${" in text and not self._expands_variables:
                cause += ". Variables are not expanded in a policy file"
            return self._reject(node, cause)
