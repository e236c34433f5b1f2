"""Lines, dots and bars as SVG."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from zoo_core.report.markup import Html, number, tag

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # told apart with any colour vision
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 420, 250, 56, 16, 10, 40
_MOST_POINTS, _MOST_DOTS = 300, 2000
_BAR_PITCH, _BAR_LEFT, _BAR_LENGTH, _LONGEST_NAME = 18, 150, 210, 24


def chart(
    title: str,
    across: str,
    series: Mapping[int, np.ndarray],
    *,
    upward: str = "",
    dots: bool = False,
    diagonal: bool = False,
) -> Html:
    """Each series, (points, 2), has the number of its colour. A long line shows the means of neighbouring points.

    `diagonal` makes both axes run from 0 to 1, with a line where they are equal.
    """
    finite = {at: points[np.isfinite(points).all(axis=1)] for at, points in series.items() if len(points)}
    shown = {at: _thinned(points, dots) for at, points in finite.items() if len(points)}
    if not shown:
        return Html()
    enclosed = [*shown.values(), np.eye(2)] if diagonal else list(shown.values())
    xs, ys = map(_ticks, np.concatenate(enclosed).T)

    def x(value: float) -> float:
        return round(_LEFT + (value - xs[0]) / (xs[-1] - xs[0]) * (_WIDTH - _LEFT - _RIGHT), 1)

    def y(value: float) -> float:
        return round(_HEIGHT - _BOTTOM - (value - ys[0]) / (ys[-1] - ys[0]) * (_HEIGHT - _TOP - _BOTTOM), 1)

    parts = [tag("line", x1=x(xs[0]), x2=x(xs[-1]), y1=y(value), y2=y(value), class_="grid") for value in ys]
    parts += [tag("text", f"{value:,.6g}", x=_LEFT - 6, y=y(value) + 4, text_anchor="end") for value in ys]
    parts += [tag("text", f"{value:,.7g}", x=x(value), y=_HEIGHT - _BOTTOM + 16, text_anchor="middle") for value in xs]
    parts.append(tag("text", across, x=(_LEFT + _WIDTH - _RIGHT) / 2, y=_HEIGHT - 4, text_anchor="middle"))
    if diagonal:
        parts.append(tag("line", x1=x(0), x2=x(1), y1=y(0), y2=y(1), stroke="#888", stroke_dasharray="4 4"))
    if upward:
        place = f"translate(12 {(_TOP + _HEIGHT - _BOTTOM) / 2}) rotate(-90)"
        parts.append(tag("text", upward, transform=place, text_anchor="middle"))
    for at, points in shown.items():
        colour = COLOURS[at % len(COLOURS)]
        if not dots:
            parts.append(tag("polyline", points=" ".join(f"{x(a)},{y(b)}" for a, b in points), stroke=colour))
        if dots or len(points) < 20:
            parts += [
                tag("circle", cx=x(a), cy=y(b), r=2.5, fill=colour, opacity=0.35 if dots else 1) for a, b in points
            ]
    return tag("figure", tag("figcaption", title), tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img"))


def bars(title: str, values: Sequence[tuple[str, float]], colour: int) -> Html:
    """A bar from the left for each name. A value below 0 has none."""
    largest, parts = max(value for _, value in values), []
    for row, (name, value) in enumerate(values):
        top, length = row * _BAR_PITCH, round(_BAR_LENGTH * value / largest, 1) if value > 0 else 0
        short = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
        parts += [
            tag("text", tag("title", name), short, x=_BAR_LEFT - 6, y=top + 13, text_anchor="end"),
            tag("rect", x=_BAR_LEFT, y=top + 3, width=length, height=12, fill=COLOURS[colour % len(COLOURS)]),
            tag("text", number(value), x=_BAR_LEFT + length + 4, y=top + 13),
        ]
    drawing = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {len(values) * _BAR_PITCH}", role="img")
    return tag("figure", tag("figcaption", title, class_="aside"), drawing)


def _thinned(points: np.ndarray, dots: bool) -> np.ndarray:
    if dots:
        return points[:: math.ceil(len(points) / _MOST_DOTS)]
    return np.array([part.mean(axis=0) for part in np.array_split(points, min(len(points), _MOST_POINTS))])


def _ticks(values: np.ndarray) -> list[float]:
    """Round numbers that enclose the values."""
    low, high = float(values.min()), float(values.max())
    if high - low <= 1e-6 * abs(high):
        low, high = low - (abs(low) / 2 or 1), high + (abs(high) / 2 or 1)
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= (high - low) / 5)
    return [count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
