"""The figures of one run."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mdlt_timm.evaluation.metrics import shot_groups
from mdlt_timm.reporting import drawing
from mdlt_timm.reporting.dataset.distribution import distribution_figure
from mdlt_timm.reporting.drawing import BLUE, COLOURS, GREY, INK, MARKERS, RED, canvas, coloured, name_ticks
from mdlt_timm.reporting.labels import label
from mdlt_timm.runs.arrays import Arrays

MOST_CONFUSED = 20
MOST_SHAPES = 6
MOST_WRITTEN = 12  # rows of a matrix that has its numbers written in


def draw(results: dict[str, Any], records: list[dict[str, Any]], arrays: Arrays) -> dict[str, bytes]:
    """PNG files by name. Without `arrays`, only those that need no features."""
    with drawing.styled():
        return {name: drawing.png(figure) for name, figure in _figures(results, records, arrays)}


def _figures(results: dict[str, Any], records: list[dict[str, Any]], arrays: Arrays) -> Iterator[tuple[str, Figure]]:
    domains, classes = results["data"]["domains"], results["data"]["classes"]
    train, test, correct = (np.array(results["pairs"][key]) for key in ("train", "test", "correct"))
    accuracy = 100 * correct / np.where(test > 0, test, np.nan)
    yield "pair-accuracy", against_count(accuracy, train, results["data"], "test accuracy of the pair, %", (-4, 104))
    if any("train" in record for record in records):  # a fitted classifier takes no steps
        yield "training", curves(records, results["stages"], results.get("selected_on", "mean"))
    distribution = distribution_figure(train, domains, classes)
    distribution.set_figwidth(drawing.WHOLE[0])  # so that the page shows its text as large as the other figures'
    yield "label-distribution", distribution
    if not arrays:
        return
    yield "confusion", confusion(arrays["confusions"], classes)
    yield "calibration", calibration(arrays["reliability"])
    # Hundreds of classes make a cloud and a blur, so these figures bring out the same few as t-SNE does.
    featured = np.isin(arrays["nodes"][:, 1], arrays["tsne_pairs"][:, 1])
    yield "transferability-graph", graph(arrays["mds"], arrays["nodes"], train, featured, results["data"])
    yield "transferability-matrix", matrix(arrays["trans"], arrays["nodes"], featured, domains)
    yield "tsne", tsne(arrays["tsne"], arrays["tsne_pairs"], domains, classes)
    if not np.isnan(shifts := arrays["centroid_shifts"]).all():
        yield "centroid-shift", against_count(shifts, train, results["data"], "distance between centroids", (0, None))
    if len(domains) > 1:
        yield "domain-shift", domain_shift(arrays["label_distances"], arrays["domain_distances"], domains)


def against_count(
    values: np.ndarray, train: np.ndarray, data: dict[str, Any], what: str, limits: tuple[float, float | None]
) -> Figure:
    """A dot for each pair that has a value [D, C], and a bar at each shot group's mean."""
    figure, axes = canvas()
    known = ~np.isnan(values)
    colours = coloured(axes, np.nonzero(known)[0], data["domains"], "domain")
    axes.scatter(train[known], values[known], drawing.dot_size(len(colours)), colours, alpha=0.65, linewidths=0)
    drawing.count_axis(axes, train.max())
    for mask in shot_groups(train, **data["shots"]).values():
        if (counts := train[mask & known]).size:
            left, right = counts.min() * 0.88 - 0.1, counts.max() * 1.12 + 0.1
            axes.hlines(values[mask & known].mean(), left, right, color=INK, linewidth=1.6)
    axes.set(ylabel=what, ylim=limits)
    return figure


