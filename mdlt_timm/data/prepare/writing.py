"""The second pass of `prepare`: packs become tars, in the work folder, with the index and timm's `_info.json`."""

import json
import os
import sys
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mdlt_timm.data.prepare.catalog import Catalog
from mdlt_timm.data.prepare.convert import Converted
from mdlt_timm.data.prepare.grouping import Groups
from mdlt_timm.data.prepare.layout import Planned
from mdlt_timm.data.shards.manifest import INDEX, INDEX_SCHEMA, SPLITS, Shard, StoredFile
from mdlt_timm.runtime import rng
from mdlt_timm.runtime.files import atomic, sha256, write_json
from mdlt_timm.runtime.parallel import in_parallel
from mdlt_timm.runtime.progress import Progress

INFO = "_info.json"
BUFFER = 1 << 20  # tarfile writes 10 KB at a time


class Tar(NamedTuple):
    name: str
    first_row: int
    samples: list[tuple[str, int, int, str, int, int]]  # path, domain, label; pack, offset, size


def write(
    plan: Sequence[Planned], catalog: Catalog, converted: Converted, groups: Groups, work: Path, workers: int
) -> tuple[list[Shard], StoredFile]:
    """Write every file but the manifest."""
    numbers: Counter[str] = Counter()
    names = []
    for planned in plan:
        names.append(f"{planned.split}-{numbers[planned.split]:06d}.tar")
        numbers[planned.split] += 1
    members = np.concatenate([planned.members for planned in plan])
    shards, offsets = [], []
    write_tar = partial(_write_tar, work=work, domains=catalog.domains, classes=catalog.classes)
    with Progress("writing shards", len(members), "images") as progress:
        written = in_parallel(write_tar, _tars(plan, names, catalog, converted), workers)
        for planned, (file, starts) in zip(plan, written, strict=True):
            shards.append(Shard(**file.model_dump(), split=planned.split, samples=len(starts), ring=planned.ring))
            offsets.append(starts)
            progress.advance(len(starts))

    lengths = [shard.samples for shard in shards]
    columns = {
        "path": pa.array(catalog.paths).take(members),
        "domain": catalog.domain[members],
        "label": catalog.label[members],
        "split": np.repeat([SPLITS.index(shard.split) for shard in shards], lengths),
        "shard": np.repeat(np.arange(len(shards)), lengths),
        "offset": np.concatenate(offsets),
        "size": converted.facts["size"][members],
        "crc32": converted.facts["crc32"][members],
        "group": np.unique(groups.number[members], return_inverse=True)[1],
        **groups.hashes(members),
    }
    with atomic(work / INDEX) as scratch:
        table = pa.table(columns, schema=INDEX_SCHEMA)
        pq.write_table(table, scratch, compression="zstd", use_dictionary=False, write_statistics=False)
    write_json(work / INFO, {"splits": {split: _timm_split(split, shards) for split in numbers}})
    return shards, _describe(work / INDEX)


def _tars(plan: Sequence[Planned], names: list[str], catalog: Catalog, converted: Converted) -> Iterator[Tar]:
    row = 0
    for name, (_, _, members) in zip(names, plan, strict=True):
        facts, images = converted.facts[members], members.tolist()
        columns = (
            [catalog.paths[image] for image in images],
            catalog.domain[members].tolist(),
            catalog.label[members].tolist(),
            [converted.packs[image] for image in images],
            facts["offset"].tolist(),
            facts["size"].tolist(),
        )
        yield Tar(name, row, list(zip(*columns, strict=True)))
        row += len(members)


def _write_tar(tar: Tar, work: Path, domains: list[str], classes: list[str]) -> tuple[StoredFile, np.ndarray]:
    """Runs in a worker. Returns the file and where each JPEG starts in it."""
    # webdataset imports torch if it can, which takes seconds and which its writer doesn't use.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    from webdataset import TarWriter

    path = work / tar.name
    record, inputs = path.with_suffix(".npz"), rng.key(repr((tar, domains, classes)))
    if path.exists() and record.exists():
        with np.load(record) as stored:
            if stored["inputs"] == inputs:
                return _describe(path), stored["offsets"]
    record.unlink(missing_ok=True)
    offsets = []
    encode = json.JSONEncoder(ensure_ascii=False).encode
    with atomic(path) as scratch, scratch.open("wb", BUFFER) as file, TarWriter(file, encoder=False, mtime=0) as writer:
        writer.tarstream.format = tarfile.USTAR_FORMAT  # the writer drops its own `format`; PAX is slower
        for row, (origin, domain, label, pack, offset, size) in enumerate(tar.samples, tar.first_row):
            # Members are written in alphabetical order: the class's header and block, then the JPEG's header.
            offsets.append(writer.tarstream.offset + 3 * tarfile.BLOCKSIZE)
            about = encode({"path": origin, "domain": domains[domain], "class": classes[label]})
            jpeg = _read(pack, offset, size)
            writer.write({"__key__": f"{row:09d}", "cls": b"%d" % label, "jpg": jpeg, "json": about.encode()})
    with atomic(record) as scratch, scratch.open("wb") as file:
        np.savez(file, inputs=inputs, offsets=offsets)
    return _describe(path), np.array(offsets)


def _read(pack: str, offset: int, size: int) -> bytes:
    with open(pack, "rb", buffering=0) as file:
        return os.pread(file.fileno(), size, offset)


def _describe(path: Path) -> StoredFile:
    return StoredFile(name=path.name, bytes=path.stat().st_size, sha256=sha256(path))


def _timm_split(split: str, shards: list[Shard]) -> dict[str, object]:
    lengths = {shard.name: shard.samples for shard in shards if shard.split == split}
    return {
        "name": split,
        "num_samples": sum(lengths.values()),
        "filenames": list(lengths),
        "shard_lengths": list(lengths.values()),
    }
