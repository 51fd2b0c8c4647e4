"""The replay as one HTML page with no script and nothing to load. Every piece of outside text goes through `_tag`."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources
from itertools import groupby

from trimline.engine.report import Change, Report, shown
from trimline.replay import wording
from trimline.replay.comparison import Comparison, Row
from trimline.replay.prompts import recap_room
from trimline.replay.reading import Transcript
from trimline.wire.message import Message

_COLOURS = ("#8a8f98", "#d55e00", "#0072b2", "#009e73", "#cc79a7", "#b38600", "#56b4e9")
_MOST_POINTS = 400
_LONGEST_TEXT, _LONGEST_EDITED = 600, 12_000
_HEAD = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><title>Trimline replay</title>'
    '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
    '<meta http-equiv="Content-Security-Policy" '
    """content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">"""
)


class _Html(str):
    """Markup made here. Any other string is text."""


def _tag(name: str, *children: str | Iterable[str], **attributes: str) -> _Html:
    """`name` may end in ".class". In an attribute's name, "_" stands for "-"."""
    name, _, kind = name.partition(".")
    attributes |= {"class": kind} if kind else {}
    opening = "".join(f' {key.replace("_", "-")}="{escape(value)}"' for key, value in attributes.items())
    flat = [piece for child in children for piece in ([child] if isinstance(child, str) else child)]
    return _Html(f"<{name}{opening}>{''.join(p if isinstance(p, _Html) else escape(p) for p in flat)}</{name}>")


def _colour(position: int) -> str:
    return _COLOURS[position % len(_COLOURS)]


def render(comparison: Comparison) -> str:
    rows = comparison.rows()
    header, *lines = wording.table(rows)
    longest = comparison.longest[0].transcript
    last = comparison.ends(longest)[-1:]
    body = _tag(
        "main",
        _tag("h1", "Trimline replay"),
        _tag("p.quiet", f"{wording.headline(comparison)}. This page quotes them: share it as you would share them."),
        [_tag("p.finding", finding) for finding in wording.findings(comparison, rows)],
        _tag("h2", "Policies compared"),
        _tag(
            "div.charts",
            _bars("Tokens", rows, [row.tokens for row in rows]),
            _bars("Bill, warm cache", rows, [row.warm_bill for row in rows]),
            _bars("Bill, no cache", rows, [row.cold_bill for row in rows]),
            [_bars("Values kept", rows, [row.kept or 0 for row in rows])] if comparison.evidence.uses else [],
        ),
        _tag("div.scroll", _tag("table", _table_row("th", header), [_table_row("td", line) for line in lines])),
        _tag("p", wording.evidence(comparison)),
        [_tag("p.quiet", note) for note in wording.method(comparison, rows)],
        _tag("h2", "Tokens per request, in the longest conversations"),
        _tag("p.legend", [_tag("span", row.policy, style=f"--c:{_colour(i)}") for i, row in enumerate(rows)]),
        [_lines(comparison, each.transcript) for each in comparison.longest],
        _tag("h2", "Values that a later turn used, and that were lost"),
        [_losses(row) for row in [*rows[2:], rows[1]]],
        _tag("h2", "The user's sentences that left the view"),
        [_sentences(row) for row in [*rows[2:], rows[1]]],
        _tag("h2", "Before and after"),
        _tag("p.quiet", f"The last request of {longest.source}."),
        [_before_and_after(comparison.reports(longest, tally.policy, last)[0]) for tally in comparison.tallies[2:]],
    )
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    return f"{_HEAD}<style>{style}</style>{body}</html>"


def _table_row(cell: str, texts: list[str]) -> _Html:
    return _tag("tr", [_tag(cell, text) for text in texts])


def _bars(title: str, rows: list[Row], shares: list[float]) -> _Html:
    widest = max([1, *shares])
    bars = [
        _tag(
            "div.bar",
            _tag("span", row.policy),
            _tag("b", f"{share:.1%}"),
            _tag("i", style=f"width:{share / widest:.1%};background:{_colour(position)}"),
        )
        for position, (row, share) in enumerate(zip(rows, shares, strict=True))
    ]
    return _tag("figure", _tag("figcaption", title), bars)


