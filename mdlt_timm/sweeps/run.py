"""A sweep from end to end, on this machine or as commands for a scheduler."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime.progress import say
from mdlt_timm.sweeps import executor, ledger
from mdlt_timm.sweeps.datasets import locate
from mdlt_timm.sweeps.grid import Cell, expand
from mdlt_timm.sweeps.jobs import Job, choose, first_jobs, late_jobs
from mdlt_timm.sweeps.schema import Sweep, narrow

REPORT = "report"


@dataclass(frozen=True)
class Plan:
    cells: list[Cell]
    seeds: list[int]
    out: Path
    whole: bool

    def jobs(self, book: ledger.Ledger, *, patient: bool) -> tuple[list[Job], list[Job]]:
        """Those before the choice of settings and those after it, as the folder now stands; entered in sweep.json."""
        first = first_jobs(self.cells, self.seeds, self.out)
        chosen = choose(first, patient=patient)
        late = late_jobs(self.cells, self.seeds, self.out, chosen)
        book.write(first, late, self.seeds, chosen)
        return first, late


def plan(sweep: Sweep, out: Path, data: Sequence[str], only: Sequence[str], settings: Mapping[str, Any]) -> Plan:
    """Every data set is opened and every configuration checked before the first job starts."""
    known = list(dict.fromkeys(entry.shards or name for name, entry in sweep.data.items()))
    unnamed = "data" not in sweep.model_fields_set
    narrow(sweep, only)
    places = locate(sweep, data, known)
    if unnamed:  # the one data set then goes by its shards' own name
        (place,), (entry,) = places.values(), sweep.data.values()
        places, sweep.data = {place.name: place}, {place.name: entry}
    cells = expand(sweep, places, settings, whole=not only)
    return Plan(cells, sweep.seeds, out.expanduser().resolve(), whole=not only)


def run_sweep(plan: Plan, parallel: int | None = None) -> None:
    with ledger.hold(plan.out, whole=plan.whole) as book:
        first, _ = plan.jobs(book, patient=True)
        failed = executor.carry_out(first, parallel)
        _, late = plan.jobs(book, patient=False)
        failed += executor.carry_out(late, parallel)
        if len(failed) < len(first) + len(late):
            from mdlt_timm.integrations.report import report

            report([plan.out], plan.out / REPORT)
    if failed:
        raise UserError(
            f"{len(failed)} of {len(first) + len(late)} runs failed: {listing((job.path for job in failed), 3)}. "
            "The reasons are above. The same command tries them again."
        )


def commands(plan: Plan, wave: int | None) -> Iterator[str]:
    """The unfinished jobs of a wave, or of all that are known, each wave then under a comment.

    Asking for a wave after the search ends the search: trials that are unfinished by then are passed over.
    """
    closing = wave is not None and wave > 2
    with ledger.hold(plan.out, whole=plan.whole) as book:
        first, late = plan.jobs(book, patient=not closing)
    unfinished = [job for job in (*first, *late) if not job.folder.finished]
    searching = [job.path for job in unfinished if len(job.cell.trials) > 1 and not job.late]
    if searching and closing:
        say(f"the settings were chosen without these unfinished trials: {listing(searching, 3)}")
    if searching and wave is None and len(plan.seeds) > 1:
        say("Waves 3 and 4 repeat the best trials on the other seeds. Print again once the search has ended.")
    for number in [wave] if wave else sorted({job.wave for job in unfinished}):
        if not wave:
            yield f"# wave {number}"
        yield from (shlex.join(["mdlt", *job.arguments()]) for job in unfinished if job.wave == number)
