"""A shard folder, opened: its names, its index as arrays, and each image's bytes."""

import hashlib
import json
import zlib
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mdlt_timm.data import duplicates, signatures
from mdlt_timm.data.shards.manifest import FORMAT_VERSION, MANIFEST, SPLITS, Manifest, Split
from mdlt_timm.data.shards.store import open_store
from mdlt_timm.errors import UserError
from mdlt_timm.runtime.files import parsing, versioned

PLACES = ("path", "domain", "label", "split", "shard", "offset", "size", "crc32")
HASHES = ("signature", "moment", "group_name")


class Shards:
    """Images are addressed by *row*, their position in the index."""

    def __init__(self, location: str, cache_dir: str | None = None, cache_gb: float | None = None) -> None:
        self.store = open_store(str(location), cache_dir, cache_gb)
        with parsing(self._damaged(MANIFEST)):
            stored = versioned(self.store.location, json.loads(self.store.manifest()), FORMAT_VERSION)
            self.manifest = Manifest.model_validate(stored)
        self.manifest.check_names(self.store.location)
        self.store.check([self.manifest.index, *self.manifest.shards])
        grouped = self.manifest.format_version >= 2
        index = self._index(*PLACES, "group") if grouped else self._index(*PLACES)
        self.group: np.ndarray | None = index["group"].to_numpy().astype(np.int64) if grouped else None
        self._identities: pa.Table | None = None
        self._paths: pa.ChunkedArray = index["path"]
        self.domain, self.label = (index[name].to_numpy().astype(np.int64) for name in ("domain", "label"))
        self.split, self.shard, self._offset, self._size, self._crc32 = (
            index[name].to_numpy() for name in ("split", "shard", "offset", "size", "crc32")
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_identities": None}  # large, and of no use to a loader's workers

    def _index(self, *columns: str) -> pa.Table:
        with self.store.open(self.manifest.index) as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self.manifest.index.sha256:  # type: ignore[call-overload]
                raise self._damaged(self.manifest.index.name)
            return pq.ParquetFile(file, pre_buffer=False).read(list(columns), use_threads=False)

    def rows(self, split: Split) -> np.ndarray:
        return np.flatnonzero(self.split == SPLITS.index(split))

    def counts(self, rows: np.ndarray) -> np.ndarray:
        """How many of `rows` each pair has: [domains, classes]."""
        shape = len(self.manifest.domains), len(self.manifest.classes)
        pairs = self.domain[rows] * shape[1] + self.label[rows]
        return np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape)

    def paths(self, rows: np.ndarray) -> list[str]:
        return self._paths.take(rows).to_pylist()

    def identities(self, rows: np.ndarray) -> pa.Table:
        """What `duplicates.overlap` recognises these images and their groups by, in these shards or in others.

        Version 1 has no groups or signatures, so it knows an image by its JPEG alone.
        """
        if self._identities is None:
            hashes = _blank_hashes(len(self.label)) if self.group is None else self._index(*HASHES)
            hashes = hashes.append_column("digest", [duplicates.jpeg_digests(self._size, self._crc32)])
            classes = duplicates.class_keys(self.manifest.classes)[self.label]
            self._identities = duplicates.identities(hashes, self.group, classes, self.manifest.name)
        return self._identities.take(np.asarray(rows, dtype=np.int64))

    def read(self, rows: np.ndarray) -> Iterator[tuple[int, bytes]]:
        """Yield (position in `rows`, JPEG) in storage order, so that each shard is opened once."""
        for number, positions in groupby(np.argsort(rows).tolist(), key=lambda position: self.shard[rows[position]]):
            shard = self.manifest.shards[number]
            with self.store.open(shard) as file:
                for position in positions:
                    row = rows[position]
                    file.seek(self._offset[row])
                    jpeg = file.read(self._size[row])
                    if zlib.crc32(jpeg) != self._crc32[row]:
                        raise self._damaged(shard.name)
                    yield position, jpeg

    def prefetch(self, rows: np.ndarray) -> None:
        """Announce rows that will be read soon, in this order."""
        self.store.prefetch(self.manifest.shards[number] for number in dict.fromkeys(self.shard[rows].tolist()))

    def _damaged(self, name: str) -> UserError:
        return UserError(
            f"{name} in {self.store.location} is damaged or altered. Copy it again, or rerun `mdlt prepare`."
        )


def _blank_hashes(count: int) -> pa.Table:
    signature = signatures.to_column(np.zeros((count, signatures.SIGNATURE_BYTES), dtype=np.uint8))
    return pa.table([signature, np.zeros(count, dtype=np.uint32), np.zeros(count, dtype=np.int64)], names=HASHES)
