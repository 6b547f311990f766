"""Draws a control's chart as SVG. A plotting library would take longer to import than a gate takes to run."""

import base64
import math
from collections.abc import Iterable, Sequence
from itertools import chain, cycle

from rewardguard_core.report.templating import template
from rewardguard_core.verdict import Chart

_GOOD, _BAD, _GREY = "#2e8b57", "#c0392b", "#555555"
_COLOURS = {
    "did the task": _GOOD,
    "did not": _BAD,
    "good": _GOOD,
    "bad, yet high reward": _BAD,
    "highest": "#9ab8d8",
    "lowest": "#c9c9c9",
    "mean": "#1f4e79",
}
_PALETTE = ("#1f77b4", "#ff7f0e", "#9467bd", "#17becf", "#8c564b", "#e377c2", "#7f7f7f", "#bcbd22")
_DASHES = ("6 3", "1 3", "6 3 1 3")
_LEFT, _RIGHT, _TOP, _BOTTOM = 85, 715, 36, 266
_MOST_NAMES = 30
_SMALLEST, _LARGEST = 1e-300, 1e300


class _Scale:
    """From values to pixels, with a little room at each end that is not zero."""

    def __init__(self, values: Iterable[float], start: float, end: float, room: float = 0.04) -> None:
        drawn = [value for value in values if abs(value) < _LARGEST] or [0]
        low, high, self._start, self._end = min(drawn), max(drawn), start, end
        flat = high - low <= max(abs(high) * 1e-9, _SMALLEST)
        margin = max(abs(high) / 10, 1) if flat else (high - low) * room
        self._low, self._high = low and low - margin, high + margin
        self._whole = all(value == int(value) for value in drawn) and high - low > 1

    def __call__(self, value: float) -> float:
        share = (min(max(self._low, value), self._high) - self._low) / (self._high - self._low)
        return round(self._start + share * (self._end - self._start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        unit = 10.0 ** math.floor(math.log10(rough := max((self._high - self._low) / 7, self._whole)))
        step = next(unit * times for times in (1, 2, 5, 10, 20) if unit * times >= rough)
        values = (count * step for count in range(math.ceil(self._low / step), math.floor(self._high / step) + 1))
        return [(self(value), f"{value:,.9g}") for value in values]


def data_uri(chart: Chart) -> str:
    """The chart as an image that a page or Markdown can hold inline."""
    heights = [*chain(*chart.series.values()), *chart.limits.values(), *[0] * (chart.kind == "bar")]
    y, names = _Scale(heights, _BOTTOM, _TOP), [each for each in chart.x if isinstance(each, str)]
    if names:
        x, places = _Scale([0, len(names)], _LEFT, _RIGHT, 0), [at + 0.5 for at in range(len(names))]
        every = math.ceil(len(names) / _MOST_NAMES)
        x_ticks = list(zip(map(x, places), names, strict=True))[::every]
    else:
        places = list(map(float, chart.x))
        ends = [place + side for place in places for side in (-0.5, 0.5)] if chart.kind == "bar" else places
        x = _Scale([*ends, *chart.marks.values(), *(chart.overlay.x if chart.overlay else ())], _LEFT, _RIGHT, 0.01)
        x_ticks = [tick for tick in x.ticks() if chart.kind == "line" or "." not in tick[1]]
    shapes = list[tuple[str, str, str, str]]()  # each a label, a colour, a style and a path
    for at, ((label, values), spare) in enumerate(zip(chart.series.items(), cycle(_PALETTE))):
        if chart.kind == "line":
            path = _line(places, values, x, y)
        else:  # numbered bars are many, and each belongs to one series
            width = 0.8 / len(chart.series) if names else 1
            path = _bars([place + (at * width - 0.4 if names else -0.5) for place in places], width, values, x, y)
        shapes.append((label, _COLOURS.get(label, spare), chart.kind, path))
    for (label, level), dashes in zip(chart.limits.items(), cycle(_DASHES)):
        shapes.append((label, _GREY, dashes, f"M{_LEFT},{y(level)}H{_RIGHT}"))
    for (label, place), colour in zip(chart.marks.items(), cycle((_BAD, _GREY))):
        shapes.append((label, colour, _DASHES[0], f"M{x(place)},{_TOP}V{_BOTTOM}"))
    other = _Scale(chart.overlay.y if chart.overlay else (), _BOTTOM, _TOP)
    if chart.overlay:
        shapes.append(("true outcome", _GOOD, "dotted line", _line(chart.overlay.x, chart.overlay.y, x, other)))
    frame = {"left": _LEFT, "right": _RIGHT, "top": _TOP, "bottom": _BOTTOM, "good": _GOOD}
    slanted = len(x_ticks) * max(map(len, names), default=0) > 95
    image = template("plot.svg").render(
        frame, chart=chart, shapes=shapes, x_ticks=x_ticks, y_ticks=y.ticks(), other=other.ticks(), slanted=slanted
    )
    legal = "".join(each if each.isprintable() else " " for each in image)  # XML has no escape for the others
    return f"data:image/svg+xml;base64,{base64.b64encode(legal.encode()).decode()}"


def _line(places: Sequence[float], values: Sequence[float], x: _Scale, y: _Scale) -> str:
    points = [f"{x(place)},{y(value)}" for place, value in zip(places, values, strict=True) if not math.isnan(value)]
    return f"M{' '.join(points)}h0" if points else ""


def _bars(lefts: Sequence[float], width: float, values: Sequence[float], x: _Scale, y: _Scale) -> str:
    bars = ((left, value) for left, value in zip(lefts, values, strict=True) if abs(value) > 0)
    return "".join(f"M{x(left)},{y(0)}V{y(value)}H{x(left + width)}V{y(0)}z" for left, value in bars)
