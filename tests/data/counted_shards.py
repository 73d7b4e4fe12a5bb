"""Shard folders with exact counts and layout, whose "images" are a few bytes that name their own row."""

import hashlib
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mdlt_timm.data.shards.manifest import INDEX, INDEX_SCHEMA, MANIFEST, SPLITS, Manifest, Shard, StoredFile


def content(row, salt=""):
    return f"{salt} image {row} ".encode().ljust(400, b".")


def counted_shards(folder, counts, *, per_shard=100, window=2, held=0, salt="", domains=None, classes=None):
    """Training `counts` [domains, classes], and `held` images of each pair in val and in test."""
    counts = np.asarray(counts)
    plan, loose = [], []  # (split, ring, pairs of the shard's samples)
    for domain, row in enumerate(counts):
        length = row.sum() // per_shard
        ring = [[] for _ in range(length)]
        for label, count in enumerate(row):
            for position in range(count):
                in_ring = count >= length > window
                (ring[position * length // count] if in_ring else loose).append((domain, label))
        plan += [("train", domain, pairs) for pairs in ring if pairs]
    held_out = [pair for pair in np.ndindex(counts.shape) for _ in range(held)]
    for split, pairs in {"train": loose, "val": held_out, "test": held_out}.items():
        plan += [(split, None, pairs[start : start + per_shard]) for start in range(0, len(pairs), per_shard)]

    def stored(name):
        data = (folder / name).read_bytes()
        return {"name": name, "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}

    folder.mkdir(parents=True)
    rows, shards = [], []
    for number, (split, ring, pairs) in enumerate(plan):
        images = [content(len(rows) + position, salt) for position in range(len(pairs))]
        for position, (pair, image) in enumerate(zip(pairs, images, strict=True)):
            place = SPLITS.index(split), number, position * len(image), len(image)
            rows.append((f"{len(rows)}.jpg", *pair, *place, zlib.crc32(image)))
        (folder / f"{split}-{number}.tar").write_bytes(b"".join(images))
        shards.append(Shard(**stored(f"{split}-{number}.tar"), split=split, samples=len(pairs), ring=ring))
    columns = list(map(list, zip(*rows, strict=True)))
    pq.write_table(pa.table(columns, schema=pa.schema(list(INDEX_SCHEMA)[: len(columns)])), folder / INDEX)
    manifest = Manifest(
        format_version=1,  # without groups and hashes, which such images don't have
        name="counted",
        domains=domains or [f"domain {number}" for number in range(counts.shape[0])],
        classes=classes or [f"class {number}" for number in range(counts.shape[1])],
        size=0,
        reduced=0,
        window=window,
        index=StoredFile(**stored(INDEX)),
        shards=shards,
    )
    (folder / MANIFEST).write_text(manifest.model_dump_json())
    return folder
