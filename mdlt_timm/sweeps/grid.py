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
from mdlt_timm.config.load import load_config
from mdlt_timm.config.recipes import MAIN_STAGE, combine, flatten
from mdlt_timm.config.schema import Config
from mdlt_timm.errors import UserError, listing, unknown
from mdlt_timm.runtime.files import sha256
from mdlt_timm.sweeps import search
from mdlt_timm.sweeps.datasets import Place
from mdlt_timm.sweeps.schema import Data, Sweep, leaves

# The sweep sets these itself.
RESERVED = {"seed": "seeds", "name": "methods", "data.location": "--data", "data.holdout": "a data set's holdout"}


@dataclass(frozen=True)
class Setting:
    """All of a job but its seed and its held-out domains."""

    overrides: dict[str, Any]
    digest: str
    stem: str | None  # the digest up to the end of the representation stage
    stops_there: bool


@dataclass(frozen=True)
class Cell:
    folder: str
    method: str  # its key in the sweep file
    name: str  # with its place in the grid
    data: str
    location: str
    holdout: list[str]
    recipes: list[str]
    trials: list[Setting]


def expand(sweep: Sweep, places: Mapping[str, Place], flags: Mapping[str, Any], *, whole: bool = True) -> list[Cell]:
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
                    cells += _cells(sweep, data_name, method, places[data_name], flags, used)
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
    sweep: Sweep, data_name: str, method_name: str, place: Place, flags: dict[str, Any], used: set[str]
) -> Iterator[Cell]:
    data, method = sweep.data[data_name], sweep.methods[method_name]
    recipes = [*sweep.recipes, *data.recipes, *method.recipes]
    stages = combine(recipes, method.set)["stages"]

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
    holdouts = _holdouts(data, place)
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        # Other data is another table, or another point of a curve, for the same method.
        of_method = _label({key: value for key, value in point.items() if not key.startswith("data.")})
        name = f"{method_name} ({of_method})" if of_method else method_name
        trials = list(_trials(sweep, recipes, fixed | point, max(holdouts, key=len), place, used))
        for holdout in holdouts:
            steps = (data_name, method_name, _label(point), holdout and f"without-{'+'.join(holdout)}")
            folder = "/".join(re.sub(r"[^\w.=+,-]+|^\.", "_", step.replace(", ", ",")) for step in steps if step)
            yield Cell(folder, method_name, name, data_name, place.location, holdout, recipes, trials)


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


def _holdouts(data: Data, place: Place) -> list[list[str]]:
    if data.holdout == "each":
        return [[domain] for domain in place.domains]
    for domain in {domain for holdout in data.holdout for domain in holdout} - {*place.domains}:
        raise unknown("domain", domain, place.domains)
    return [sorted(set(holdout)) for holdout in data.holdout] or [[]]


def _trials(
    sweep: Sweep, recipes: list[str], fixed: dict[str, Any], holdout: list[str], place: Place, used: set[str]
) -> Iterator[Setting]:
    config = load_config(recipes, {**fixed, "data.holdout": holdout})
    check_domains(config, min(len(place.domains) - len(holdout), config.domains_per_batch))
    used.update(flatten(config.model_dump()))
    yield _setting(config, fixed, place)
    searched = search.ranges(config, recipes, leaves(fixed), sweep.search.ranges) if sweep.search.trials > 1 else {}
    for trial in range(1, sweep.search.trials if searched else 1):
        overrides = fixed | search.draw(searched, trial)
        yield _setting(load_config(recipes, {**overrides, "data.holdout": holdout}), overrides, place)


def _setting(config: Config, overrides: dict[str, Any], place: Place) -> Setting:
    names = list(config.stages)
    shareable = MAIN_STAGE in names and config.init is None
    stem = _digest(config, names[: names.index(MAIN_STAGE) + 1], place, given_only=False) if shareable else None
    # Without the defaults, so that a release that adds a setting does not disown the runs of a sweep under way.
    return Setting(overrides, _digest(config, names, place, given_only=True), stem, names[-1] == MAIN_STAGE)


def _digest(config: Config, stages: list[str], place: Place, *, given_only: bool) -> str:
    apart: Any = {"name": True, "runtime": True, "seed": True, "data": {"location", "holdout"}}
    tree = config.model_dump(mode="json", exclude=apart, exclude_unset=given_only)
    flat = flatten({**tree, "stages": {name: tree["stages"][name] for name in stages}})
    for key, value in flat.items():
        if plugins.is_own(value):
            file, attribute = plugins.split(value)
            flat[key] = [sha256(file), attribute]
    return hashlib.sha256(json.dumps([place.fingerprint, stages, flat], sort_keys=True).encode()).hexdigest()[:16]
