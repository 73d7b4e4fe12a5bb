"""The papers' tables, as numbers. `table_formats` writes them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

from mdlt_timm.evaluation.metrics import COLUMNS, images_behind
from mdlt_timm.reporting.comparison.grouping import Estimate, Group, Row, Run, bucket, mean_accuracy
from mdlt_timm.runs.discovery import FoundRun

MOST_PRINTED_COLUMNS = 12  # wider tables go to CSV alone


@dataclass
class Line:
    label: str
    seeds: str
    values: list[Estimate | None]


@dataclass
class Table:
    title: str
    columns: list[str]
    lines: list[Line]
    images: list[int | None] = field(default_factory=list)  # behind each column, in one run; only for accuracies
    notes: list[str] = field(default_factory=list)

    @property
    def printed(self) -> bool:
        return len(self.columns) <= MOST_PRINTED_COLUMNS

    def is_best(self, line: Line, column: int) -> bool:
        """Among several accuracies, as they are printed."""
        means = [round(value.mean, 1) for each in self.lines if (value := each.values[column])]
        own = line.values[column]
        return bool(self.images and own and min(means) < round(own.mean, 1) == max(means))


def accuracy_table(group: Group) -> Table:
    """Average, worst and shots; or each held-out domain and their average."""
    title = f"{group.title}: test accuracy, %"
    if not group.leaves_out:
        values = {"average" if key == "mean" else key: partial(_test, key) for key in COLUMNS}
        images = [_images(group.runs, partial(_images_behind, key)) for key in COLUMNS]
        return Table(title, list(values), _lines(group, list(values.values())), images, group.notes)
    spans = [[holdout] for holdout in group.holdouts] + [group.holdouts] * (len(group.holdouts) > 1)
    lines = [Line(row.label, _seeds(group, row), [row.estimate(mean_accuracy, s) for s in spans]) for row in group.rows]
    by_holdout = bucket(group.runs, lambda run: run.holdout)
    images = [_images(by_holdout.get(holdout, []), partial(_images_behind, "mean")) for holdout in group.holdouts]
    columns = [*(" + ".join(holdout) for holdout in group.holdouts), "average"]
    return Table(title, columns[: len(spans)], lines, [*images, test_images(group)][: len(spans)], group.notes)


def domain_table(group: Group) -> Table | None:
    images = group.runs[0].results["test"]["images"]["domains"]
    if group.leaves_out or len(images) < 2:
        return None
    lines = _lines(group, [partial(_in_domain, name) for name in images])
    return Table(f"{group.title}: test accuracy by domain, %", list(images), lines, list(images.values()))


def diagnostics_table(group: Group, baseline: Row | None) -> Table:
    values: dict[str, Callable[[Run], float | None]] = {
        "validation, %": lambda run: run.results["val"]["mean"],
        "gain of last stage": _last_stage_gain,
        "calibration error": partial(analysed, "calibration_error"),
        "(β + γ) − α": partial(analysed, "gap"),
        "relative time": relative_time(group, baseline),
    }
    validated = _images(group.runs, lambda run: run.results["val"]["images"]["all"])
    notes = [f"Validation rests on {validated:,} images a run. Gain and calibration error are in points, on test."]
    if baseline:
        notes.append(f"Training time is relative to {baseline.label}, for runs on the same hardware.")
    return Table(f"{group.title}: diagnostics", list(values), _lines(group, list(values.values())), notes=notes)


def overview_tables(groups: list[Group]) -> list[Table]:
    """Each method's average on each data set and the mean of those, with and without held-out domains apart."""
    kinds = bucket((group for group in groups if not group.runs[0].thinning), lambda group: group.leaves_out)
    return [table for kind in kinds.values() if (table := _overview(kind))]


def _overview(groups: list[Group]) -> Table | None:
    labels = bucket((row for group in groups for row in group.rows), lambda row: row.label)
    if all(len(rows) < 2 for rows in labels.values()):
        return None
    lines = []
    for label in labels:
        rows = [next((row for row in group.rows if row.label == label), None) for group in groups]
        values = [group.estimate(row, mean_accuracy) if row else None for group, row in zip(groups, rows, strict=True)]
        known = [value for value in values if value]
        mean = Estimate(fmean(v.mean for v in known), None, min(v.seeds for v in known)) if all(values) else None
        lines.append(Line(label, _counts([value.seeds if value else 0 for value in values]), [*values, mean]))
    images = [test_images(group) for group in groups]
    columns = [*(group.title for group in groups), "mean"]
    notes = ["Rows are matched by name: a method has its own settings on each data set."]
    title = f"Average {'held-out' if groups[0].leaves_out else 'test'} accuracy by data set, %"
    return Table(title, columns, lines, [*images, sum(images)], notes)


def test_images(group: Group) -> int:
    """Behind a group's average."""
    one_each = {run.holdout: run for run in group.runs}
    return sum(_images_behind("mean", run) for run in one_each.values())


def missing_runs(entries: list[FoundRun]) -> list[str]:
    def described(entry: FoundRun) -> str:
        held = f" without {' + '.join(entry.holdout)}" if entry.holdout else ""
        return f"{entry.method} on {entry.data}{held}, seed {entry.seed} ({entry.shown})"

    return [described(entry) if entry.sweep else entry.shown for entry in entries if not entry.folder.finished]


def analysed(key: str, run: Run) -> float | None:
    return (run.results.get("analysis") or {}).get(key)


def relative_time(group: Group, baseline: Row | None) -> Callable[[Run], float | None]:
    def ratio(run: Run) -> float | None:
        others = baseline.cells.get(run.holdout, []) if baseline and len(run.hardware) == 1 else []
        seconds = [other.seconds for other in others if other.seconds and other.hardware == run.hardware]
        return run.seconds / fmean(seconds) if run.seconds and seconds else None

    return ratio


def _lines(group: Group, values: list[Callable[[Run], float | None]]) -> list[Line]:
    return [Line(row.label, _seeds(group, row), [group.estimate(row, value) for value in values]) for row in group.rows]


def _seeds(group: Group, row: Row) -> str:
    return _counts([len(row.cells.get(holdout, ())) for holdout in group.holdouts])


def _counts(seeds: list[int]) -> str:
    return str(seeds[0]) if len(set(seeds)) == 1 else ", ".join(map(str, seeds))


def _test(key: str, run: Run) -> float | None:
    return run.results["test"][key]


def _in_domain(name: str, run: Run) -> float:
    return run.results["test"]["domains"][name]


def _last_stage_gain(run: Run) -> float | None:
    stages = run.results["stages"]
    return stages[-1]["test"]["mean"] - stages[-2]["test"]["mean"] if len(stages) > 1 else None


def _images_behind(key: str, run: Run) -> int:
    return images_behind(run.results["test"])[key]


def _images(runs: list[Run], count: Callable[[Run], int]) -> int | None:
    """The fewest, where runs differ: they may in their worst domain, and in the classes that were thinned."""
    return min(filter(None, map(count, runs)), default=0) if runs else None
