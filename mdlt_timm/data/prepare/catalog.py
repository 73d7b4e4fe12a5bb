"""A source's images as arrays: checked, in a fixed order, and with each name spelled one way."""

import hashlib
import os
import re
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from operator import attrgetter

import numpy as np

from mdlt_timm.data.images import UnreadableImage
from mdlt_timm.data.shards.manifest import SPLITS
from mdlt_timm.data.sources.base import Location, Source, SourceImage, name_key
from mdlt_timm.errors import UserError
from mdlt_timm.runtime.parallel import in_parallel
from mdlt_timm.runtime.progress import Progress, say

NO_SPLIT = -1
RUN = 500  # images that a worker checks at a time


class Catalog:
    def __init__(self, source: Source) -> None:
        if not source.images:
            raise UserError(f"{source.name} holds no labelled images. See docs/data.md for what `prepare` reads.")
        # Sorted, so that the shards don't depend on the order of a table's rows or a folder's entries.
        images = _without_repeats(sorted(source.images, key=attrgetter("path")))
        self.repeats = len(source.images) - len(images)
        self.respelled: dict[str, str] = {}
        self.paths = [_storable(image.path) for image in images]
        self.locations = [image.location for image in images]
        self._given_groups = [image.group for image in images]
        keys = {group: _storable(name_key(str(group))) for group in set(self._given_groups) - {None}}
        self.groups = [keys.get(group) for group in self._given_groups]
        self.domains, self.domain = self._number([image.domain for image in images], [])
        self.classes, self.label = self._number([image.label for image in images], source.classes)
        numbers = {name: number for number, name in enumerate(SPLITS)}
        self.split = np.array([numbers[image.split] if image.split else NO_SPLIT for image in images], dtype=np.int8)
        if self.split.min() == NO_SPLIT < self.split.max():
            raise UserError(
                f"{self.paths[self.split.argmin()]} has no split, though other images have. "
                "Give every image one, or pass --resplit."
            )

    def _number(self, names: list[str], order: Sequence[str]) -> tuple[list[str], np.ndarray]:
        """The distinct names, in `order` and then sorted, and each one's position. The commonest spelling wins."""
        counts = Counter(names)
        apart = self._apart(names, counts, order)

        def key(name: str) -> tuple[str, str]:
            return name_key(name), _composed(name) if name_key(name) in apart else ""

        spelling: dict[tuple[str, str], str] = {}
        for name in sorted(counts, key=lambda name: (-counts[name], name)):
            if (chosen := spelling.setdefault(key(name), name)) != name:
                self.respelled[_storable(name)] = _storable(chosen)
        numeric = all(re.fullmatch(r"-?[0-9]+", name) for name in counts)
        rest = sorted(spelling.values(), key=lambda name: (int(name) if numeric else 0, name))
        keys = [each for each in dict.fromkeys(map(key, [*order, *rest])) if each in spelling]
        position = {each: number for number, each in enumerate(keys)}
        numbers = {name: position[key(name)] for name in counts}
        return [_storable(spelling[each]) for each in keys], np.array([numbers[name] for name in names])

    def _apart(self, names: list[str], counts: Counter[str], order: Sequence[str]) -> set[str]:
        """The keys whose spellings are different things: `AA` and `Aa` as folders side by side, or both in `order`."""
        spellings = Counter(map(name_key, counts))
        alike = {name for name in counts if spellings[name_key(name)] > 1}
        together: dict[tuple[str | None, str], set[str]] = defaultdict(set)
        for name in alike.intersection(order):
            together[None, name_key(name)].add(_composed(name))
        for path, name in zip(self.paths, names, strict=True) if alike else ():
            if name in alike and f"/{name}/" in f"/{path}":
                together[f"/{path}".rpartition(f"/{name}/")[0], name_key(name)].add(_composed(name))
        return {key for (_, key), found in together.items() if len(found) > 1}

    @cached_property
    def digest(self) -> str:
        """Identifies the source, wherever it lies, by its images' paths, names, splits, groups and byte counts."""
        sizes = np.array([where.size for where in self.locations])
        for image in np.flatnonzero(sizes < 0).tolist():
            with suppress(OSError):
                sizes[image] = os.stat(self.locations[image].file).st_size
        digest = hashlib.sha256(repr((self.paths, self.domains, self.classes, self._given_groups)).encode())
        digest.update(np.stack([self.domain, self.label, self.split, sizes]).astype("<i8").tobytes())
        if boxes := [where.box for where in self.locations if where.box]:
            digest.update(repr(boxes).encode())
        return digest.hexdigest()

    def stamp(self, checksums: np.ndarray) -> str:
        """What a manifest records of its source: `digest`, and the CRC-32 of each image's file (0 if it is missing)."""
        return f"{self.digest}-{hashlib.sha256(checksums.astype('<u4').tobytes()).hexdigest()}"

    def matches(self, stamp: str, workers: int) -> bool:
        """Whether a manifest's stamp is this source's. The images are read only if all else is equal."""
        digest, _, content = stamp.partition("-")
        if digest != self.digest:
            return False
        if not content:
            say("These shards are of format version 1, which has no checksums of the source: only sizes are compared.")
            return True
        checksums: list[int] = []
        runs = (self.locations[start : start + RUN] for start in range(0, len(self.locations), RUN))
        with Progress("comparing images", len(self.locations), "images") as progress:
            for found in in_parallel(_checksums, runs, workers):
                checksums += found
                progress.advance(len(found))
        return stamp == self.stamp(np.array(checksums))


def _checksums(locations: Sequence[Location]) -> list[int]:
    checksums = [0] * len(locations)
    for position, where in enumerate(locations):
        with suppress(UnreadableImage):
            checksums[position] = zlib.crc32(where.read())
    return checksums


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def _without_repeats(images: list[SourceImage]) -> list[SourceImage]:
    kept = images[:1]
    for image in images[1:]:
        if image.path != kept[-1].path:
            kept.append(image)
            continue
        for what in ("label", "domain", "split", "group"):
            first, second = getattr(kept[-1], what), getattr(image, what)
            if name_key(first or "") != name_key(second or ""):
                raise UserError(f"{image.path} has two {what}s, {first!r} and {second!r}. Keep one of its rows.")
    return kept


def _storable(name: str) -> str:
    """A file name that isn't UTF-8 gets escapes, since Parquet and JSON can hold nothing else."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="backslashreplace")
