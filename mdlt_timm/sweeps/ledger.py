"""sweep.json: which runs belong in the tables, and with what settings each folder was begun."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mdlt_timm.config.load import load
from mdlt_timm.config.merge import gather
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runs.discovery import SWEEP_FILE, SWEEP_FORMAT_VERSION
from mdlt_timm.runtime.files import LOCK, PARTIAL, claim, parsing, versioned, write_json
from mdlt_timm.sweeps.grid import ASKED
from mdlt_timm.sweeps.jobs import Job
from mdlt_timm.training.resume import check_same_run


class Ledger:
    def __init__(self, out: Path, *, whole: bool) -> None:
        """Unless the sweep is `whole`, the jobs of the methods and data sets that it leaves out stay listed."""
        self.file = out / SWEEP_FILE
        self.digests: dict[str, str] = {}
        self.earlier: list[dict[str, Any]] = []
        if self.file.is_file():
            with parsing(UserError(f"{self.file} is damaged. Restore it, or choose another --out.")):
                saved = versioned(self.file, json.loads(self.file.read_bytes()), SWEEP_FORMAT_VERSION)
                self.digests, self.earlier = dict(saved["digests"]), [] if whole else list(saved["jobs"])

    def check(self, jobs: list[Job]) -> None:
        """A finished run is not opened again, so nothing else would notice that it is stale."""
        changed = [job.path for job in jobs if job.folder.config_file.is_file() and not self._as_begun(job)]
        if changed:
            raise UserError(
                f"the settings, parts or data of {listing(changed, 2)} have changed since those runs began. "
                f"Choose another --out, or move their folders out of {self.file.parent}."
            )

    def _as_begun(self, job: Job) -> bool:
        if (digest := self.digests.get(job.path, job.setting.digest)).startswith(ASKED):
            return digest == job.setting.digest
        settings = job.settings() | {"seed": job.seed} | ({"init.run": str(job.source)} if job.source else {})
        try:
            check_same_run(
                job.folder, load(gather(job.cell.recipes, settings), job.folder), job.cell.dataset.fingerprint
            )
        except UserError:
            return False
        return True

    def write(self, first: list[Job], late: list[Job], seeds: list[int], chosen: dict[str, int]) -> None:
        self.check([*first, *late])
        self.digests |= {job.path: job.setting.digest for job in (*first, *late)}
        entries = []
        for job in (*first, *late):
            final = len(job.cell.trials) == 1 or chosen.get(job.cell.folder) == job.trial
            entries.append(_entry(job, "final" if final else "search"))
            if not (final or job.trial or job.cell.folder in chosen):
                # No trial has been chosen yet. A folder that never exists keeps the cell in the tables, as missing.
                path = f"{job.cell.folder}/undecided"
                entries += [{**_entry(replace(job, seed=s), "final"), "path": f"{path}-seed-{s}"} for s in seeds]
        ours = {(entry["entry"], entry["data"]) for entry in entries}
        others = [entry for entry in self.earlier if (entry["entry"], entry["data"]) not in ours]
        write_json(
            self.file, {"format_version": SWEEP_FORMAT_VERSION, "jobs": others + entries, "digests": self.digests}
        )


def _entry(job: Job, phase: str) -> dict[str, Any]:
    cell = job.cell
    described = {"method": cell.name, "entry": cell.method, "data": cell.data, "holdout": cell.holdout}
    return {"path": job.path, "phase": phase, **described, "seed": job.seed, "trial": job.trial}


@contextmanager
def hold(out: Path, *, whole: bool) -> Iterator[Ledger]:
    def foreign(present: set[str]) -> set[str]:
        return set() if SWEEP_FILE in present else present - {LOCK, SWEEP_FILE + PARTIAL}

    with claim(out, foreign, "is not a sweep, and holds {}. Choose a new or empty --out."):
        yield Ledger(out, whole=whole)
