"""The papers' tables, as numbers. `table_formats` writes them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

from mdlt_timm.evaluation import paired
from mdlt_timm.evaluation.metrics import COLUMNS, images_behind
from mdlt_timm.reporting.comparison.grouping import Estimate, Group, Holdout, Row, Run, bucket
from mdlt_timm.reporting.comparison.significance import Score, Tests, method_note
from mdlt_timm.reporting.labels import label
from mdlt_timm.reporting.wording import NO_GROUPS, SCORE_NAMES, overlap_note
from mdlt_timm.runs.discovery import FoundRun

MOST_PRINTED_COLUMNS = 12  # wider tables go to CSV alone
HEADINGS = {"mean": "average", "macro_f1": "macro F1"}


@dataclass
class Column:
    name: str
    values: list[Estimate | None]  # by line
    bold: set[int] = field(default_factory=set)  # lines
    images: int | None = None  # behind an accuracy, in one run
    trivial: float | None = None  # the score of always answering the commonest class
    form: str = ".1f"


@dataclass
class Table:
    title: str
    lines: list[tuple[str, str]]  # the method, and its number of seeds
    columns: list[Column]
    notes: list[str] = field(default_factory=list)
    trivial: str = "always the commonest class"

    @property
    def printed(self) -> bool:
        return len(self.columns) <= MOST_PRINTED_COLUMNS


def accuracy_table(tests: Tests) -> Table:
    """Average, worst and shots, or each held-out domain and their average; then the scores by class."""
    group = tests.group
    columns = [_column(tests, " + ".join(held), Score("mean"), [held]) for held in group.holdouts if held]
    keys = ["mean"] * (len(columns) > 1) if group.leaves_out else COLUMNS
    for key in (*keys, "balanced", "macro_f1"):
        columns.append(_column(tests, HEADINGS.get(key, key), Score(key), group.holdouts))
    notes = [*_notes([tests]), *_leak_notes(group), *group.notes]
    return Table(f"{group.title}: test accuracy, %", _lines(group), columns, notes, _trivial_name(group))


def domain_table(tests: Tests) -> Table | None:
    group = tests.group
    names = list(dict.fromkeys(name for run in group.runs for name in run.results["test"]["domains"]))
    if group.leaves_out or len(names) < 2:
        return None
    tested = len(names) <= MOST_PRINTED_COLUMNS
    columns = [_column(tests, name, Score("domains", name), group.holdouts, tested=tested) for name in names]
    title = f"{group.title}: test accuracy by domain, %"
    return Table(title, _lines(group), columns, _notes([tests]), _trivial_name(group))


def diagnostics_table(group: Group, baseline: Row | None) -> Table:
    key = group.headline
    values: dict[str, Callable[[Run], float | None]] = {
        "validation, %": lambda run: run.results["val"][key],
        "gain of last stage": partial(_last_stage_gain, key),
        "calibration error": partial(analysed, "calibration_error"),
        "(β + γ) − α": partial(analysed, "gap"),
        "relative time": relative_time(group, baseline),
    }
    validated = min(run.results["val"]["images"]["all"] for run in group.runs)
    notes = [
        f"Validation rests on {validated:,} images a run. It and the gain are of {SCORE_NAMES[key]}. "
        "Gain and calibration error are in points, on test."
    ]
    if baseline:
        notes.append(f"Training time is relative to {baseline.label}, for runs on the same hardware.")
    columns = [plain_column(group, name, value) for name, value in values.items()]
    return Table(f"{group.title}: diagnostics", _lines(group), columns, notes)


def plain_column(group: Group, name: str, value: Callable[[Run], float | None], form: str = ".2f") -> Column:
    """Of something other than a test score, so with no test."""
    return Column(name, [group.estimate(row, value) for row in group.rows], form=form)


def overview_tables(tests: list[Tests]) -> list[Table]:
    """Each method's average on each data set and the mean of those, with and without held-out domains apart."""
    kinds = bucket((each for each in tests if not each.group.runs[0].thinning), lambda each: each.group.leaves_out)
    return [table for kind in kinds.values() if (table := _overview(kind))]


def _overview(tests: list[Tests]) -> Table | None:
    by_label = bucket((row for each in tests for row in each.group.rows), lambda row: row.label)
    if all(len(rows) < 2 for rows in by_label.values()):
        return None
    score, labels = Score("mean"), list(by_label)
    rows = [[next((row for row in each.group.rows if row.label == name), None) for name in labels] for each in tests]
    columns = [
        _column(each, each.group.title, score, each.group.holdouts, rows=own)
        for each, own in zip(tests, rows, strict=True)
    ]

    def difference(ours: int, theirs: int) -> paired.Difference | None:
        found = [
            each.difference(a, b, score, each.group.holdouts)
            for each, own in zip(tests, rows, strict=True)
            if (a := own[ours]) and (b := own[theirs])
        ]
        return paired.average([each for each in found if each]) if all(found) else None

    lines, means = [], []
    for name, values in zip(labels, zip(*(column.values for column in columns), strict=True), strict=True):
        lines.append((name, _counts([value.seeds if value else 0 for value in values])))
        whole = all(values)
        means.append(Estimate(fmean(v.mean for v in values), None, min(v.seeds for v in values)) if whole else None)
    images, trivial = sum(column.images or 0 for column in columns), _mean([column.trivial for column in columns])
    columns.append(Column("mean", means, _bold(means, difference), images, trivial))
    notes = [*_notes(tests), "Rows are matched by name: a method has its own settings on each data set."]
    title = f"Average {'held-out' if tests[0].group.leaves_out else 'test'} accuracy by data set, %"
    return Table(title, lines, columns, notes)


