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
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mdlt_timm.data import signatures
from mdlt_timm.data.depth import Range, Values
from mdlt_timm.data.images import END_OF_JPEG, Picture, UnreadableImage, cropped, decode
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
        ("file", "u4"),  # a checksum of the source's bytes, which no setting changes
        ("taken", "f8"),  # NaN if unknown
        ("reduced", "?"),
        ("cut", "?"),
        ("low", "f8"),  # of a deep image's values; NaN for an 8-bit one
        ("high", "f8"),
        ("floats", "?"),
    ]
)
EIGHT_BIT = Values(np.nan, np.nan, False)


@dataclass
class Converted:
    packs: list[str]  # the file that holds each image
    facts: np.ndarray  # of FACTS, one per image
    signatures: np.ndarray
    failures: dict[int, str]  # the reason, by image


class Conversion(NamedTuple):
    """The arguments of `decode`."""

    size: int
    value_range: Range | None
    as_published: bool


def convert(locations: Sequence[Location], work: Path, how: Conversion, workers: int) -> Converted:
    runs = enumerate(locations[start : start + PACK_IMAGES] for start in range(0, len(locations), PACK_IMAGES))
    packs, facts, failures = [], [], {}
    looks = np.empty((len(locations), signatures.SIGNATURE_BYTES), dtype=np.uint8)
    with Progress("reading images", len(locations), "images") as progress:
        for pack in in_parallel(partial(_pack, work=work, how=how), runs, workers):
            with np.load(pack.with_suffix(".npz")) as stored:
                found, failed = stored["facts"], json.loads(stored["failed"].item())
                looks[progress.done : progress.done + len(found)] = stored["signatures"]
            failures.update({progress.done + position: reason for position, reason in failed})
            packs += [str(pack)] * len(found)
            facts.append(found)
            progress.advance(len(found))
    return Converted(packs, np.concatenate(facts), looks, failures)


def _pack(run: tuple[int, Sequence[Location]], work: Path, how: Conversion) -> Path:
    number, locations = run
    inputs = repr([(*where, _version(where.file)) for where in locations])
    for earlier in (how._replace(value_range=None), how):  # a range changes nothing in a pack of 8-bit images
        pack = work / f"{rng.key(number, repr(earlier), inputs):016x}.pack"
        if (record := pack.with_suffix(".npz")).exists():
            with np.load(record) as stored:
                if earlier == how or np.isnan(stored["facts"]["low"]).all():
                    return pack

    def opened(data: bytes, size: int) -> Picture:
        return decode(data, size, None, how.value_range, how.as_published)

    read_frame, decode_frame = lru_cache(1)(Location.read), lru_cache(1)(opened)  # a frame's crops follow each other
    rows: list[tuple] = []
    thumbnails, failed = [], []
    with atomic(pack) as scratch, scratch.open("wb") as file:
        offset = 0
        for position, where in enumerate(locations):
            data = b""
            try:
                if where.box:
                    data = read_frame(where._replace(box=None))
                    picture = cropped(decode_frame(data, 0), where.box, how.size)
                else:
                    data = where.read()
                    picture = opened(data, how.size)
                jpeg = (picture.verbatim and without_metadata(data)) or encode(picture)
                thumbnail = signatures.thumbnail(picture.image)
                # A JPEG is reduced by a shortcut, so only its signature or its full size ties it to a lossless copy.
                full_size = picture.reduced and not where.box and signatures.faint(thumbnail)
                pixels = _digest(opened(data, 0) if full_size else picture, jpeg)
            except UnreadableImage as error:
                failed.append((position, str(error)))
                rows.append((0, 0, 0, 0, zlib.crc32(data), np.nan, False, False, *EIGHT_BIT))
                thumbnails.append(bytes(3 * signatures.CELLS))
                continue
            thumbnails.append(thumbnail)
            hashes = zlib.crc32(jpeg), pixels, zlib.crc32(data)
            about = np.nan if picture.taken is None else picture.taken, picture.reduced, picture.cut
            rows.append((offset, len(jpeg), *hashes, *about, *(picture.values or EIGHT_BIT)))
            offset += file.write(jpeg)
    with atomic(record) as scratch, scratch.open("wb") as file:
        facts = np.array(rows, dtype=FACTS)
        np.savez(file, facts=facts, signatures=signatures.signatures(thumbnails), failed=json.dumps(failed))
    return pack


def _version(file: str) -> tuple[int, ...]:
    """Changes when the user mends or replaces the file."""
    try:
        status = os.stat(file)
    except OSError:
        return ()
    return status.st_size, status.st_ctime_ns


def _digest(picture: Picture, jpeg: bytes) -> int:
    """Equal pixels give equal JPEGs, which are quicker to hash, unless one of the copies is passed through as it is."""
    image = picture.image
    content = jpeg if picture.reduced else (image if image.mode == "RGB" else image.convert("RGB")).tobytes()
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) ^ image.width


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
