"""Random settings, from the ranges that stand beside the defaults."""

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from mdlt_timm.config.load import checked
from mdlt_timm.config.merge import Layer, Rank, in_order
from mdlt_timm.config.recipes import flatten
from mdlt_timm.config.schema import MAIN_STAGE, Config
from mdlt_timm.sweeps.schema import Range


def ranges(config: Config, layers: Sequence[Layer], asked: Mapping[str, Range | None]) -> dict[str, Range]:
    """What a job's search draws: the representation stage's ranges, and those `asked` for settings that it has.

    Nothing draws what `set`, a grid or a flag gives. Only an asked range draws what a user's file pins, or what a
    shipped method pins outside the usual range, which makes it that method (DA's ν = 0).
    """
    stage, prefix = config.running().get(MAIN_STAGE), f"stages.{MAIN_STAGE}."
    owners = [("optimizer", stage.optimizer), *stage.parts()] if stage else []
    found = dict(_declared(stage, prefix)) if stage else {}
    for key, settings in owners:
        found |= _declared(settings, f"{prefix}{key}.")
    present = flatten(config.model_dump())
    pins = {key: layer for layer in in_order(layers) if layer.rank >= Rank.pinned for key in flatten(layer.tree)}
    usual = {key: x for key, x in found.items() if key not in pins or (pins[key].shipped and x.holds(present[key]))}
    chosen = usual | {key: x for key, x in asked.items() if key in present}
    return {key: x for key, x in chosen.items() if x and not (key in pins and pins[key].rank == Rank.flags)}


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
