"""`--keep-split`: where earlier shards had these images."""

import numpy as np
import pyarrow as pa

from mdlt_timm.data import duplicates
from mdlt_timm.data.prepare.catalog import NO_SPLIT, Catalog
from mdlt_timm.data.prepare.convert import Converted
from mdlt_timm.data.prepare.grouping import Groups
from mdlt_timm.data.shards.manifest import SPLITS
from mdlt_timm.data.shards.reader import Shards

NOWHERE = len(SPLITS)


def kept_splits(old: Shards, catalog: Catalog, converted: Converted, groups: Groups) -> np.ndarray:
    """Each image's split by `old`, or NO_SPLIT for one that is new and in no old group.

    An image is known by its content, so it may have been moved or saved again. Failing that, it follows its group,
    and then its path. Where those point to several splits, the first wins, so that nothing trained on is tested.
    """
    images = np.arange(len(catalog.paths))
    classes = duplicates.class_keys(catalog.classes)[catalog.label]
    new = duplicates.identities(pa.table(groups.hashes(images)), groups.number, classes, old.manifest.name)
    found = np.array([duplicates.overlap(old.identities(old.rows(name)), new) for name in SPLITS])
    copies, mates = found[:, 0], found[:, 1]  # [splits, images]
    paths = dict(zip(old.paths(np.arange(len(old.split))), old.split.tolist(), strict=True))
    by_path = np.array([paths.get(path, NOWHERE) for path in catalog.paths]) == np.arange(len(SPLITS))[:, None]

    kept = np.where((copies & by_path).any(0), _first(by_path), _first(copies))
    for clue in (kept, _first(mates), _first(by_path)):
        of_group = np.full(len(images), NOWHERE)
        np.minimum.at(of_group, groups.number, clue)
        kept = np.where(kept == NOWHERE, of_group[groups.number], kept)
    return np.where((kept == NOWHERE) | (converted.facts["size"] == 0), NO_SPLIT, kept)


def _first(in_split: np.ndarray) -> np.ndarray:
    return np.where(in_split.any(0), in_split.argmax(0), NOWHERE)
