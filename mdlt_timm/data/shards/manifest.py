"""The format of a shard folder: `manifest.json`, `index.parquet` and the tars that they describe."""

import hashlib
import json
from pathlib import PurePosixPath
from typing import Any, Literal

import pyarrow as pa
from pydantic import BaseModel

from mdlt_timm.data.signatures import SIGNATURE_BYTES
from mdlt_timm.errors import UserError

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
OWN_RANGES = "own_ranges"  # in the notes: how many deep images were each scaled by their own values
INDEX = "index.parquet"

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

# One row per image, in the order of the shards and of the samples in them. A sample's key is its row number.
INDEX_SCHEMA = pa.schema(
    [
        ("path", pa.string()),  # where the image came from, relative to the source
        ("domain", pa.int32()),  # position in Manifest.domains
        ("label", pa.int32()),  # position in Manifest.classes
        ("split", pa.int8()),  # position in SPLITS
        ("shard", pa.int32()),  # position in Manifest.shards
        ("offset", pa.int64()),  # of the JPEG's first byte in the tar
        ("size", pa.int32()),
        ("crc32", pa.uint32()),  # of the JPEG, checked at every read
        # Since version 2:
        ("group", pa.int32()),  # equal for images that belong together
        ("group_name", pa.int64()),  # a digest of the name that the source gave; negative for a number, 0 for none
        ("signature", pa.binary(SIGNATURE_BYTES)),  # see data/signatures.py
        ("moment", pa.uint32()),  # a digest of the time of capture; 0 for none
    ]
)


class StoredFile(BaseModel):
    name: str
    bytes: int
    sha256: str


class Shard(StoredFile):
    """One tar of one split.

    A large domain's training shards form a *ring*, in manifest order: each pair's images are shuffled and then dealt
    evenly round it, so any stretch of the ring is a sample of the whole domain. Pairs too rare for that, and small
    domains, lie in shards outside any ring, which training may read at any time.
    """

    split: Split
    samples: int
    ring: int | None = None  # the domain whose ring this shard is part of


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str  # of the benchmark, or of the source without its directory
    official_split: bool = False  # whether the split is that benchmark's published one
    domains: list[str]
    classes: list[str]
    size: int  # the shorter side that larger images were reduced to; 0 if none was asked for
    reduced: int  # how many images that made smaller
    crops: bool = False  # whether the images are squares cut round boxes
    value_range: tuple[float, float] | None = None  # what became black and white in images of more than 8 bits
    unseen_domains: bool = False  # whether val and test are whole domains
    window: int  # how many consecutive shards of a ring training draws from at a time
    index: StoredFile
    shards: list[Shard]
    notes: dict[str, Any] = {}  # what `prepare` left out, grouped or mended
    settings: dict[str, Any] = {}  # those of `prepare`; with `source_digest`, how it knows its own finished work
    source_digest: str = ""

    def check_names(self, location: str) -> None:
        """A manifest may come from anyone, so it may name nothing outside its own folder."""
        for name in (file.name for file in (self.index, *self.shards)):
            path = PurePosixPath(name.replace("\\", "/"))
            if not path.parts or path.is_absolute() or ".." in path.parts:
                raise UserError(f"{MANIFEST} in {location} names {name!r}, outside that folder. Rerun `mdlt prepare`.")

    @property
    def fingerprint(self) -> str:
        """Identifies the content, wherever it is kept and whatever it is called."""
        content = [self.domains, self.classes, self.window, [(shard.sha256, shard.ring) for shard in self.shards]]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()
