"""Digits-MLT: digit data sets as domains at 28×28, with balanced val and test splits. `prepare` cuts the tails."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mdlt_timm.data.benchmarks.copies import downloaded_files, files_in
from mdlt_timm.data.benchmarks.digit_sets import DIGIT_SETS, Digits
from mdlt_timm.data.benchmarks.download import download
from mdlt_timm.data.images import UnreadableImage
from mdlt_timm.data.shards.manifest import Split
from mdlt_timm.data.sources.base import Files, Location, Source, SourceImage, position_of
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime import rng
from mdlt_timm.runtime.progress import say

DIGITS_MLT = "digits-mlt"
DOMAINS = ("mnist-m", "svhn")  # unless others are chosen
DIGITS_TAIL = {"tail": "exp", "head": 1000}
SIDE = 28
HELD_OUT = 800  # per class, in val and in test


def read_digits(domains: Sequence[str], copies: list[Path], scratch: Path, *, head: int | None, seed: int) -> Source:
    """Domains that are not in the copies are downloaded."""
    known = list(DIGIT_SETS)
    domains = sorted({known[position_of("digit set", name, known)] for name in domains or DOMAINS})
    files = files_in(copies, scratch)
    found = {domain: _read(domain, files) for domain in domains}
    if copies and not any(found.values()):
        raise UserError(
            f"none of {listing(domains)} is in {listing(map(str, copies))}. Choose others with --digits, "
            "or see docs/benchmarks.md for the forms that are read."
        )
    for domain in (domain for domain in domains if not found[domain]):
        if copies:
            say(f"{domain} is not in {listing(map(str, copies))}.")
        then = f"run `mdlt prepare {DIGITS_MLT} COPY… --out SHARDS`, with those files or their folder as COPY."
        paths = download(DIGIT_SETS[domain].downloads, domain, then)
        found[domain] = _read(domain, downloaded_files(paths, scratch))

    source = Source(DIGITS_MLT, [], [str(digit) for digit in range(10)])
    with (scratch / "digits.pictures").resolve().open("wb") as file:
        for domain, parts in found.items():
            if not parts:
                raise UserError(f"the download of {domain} lacks its images. Give a copy: see docs/benchmarks.md.")
            for split, digits, number in _choose(
                *parts, head, np.random.default_rng(rng.key(seed, DIGITS_MLT, domain))
            ):
                start, label = file.tell(), str(digits.labels[number])
                path = f"{domain}/{label}/{'test' if split == 'test' else 'train'}-{number:05d}"
                try:
                    digits.picture(number).resize((SIDE, SIDE), Image.Resampling.BILINEAR).save(file, "PPM")
                except UnreadableImage as error:
                    raise UserError(f"image {path} cannot be read: {error}. Copy {domain} again.") from None
                where = Location(file.name, start, file.tell() - start)
                source.images.append(SourceImage(path, domain, label, where, split))
    return source


def _read(domain: str, files: Files) -> tuple[Digits, Digits] | None:
    try:
        train, test = DIGIT_SETS[domain].read(files, "train"), DIGIT_SETS[domain].read(files, "test")
    except Exception as error:  # gzip, numpy and scipy each have several kinds for a damaged file
        raise UserError(f"the files of {domain} are damaged or cut short ({error}). Copy them again.") from None
    return (train, test) if train and test else None


def _choose(
    train: Digits, test: Digits, head: int | None, random: np.random.Generator
) -> Iterator[tuple[Split, Digits, int]]:
    """As the authors do, val comes from a third of the training part. Neither it nor test depends on the tail."""
    val, rest = np.split(random.permutation(len(train.labels)), [len(train.labels) // 3])
    pools: dict[Split, tuple[Digits, np.ndarray, int | None]] = {
        "train": (train, rest, head),
        "val": (train, val, HELD_OUT),
        "test": (test, random.permutation(len(test.labels)), HELD_OUT),
    }
    for split, (digits, pool, most) in pools.items():
        for label in range(10):
            for number in pool[digits.labels[pool] == label][:most].tolist():
                yield split, digits, number
