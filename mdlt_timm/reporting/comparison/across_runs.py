"""The analyses that compare runs, as numbers."""

from functools import partial
from typing import Any

import numpy as np

from mdlt_timm.errors import listing
from mdlt_timm.evaluation.intervals import accuracies
from mdlt_timm.evaluation.label_shift import jensen_shannon
from mdlt_timm.reporting.comparison.grouping import Estimate, Group, Row, Run, bucket, mean_accuracy
from mdlt_timm.reporting.comparison.significance import Tests
from mdlt_timm.reporting.comparison.tables import analysed

Curves = dict[str, list[tuple[float, Estimate]]]  # by method: (x, accuracy), ascending in x

GAINS = np.dtype([("domain", int), ("label", int), ("train", float), ("test", int), ("gain", float)])


def pair_gains(row: Row, baseline: Row) -> np.ndarray:
    """Each tested pair's accuracy over the baseline's, in points and averaged over seeds, the most trained first.

    A held-out pair has no training images, so it is placed by its class's in the other domains.
    """
    gains = []
    for holdout in (holdout for holdout in row.cells if holdout in baseline.cells):
        ours, theirs = row.cells[holdout], baseline.cells[holdout]
        train, test = _mean_counts(ours, "train"), _mean_counts(ours, "test")
        train = np.broadcast_to(train.sum(0), train.shape) if holdout else train
        correct, their_correct = _mean_counts(ours, "correct"), _mean_counts(theirs, "correct")
        their_test = _mean_counts(theirs, "test")
        for d, c in np.argwhere(test * their_test):
            gain = 100 * (correct[d, c] / test[d, c] - their_correct[d, c] / their_test[d, c])
            gains.append((d, c, train[d, c], test[d, c], gain))
    return np.array(sorted(gains, key=lambda pair: -pair[2]), dtype=GAINS)


def failing_classes(tests: Tests, row: Row) -> list[dict[str, Any]]:
    """The classes that can be judged and in which a method makes mistakes, from the weakest, over all its seeds."""
    names, right, groups, labels = row.runs[0].results["data"]["classes"], [], [], []
    for number, (holdout, runs) in enumerate(row.cells.items()):
        test = tests.shared[holdout]
        right.append(np.mean([test.predictions[run] == test.labels for run in runs], axis=0))
        groups.append(test.groups * len(row.cells) + number)
        labels.append(test.labels)
    found = accuracies(np.concatenate(right), np.concatenate(groups), np.concatenate(labels), len(names))
    failing = found.judged & (found.right < found.images)
    return [{**found.of(n), "name": names[n]} for n in found.weakest() if failing[n]]


def _mean_counts(runs: list[Run], key: str) -> np.ndarray:
    return np.mean([run.results["pairs"][key] for run in runs], axis=0)


def transfer_points(group: Group) -> list[tuple[str, float, float]]:
    """(method, (β + γ) − α, accuracy) of each analysed run. Runs on different held-out domains aren't comparable."""
    gap = partial(analysed, "gap")
    if len(group.holdouts) == 1:
        return [(run.name, x, mean_accuracy(run)) for run in group.runs if (x := gap(run)) is not None]
    means = [(row.name, group.estimate(row, gap), group.estimate(row, mean_accuracy)) for row in group.rows]
    return [(name, x.mean, y.mean) for name, x, y in means if x and y]


def correlation(points: list[tuple[str, float, float]]) -> float | None:
    """Pearson's r; None from under three points, or without variation."""
    values = np.array([point[1:] for point in points])
    return float(np.corrcoef(values.T)[0, 1]) if len(points) > 2 and np.ptp(values, axis=0).all() else None


def thinning_curves(groups: list[Group]) -> dict[str, Curves]:
    """Accuracy against the share removed, for each data set that was run with several shares."""

    def apart_from_ratio(group: Group) -> str:
        task = {key: value for key, value in group.runs[0].task.items() if not key.startswith("thin")}
        return str((task, group.holdouts))

    families = []
    for related in bucket(groups, apart_from_ratio).values():
        whole = [group for group in related if not group.runs[0].thinning]
        thinned = bucket((g for g in related if g not in whole), lambda group: group.runs[0].task["thin.classes"])
        families += [whole + family for family in thinned.values() if len(whole + family) > 1]
    curves: dict[str, Curves] = {}
    for family in families:
        run = family[-1].runs[0]
        title = f"{run.data_name}, {run.task['thin.classes']} classes of each training domain thinned"
        title += f" ({len(curves) + 1})" * (title in curves)
        curves[title] = _curves([(100 * group.runs[0].thinning, group) for group in family])
    return curves


def divergence_curves(groups: list[Group]) -> dict[str, Curves]:
    """Accuracy against the mean √JS between training domains, across data sets with the same domains and classes."""
    families: dict[str, list[tuple[float, Group]]] = {}
    for group in groups:
        data, counts = group.runs[0].results["data"], np.array(group.runs[0].results["pairs"]["train"])
        distances = np.sqrt(jensen_shannon(counts[counts.any(1)]))
        if len(distances) > 1 and not group.leaves_out and not group.runs[0].thinning:
            distance = float(distances[np.triu_indices(len(distances), 1)].mean())
            families.setdefault(str((data["domains"], data["classes"])), []).append((distance, group))
    return {
        listing(group.title for _, group in family): _curves(family)
        for family in families.values()
        if len({distance for distance, _ in family}) > 1
    }


def _curves(placed: list[tuple[float, Group]]) -> Curves:
    curves: Curves = {}
    for x, group in sorted(placed, key=lambda each: each[0]):
        for row in group.rows:
            if accuracy := group.estimate(row, mean_accuracy):
                curves.setdefault(row.label, []).append((x, accuracy))
    return curves
