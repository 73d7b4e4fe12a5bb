"""What a run's test predictions show, as rows for its page. Everything is ranked by the evidence for it."""

from typing import Any

import numpy as np

from mdlt_timm.evaluation import paired
from mdlt_timm.evaluation.intervals import Accuracies, accuracies, equal_weights, overall
from mdlt_timm.evaluation.mistakes import mix_ups
from mdlt_timm.runs.predictions import Predictions

MOST_ROWS = 1_000  # of a table

Row = dict[str, Any]


def scores(test: Predictions, commonest: int) -> dict[str, Row]:
    """With their intervals, and against always answering `commonest`. `plain` is the share of all images."""
    right = np.stack([test.right, test.labels == commonest])

    def score(*levels: np.ndarray) -> Row:
        weights = equal_weights(*levels)
        ours, trivial = paired.accuracy_credits(right, weights)[:, None]
        lead = paired.difference(ours, trivial, test.groups, same_seeds=True)
        against = {"trivial": 100 * weights @ right[1], "beats_trivial": lead.points > lead.margin}
        return overall(test.right, test.groups, weights) | against

    return {
        "balanced": score(test.domains, test.labels),
        "recall": score(test.labels),
        "mean": score(test.domains),
        "plain": score(np.zeros_like(test.labels)),
    }


def classes(test: Predictions, names: list[str], train: np.ndarray, metrics: dict[str, Row]) -> Row:
    """`train` is by class, and `metrics` is the `classes` of results.json."""
    recalls = accuracies(test.right, test.groups, test.labels, len(names))
    confused = mix_ups(test.labels, test.predictions, test.groups)
    commonest = {label: names[prediction] for label, prediction, _, _ in confused[::-1].tolist()}
    rows = {
        n: {**metrics[names[n]], **recalls.of(n), "name": names[n], "train": train[n], "taken_for": commonest.get(n)}
        for n in recalls.weakest().tolist()
    }
    # Errors fall about as a power of the training images, so one more is worth the error rate over their number.
    worth = (100 - recalls.high) / (train + 1)
    missed = [n for n, row in rows.items() if row["right"] < row["images"]]
    return {
        **_split(rows, recalls, test, test.labels),
        "untested": [names[n] for n in np.argsort(-train, kind="stable") if not recalls.images[n]],
        "to_label": [rows[n] | {"worth": round(worth[n], 9)} for n in sorted(missed, key=lambda n: -worth[n])],
        "confusions": [
            {"label": rows[label], "prediction": names[prediction], "images": images, "groups": groups}
            for label, prediction, images, groups in confused[confused[:, 3] > 1][:MOST_ROWS].tolist()
        ],
    }


def domains(test: Predictions, names: list[str], train: np.ndarray, commonest: int) -> Row:
    """`train` is by domain. A row's `commonest` counts its test images of that class."""
    found = accuracies(test.right, test.groups, test.domains, len(names))
    easy = np.bincount(test.domains, test.labels == commonest, len(names))
    rows = {
        n: {**found.of(n), "name": names[n], "train": train[n], "commonest": easy[n]} for n in found.weakest().tolist()
    }
    return _split(rows, found, test, test.domains)


def pairs(test: Predictions, data: dict[str, Any], train: np.ndarray) -> Row:
    """`train` is by domain and class."""
    tested, sets = np.unique(np.ravel_multi_index((test.domains, test.labels), train.shape), return_inverse=True)
    found, (d, c) = accuracies(test.right, test.groups, sets, len(tested)), np.unravel_index(tested, train.shape)
    judged = int(found.judged.sum())
    rows = [
        {**found.of(n), "domain": data["domains"][d[n]], "name": data["classes"][c[n]], "train": train[d[n], c[n]]}
        for n in found.weakest()[: min(judged, MOST_ROWS)]
    ]
    return {"rows": rows, "judged": judged, "tested": len(tested)}


def _split(rows: dict[int, Row], found: Accuracies, test: Predictions, sets: np.ndarray) -> Row:
    """The rows that can be judged, those that can't, and the images of the latter together."""
    judged = found.judged
    thin = ~judged[sets]
    return {
        "judged": [row for n, row in rows.items() if judged[n]],
        "thin": [row for n, row in rows.items() if not judged[n]],
        "thin_together": overall(test.right[thin], test.groups[thin]) if thin.any() else None,
    }
