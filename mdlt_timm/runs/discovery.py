"""From the paths that a user names to the runs that belong in tables, and to those that should be there and aren't."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mdlt_timm.errors import UserError
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import parsing, versioned

SWEEP_FILE, SWEEP_FORMAT_VERSION = "sweep.json", 1


@dataclass(frozen=True)
class FoundRun:
    """A run that was found, or that a sweep lists."""

    folder: RunFolder
    shown: str  # its path, starting at the name of its sweep or of the folder that the user gave
    sweep: Path | None = None
    method: str | None = None  # this and the rest as the sweep has them
    data: str | None = None
    holdout: tuple[str, ...] = ()
    seed: int | None = None


def find_entries(paths: Sequence[Path]) -> list[FoundRun]:
    """Finished or not, each once, in the order given. Of a sweep, only its final jobs: a search is no result."""
    entries: dict[tuple[Path, str | None], FoundRun] = {}
    for path in (Path(path).expanduser() for path in paths):
        if not path.is_dir():
            raise UserError(f"{path} is not a folder. Give run folders, or folders that hold them.")
        found = _part_of_sweep(path.resolve()) or _search(path, path.resolve().name, set())
        if not found:
            raise UserError(f"{path} holds no run. Give the --out of `mdlt train` or `mdlt sweep`.")
        for entry in found:
            entries.setdefault((entry.folder.path.resolve(), entry.method), entry)
    listed = {path for path, method in entries if method is not None}
    return [entry for (path, method), entry in entries.items() if method is not None or path not in listed]


def _part_of_sweep(path: Path) -> list[FoundRun]:
    """The final jobs below a folder inside a sweep, such as a data set's. Its trials lie beside them."""
    for above in path.parents:
        if (above / SWEEP_FILE).is_file():
            with suppress(UserError):  # a file of that name, in a folder that the user did not give, may be anything
                return [entry for entry in _final_jobs(above, above.name) if path in entry.folder.path.parents]
    return []


def _search(path: Path, shown: str, seen: set[Path]) -> list[FoundRun]:
    if path.resolve() in seen:  # links may form a loop
        return []
    seen.add(path.resolve())
    if (path / SWEEP_FILE).is_file():
        return _final_jobs(path, shown)
    folder = RunFolder(path)
    if folder.record_file.is_file() and folder.config_file.is_file():
        return [FoundRun(folder, shown)]
    inside = sorted(child for child in path.iterdir() if child.is_dir() and not child.name.startswith("."))
    return [entry for child in inside for entry in _search(child, f"{shown}/{child.name}", seen)]


def _final_jobs(path: Path, shown: str) -> list[FoundRun]:
    file = path / SWEEP_FILE
    with parsing(UserError(f"{file} is damaged, or not mdlt's. Restore it, or name the run folders themselves.")):
        sweep = versioned(file, json.loads(file.read_bytes()), SWEEP_FORMAT_VERSION)
        return [
            FoundRun(
                RunFolder(path / job["path"]),
                f"{shown}/{job['path']}",
                path.resolve(),
                job["method"],
                job["data"],
                tuple(job["holdout"]),
                job["seed"],
            )
            for job in sweep["jobs"]
            if job["phase"] == "final"
        ]