def test_images(group: Group) -> int:
    """Behind a group's average."""
    return _images(group, Score("mean"), group.holdouts) or 0


def trivial_score(group: Group, score: Score, holdouts: list[Holdout]) -> float | None:
    cells = bucket((run for run in group.runs if score.trivial(run) is not None), lambda run: run.holdout)
    return _mean([_mean([score.trivial(run) for run in cells.get(holdout, ())]) for holdout in holdouts])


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


def _column(
    tests: Tests,
    name: str,
    score: Score,
    holdouts: list[Holdout],
    *,
    rows: list[Row | None] | None = None,
    tested: bool = True,
) -> Column:
    group, lines = tests.group, rows or tests.group.rows
    values = [row.estimate(score, holdouts) if row else None for row in lines]

    def difference(ours: int, theirs: int) -> paired.Difference | None:
        a, b = lines[ours], lines[theirs]
        return tests.difference(a, b, score, holdouts) if tested and a and b else None

    images, trivial = _images(group, score, holdouts), trivial_score(group, score, holdouts)
    return Column(name, values, _bold(values, difference), images, trivial)


def _bold(values: list[Estimate | None], difference: Callable[[int, int], paired.Difference | None]) -> set[int]:
    """The best line and those not significantly worse. None where there is no rival, or one that cannot be tested."""
    means = {line: value.mean for line, value in enumerate(values) if value}
    if len(means) < 2:
        return set()
    best = max(means, key=means.__getitem__)
    found = {line: difference(line, best) for line in means if line != best}
    if not all(found.values()):
        return set()
    return {best} | {line for line, each in found.items() if each and not (each.significant and each.points < 0)}


def _notes(tests: list[Tests]) -> list[str]:
    return [method_note(tests)] if any(len(each.group.rows) > 1 for each in tests) else []


def _leak_notes(group: Group) -> list[str]:
    notes = []
    overlaps = [overlap for run in group.runs if (overlap := run.results["test"].get("overlap"))]
    for alike in bucket(overlaps, lambda overlap: overlap["left_out"]).values():
        if note := overlap_note(max(alike, key=lambda overlap: overlap["copies"] + overlap["group_mates"])):
            everywhere = len(alike) == len(group.runs) and all(overlap == alike[0] for overlap in alike)
            notes.append(note if everywhere else f"{note} That is the most in any one run.")
    if unchecked := len(group.runs) - len(overlaps):
        notes.append(f"In {unchecked} of {len(group.runs)} runs, copies of training images were not looked for.")
    if len(group.rows) > 1 and not any(run.entry.folder.test_groups_file.is_file() for run in group.runs):
        notes.append(NO_GROUPS)
    return notes


def _lines(group: Group) -> list[tuple[str, str]]:
    return [(row.label, _counts([len(row.cells.get(held, ())) for held in group.holdouts])) for row in group.rows]


def _counts(seeds: list[int]) -> str:
    return str(seeds[0]) if len(set(seeds)) == 1 else ", ".join(map(str, seeds))


def _trivial_name(group: Group) -> str:
    first, *others = {run.results["test"]["baseline"]["class"] for run in group.runs}
    return Table.trivial if others else f"always {label(first)} (commonest)"


def _mean(values: list[float | None]) -> float | None:
    """None unless there is every one."""
    known = [value for value in values if value is not None]
    return fmean(known) if known and len(known) == len(values) else None


def _last_stage_gain(key: str, run: Run) -> float | None:
    stages = run.results["stages"]
    return stages[-1]["test"][key] - stages[-2]["test"][key] if len(stages) > 1 else None


def _images(group: Group, score: Score, holdouts: list[Holdout]) -> int | None:
    """The fewest, where runs differ: they may in their worst domain, and in what was thinned or left out."""

    def behind(run: Run) -> int:
        test = run.results["test"]
        if score.domain is not None:
            return test["images"]["domains"].get(score.domain, 0)
        return images_behind(test).get(score.key, test["images"]["all"])

    cells = bucket((run for run in group.runs if run.holdout in holdouts), lambda run: run.holdout).values()
    return sum(min(filter(None, map(behind, cell)), default=0) for cell in cells) if cells else None
