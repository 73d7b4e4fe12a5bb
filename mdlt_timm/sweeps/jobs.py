"""The jobs of a sweep, as far as its folder says they can be known: who searches, who borrows a stage, who is final."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mdlt_timm.config.recipes import inline
from mdlt_timm.config.schema import MAIN_STAGE
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.sweeps.grid import Cell, Trial
from mdlt_timm.sweeps.schema import full


@dataclass
class Job:
    cell: Cell
    trial: int
    seed: int
    out: Path  # of the sweep
    late: bool = False  # known only once the search has ended
    source: Path | None = None  # the run whose representation stage it takes

    @property
    def setting(self) -> Trial:
        return self.cell.trials[self.trial]

    @property
    def path(self) -> str:
        trial = f"trial-{self.trial:02d}-" if self.trial else ""  # so that a search can be added to a sweep later
        return f"{self.cell.folder}/{trial}seed-{self.seed}"

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.out / self.path)

    @property
    def wave(self) -> int:
        """The jobs of a wave need only those of earlier waves."""
        return 1 + 2 * self.late + (self.source is not None)

    def settings(self) -> dict[str, Any]:
        cell, folder = self.cell, self.folder
        named = {"name": cell.name, **({"data.holdout": cell.holdout} if cell.holdout else {})}
        # 0.1.0 drew other keys, and a run that it began goes on with the values that it recorded.
        earlier = folder.config_file.is_file() and "command" not in folder.record()
        return named | self.setting.fixed | ({} if earlier else self.setting.drawn)

    def arguments(self) -> list[str]:
        """Of `mdlt`."""
        settings = [f"{_short(key)}={inline(value)}" for key, value in self.settings().items()]
        places = ["--data", self.cell.dataset.location, "--out", str(self.folder.path), "--seed", str(self.seed)]
        borrowed = ["--init", str(self.source)] if self.source else []
        return ["train", *self.cell.recipes, *places, *borrowed, "--set", *settings]


def _short(key: str) -> str:
    short = key.removeprefix(f"stages.{MAIN_STAGE}.")
    return short if full(short) == key else key


def first_jobs(cells: list[Cell], seeds: list[int], out: Path) -> list[Job]:
    """Every trial on the first seed, and all seeds where there is nothing to choose. Each row gets one seed first."""
    jobs = [Job(cell, trial, seeds[0], out) for cell in cells for trial in cell.trials]
    return _sharing(jobs + [Job(cell, 0, seed, out) for seed in seeds[1:] for cell in cells if len(cell.trials) == 1])


def choose(first: list[Job], *, patient: bool) -> dict[str, int]:
    """By cell folder, the trial that did best on validation. If `patient`, only where all trials are finished."""
    trials: defaultdict[str, list[Job]] = defaultdict(list)
    for job in first:
        if len(job.cell.trials) > 1:
            trials[job.cell.folder].append(job)
    chosen = {}
    for folder, jobs in trials.items():
        finished = [job for job in jobs if job.folder.finished]
        if len(finished) >= (len(jobs) if patient else 1):
            chosen[folder] = max(finished, key=lambda job: job.folder.val_accuracy()).trial
    return chosen


def late_jobs(cells: list[Cell], seeds: list[int], out: Path, chosen: dict[str, int]) -> list[Job]:
    decided = [cell for cell in cells if cell.folder in chosen]
    return _sharing([Job(cell, chosen[cell.folder], seed, out, late=True) for seed in seeds[1:] for cell in decided])


def _sharing(jobs: list[Job]) -> list[Job]:
    """Of the jobs with the same representation stage, one trains it. A run that has begun keeps the part it had."""
    groups: defaultdict[Any, list[Job]] = defaultdict(list)
    for job in jobs:
        if job.setting.stem:
            groups[job.setting.stem, job.seed, *job.cell.holdout].append(job)
    for group in groups.values():
        begun = [job for job in group if job.folder.config_file.is_file()]
        borrowing = {job.path: init["run"] for job in begun if (init := job.folder.config()["init"])}
        fresh = [job for job in group if not job.folder.config_file.is_file()]
        lending = [job for job in begun if job.path not in borrowing]
        owners = [job for job in lending if job.folder.stage_model(MAIN_STAGE).is_file()]
        owners += [job for job in lending if not job.folder.finished]
        owners += sorted(fresh, key=lambda job: not job.setting.stops_there)
        for job in group:
            if job.path in borrowing:
                was = Path(borrowing[job.path])
                job.source = was if was.exists() or not owners else owners[0].folder.path  # the sweep may have moved
            elif not job.folder.config_file.is_file() and job is not owners[0]:
                job.source = owners[0].folder.path
    return jobs
