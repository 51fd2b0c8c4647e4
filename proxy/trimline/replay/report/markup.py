"""Makes an HTML page with no script and nothing to load. Every piece of outside text goes through `tag`."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib import resources

_HEAD = (
    '<!doctype html><html lang="en"><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
    '<meta http-equiv="Content-Security-Policy" '
    """content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">"""
)


class Html(str):
    """Markup made here. Any other string is text."""


def tag(name: str, *children: str | Iterable[str], **attributes: str) -> Html:
    """`name` may end in ".class". In an attribute's name, "_" stands for "-"."""
    name, _, kind = name.partition(".")
    attributes |= {"class": kind} if kind else {}
    opening = "".join(f' {key.replace("_", "-")}="{escape(value)}"' for key, value in attributes.items())
    flat = [piece for child in children for piece in ([child] if isinstance(child, str) else child)]
    return Html(f"<{name}{opening}>{''.join(p if isinstance(p, Html) else escape(p) for p in flat)}</{name}>")


def page(title: str, *children: str | Iterable[str]) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    return f"{_HEAD}{tag('title', title)}<style>{style}</style>{tag('main', tag('h1', title), *children)}</html>"


def table(lines: Sequence[Sequence[str]]) -> Html:
    """With its header first. On a narrow screen each cell shows its own heading."""
    header, *rows = lines
    head = tag("tr.heads", [tag("th", words) for words in header])
    cells = [[tag("td", cell, data_head=words) for words, cell in zip(header, row, strict=True)] for row in rows]
    return tag("table", head, [tag("tr", row) for row in cells])


def labelled(facts: Mapping[str, str]) -> Html:
    return tag("dl", [each for label, words in facts.items() for each in (tag("dt", label), tag("dd", words))])


def folded(title: str, *children: str | Iterable[str], is_open: bool = False) -> Html:
    return tag("details", tag("summary", title), *children, **({"open": ""} if is_open else {}))
