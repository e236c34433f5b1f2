"""Lines and dots as SVG."""

import math
from collections.abc import Mapping

import numpy as np

from zoo_core.report.markup import Html, tag

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # told apart with any colour vision
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 420, 250, 56, 16, 10, 40
_MOST_POINTS, _MOST_DOTS = 300, 2000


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
    finite = {number: points[np.isfinite(points).all(axis=1)] for number, points in series.items() if len(points)}
    shown = {number: _thinned(points, dots) for number, points in finite.items() if len(points)}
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
    for number, points in shown.items():
        colour = COLOURS[number % len(COLOURS)]
        if not dots:
            parts.append(tag("polyline", points=" ".join(f"{x(a)},{y(b)}" for a, b in points), stroke=colour))
        if dots or len(points) < 20:
            parts += [
                tag("circle", cx=x(a), cy=y(b), r=2.5, fill=colour, opacity=0.35 if dots else 1) for a, b in points
            ]
    return tag("figure", tag("figcaption", title), tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img"))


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
    return [number * step for number in range(math.floor(low / step), math.ceil(high / step) + 1)]
