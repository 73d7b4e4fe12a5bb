"""Where each data set of a sweep lies."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mdlt_timm.config.merge import combine, gather
from mdlt_timm.config.schema import DEMO_DATA
from mdlt_timm.data.demo import TRAIN as DEMO_COUNTS
from mdlt_timm.data.shards.manifest import MANIFEST
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.shards.streaming.address import is_url
from mdlt_timm.errors import UserError, listing, unknown
from mdlt_timm.sweeps.schema import Sweep


@dataclass(frozen=True)
class Dataset:
    location: str
    domains: list[str]
    fingerprint: str
    name: str


def locate(sweep: Sweep, given: Sequence[str], known: Sequence[str]) -> dict[str, Dataset]:
    """Open every data set. Each of `given` is NAME=SHARDS, a folder of shard folders, or the only data set's shards.

    `known` holds the names of the whole file, so that the same --data serves with any --only.
    """
    named, roots = {}, []
    for entry in given:
        match = None if Path(entry).exists() else re.fullmatch(r"([^/:=]+)=(.+)", entry)
        if match and match[1] not in known:
            raise unknown("data set", match[1], known)
        if match:
            named[match[1]] = match[2]
        else:
            roots.append(entry)
    if len(roots) > 1:
        raise UserError(f"--data names several places. Say which is which, as in --data {known[0]}=SHARDS.")

    needed = {data.shards or name for name, data in sweep.data.items()}
    locations: dict[str, str] = {}
    for name, data in sweep.data.items():
        shards = data.shards or name
        found = named.get(shards) or (_under(roots[0], shards, len(needed) == 1) if roots else data.location)
        first = next(iter(sweep.methods.values()))
        recipes = [*sweep.recipes, *data.recipes, *first.recipes]
        locations[name] = found or combine(gather(recipes, {})).get("data", {}).get("location") or ""
    absent = [name for name, location in locations.items() if not _may_exist(location)]
    if absent:
        names = list(dict.fromkeys(sweep.data[name].shards or name for name in absent))
        tried = f" (looked in {locations[absent[0]]})" if locations[absent[0]] else ""
        raise UserError(
            f"the shards of {listing(names)} were not found{tried}. Add --data {names[0]}=SHARDS, or --data FOLDER "
            "with each under its name, or choose other data sets with --only."
        )
    opened = cache(_open)
    return {name: opened(location) for name, location in locations.items()}


def _under(root: str, name: str, alone: bool) -> str:
    if is_url(root):
        if not alone:
            raise UserError(f"this sweep has several data sets. Give each URL by name, as in --data {name}=URL.")
        return root
    folder = Path(root).expanduser()
    return str(folder if alone and (folder / MANIFEST).is_file() else folder / name)


def _may_exist(location: str) -> bool:
    return location == DEMO_DATA or is_url(location) or (bool(location) and Path(location).expanduser().exists())


def _open(location: str) -> Dataset:
    if location == DEMO_DATA:
        return Dataset(location, sorted(DEMO_COUNTS), location, "demo")
    manifest = Shards(location).manifest
    absolute = location if is_url(location) else str(Path(location).expanduser().resolve())
    return Dataset(absolute, manifest.domains, manifest.fingerprint, manifest.name)
