"""MNIST, MNIST-M and SVHN in the forms that they are passed round in. Pickled forms (`.pt`) are not read."""

import gzip
import io
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from mdlt_timm.data.benchmarks.download import Download
from mdlt_timm.data.images import open_image
from mdlt_timm.data.shards.manifest import Split
from mdlt_timm.data.sources.base import MISSING, Files, Location


class Digits(NamedTuple):
    labels: np.ndarray
    picture: Callable[[int], Image.Image]


class DigitSet(NamedTuple):
    downloads: list[Download]
    read: Callable[[Files, Split], Digits | None]  # None if it isn't among the files


def _first(files: Files, *names: str) -> str | None:
    return min((path for path in files if path.rpartition("/")[2] in names), default=None)


def _from_images(labelled: list[tuple[Location, int]]) -> Digits:
    return Digits(np.array([label for _, label in labelled]), lambda number: open_image(labelled[number][0].read()))


def _idx(files: Files, name: str, header: int) -> np.ndarray | None:
    if not (path := _first(files, name, f"{name}.gz")):
        return None
    content = files[path].read()
    return np.frombuffer(gzip.decompress(content) if path.endswith(".gz") else content, np.uint8, offset=header)


def _mnist(files: Files, split: Split) -> Digits | None:
    prefix = "train" if split == "train" else "t10k"
    pixels, labels = _idx(files, f"{prefix}-images-idx3-ubyte", 16), _idx(files, f"{prefix}-labels-idx1-ubyte", 8)
    if pixels is not None and labels is not None:
        pictures = pixels.reshape(len(labels), 28, 28)
        return Digits(labels, lambda number: Image.fromarray(pictures[number]))
    png = re.compile(rf"(?:^|/)mnist(?:[-_]pngs?)?/{split}(?:ing)?/(\d)/[^/]+\.png$", re.IGNORECASE)
    labelled = [(files[path], int(match[1])) for path in sorted(files) if (match := png.search(path))]
    return _from_images(labelled) if labelled else None


def _mnist_m(files: Files, split: Split) -> Digits | None:
    if not (path := _first(files, f"mnist_m_{split}_labels.txt")):
        return None
    folder, words = path.removesuffix("_labels.txt"), files[path].read().decode().split()
    rows = zip(words[::2], words[1::2], strict=True)
    return _from_images([(files.get(f"{folder}/{name}", MISSING), int(label)) for name, label in rows])


def _svhn(files: Files, split: Split) -> Digits | None:
    if not (path := _first(files, f"{split}_32x32.mat")):
        return None
    from scipy.io import loadmat

    stored = loadmat(io.BytesIO(files[path].read()))
    pictures = np.moveaxis(stored["X"], -1, 0)
    return Digits(stored["y"].ravel() % 10, lambda number: Image.fromarray(pictures[number]))  # 0 is labelled 10


def _under(url: str, md5s: dict[str, str]) -> list[Download]:
    return [Download(name, f"{url}/{name}", md5) for name, md5 in md5s.items()]


MNIST_MD5 = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}
SVHN_MD5 = {"train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373", "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3"}
# Pinned by commit. GitHub packs such archives anew, so they have no lasting hash.
MNIST_M_URL = (
    "https://github.com/ShichengChen/Domain-Adversarial-Training-of-Neural-Networks/archive/"
    "dae4e088b27b9e0d6c8d586fa9972f86c97cb503.zip"
)

DIGIT_SETS = {
    "mnist": DigitSet(_under("https://ossci-datasets.s3.amazonaws.com/mnist", MNIST_MD5), _mnist),
    "mnist-m": DigitSet([Download("mnist-m.zip", MNIST_M_URL)], _mnist_m),
    "svhn": DigitSet(_under("http://ufldl.stanford.edu/housenumbers", SVHN_MD5), _svhn),
}