def curves(records: list[dict[str, Any]], stages: list[dict[str, Any]], selected_on: str) -> Figure:
    figure = Figure(figsize=(drawing.WHOLE[0], 3.0))
    losses, scores = figure.subplots(1, 2, sharex=True)
    terms = [term for term in dict.fromkeys(t for r in records for t in r.get("train", ())) if term != "objective"]
    looks = {term: {"color": COLOURS[number % len(COLOURS)]} for number, term in enumerate(terms)}
    lines = {"mean": GREY, selected_on: BLUE, "worst": RED}
    selected = {stage["name"]: stage["step"] for stage in stages}
    for stage in dict.fromkeys(record["stage"] for record in records):
        own = [record for record in records if record["stage"] == stage]
        for term in terms:
            logged = [record for record in own if term in record.get("train", ())]
            losses.plot([r["run_step"] for r in logged], [r["train"][term] for r in logged], lw=1.3, **looks[term])
        validated = [record for record in own if "val" in record]
        for key, colour in lines.items():
            values = [record["val"].get(key, np.nan) for record in validated]
            scores.plot([record["run_step"] for record in validated], values, ".-", color=colour)
        for record in validated:
            if record["step"] == selected.get(stage):
                scores.plot(record["run_step"], record["val"][selected_on], "*", color=INK, markersize=10)
        for axes in (losses, scores):
            start = own[0]["run_step"] - own[0]["step"]
            axes.axvline(start, color=GREY, linewidth=0.8)
            axes.text(start, 1.01, label(stage), transform=axes.get_xaxis_transform(), fontsize=7.5, color="grey")
    drawing.legend(losses, [(label(term), look) for term, look in looks.items()])
    chosen = ("selected", {"color": INK, "marker": "*", "markersize": 9})
    drawing.legend(scores, [*((key, {"color": colour}) for key, colour in lines.items()), chosen])
    losses.set(xlabel="step", ylabel="loss terms, unweighted")
    scores.set(xlabel="step", ylabel="validation accuracy, %")
    return figure


def confusion(cells: np.ndarray, classes: Sequence[str]) -> Figure:
    """Of all classes, or of those in the commonest confusions."""
    shown = list(range(len(classes)))
    if len(classes) > MOST_CONFUSED:
        mistakes_first = cells[np.argsort(cells[:, 0] == cells[:, 1], kind="stable"), :2]
        shown = list(dict.fromkeys(mistakes_first.ravel().tolist()))[:MOST_CONFUSED]
    place = np.full(len(classes), -1)
    place[shown] = range(len(shown))
    images = np.zeros((len(shown) + 1,) * 2)  # the spare last row and column take the classes that aren't shown
    np.add.at(images, (place[cells[:, 0]], place[cells[:, 1]]), cells[:, 2])
    shares = 100 * images[:-1, :-1] / images[:-1].sum(1, keepdims=True).clip(1)
    right = np.eye(len(shown), dtype=bool)
    figure, axes = canvas(drawing.HALF if len(shown) <= MOST_WRITTEN else (drawing.HALF[0], 5))
    axes.imshow(np.ma.masked_where(~right, shares), cmap="Greys", vmin=0, vmax=400, aspect="auto")
    top = max(shares[~right].max(initial=0), 1)
    mistaken = np.ma.masked_where(right | (shares == 0), shares)
    picture = axes.imshow(mistaken, cmap="Reds", vmin=0, vmax=top, aspect="auto")
    _write_in(axes, np.where(images > 0, images, np.nan)[:-1, :-1], "{:.0f}", dark=~right & (shares > 0.6 * top))
    if len(shown) > MOST_WRITTEN:
        axes.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    figure.colorbar(picture, label="% of the true class's images")
    for axis in (axes.xaxis, axes.yaxis):
        name_ticks(axis, [label(classes[number]) for number in shown])
    part = f"The most confused {len(shown)} of {len(classes):,} classes" if len(shown) < len(classes) else ""
    axes.set(xlabel="predicted class", ylabel="true class", title=part)
    return figure


def _write_in(axes: Axes, values: np.ndarray, form: str, dark: np.ndarray) -> None:
    if len(values) <= MOST_WRITTEN:
        for row, column in np.argwhere(~np.isnan(values)).tolist():
            look = {"ha": "center", "va": "center", "fontsize": 7.5, "color": "white" if dark[row, column] else INK}
            axes.text(column, row, form.format(values[row, column]), look, in_layout=False)


