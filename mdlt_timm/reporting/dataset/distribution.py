"""The label-distribution figure: training images per class, in each domain."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from mdlt_timm.reporting.labels import class_order, label

MOST_PANELS = 8
MOST_NAMED_CLASSES, MOST_NAMED_DOMAINS = 70, 150
EMPTY = "#d62728"


def distribution_figure(counts: np.ndarray, domains: Sequence[str], classes: Sequence[str]) -> Figure:
    """A panel of bars for each row of `counts` [domains, classes], or one heat map when there are many."""
    order, caption = class_order(counts)
    counts = counts[:, order]
    panels = len(domains) <= MOST_PANELS
    width = min(12, max(6, 3 + 0.25 * len(classes)))
    height = 1.6 + len(domains) * (1.15 if panels else 0.13) if len(domains) <= MOST_NAMED_DOMAINS else 7
    figure = Figure(figsize=(width, max(height, 3)), layout="constrained")
    axes = (_bars if panels else _heat_map)(figure, counts, [label(name) for name in domains])
    if len(classes) <= MOST_NAMED_CLASSES:
        names = [label(classes[number]) for number in order]
        upright = max(map(len, names)) * len(names) < 9 * width
        axes.set_xticks(range(len(names)), names, rotation=0 if upright else 90, fontsize=8, parse_math=False)
    axes.set_xlabel(caption + ("" if counts.all() else "; red marks a pair with no training image"))
    return figure


def _bars(figure: Figure, counts: np.ndarray, domains: list[str]) -> Axes:
    panels = figure.subplots(len(domains), sharex=True, sharey=True, squeeze=False)[:, 0]
    positions, floor = np.arange(counts.shape[1]), 0.5  # below 1, so that a single image has a bar
    for axes, row, name in zip(panels, counts, domains, strict=True):
        axes.set(yscale="log", ylim=(floor, 1.5 * max(counts.max(), 1)), xlim=(-0.6, len(row) - 0.4))
        if len(row) <= MOST_NAMED_CLASSES:
            axes.bar(positions, row)
        else:
            axes.stairs(row.clip(floor), np.arange(len(row) + 1) - 0.5, baseline=floor, fill=True)
        axes.plot(positions[row == 0], np.full((row == 0).sum(), 1.5 * floor), "x", color=EMPTY, markersize=5)
        axes.set_title(f"{name} ({row.sum():,})", loc="left", fontsize=10, parse_math=False)
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_locator(LogLocator(numticks=10))
        axes.yaxis.set_minor_locator(NullLocator())
        axes.spines[["top", "right"]].set_visible(False)
    figure.supylabel("training images", fontsize=10)
    return panels[-1]


def _heat_map(figure: Figure, counts: np.ndarray, domains: list[str]) -> Axes:
    axes = figure.subplots()
    order, top = np.argsort(-counts.sum(1), kind="stable"), max(counts.max(), 2)
    image = axes.imshow(
        np.ma.masked_equal(counts[order], 0),
        norm=LogNorm(1, top),
        cmap=colormaps["viridis"].with_extremes(bad=(EMPTY, 0.25)),
        aspect="auto",
        interpolation="nearest",
    )
    if len(domains) <= MOST_NAMED_DOMAINS:
        axes.set_yticks(range(len(order)), [domains[number] for number in order], fontsize=7, parse_math=False)
    axes.set_ylabel("domains from the largest to the smallest")
    bar = figure.colorbar(image, label="training images", location="top", aspect=40, pad=0.005, format="{x:,.0f}")
    bar.set_ticks([step * 10**power for power in range(9) for step in (1, 2, 5) if step * 10**power <= top])
    bar.minorticks_off()  # their labels are mathtext, which a page's figures show as source
    return axes
