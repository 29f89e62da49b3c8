"""Plots as inline SVG, which need no script. Colours come from the page's CSS classes."""

import math
from collections.abc import Sequence
from html import escape
from itertools import pairwise
from typing import NamedTuple

from gpuquota._cli.common import printable

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 18, 10, 24
_TIME_STEPS = (
    1,
    10,
    60,
    300,
    900,
    3600,
    3 * 3600,
    6 * 3600,
    12 * 3600,
    *(86_400 * n for n in (1, 2, 7, 14, 30, 90, 365)),
)


class Series(NamedTuple):
    """Values at even distances along the x axis."""

    name: str
    style: str
    values: Sequence[float]


class Axes(NamedTuple):
    """A plot's size in pixels, the value at its top, and its x labels by their share of the width."""

    width: int
    height: int
    top: float
    labels: Sequence[tuple[float, str]]
    unit: str = ""

    def x(self, share: float) -> float:
        return round(_LEFT + share * (self.width - _LEFT - _RIGHT), 1)

    def y(self, value: float) -> float:
        return round(self.height - _BOTTOM - min(value / self.top, 1) * (self.height - _TOP - _BOTTOM), 1)


def safe(text: str) -> str:
    return escape(printable(text))


def _step(top: float) -> float:
    """A round distance between lines, of which there are at most five."""
    power = 10.0 ** math.floor(math.log10(top / 5))
    return max(next(power * each for each in (1, 2, 5, 10) if top / (power * each) <= 5), 1)


def time_labels(seconds: float, most: int) -> list[tuple[float, str]]:
    step = next((each for each in _TIME_STEPS if seconds / each <= most), _TIME_STEPS[-1] * 10)
    size, unit = next(each for each in ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s")) if step >= each[0])
    return [(at / (seconds or 1), f"{at // size} {unit}" if at else "0") for at in range(0, int(seconds) + 1, step)]


def plot(
    title: str,
    axes: Axes,
    *,
    areas: Sequence[Series] = (),
    lines: Sequence[Series] = (),
    marks: Sequence[tuple[float, str]] = (),
) -> str:
    """Areas are stacked, and a mark is a dashed line at some value, with its style."""
    left, right, step = axes.x(0), axes.x(1), _step(axes.top)
    parts = []
    for value in (step * index for index in range(int(axes.top / step) + 1)):
        y = axes.y(value)
        parts.append(f'<path class="grid" d="M{left} {y}H{right}"/>')
        parts.append(f'<text x="{left - 7}" y="{y + 4}" text-anchor="end">{value:,.0f}{axes.unit}</text>')
    for share, label in axes.labels:
        parts.append(f'<text x="{axes.x(share)}" y="{axes.height - 6}" text-anchor="middle">{safe(label)}</text>')
    levels = [[0.0] * len(each.values) for each in areas[:1]]
    for each in areas:
        levels.append([below + value for below, value in zip(levels[-1], each.values, strict=True)])
    for each, (below, above) in zip(areas, pairwise(levels), strict=True):
        outline = " ".join([*_points(axes, above), *reversed(_points(axes, below))])
        parts.append(f'<polygon class="{each.style}" points="{outline}"><title>{safe(each.name)}</title></polygon>')
    for each in lines:
        path = " ".join(_points(axes, each.values))
        parts.append(f'<polyline class="{each.style}" points="{path}"><title>{safe(each.name)}</title></polyline>')
    parts += (f'<path class="mark {style}" d="M{left} {axes.y(value)}H{right}"/>' for value, style in marks)
    return f'<svg viewBox="0 0 {axes.width} {axes.height}" role="img" aria-label="{safe(title)}">{"".join(parts)}</svg>'


def legend(series: Sequence[Series]) -> str:
    keys = "".join(f'<li><i class="{each.style}"></i>{safe(each.name)}</li>' for each in series)
    return f'<ul class="legend">{keys}</ul>'


def _points(axes: Axes, values: Sequence[float]) -> list[str]:
    return [f"{axes.x(index / (len(values) - 1)):g},{axes.y(value):g}" for index, value in enumerate(values)]
