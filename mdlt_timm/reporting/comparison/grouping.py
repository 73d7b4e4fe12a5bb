"""Which runs may be averaged.

A *group* is one task: the same data, thinned and split alike, with or without held-out domains. A *row* is one method
in a group. It has a *cell* for each choice of held-out domains, or a single one, and the runs of a cell differ in
nothing but their seeds.
"""

import json
import math
import statistics
import zlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mdlt_timm.config.recipes import flatten
from mdlt_timm.config.schema import MAIN_STAGE, Augment, Stage
from mdlt_timm.errors import UserError, listing
from mdlt_timm.reporting.full_metrics import full_test_metrics
from mdlt_timm.reporting.portable import without_folders
from mdlt_timm.runs.discovery import FoundRun
from mdlt_timm.runs.folder import RunFolder

Holdout = tuple[str, ...]

# `init` only says where borrowed stages were trained, and the last three what a plan was made for: what came of them
# is among the run's other settings.
NOT_SETTINGS = (
    "format_version",
    "name",
    "seed",
    "data",
    "init",
    "runtime",
    "time_limit",
    "cpu_time_limit",
    "batch_images",
)
# Unless a recipe pins them, these follow the number of training images, which holding out and thinning change.
FOLLOWING = (".steps", ".validate_every", ".start_step", ".refresh_every", ".anneal_step", ".average.decay")
STAGE = {key: each.default for key, each in Stage.model_fields.items() if isinstance(each.default, int | float | str)}


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float | None  # the standard error over seeds; None from a single one
    seeds: int  # the fewest of any cell


class Run:
    def __init__(self, entry: FoundRun) -> None:
        self.entry, folder = entry, entry.folder
        self.results, config, record = folder.results(), folder.config(), folder.record()
        try:
            self.results["test"] = full_test_metrics(folder, self.results)
            self.name: str = entry.method or config["name"]
            self.data_name: str = entry.data or self.results["data"]["name"]
            self.seed: int = config["seed"]
            data = config["data"]
            self.holdout: Holdout = tuple(data["holdout"])
            self.thinning: float = data["thin"]["ratio"]
            self.task = {
                "fingerprint": self.results["data"]["fingerprint"][:12],
                "leaves out domains": bool(self.holdout),
                **flatten({"thin": data["thin"] if self.thinning else None, "shots": data["shots"]}),
                "resplit": data["resplit"],
            }
            stated = flatten({key: value for key, value in config.items() if key not in NOT_SETTINGS})
            # A key that a later release has added counts as its default.
            defaults = flatten({"augment": Augment().model_dump(), "stages": dict.fromkeys(config["stages"], STAGE)})
            self.settings = stated | {key: value for key, value in defaults.items() if key not in stated}
            self.settings |= {"stages": "+".join(config["stages"]), "keep_overlap": data.get("keep_overlap", False)}
            self.settings |= {f"parts/{name}": digest[:12] for name, digest in record["parts"].items()}
            self.planned = set(record.get("plan", {}).get("settings", ()))
            self.hardware = {
                tuple(launch["hardware"][key] for key in ("device", "processes", "threads"))
                for launch in record["launches"]
            }
            self.seconds = training_seconds(folder, list(config["stages"]))
        except (KeyError, TypeError) as error:
            raise UserError(f"the files of {folder.path} lack {error}. Restore them, or leave the run out.") from None
        if self.thinning and entry.sweep:
            # Each seed thins other classes, so schedules differ between seeds of which the sweep asked the same.
            self.settings = {key: value for key, value in self.settings.items() if not key.endswith(FOLLOWING)}
            self.settings["sweep"] = f"{entry.sweep.name}-{zlib.crc32(bytes(entry.sweep)):08x}"


def training_seconds(folder: RunFolder, stages: list[str]) -> float | None:
    """Spent on steps and refreshes, those of borrowed stages included. None if some of it went unrecorded."""
    launches, config = folder.record()["launches"], folder.config()
    if not all(launch["seconds"] for launch in launches):  # one was killed
        return None
    own = sum(launch["seconds"].get(phase, 0) for launch in launches for phase in (*stages, "refresh"))
    if not config["init"]:
        return own
    source, names = RunFolder(Path(config["init"]["run"])), list(config["stages"])
    if not source.config_file.is_file() or source.path.resolve() == folder.path.resolve():
        return None
    borrowed = training_seconds(source, [s for s in names[: names.index(config["init"]["stage"]) + 1] if s in stages])
    return None if borrowed is None else own + borrowed


@dataclass
class Row:
    name: str
    label: str  # the name, and what tells it from other rows of that name
    cells: dict[Holdout, list[Run]]

    @property
    def runs(self) -> list[Run]:
        return [run for cell in self.cells.values() for run in cell]

    def estimate(self, value: Callable[[Run], float | None], holdouts: list[Holdout]) -> Estimate | None:
        """The mean over seeds, then over `holdouts`. None unless each has a value: a part is not the average."""
        cells = [[x for run in self.cells.get(holdout, ()) if (x := value(run)) is not None] for holdout in holdouts]
        if not all(cells):
            return None
        seeds, error = min(map(len, cells)), None
        if seeds > 1:
            error = math.sqrt(sum(statistics.variance(cell) / len(cell) for cell in cells)) / len(cells)
        return Estimate(statistics.fmean(map(statistics.fmean, cells)), error, seeds)


