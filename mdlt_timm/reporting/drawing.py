"""What all figures share: a style in which users' names stay text, colours, and the way to a PNG file."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import colormaps, style
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mdlt_timm.reporting.labels import label

DPI = 130
COLOURS = np.array(colormaps["tab10"](np.arange(10)))
MARKERS = "o^sDvPX*<>"
BLUE, RED, GREY, INK = "#2563a8", "#c2412d", "#c3c8cf", "#1d2530"
HALF, WHOLE = (5.4, 3.6), (11.0, 3.6)  # inches: the page puts two halves side by side
MOST_NAMED = 20

LegendEntry = tuple[str, dict[str, Any]]  # a name, and the look of its marker

STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a929c",
    "image.interpolation": "nearest",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.title_fontsize": 8,
    "legend.handletextpad": 0.3,
    "figure.constrained_layout.use": True,
}


@contextmanager
def styled() -> Iterator[None]:
    """Figures are both built and saved inside this, because tick labels are made only when they are drawn."""
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def canvas(size: tuple[float, float] = HALF) -> tuple[Figure, Axes]:
    figure = Figure(figsize=size)
    return figure, figure.subplots()


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI, metadata={"Software": None})
    return buffer.getvalue()


def legend(axes: Axes, entries: Sequence[LegendEntry], title: str | None = None) -> None:
    """To the right of `axes`."""
    handles = [Line2D([], [], **{"marker": "o", "linestyle": "", "markersize": 5, **look}) for _, look in entries]
    box = axes.legend(
        handles, [""] * len(handles), title=title, alignment="left", loc="upper left", bbox_to_anchor=(1, 1)
    )
    for text, (name, _) in zip(box.get_texts(), entries, strict=True):
        text.set_text(name)  # afterwards, because `legend` hides names that start with an underscore


def coloured(
    axes: Axes, groups: np.ndarray, names: Sequence[str], title: str | None, more: Sequence[LegendEntry] = ()
) -> np.ndarray:
    """A colour for each point by its group, with a legend. Past ten groups, all but the largest are pale grey."""
    present, sizes = np.unique(groups, return_counts=True)
    named = np.sort(present[np.argsort(-sizes, kind="stable")[: len(COLOURS)]])
    colours = np.tile(to_rgba(GREY), (len(names), 1))
    # Where there are enough, a name keeps its colour in figures that lack some of the others.
    colours[named] = COLOURS[named] if len(names) <= len(COLOURS) else COLOURS[: len(named)]
    entries: list[LegendEntry] = [(label(names[group]), {"color": colours[group]}) for group in named]
    entries += [("others", {"color": GREY})] * (len(present) > len(named))
    legend(axes, [*entries, *more], title)
    return colours[groups]


def name_ticks(axis: Any, names: Sequence[str], places: np.ndarray | None = None) -> None:
    """One tick a name or, where there is no room for that, evenly spaced ones."""
    step = math.ceil(len(names) / MOST_NAMED)
    ticks, names = (range(len(names)) if places is None else places)[::step], names[::step]
    crowded = axis.axis_name == "x" and max(map(len, names)) * len(names) > 44
    turned = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(ticks, names, fontsize=8 if len(names) <= 16 else 6.5, **turned)


def count_axis(axes: Axes, most: int) -> None:
    """Training images along x: logarithmic, with a place for 0."""
    axes.set_xscale("symlog", linthresh=1, linscale=0.4)
    ticks = [0, *(step * 10**power for power in range(9) for step in (1, 3) if step * 10**power <= 1.3 * most)]
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.set_xticks([], minor=True)
    axes.set(xlim=(-0.25, 1.3 * max(most, 1)), xlabel="training images of the pair")


def dot_size(points: int) -> float:
    return float(np.clip(3000 / max(points, 1), 5, 30))
