"""Small sources for the tests of `prepare`, and the shards read back as plain values."""

import io
import zlib
from collections import Counter

import numpy as np
from PIL import Image

from mdlt_timm.data.shards.manifest import SPLITS
from mdlt_timm.data.shards.reader import Shards


def picture(name, size=(16, 12)):
    """A smooth picture that differs from name to name."""
    cells = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (3, 4, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BILINEAR)


def encoded(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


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


def distance(one, other):
    """The mean absolute difference of two pictures of one size, in grey levels."""
    assert one.size == other.size
    return np.abs(np.asarray(one.convert("RGB"), float) - np.asarray(other.convert("RGB"), float)).mean()


def refusal(mdlt, *args):
    """The last line of a `prepare` that must fail cleanly."""
    status, out, err = mdlt("prepare", *args)
    assert (status, out) == (1, ""), err
    assert err.splitlines()[-1].startswith("mdlt: ")
    return err.splitlines()[-1]
