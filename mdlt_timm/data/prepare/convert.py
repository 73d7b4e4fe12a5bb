"""The first pass of `prepare`: every image becomes the JPEG that the shards will hold.

Results wait in *packs*, one per run of images, until the split is known: it depends on which images are readable,
identical, or taken together. A pack is named after its inputs, so a second attempt finds what the first finished.
"""

import hashlib
import io
import json
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from mdlt_timm.data.images import END_OF_JPEG, Picture, UnreadableImage, decode
from mdlt_timm.data.sources.base import Location
from mdlt_timm.runtime import rng
from mdlt_timm.runtime.files import atomic
from mdlt_timm.runtime.parallel import in_parallel
from mdlt_timm.runtime.progress import Progress

PACK_IMAGES = 500
QUALITY = 95
# A picture this small is enlarged for training, and its JPEG noise with it; at full quality it is still tiny.
TINY_SIDE, TINY_QUALITY = 64, 100
LONGEST_JPEG_SIDE = 65500

FACTS = np.dtype(
    [
        ("offset", "i8"),  # in the pack
        ("size", "i4"),  # 0 if unreadable
        ("crc32", "u4"),
        ("pixels", "u8"),  # a digest, equal for identical pictures
        ("taken", "f8"),  # NaN if unknown
        ("reduced", "?"),
        ("cut", "?"),
    ]
)


@dataclass
class Converted:
    packs: list[str]  # the file that holds each image
    facts: np.ndarray  # of FACTS, one per image
    failures: dict[int, str]  # the reason, by image


def convert(locations: Sequence[Location], work: Path, *, size: int, workers: int) -> Converted:
    runs = enumerate(locations[start : start + PACK_IMAGES] for start in range(0, len(locations), PACK_IMAGES))
    packs, facts, failures = [], [], {}
    with Progress("reading images", len(locations), "images") as progress:
        for pack, found, failed in in_parallel(partial(_pack, work=work, size=size), runs, workers):
            failures.update({progress.done + position: reason for position, reason in failed})
            packs += [pack] * len(found)
            facts.append(found)
            progress.advance(len(found))
    return Converted(packs, np.concatenate(facts), failures)


def _pack(run: tuple[int, Sequence[Location]], work: Path, size: int) -> tuple[str, np.ndarray, list[tuple[int, str]]]:
    number, locations = run
    pack = work / f"{rng.key(number, size, repr([(*where, _version(where.file)) for where in locations])):016x}.pack"
    record = pack.with_suffix(".npz")
    if not record.exists():
        rows, failed = [], []
        with atomic(pack) as scratch, scratch.open("wb") as file:
            offset = 0
            for position, where in enumerate(locations):
                try:
                    data = where.read()
                    picture = decode(data, size)
                    jpeg = (picture.verbatim and without_metadata(data)) or encode(picture)
                except UnreadableImage as error:
                    failed.append((position, str(error)))
                    rows.append((0, 0, 0, 0, np.nan, False, False))
                    continue
                taken = np.nan if picture.taken is None else picture.taken
                pixels = _digest(picture, jpeg)
                rows.append((offset, len(jpeg), zlib.crc32(jpeg), pixels, taken, picture.reduced, picture.cut))
                offset += file.write(jpeg)
        with atomic(record) as scratch, scratch.open("wb") as file:
            np.savez(file, facts=np.array(rows, dtype=FACTS), failed=json.dumps(failed))
    with np.load(record) as stored:
        return str(pack), stored["facts"], json.loads(stored["failed"].item())


def _version(file: str) -> tuple[int, ...]:
    """Changes when the user mends or replaces the file."""
    try:
        status = os.stat(file)
    except OSError:
        return ()
    return status.st_size, status.st_ctime_ns


def _digest(picture: Picture, jpeg: bytes) -> int:
    """Equal pixels give equal JPEGs, which are quicker to hash, unless one of the copies is passed through as it is."""
    content = jpeg if picture.reduced else picture.image.convert("RGB").tobytes()
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) ^ picture.image.width


def jpeg_options(image: Image.Image) -> dict[str, int]:
    """Colour stays at full resolution, which thin lines need."""
    return {"quality": TINY_QUALITY if min(image.size) < TINY_SIDE else QUALITY, "subsampling": 0}


def encode(picture: Picture) -> bytes:
    if max(picture.image.size) > LONGEST_JPEG_SIDE:
        raise UnreadableImage(f"a side is over the limit of {LONGEST_JPEG_SIDE:,} pixels")
    buffer = io.BytesIO()
    picture.image.save(buffer, "JPEG", **jpeg_options(picture.image))
    return buffer.getvalue()


def without_metadata(jpeg: bytes) -> bytes | None:
    """A baseline JPEG with its compressed data untouched and nothing else in it; None for any other kind."""
    kept, at, baseline = [jpeg[:2]], 2, False
    while jpeg[at : at + 1] == b"\xff" and at + 4 <= len(jpeg):
        marker, end = jpeg[at + 1], at + 2 + int.from_bytes(jpeg[at + 2 : at + 4])
        if marker == 0xDA:
            # The first end marker is the picture's. After it, phones append previews and videos.
            stop = jpeg.find(END_OF_JPEG, end)
            return b"".join([*kept, jpeg[at : stop + 2]]) if baseline and stop > 0 else None
        baseline |= marker == 0xC0
        # Of the application segments (E0 and up), JFIF's and Adobe's stay: they say which colour space the data is in.
        if marker < 0xE0 or jpeg[at + 4 : at + 9] in (b"JFIF\0", b"Adobe"):
            kept.append(jpeg[at:end])
        at = end
    return None