def calibration(bins: np.ndarray) -> Figure:
    figure = Figure(figsize=drawing.HALF)
    axes, below = figure.subplots(2, sharex=True, height_ratios=[3.5, 1])
    images, confidence, correct = bins[:, bins[0] > 0]
    axes.plot([0, 100], [0, 100], color=GREY, linestyle="--")
    axes.scatter(100 * confidence / images, 100 * correct / images, 4 + 90 * images / images.max(), BLUE)
    axes.set(ylabel="accuracy, %")
    edges = np.linspace(0, 100, bins.shape[1] + 1)
    below.stairs(bins[0], edges, fill=True, color=GREY)
    below.set(xlabel="confidence, %", ylabel="images")
    return figure


def graph(
    points: np.ndarray, nodes: np.ndarray, train: np.ndarray, featured: np.ndarray, data: dict[str, Any]
) -> Figure:
    """The `featured` nodes have their class's colour and, with few domains, their domain's shape."""
    figure, axes = canvas()
    axes.scatter(points[~featured, 0], points[~featured, 1], 4, GREY, alpha=0.5, linewidths=0)
    points, (domains, classes) = points[featured], nodes[featured].T
    sizes = drawing.dot_size(len(points)) * (0.6 + 3 * np.sqrt(train[domains, classes] / train.max()))
    shapes = MARKERS[: len(train)] if len(train) <= MOST_SHAPES else ""
    key = [(label(name), {"color": INK, "marker": shape}) for name, shape in zip(data["domains"], shapes, strict=False)]
    colours = coloured(axes, classes, data["classes"], None, key)
    spokes = [(point, points[classes == own].mean(0)) for point, own in zip(points, classes, strict=True)]
    axes.add_collection(LineCollection(spokes, colors=colours, linewidths=0.8, alpha=0.4))
    for number, shape in enumerate(shapes or "o"):
        own = (domains == number) | (not shapes)
        axes.scatter(points[own, 0], points[own, 1], sizes[own], colours[own], marker=shape, alpha=0.85, linewidths=0)
    axes.set_aspect("equal", "datalim")
    axes.set(xlabel="first axis of the scaling, in feature distance", ylabel="second axis")
    return figure


def matrix(trans: np.ndarray, nodes: np.ndarray, featured: np.ndarray, domains: Sequence[str]) -> Figure:
    figure, axes = canvas()
    figure.colorbar(axes.imshow(trans[np.ix_(featured, featured)], cmap="viridis"), label="mean distance")
    present, starts, sizes = np.unique(nodes[featured, 0], return_index=True, return_counts=True)
    for axis in (axes.xaxis, axes.yaxis):
        name_ticks(axis, [label(domains[number]) for number in present], starts + (sizes - 1) / 2)
    axes.tick_params(length=0)
    axes.set(xlabel="to the centroid of this pair, by domain", ylabel="from this pair's images, by domain")
    return figure


def tsne(points: np.ndarray, pairs: np.ndarray, domains: Sequence[str], classes: Sequence[str]) -> Figure:
    figure = Figure(figsize=drawing.WHOLE)
    panels = zip(figure.subplots(1, 2), pairs.T[::-1], (classes, domains), ("class", "domain"), strict=True)
    for axes, groups, names, title in panels:
        axes.scatter(*points.T, 14, coloured(axes, groups, names, title), alpha=0.75, linewidths=0)
        axes.set(xlabel="t-SNE 1 (no unit)", ylabel="t-SNE 2", xticks=[], yticks=[])
    return figure


def domain_shift(labels: np.ndarray, features: np.ndarray, domains: Sequence[str]) -> Figure:
    figure = Figure(figsize=(drawing.WHOLE[0], 3.2 if len(domains) <= 6 else 4.4))
    titles = "Labels: √JS, with JS in nats", "Features: distance between centroids of the same class"
    for axes, values, title in zip(figure.subplots(1, 2), (labels, features), titles, strict=True):
        values = np.where(np.eye(len(values), dtype=bool), np.nan, values)
        top = np.nan_to_num(values).max() or 1
        colours = colormaps["Blues"].with_extremes(bad="#f1f2f4")
        figure.colorbar(axes.imshow(values, cmap=colours, vmin=0, vmax=top, aspect="auto"))
        _write_in(axes, values, "{:.3g}", dark=values > 0.6 * top)
        for axis in (axes.xaxis, axes.yaxis):
            name_ticks(axis, [label(name) for name in domains])
        axes.set(title=title, xlabel="domain", ylabel="domain")
    return figure
