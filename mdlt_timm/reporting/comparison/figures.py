"""The figures that compare runs."""

import math
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mdlt_timm.reporting import drawing
from mdlt_timm.reporting.comparison.across_runs import Curves
from mdlt_timm.reporting.comparison.grouping import Estimate
from mdlt_timm.reporting.drawing import BLUE, COLOURS, GREY, INK, MARKERS, RED, canvas

MOST_BARS = 120


def gains(by_method: dict[str, np.ndarray]) -> Figure:
    """A panel for each method's `pair_gains`. Where they are too many to see, neighbouring pairs share a bar."""
    columns = min(len(by_method), 2 if len(by_method) <= 4 else 3)
    rows = math.ceil(len(by_method) / columns)
    figure = Figure(figsize=(drawing.WHOLE[0], 0.8 + 1.9 * rows))
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, (name, pairs) in zip(panels, by_method.items(), strict=False):
        bars = np.array_split(pairs, min(len(pairs), MOST_BARS))
        heights = np.array([bar["gain"].mean() for bar in bars])
        axes.vlines(range(len(bars)), 0, heights, np.where(heights >= 0, BLUE, RED), linewidth=_width(columns, bars))
        axes.axhline(0, color=INK, linewidth=0.6)
        ticks = np.unique(np.linspace(0, len(bars) - 1, 7).round().astype(int))
        axes.set_xticks(ticks, [f"{bars[tick]['train'].mean():,.0f}" for tick in ticks])
        axes.set(title=f"{_short(name)}: {pairs['gain'].mean():+.1f} a pair", xlim=(-1, len(bars)))
    for axes in panels[len(by_method) :]:
        axes.remove()
    figure.supxlabel("pairs, by their training images", fontsize=9)
    figure.supylabel("gain, points", fontsize=9)
    return figure


def _width(columns: int, bars: list[np.ndarray]) -> float:
    """In points: most of a bar's share of its panel."""
    return 0.65 * 72 * drawing.WHOLE[0] / columns / (len(bars) + 1)


def transfer(points: list[tuple[str, float, float]]) -> Figure:
    figure, axes = canvas()
    looks = _looks(name for name, _, _ in points)
    for name, look in looks.items():
        axes.plot(*np.array([point[1:] for point in points if point[0] == name]).T, linestyle="", alpha=0.85, **look)
    drawing.legend(axes, [(_short(name, 28), look) for name, look in looks.items()])
    axes.set(xlabel="(β + γ) − α", ylabel="test accuracy, %")
    return figure


def times(by_method: dict[str, Estimate]) -> Figure:
    figure, axes = canvas((drawing.HALF[0], 1 + 0.28 * len(by_method)))
    bars = axes.barh(range(len(by_method)), [value.mean for value in by_method.values()], 0.6, color=BLUE)
    axes.bar_label(bars, fmt="%.2f×", padding=3)
    axes.axvline(1, color=GREY, linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(by_method)), [_short(name, 36) for name in by_method])
    axes.set(xlabel="relative training time", xmargin=0.14)
    axes.invert_yaxis()
    return figure


def label_shift(curves: Curves, across: str) -> Figure:
    figure, axes = canvas()
    looks = _looks(curves)
    for name, curve in curves.items():
        x, y, errors = zip(*((x, value.mean, value.error or 0) for x, value in curve), strict=True)
        axes.errorbar(x, y, errors, markersize=4, linewidth=1.2, **looks[name])
    drawing.legend(axes, [(_short(name, 28), look) for name, look in looks.items()])
    axes.set(xlabel=across, ylabel="test accuracy, %")
    return figure


def _looks(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    return {
        name: {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number // len(COLOURS) % len(MARKERS)]}
        for number, name in enumerate(dict.fromkeys(names))
    }


def _short(name: str, width: int = 48) -> str:
    return textwrap.fill(name, width, max_lines=2, placeholder="…")
