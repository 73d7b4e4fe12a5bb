"""From a sweep file to the cells of its tables, each with its checked settings."""

import hashlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mdlt_timm.config import plugins
from mdlt_timm.config.compatibility import check_domains
from mdlt_timm.config.load import load
from mdlt_timm.config.merge import combine, command_digest, gather
from mdlt_timm.config.recipes import flatten
from mdlt_timm.config.schema import MAIN_STAGE, Config
from mdlt_timm.data.sources.base import position_of
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime.files import sha256
from mdlt_timm.sweeps import search
from mdlt_timm.sweeps.datasets import Dataset
from mdlt_timm.sweeps.schema import Sweep, SweepData, leaves
from mdlt_timm.training.resume import own_files

# The sweep sets these itself.
RESERVED = {"seed": "seeds", "name": "methods", "data.location": "--data", "data.holdout": "a data set's holdout"}
ASKED = "asked-"  # marks a `Trial.digest`. 0.1.0 stored one of the merged settings, which changes with the recipes


@dataclass(frozen=True)
class Trial:
    """All of a job but its seed and its held-out domains."""

    fixed: dict[str, Any]
    drawn: dict[str, Any]
    digest: str  # of what the sweep asks for, whatever the shipped recipes hold today
    stem: str | None  # a digest of the settings up to the end of the representation stage
    stops_there: bool


@dataclass(frozen=True)
class Cell:
    folder: str
    method: str  # its key in the sweep file
    name: str  # with its place in the grid
    data: str
    dataset: Dataset
    holdout: list[str]
    recipes: list[str]
    trials: dict[int, Trial]  # by number


def expand(
    sweep: Sweep, datasets: Mapping[str, Dataset], flags: Mapping[str, Any], *, whole: bool = True
) -> list[Cell]:
    """`flags` beat the file. Unless the sweep is `whole`, a key may be meant for a method that was left out."""
    flags = leaves(flags)
    for key in sweep.search.ranges:
        if key in RESERVED or key.startswith("data."):
            raise UserError(f"a search over {key} would choose an easy task, not a good setting. Use a grid, or seeds.")
    cells: list[Cell] = []
    used: set[str] = set()
    for data_name, data in sweep.data.items():
        for method in sweep.methods:
            if data.methods is None or method in data.methods:
                try:
                    cells += _cells(sweep, data_name, method, datasets[data_name], flags, used)
                except UserError as error:
                    raise UserError(f"{method} on {data_name}: {error}") from None
    common = [key for layer in (sweep, *sweep.data.values()) for key in (*layer.set, *layer.grid)]
    if whole and (idle := [key for key in (*common, *flags, *sweep.search.ranges) if key not in used]):
        raise UserError(f"no method of this sweep has {listing(idle)}. Mend the key, or set it under one method.")
    for folder, count in Counter(cell.folder.casefold() for cell in cells).items():
        if count > 1:
            raise UserError(f"two entries of this sweep would share the folder {folder}. Rename or remove one.")
    return cells


def _cells(
    sweep: Sweep, data_name: str, method_name: str, dataset: Dataset, flags: dict[str, Any], used: set[str]
) -> Iterator[Cell]:
    data, method = sweep.data[data_name], sweep.methods[method_name]
    recipes = [*sweep.recipes, *data.recipes, *method.recipes]
    merged = combine(gather(recipes, method.set))
    stages = merged["stages"]

    def fitting(settings: dict[str, Any]) -> dict[str, Any]:
        kept = {key: value for key, value in settings.items() if _has(stages, key)}
        used.update(kept)
        return kept

    fixed = fitting(sweep.set | data.set) | method.set | fitting(flags)
    grid: dict[str, list[Any]] = {}
    for given, axes in ((sweep.set, fitting(sweep.grid)), (data.set, fitting(data.grid)), (method.set, method.grid)):
        grid = {key: values for key, values in grid.items() if key not in given} | axes
    grid = {key: values for key, values in grid.items() if key not in flags}
    for key in RESERVED.keys() & (fixed | grid).keys():
        raise UserError(f"a sweep sets {key} itself. Use {RESERVED[key]}.")
    if "runtime.push" in fixed:
        raise UserError("every run would replace the last in that repository. Use `mdlt push` on the one you choose.")
    if merged.get("cpu_time_limit"):  # a sweep's results must not depend on the machine's speed
        fixed.setdefault("cpu_time_limit", None)
    holdouts = _holdouts(data, dataset)
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        # Other data is another table, or another point of a curve, for the same method.
        of_method = _label({key: value for key, value in point.items() if not key.startswith("data.")})
        name = f"{method_name} ({of_method})" if of_method else method_name
        trials = dict(_trials(sweep, recipes, fixed | point, max(holdouts, key=len), dataset, used))
        for holdout in holdouts:
            steps = (data_name, method_name, _label(point), holdout and f"without-{'+'.join(holdout)}")
            folder = "/".join(re.sub(r"[^\w.=+,-]+|^\.", "_", step.replace(", ", ",")) for step in steps if step)
            yield Cell(folder, method_name, name, data_name, dataset, holdout, recipes, trials)


