"""Random settings, from the ranges that stand beside the defaults."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from mdlt_timm.config.load import checked
from mdlt_timm.config.recipes import MAIN_STAGE, find, flatten, layers_of
from mdlt_timm.config.schema import Config
from mdlt_timm.sweeps.schema import Range


def ranges(
    config: Config, recipes: Sequence[str], fixed: Iterable[str], asked: Mapping[str, Range | None]
) -> dict[str, Range]:
    """What a job's search draws: the representation stage's ranges, and those `asked` for settings that it has.

    What a method pins makes it that method (DA's ν = 0), so only an asked range draws it. Nothing draws `fixed`.
    """
    stage, prefix = config.stages.get(MAIN_STAGE), f"stages.{MAIN_STAGE}."
    owners = [("optimizer", stage.optimizer), *stage.parts()] if stage else []
    found = dict(_declared(stage, prefix)) if stage else {}
    for key, settings in owners:
        found |= _declared(settings, f"{prefix}{key}.")
    layers = [layer for recipe in recipes for layer in layers_of(find(recipe))]
    pinned = {key for layer in layers if layer.rank == "pinned" for key in flatten(layer.tree)}
    present = flatten(config.model_dump())
    chosen = {key: x for key, x in found.items() if key not in pinned} | {k: asked[k] for k in asked if k in present}
    return {key: chosen_range for key, chosen_range in chosen.items() if chosen_range and key not in fixed}


def _declared(settings: BaseModel, prefix: str) -> Iterator[tuple[str, Range]]:
    for name, field in type(settings).model_fields.items():
        if isinstance(field.json_schema_extra, dict) and "search" in field.json_schema_extra:
            where = f"the range that `tunable` gives {name}"
            yield prefix + name, checked(Range, field.json_schema_extra["search"], f"{where}.")


def draw(searched: Mapping[str, Range], trial: int) -> dict[str, Any]:
    """A value follows from the trial and its key alone, so methods meet the same settings and can share a stage."""
    return {key: _value(x, random.Random(f"{trial} {key}").random()) for key, x in searched.items()} if trial else {}


def _value(searched: Range, share: float) -> Any:
    if searched.choice:
        return searched.choice[int(share * len(searched.choice))]
    low, high = searched.log10 or searched.uniform or (0, 0)
    point = low + share * (high - low)
    return float(f"{10**point if searched.log10 else point:.4g}")  # short, and the same on every machine
