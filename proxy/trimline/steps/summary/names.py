"""The names that a reader would use to go on: what code defines, and the files that a search or a script names."""

import re
from itertools import islice

from trimline.text import values

_READ = 30_000  # characters
_MOST = 8
_DEFINITION = re.compile(
    r"\b(?:def|class|function|func|fn|struct|interface) (?:\([^()\n]{1,60}\) )?([A-Za-z_]\w{2,60})(?= ?[(:{<]| extends)"
)
_OPENS_A_LINE = re.compile(r"^[ \t]*(?:File \")?(?:\./)?([\w@./-]{3,160})(?=[:\"]|[ \t\r]*$)", re.MULTILINE)


def defined_in(text: str) -> str:
    names = [name for name in _DEFINITION.findall(text[:_READ]) if not name.startswith("__")]
    return _listed("defines", names)


def files_in(text: str, already: str) -> str:
    """Those that open a line, as in a listing, a search or a traceback, and are not in the text `already`."""
    paths = [path for path in _OPENS_A_LINE.findall(text[:_READ]) if _is_a_file(path)]
    return _listed("files", [path for path in paths if path not in already])


def files_named_in(text: str, already: str) -> str:
    """Those anywhere in a script or a patch. Its call alone does not show which files it works on."""
    paths = [name for name in values.identifiers(text[:_READ]) if _is_a_file(name)]
    return _listed("names the files", [path for path in paths if path not in already])


def _is_a_file(name: str) -> bool:
    return values.is_path(name) and "." in name[-6:]


def _listed(label: str, names: list[str]) -> str:
    distinct = dict.fromkeys(names)
    if not distinct:
        return ""
    more = f" and {len(distinct) - _MOST} more" if len(distinct) > _MOST else ""
    return f"{label}: {', '.join(islice(distinct, _MOST))}{more}"
