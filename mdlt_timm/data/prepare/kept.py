"""`--keep-split`: where earlier shards had these images."""

import io

import numpy as np
import pyarrow as pa
from PIL import Image

from mdlt_timm.data import duplicates, signatures
from mdlt_timm.data.prepare.catalog import NO_SPLIT, Catalog
from mdlt_timm.data.prepare.convert import Converted
from mdlt_timm.data.prepare.grouping import Groups
from mdlt_timm.data.shards.manifest import SPLITS, Split
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.runtime.progress import Progress

NOWHERE = len(SPLITS)


def kept_splits(old: Shards, catalog: Catalog, converted: Converted, groups: Groups) -> np.ndarray:
    """Each image's split by `old`, or NO_SPLIT for one that is new and in no old group.

    An image is known by its content, so it may have been moved or saved again. Failing that, it follows its group,
    and then its path. Where those point to several splits, the first wins, so that nothing trained on is tested.
    """
    images = np.arange(len(catalog.paths))
    classes = duplicates.class_keys(catalog.classes)[catalog.label]
    digests = duplicates.jpeg_digests(converted.facts["size"], converted.facts["crc32"])
    hashes = pa.table({"digest": digests, **groups.hashes(images)})
    new = duplicates.identities(hashes, groups.number, classes, old.manifest.name)
    found = np.array([duplicates.overlap(_identities(old, name), new) for name in SPLITS])
    copies, mates = found[:, 0], found[:, 1]  # [splits, images]
    paths = dict(zip(old.paths(np.arange(len(old.split))), old.split.tolist(), strict=True))
    by_path = np.array([paths.get(path, NOWHERE) for path in catalog.paths]) == np.arange(len(SPLITS))[:, None]

    kept = np.where((copies & by_path).any(0), _first(by_path), _first(copies))
    for clue in (kept, _first(mates), _first(by_path)):
        of_group = np.full(len(images), NOWHERE)
        np.minimum.at(of_group, groups.number, clue)
        kept = np.where(kept == NOWHERE, of_group[groups.number], kept)
    return np.where((kept == NOWHERE) | (converted.facts["size"] == 0), NO_SPLIT, kept)


def _identities(old: Shards, split: Split) -> pa.Table:
    """Version 1 has no signatures, so its images are read."""
    table = old.identities(rows := old.rows(split))
    if old.group is not None or not len(rows):
        return table
    parts = []
    with Progress(f"reading the old {split} split", len(rows), "images") as progress:
        for part in np.split(rows, np.flatnonzero(np.diff(old.shard[rows])) + 1):
            images = (Image.open(io.BytesIO(jpeg), formats=["JPEG"]) for _, jpeg in old.read(part))
            parts.append(signatures.to_column(signatures.signatures(list(map(signatures.thumbnail, images)))))
            progress.advance(len(part))
    return table.drop_columns("signature").append_column("signature", pa.chunked_array(parts))


def _first(in_split: np.ndarray) -> np.ndarray:
    return np.where(in_split.any(0), in_split.argmax(0), NOWHERE)
