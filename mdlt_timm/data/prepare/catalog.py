"""A source's images as arrays: checked, in a fixed order, and with each name spelled one way."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from operator import attrgetter

import numpy as np

from mdlt_timm.data.shards.manifest import SPLITS
from mdlt_timm.data.sources.base import Source, SourceImage, name_key
from mdlt_timm.errors import UserError

NO_SPLIT = -1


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
        self.groups = [image.group for image in images]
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
        spelling: dict[str, str] = {}
        for name in sorted(counts, key=lambda name: (-counts[name], name)):
            if (chosen := spelling.setdefault(name_key(name), name)) != name:
                self.respelled[_storable(name)] = _storable(chosen)
        numeric = all(re.fullmatch(r"-?[0-9]+", name) for name in counts)
        rest = sorted(spelling.values(), key=lambda name: (int(name) if numeric else 0, name))
        keys = [key for key in dict.fromkeys(map(name_key, [*order, *rest])) if key in spelling]
        position = {key: number for number, key in enumerate(keys)}
        numbers = {name: position[name_key(name)] for name in counts}
        return [_storable(spelling[key]) for key in keys], np.array([numbers[name] for name in names])

    @cached_property
    def digest(self) -> str:
        """Identifies the source, wherever it lies, by its images' paths, names, splits, groups and byte counts."""
        sizes = np.array([where.size for where in self.locations])
        for image in np.flatnonzero(sizes < 0).tolist():
            with suppress(OSError):
                sizes[image] = os.stat(self.locations[image].file).st_size
        digest = hashlib.sha256(repr((self.paths, self.domains, self.classes, self.groups)).encode())
        digest.update(np.stack([self.domain, self.label, self.split, sizes]).astype("<i8").tobytes())
        return digest.hexdigest()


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
