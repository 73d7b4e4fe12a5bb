"""Shards that `prepare` made, as a source: their index has every image's path, names, split and group."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from mdlt_timm.data.shards.manifest import INDEX, MANIFEST, SPLITS, Manifest
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.sources.base import Location
from mdlt_timm.data.sources.rows import SourceRow


def is_prepared(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() and (folder / INDEX).is_file()


def prepared_rows(folder: Path) -> tuple[list[SourceRow], Manifest]:
    shards = Shards(str(folder))
    manifest = shards.manifest
    tars = [str((folder / shard.name).absolute()) for shard in manifest.shards]
    index = pq.read_table(folder / INDEX, columns=["path", "offset", "size"], use_threads=False).to_pydict()
    groups = [""] * len(shards.label)
    if shards.group is not None:
        # A group is called by its first image: a number would mean something else in other shards.
        _, first, position, size = np.unique(shards.group, return_index=True, return_inverse=True, return_counts=True)
        groups = [index["path"][first[at]] if size[at] > 1 else "" for at in position.tolist()]
    cells = zip(*index.values(), shards.domain, shards.label, shards.split, shards.shard, groups, strict=True)
    rows = [
        SourceRow(
            path, manifest.classes[label], manifest.domains[domain], SPLITS[split], group, Location(tars[tar], at, size)
        )
        for path, at, size, domain, label, split, tar, group in cells
    ]
    return rows, manifest
