"""A run's test results by pair and by class, as tables of a size that W&B shows whole."""

from typing import Any, NamedTuple

import numpy as np

MOST_ROWS = 10_000  # W&B cuts a run's table there, without a word


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[Any]]
    left_out: int


def of(results: dict[str, Any]) -> dict[str, Table]:
    by_class = results["test"].get("classes")  # runs of release 0.1 have none
    return {"pairs": _pairs(results)} | ({"classes": _classes(by_class)} if by_class else {})


def _pairs(results: dict[str, Any]) -> Table:
    """Those that have images. In sparse data they are few."""
    domains, classes = results["data"]["domains"], results["data"]["classes"]
    counts = np.stack([np.ravel(results["pairs"][key]) for key in ("train", "test", "correct")], 1)
    present = np.flatnonzero(counts.any(1))
    kept = present[_most(counts[present, 1], counts[present, 0])]
    rows = [
        [domains[domain], classes[label], train, test, correct, 100 * correct / test if test else None]
        for domain, label, (train, test, correct) in zip(
            *divmod(kept, len(classes)), counts[kept].tolist(), strict=True
        )
    ]
    return Table(["domain", "class", "train", "test", "correct", "accuracy"], rows, len(present) - len(rows))


def _classes(by_class: dict[str, dict[str, Any]]) -> Table:
    keys = ["images", "precision", "recall", "f1"]
    rows = [[name, *(scores[key] for key in keys)] for name, scores in by_class.items()]
    kept = _most(np.array([scores["images"] for scores in by_class.values()]))
    return Table(["class", *keys], [rows[number] for number in kept], len(rows) - len(kept))


def _most(*counts: np.ndarray) -> np.ndarray:
    """The positions, ascending, of the MOST_ROWS with the largest counts. Later `counts` break ties."""
    return np.sort(np.lexsort([-each for each in reversed(counts)])[:MOST_ROWS])
