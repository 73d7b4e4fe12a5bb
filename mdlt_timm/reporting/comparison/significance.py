"""Paired tests between the rows of a group, from their runs' predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mdlt_timm.errors import listing
from mdlt_timm.evaluation import paired
from mdlt_timm.evaluation.intervals import equal_weights
from mdlt_timm.evaluation.metrics import SHOTS, shot_groups
from mdlt_timm.reporting.comparison.grouping import Group, Holdout, Row, Run, bucket
from mdlt_timm.runs.predictions import load_predictions


@dataclass(frozen=True)
class Score:
    """A test metric, or with `domain` the accuracy there."""

    key: str
    domain: str | None = None

    def __call__(self, run: Run) -> float | None:
        return self._among(run.results["test"])

    def trivial(self, run: Run) -> float | None:
        """Of always answering the run's commonest training class."""
        return self._among(run.results["test"]["baseline"])

    def _among(self, metrics: dict[str, Any]) -> float | None:
        return metrics.get(self.key) if self.domain is None else metrics["domains"].get(self.domain)


class SharedTest:
    """The test images that all of these runs were scored on, and each run's predictions for them."""

    def __init__(self, runs: list[Run]) -> None:
        self.data = runs[0].results["data"]
        first = load_predictions(runs[0].entry.folder, runs[0].results)
        place, groups = {path: number for number, path in enumerate(first.paths)}, first.groups.copy()
        answers, self.whole = np.full((len(runs), len(first.paths)), -1, dtype=np.int32), True
        for own, run in zip(answers, runs, strict=True):
            test = first if run is runs[0] else load_predictions(run.entry.folder, run.results)
            self.whole &= (same := test.paths == first.paths)
            places = np.arange(len(own)) if same else np.array([place.get(path, -1) for path in test.paths])
            own[places[places >= 0]] = test.predictions[places >= 0]
            if test.grouped and not first.grouped:  # an older run on the same images recorded none
                groups[places[places >= 0]] = test.groups[places >= 0]
        shared = (answers >= 0).all(0)
        self.domains, self.labels = first.domains[shared], first.labels[shared]
        self.groups = np.unique(groups[shared], return_inverse=True)[1]
        self.predictions = dict(zip(runs, answers[:, shared], strict=True))

    @cached_property
    def weights(self) -> dict[str, np.ndarray]:
        pairs = self.domains * len(self.data["classes"]) + self.labels
        levels = {"mean": [self.domains], "balanced": [self.domains, self.labels], "pairs": [pairs]}
        return {key: equal_weights(*each) for key, each in levels.items()}

    @cached_property
    def shots(self) -> dict[Run, dict[str, np.ndarray]]:
        """By run, because thinning gives each seed other training counts."""
        counts = {run: np.array(run.results["pairs"]["train"])[self.domains, self.labels] for run in self.predictions}
        return {run: shot_groups(own, **self.data["shots"]) for run, own in counts.items()}

    def credits(self, score: Score, runs: list[Run]) -> np.ndarray | None:
        """None if the shared images hold none that a run's score rests on."""
        if not len(self.labels):
            return None
        predictions = np.array([self.predictions[run] for run in runs])
        if score.key == "macro_f1":
            return paired.macro_f1_credits(self.labels, predictions)
        weights = np.array([self._weights(score, run) for run in runs])
        return paired.accuracy_credits(predictions == self.labels, weights) if weights.any(1).all() else None

    def _weights(self, score: Score, run: Run) -> np.ndarray:
        if score.key in SHOTS:
            return self.weights["pairs"] * self.shots[run][score.key]
        if score.domain is None and score.key != "worst":
            return self.weights[score.key]
        accuracies = run.results["test"]["domains"]
        return self.domains == self.data["domains"].index(score.domain or min(accuracies, key=accuracies.get))


class Tests:
    """Of one group."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.lacking = [run.entry.shown for run in group.runs if not run.entry.folder.predictions_file.is_file()]
        by_holdout = {} if self.lacking else bucket(group.runs, lambda run: run.holdout)
        self.shared = {holdout: SharedTest(runs) for holdout, runs in by_holdout.items()}

    def difference(self, ours: Row, theirs: Row, score: Score, holdouts: list[Holdout]) -> paired.Difference | None:
        """Averaged over `holdouts`, which both rows have. None where there are no predictions to test it on."""
        differences = []
        for holdout in holdouts:
            cells = ([run for run in row.cells[holdout] if score(run) is not None] for row in (ours, theirs))
            a, b = (sorted(cell, key=lambda run: run.seed) for cell in cells)
            if self.lacking or (credits := self.shared[holdout].credits(score, a + b)) is None:
                return None
            same_seeds, groups = [run.seed for run in a] == [run.seed for run in b], self.shared[holdout].groups
            differences.append(paired.difference(credits[: len(a)], credits[len(a) :], groups, same_seeds=same_seeds))
        return paired.average(differences)


def method_note(tests: list[Tests]) -> str:
    """What bold type means in a table of these groups, and what it cannot mean."""
    if lacking := [run for each in tests for run in each.lacking]:
        return f"Without the predictions.csv of {listing(lacking, 2)}, differences cannot be tested: none is bold."
    shared = [test for each in tests for test in each.shared.values()]
    seeds = [
        {frozenset(run.seed for run in row.cells[holdout]) for row in each.group.rows if holdout in row.cells}
        for each in tests
        for holdout in each.shared
    ]
    sizes = {len(cell) for cells in seeds for cell in cells}
    units = (
        "test groups" if any(len(test.groups) > test.groups.max(initial=-1) + 1 for test in shared) else "test images"
    )
    note = (
        "Bold: the best of a column, and all that is not significantly worse (two-sided test at 5%, paired over "
        f"{'' if sizes == {1} else 'seeds and '}{units}, not corrected for several comparisons)."
    )
    if sizes == {1}:
        note += " With one seed each, this compares the trained models: another seed may change it."
    elif any(len(cells) > 1 for cells in seeds):
        note += " Rows with other seeds are paired over images alone, with the spread of their seeds added."
    if 1 in sizes and sizes != {1}:
        note += " A single seed is taken to vary as the other row's do, and between two such rows not at all."
    if not all(test.whole for test in shared):
        images = sum(len(test.labels) for test in shared)
        note += f" The runs were scored on different test images; the tests use the {images:,} that all share."
    return note