def _has(stages: dict[str, Any], key: str) -> bool:
    """Like a protocol, what several methods have in common fills in their stages and penalties, and never adds one."""
    match key.split("."):
        case ["stages", stage, "penalties", penalty, *_]:
            return penalty in stages.get(stage, {}).get("penalties", {})
        case ["stages", stage, *_]:
            return stage in stages
    return True


def _label(point: dict[str, Any]) -> str:
    """`nu=0.5, lr=0.001`: each key's last word, or its last two where that is not enough."""
    point = flatten(point) if point else {}
    ends = Counter(key.rpartition(".")[2] for key in point)
    words = {key: key.split(".")[-1 if ends[key.rpartition(".")[2]] == 1 else -2 :] for key in point}
    shown = {key: value.rpartition(":")[2] if plugins.is_own(value) else value for key, value in point.items()}
    return ", ".join(f"{'.'.join(words[key])}={value}" for key, value in shown.items())


def _holdouts(data: SweepData, dataset: Dataset) -> list[list[str]]:
    if data.holdout == "each":
        return [[domain] for domain in dataset.domains]
    known = dataset.domains
    return [sorted({known[position_of("domain", name, known)] for name in each}) for each in data.holdout] or [[]]


def _trials(
    sweep: Sweep, recipes: list[str], fixed: dict[str, Any], holdout: list[str], dataset: Dataset, used: set[str]
) -> Iterator[tuple[int, Trial]]:
    """A trial that would repeat an earlier one is left out."""
    config = load(gather(recipes, {**fixed, "data.holdout": holdout}))
    check_domains(config, min(len(dataset.domains) - len(holdout), config.domains_per_batch))
    used.update(flatten(config.model_dump()))
    searched = search.ranges(config, gather(recipes, fixed), sweep.search.ranges) if sweep.search.trials > 1 else {}
    seen = []
    for number in range(sweep.search.trials):
        drawn = search.draw(searched, number)
        config = load(gather(recipes, fixed | drawn | {"data.holdout": holdout}))
        if config not in seen:
            seen.append(config)
            names, parts = list(config.stages), {name: sha256(file) for name, file in own_files(config).items()}
            asked = command_digest(gather(recipes, fixed | drawn))
            digest = ASKED + _hash(dataset.fingerprint, parts, asked)
            timed = config.time_limit or config.cpu_time_limit  # each run then has a plan of its own
            shareable = MAIN_STAGE in config.running() and config.init is None and not timed
            stem = _stem(config, names[: names.index(MAIN_STAGE) + 1], dataset) if shareable else None
            yield number, Trial(fixed, drawn, digest, stem, names[-1] == MAIN_STAGE)


def _stem(config: Config, stages: list[str], dataset: Dataset) -> str:
    apart: Any = {"name": True, "runtime": True, "seed": True, "data": {"location", "holdout"}}
    tree = config.model_dump(mode="json", exclude=apart)
    given = sorted(config.augment.model_fields_set), "batch_size" in config.model_fields_set  # the rest is planned
    return _hash(dataset.fingerprint, given, stages, {**tree, "stages": [tree["stages"][name] for name in stages]})


def _hash(*content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
