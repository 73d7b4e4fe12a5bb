"""A run's predictions.csv and test groups, as arrays."""

import csv
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdlt_timm.errors import UserError
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import FORMULA, parsing


@dataclass(frozen=True)
class Predictions:
    """Each [n]. Domains and classes are positions in the lists of results.json."""

    paths: list[str]
    domains: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    groups: np.ndarray  # from 0; where the run recorded none, each image is its own

    @property
    def right(self) -> np.ndarray:
        return self.predictions == self.labels

    @property
    def grouped(self) -> bool:
        """Whether any group has several images."""
        return bool(self.groups.max() + 1 < len(self.groups))


def load_predictions(folder: RunFolder, results: dict[str, Any]) -> Predictions:
    file = folder.predictions_file
    damaged = UserError(f"{file} is missing or damaged. Restore it, or repeat the run in a new folder.")
    domains, classes = (_positions(results["data"][key]) for key in ("domains", "classes"))
    with parsing(damaged, csv.Error, FileNotFoundError), file.open(encoding="utf-8-sig", newline="") as text:
        rows = list(csv.DictReader(text))
        if len(rows) != results["test"]["images"]["all"]:
            raise damaged
        paths, group_of = [row["path"] for row in rows], folder.test_groups()
        named = {"domain": domains, "label": classes, "prediction": classes}
        columns = [np.array([numbers[row[key]] for row in rows]) for key, numbers in named.items()]
        group_of = group_of and _as_written(group_of)
        groups = np.array([group_of[path] for path in paths]) if group_of else np.arange(len(rows))
    return Predictions(paths, columns[0], columns[1], columns[2], np.unique(groups, return_inverse=True)[1])


def _positions(names: list[str]) -> dict[str, int]:
    return _as_written({name: number for number, name in enumerate(names)})


def _as_written(numbers: dict[str, int]) -> dict[str, int]:
    """By the text that `write_csv` makes of each key."""
    return {f"'{name}" if FORMULA.match(name) else name: number for name, number in numbers.items()}