@dataclass
class Group:
    title: str
    holdouts: list[Holdout]  # [()] where nothing is held out
    rows: list[Row]
    notes: list[str]

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    @property
    def leaves_out(self) -> bool:
        return self.holdouts != [()]

    @property
    def headline(self) -> str:
        """The score that all its runs selected on, or else the papers'."""
        return "balanced" if all(run.results.get("selected_on") == "balanced" for run in self.runs) else "mean"

    def estimate(self, row: Row, value: Callable[[Run], float | None]) -> Estimate | None:
        return row.estimate(value, self.holdouts)

    def baseline(self, name: str | None) -> Row | None:
        """The row of that label or name; by default ERM's, or else the first."""
        wanted = name or "erm"
        matching = [row for row in self.rows if row.label == wanted] or [row for row in self.rows if row.name == wanted]
        return matching[0] if matching else None if name else self.rows[0]


def mean_accuracy(run: Run) -> float:
    return run.results["test"]["mean"]


def group_runs(entries: list[FoundRun]) -> list[Group]:
    runs = [Run(entry) for entry in entries if entry.folder.finished]
    for same_task in _by_task(runs):
        _separate_data_sets(same_task)
    groups = [_group(same_task, entries) for same_task in _by_task(runs)]
    for namesakes in bucket(groups, lambda group: group.title).values():
        telling = _differing([group.runs[0].task for group in namesakes])
        for group in namesakes:
            group.title = _labelled(group.title, group.runs[0].task, telling)
    return groups


def _by_task(runs: list[Run]) -> Iterable[list[Run]]:
    return bucket(runs, lambda run: _key(run.task)).values()


def _separate_data_sets(runs: list[Run]) -> None:
    """Where one sweep has the same shards under several names, as for two backbones, each name is a task."""
    by_sweep = bucket(runs, lambda run: run.entry.sweep).values()
    if any(len({run.entry.data for run in same_sweep}) > 1 for same_sweep in by_sweep):
        for run in runs:
            run.task["data set"] = run.data_name


def _group(runs: list[Run], entries: list[FoundRun]) -> Group:
    """Of the runs of one task. `entries` are all that were found, the unfinished too."""
    first = runs[0]
    title = first.data_name + (", held-out domains" if first.holdout else "")
    title += f", thinned by {first.thinning:.0%}" if first.thinning else ""

    # A held-out domain whose runs are all missing keeps its column, so that the others don't pass for the average.
    sweeps = {(run.entry.sweep, run.entry.data) for run in runs if run.entry.sweep and run.holdout}
    planned = {tuple(sorted(each.holdout)) for each in entries if each.holdout and (each.sweep, each.data) in sweeps}
    group = Group(title, holdouts=sorted(planned | {run.holdout for run in runs}), rows=[], notes=[])

    for name, same_name in bucket(runs, lambda run: run.name).items():
        telling = _telling_settings(same_name)
        for same_settings in _by_settings(same_name, telling):
            _add_row(group, name, _labelled(name, same_settings[0].settings, telling), same_settings)
    # Labels round numbers and cut long lists, so rows that differ may still look alike.
    for alike in bucket(group.rows, lambda row: (row.name, row.label)).values():
        if len(alike) > 1:
            for number, row in enumerate(alike, 1):
                row.label += f" #{number}"
    return group


def _telling_settings(runs: list[Run]) -> list[str]:
    """The settings that part runs of one name into rows. The others may differ, but only between held-out domains."""
    by_holdout = bucket(runs, lambda run: run.holdout).values()
    within_a_cell = {key for cell in by_holdout for key in _differing_settings(cell)}
    # A sweep searches for each held-out domain apart, as DomainBed does. Other runs must agree in what users choose.
    one_sweep = runs[0].entry.sweep and all(run.entry.sweep == runs[0].entry.sweep for run in runs)
    planned = {key for run in runs for key in run.planned}
    chosen = [] if one_sweep else [key for key in _differing_settings(runs) if key not in planned]
    return [
        key
        for key in _differing_settings(runs)
        if key in within_a_cell or (key in chosen and not key.endswith(FOLLOWING))
    ]


def _by_settings(runs: list[Run], keys: list[str]) -> Iterable[list[Run]]:
    return bucket(runs, lambda run: _key([run.settings.get(key) for key in keys])).values()


def _add_row(group: Group, name: str, label: str, runs: list[Run]) -> None:
    """Each seed counts once in a cell. The group's notes say what was left out, and what varies along the row."""
    row = Row(name, label, cells={})
    for (holdout, seed), (kept, *repeats) in bucket(runs, lambda run: (run.holdout, run.seed)).items():
        row.cells.setdefault(holdout, []).append(kept)
        group.notes += [f"Left out {run.entry.shown}: it repeats seed {seed} of {kept.entry.shown}." for run in repeats]
    if varied := _differing_settings(row.runs):
        group.notes.append(f"{label} differs between held-out domains in {listing(map(_short, varied))}.")
    group.rows.append(row)


def bucket[Item, Key: Hashable](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    buckets: dict[Key, list[Item]] = {}
    for item in items:
        buckets.setdefault(key(item), []).append(item)
    return buckets


def _key(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def _differing(mappings: list[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return [key for key in keys if any(mapping.get(key) != mappings[0].get(key) for mapping in mappings)]


def _differing_settings(runs: list[Run]) -> list[str]:
    return _differing([run.settings for run in runs])


def _short(key: str) -> str:
    return key.removeprefix(f"stages.{MAIN_STAGE}.").removeprefix("stages.")


def _labelled(name: str, values: dict[str, Any], keys: list[str]) -> str:
    """`name (key=value, …)`."""
    # What merely follows from another difference comes last, where a long list is cut.
    keys = sorted(keys, key=lambda key: key.endswith(FOLLOWING) and not key.endswith(".steps"))
    shown = {key: f"{value:.3g}" if isinstance(value, float) else value for key, value in values.items()}
    told = [f"{_short(key)}={without_folders(shown[key])}" for key in keys if values.get(key) is not None]
    return f"{name} ({listing(told, 3)})" if told else name
