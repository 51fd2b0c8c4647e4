"""The page's charts."""

from collections.abc import Mapping, Sequence

from trimline.replay.report.markup import Html, tag

_COLOURS = ("#8a8f98", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b38600", "#56b4e9")


def bars(title: str, items: Sequence[tuple[str, float, str]]) -> Html:
    """Each item is a name, a share and its figure in words."""
    widest = max([1, *(share for _, share, _ in items)])
    drawn = [
        tag("div.bar", tag("span", name), tag("b", figure), tag("i", style=f"width:{share / widest:.1%}"))
        for name, share, figure in items
    ]
    return tag("figure", tag("figcaption", title), drawn)


def lines(title: str, series: Mapping[str, Sequence[int]]) -> Html:
    """Of tokens per request, for each policy."""
    top = max(map(max, series.values()))
    step = 10 ** (len(str(top)) - 1)
    top = -(-top // step) * step
    colours = {name: _COLOURS[place % len(_COLOURS)] for place, name in enumerate(series)}

    def points(tokens: Sequence[int]) -> str:
        tokens = [*tokens, *tokens] if len(tokens) == 1 else tokens
        return " ".join(f"{100 * i / (len(tokens) - 1):.2f},{100 - 100 * y / top:.2f}" for i, y in enumerate(tokens))

    drawn = [tag("polyline", points=points(tokens), stroke=colours[name]) for name, tokens in series.items()]
    ends = ", ".join(f"{tokens[-1]:,} for {name}" for name, tokens in series.items())
    about = f"Tokens per request. The last has {ends}"
    plot = tag(
        "div.plot",
        tag("div.y", [tag("span", f"{value:,}") for value in (top, top // 2, 0)]),
        tag("svg", drawn, viewBox="0 0 100 100", preserveAspectRatio="none", role="img", aria_label=about),
        tag("div.x", tag("span", "first request"), tag("span", "last")),
    )
    legend = tag("p.legend", [tag("span", name, style=f"--c:{colour}") for name, colour in colours.items()])
    return tag("figure", tag("figcaption", title), legend, plot)
