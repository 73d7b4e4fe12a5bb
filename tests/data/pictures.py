"""Small sources for the tests of `prepare`, and the shards read back as plain values."""

import io
import json
import zlib
from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from mdlt_timm.data.prepare import convert
from mdlt_timm.data.shards.manifest import INDEX, MANIFEST, SPLITS
from mdlt_timm.data.shards.reader import PLACES, Shards
from mdlt_timm.runtime.files import sha256, write_json


def picture(name, size=(16, 12)):
    """A smooth picture that differs from name to name."""
    cells = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (3, 4, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BILINEAR)


def encoded(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def photo(image, seconds, tag=0x9003, **options):
    """A JPEG with a time in its EXIF, by default that of capture."""
    exif = Image.Exif()
    text = f"{datetime(2020, 12, 31, 23) + timedelta(seconds=seconds):%Y:%m:%d %H:%M:%S}"
    (exif.get_ifd(0x8769) if tag == 0x9003 else exif)[tag] = text
    return encoded(image, exif=exif, **options)


def put(root, path, content=None):
    file = root / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(encoded(picture(path)) if content is None else content)
    return path


def tree(root, counts):
    """Fill folders with images, as in {"photo/dog": 5}. Returns their relative paths."""
    return [put(root, f"{folder}/{number:03d}.jpg") for folder, count in counts.items() for number in range(count)]


def rows(out):
    """{path: (domain, class, split)}."""
    shards = Shards(str(out))
    names = shards.manifest
    return {
        path: (names.domains[shards.domain[row]], names.classes[shards.label[row]], SPLITS[shards.split[row]])
        for row, path in enumerate(shards.paths(np.arange(len(shards.label))))
    }


def counts(out):
    return Counter(rows(out).values())


def jpegs(out):
    """{path: the stored JPEG}."""
    shards = Shards(str(out))
    every = np.arange(len(shards.label))
    paths = shards.paths(every)
    return {paths[position]: jpeg for position, jpeg in shards.read(every)}


def as_version_1(out):
    """Take from shards what version 2 added."""
    pq.write_table(pq.read_table(out / INDEX, columns=list(PLACES)), out / INDEX)
    manifest = json.loads((out / MANIFEST).read_bytes())
    manifest["index"] |= {"bytes": (out / INDEX).stat().st_size, "sha256": sha256(out / INDEX)}
    write_json(out / MANIFEST, manifest | {"format_version": 1})


def distance(one, other):
    """The mean absolute difference of two pictures of one size, in grey levels."""
    assert one.size == other.size
    return np.abs(np.asarray(one.convert("RGB"), float) - np.asarray(other.convert("RGB"), float)).mean()


def count_decodes(monkeypatch, folder):
    log, decode = folder / "decodes", convert.decode
    log.touch()

    def logged(*args):
        with log.open("a") as file:
            file.write(".")
        return decode(*args)

    monkeypatch.setattr(convert, "decode", logged)
    return lambda: log.stat().st_size


def refusal(mdlt, *args):
    """The last line of a `prepare` that must fail cleanly."""
    status, out, err = mdlt("prepare", *args)
    assert (status, out) == (1, ""), err
    assert err.splitlines()[-1].startswith("mdlt: ")
    return err.splitlines()[-1]