def _lines(comparison: Comparison, conversation: Transcript) -> _Html:
    every = comparison.ends(conversation)
    ends = every[:: -(-len(every) // _MOST_POINTS)]
    series = [
        [r.tokens_after + recap_room(r) for r in comparison.reports(conversation, t.policy, ends)]
        for t in comparison.tallies
    ]
    top = max(map(max, series))
    step = 10 ** (len(str(top)) - 1)
    top = -(-top // step) * step

    def points(tokens: Sequence[int]) -> str:
        tokens = [*tokens, *tokens] if len(tokens) == 1 else tokens
        return " ".join(f"{100 * i / (len(tokens) - 1):.2f},{100 - 100 * y / top:.2f}" for i, y in enumerate(tokens))

    lines = [_tag("polyline", points=points(tokens), stroke=_colour(i)) for i, tokens in enumerate(series)]
    plot = _tag(
        "div.plot",
        _tag("div.y", [_tag("span", f"{value:,}") for value in (top, top // 2, 0)]),
        _tag(
            "svg", lines, viewBox="0 0 100 100", preserveAspectRatio="none", role="img", aria_label="Tokens per request"
        ),
        _tag("div.x", _tag("span", "request 1"), _tag("span", f"request {len(every)}")),
    )
    return _tag("figure", _tag("figcaption", conversation.source), plot)


def _losses(row: Row) -> _Html:
    items = [
        _tag(
            "li",
            _tag("code", loss.value),
            f" used by message {loss.used_in} of {loss.source}",
            _tag("pre", loss.stated),
        )
        for loss in row.examples
    ]
    return _listing(row, f"{row.policy}: {row.lost:,} lost", items)


def _sentences(row: Row) -> _Html:
    items = [
        _tag("li", _tag("small", f"message {each.said_in} of {each.source}"), _tag("pre", each.text))
        for each in row.sentence_examples
    ]
    return _listing(row, wording.sentences_gone(row), items)


def _listing(row: Row, title: str, items: list[_Html]) -> _Html:
    if not items:
        return _tag("p", title)
    return _tag("details", _tag("summary", title), _tag("ul", items), **({} if row.baseline else {"open": ""}))


def _message(change: Change, message: Message | None, note: str, longest: int) -> _Html:
    if message is None:
        return _tag("div.none")
    text = shown(message)
    if len(text) > longest:
        text = f"{text[:longest]}\n({len(text) - longest:,} more characters)"
    label = ["" if change.source is None else f"#{change.source}", message.role, f"{message.tokens:,} tokens", note]
    return _tag(f"div.{change.fate}", _tag("small", " · ".join(filter(None, label))), _tag("pre", text))


def _pair(change: Change) -> _Html:
    edited = change.fate in ("changes", "added")
    before = _message(change, change.before, "before" if edited else "", _LONGEST_TEXT)
    after = _message(change, change.after, f"after {', '.join(change.rules)}", _LONGEST_EDITED) if edited else ""
    return _tag("div.pair", before, after) if edited else before


def _before_and_after(report: Report) -> _Html:
    parts = []
    for fate, group in groupby(report.changes(), key=lambda change: change.fate):
        run = list(group)
        pairs = list(map(_pair, run[:_MOST_POINTS]))
        if fate == "goes" or (fate == "stays" and len(run) > 2):
            verb = f"go, by {report.cut_rule}" if fate == "goes" else "stay"
            title = f"Messages {run[0].source} to {run[-1].source} {verb}"
            pairs = [
                _tag("details", _tag("summary", f"{title} ({sum(c.message.tokens for c in run):,} tokens)"), pairs)
            ]
        parts += pairs
    title = f"{report.policy}: {report.tokens_before:,} tokens before, {report.tokens_after:,} after"
    return _tag("section", _tag("h3", title), parts)
