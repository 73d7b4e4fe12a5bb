"""Which images belong in one split: copies, bursts, one frame's crops, and what the source itself groups."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from mdlt_timm.data.prepare.bursts import bursts
from mdlt_timm.data.prepare.catalog import Catalog
from mdlt_timm.data.prepare.convert import Converted
from mdlt_timm.data.signatures import Looks, distances, moments, near_pairs, to_column
from mdlt_timm.runtime import rng

IDENTICAL, NEAR = "identical images", "near-duplicates"
WIDEST = 1.5  # the distance of a near-duplicate from the first of its set
LOOK_ALIKES, LOOK_ALIKE_SHARE = 5, 1 / 4  # the least of one pair, and of all images


class Groups:
    """`sets` holds the sets of two or more images by the reason, and `number` joins those that overlap."""

    def __init__(self, catalog: Catalog, converted: Converted, burst_seconds: float) -> None:
        self.facts, self.signatures = converted.facts, converted.signatures
        count, readable = len(self.facts), np.flatnonzero(self.facts["size"])
        self.names = np.array([0 if name is None else _name_digest(name) for name in catalog.groups], dtype=np.int64)

        # Each of these gives an image the first of its set.
        identical = _first(self.facts["pixels"])
        named = _first_by(catalog.groups)
        frame = _first_by(where._replace(box=None) if where.box else None for where in catalog.locations)
        looks = Looks(self.signatures, moments(self.facts["taken"]), catalog.label)
        near, self.look_alike = near_duplicates(looks, catalog.domain * len(catalog.classes) + catalog.label, identical)
        burst = np.arange(count)
        frames = readable[frame[readable] == readable] if burst_seconds else readable[:0]
        for members in bursts(catalog.domain, self.facts["taken"], self.signatures, frames, burst_seconds):
            burst[members] = members[0]

        firsts = {IDENTICAL: identical, NEAR: near, "bursts": burst[frame], "groups": named}
        self.sets = {kind: _sets(first, readable) for kind, first in firsts.items()}
        self.sets[NEAR] = [members for members in self.sets[NEAR] if np.ptp(identical[members])]
        self.sets["bursts"] = [members for members in self.sets["bursts"] if np.ptp(frame[members])]
        self.sets = {kind: sets for kind, sets in self.sets.items() if sets}
        links = [first[readable] for first in (*firsts.values(), frame)]
        self.number = connect(count, np.tile(readable, len(links)), np.concatenate(links))

    def keys(self, seed: int) -> np.ndarray:
        """For each image, its group's place in the draw. It follows from the group's name, or else from its files."""
        named = self.names != 0
        own = np.where(named, np.abs(self.names) - np.iinfo(np.int64).max, self.facts["file"])
        lowest = own.copy()
        np.minimum.at(lowest, self.number, own)
        return rng.derive(rng.key(seed, "split"), lowest[self.number])  # mixed, or large groups would come first

    def hashes(self, images: np.ndarray) -> dict[str, Any]:
        """The index's columns that recognise these images in other shards."""
        signature = self.signatures[images]
        signature[self.look_alike[images]] = 0  # flat, so that it matches nothing
        return {
            "group_name": self.names[images],
            "signature": to_column(signature),
            "moment": moments(self.facts["taken"][images]),
        }


def _name_digest(name: str) -> int:
    return rng.key(name) * (-1 if name.replace(".", "").isdigit() else 1)


def _first(keys: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


def _first_by(keys: Iterable[Hashable]) -> np.ndarray:
    """None is in no set."""
    first: dict[Hashable, int] = {}
    return np.array([image if key is None else first.setdefault(key, image) for image, key in enumerate(keys)])


def _sets(first: np.ndarray, among: np.ndarray) -> list[np.ndarray]:
    shared = among[np.bincount(first[among], minlength=len(first))[first[among]] > 1]
    shared = shared[np.argsort(first[shared], kind="stable")]
    return np.split(shared, np.flatnonzero(np.diff(first[shared])) + 1) if len(shared) else []


def connect(count: int, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each of `count` images, the lowest one that the links `one[i]`–`other[i]` lead to.

    Importing scipy for this would add a fifth to the time of a small `prepare`.
    """
    first = np.arange(count)
    while (apart := first[one] != first[other]).any():
        one, other = one[apart], other[apart]
        np.minimum.at(first, np.maximum(first[one], first[other]), np.minimum(first[one], first[other]))
        while (first[first] != first).any():
            first = first[first]
    return first


def near_duplicates(looks: Looks, pair: np.ndarray, identical: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(for each image the first of its near-duplicates, a mask of look-alikes). `identical` is the first likewise.

    Where small steps lead from one picture to a different one, as the light changes or through similar fonts, only
    shorter and shorter steps count, until every set is one picture.
    """
    one, other, apart = near_pairs(looks, looks)
    first = connect(len(pair), one, other)
    alike = _look_alikes(first, pair, identical)
    keep, longest = ~alike[one], 1.0
    while True:
        one, other, apart = one[keep], other[keep], apart[keep]
        first = connect(len(pair), one, other)
        joined = np.flatnonzero(first != np.arange(len(first)))
        chains = first[joined[distances(looks, joined, looks, first[joined]) > WIDEST]]
        if not len(chains) or longest < 0.1:
            return first, alike
        longest *= 0.6
        keep = (apart <= longest) | ~np.isin(first[one], chains)


def _look_alikes(first: np.ndarray, pair: np.ndarray, identical: np.ndarray) -> np.ndarray:
    """A set that holds most of a pair shows how its class looks, if much of the data is so: parts on a line, forms."""
    distinct = np.flatnonzero(identical == np.arange(len(first)))
    pair = np.unique(pair[distinct], return_inverse=True)[1]
    parts, size = np.unique(first[distinct] * len(first) + pair, return_counts=True)
    sets, pairs = np.divmod(parts, len(first))
    alike = np.isin(first, sets[(size >= LOOK_ALIKES) & (2 * size > np.bincount(pair)[pairs])])
    return alike & (alike.mean() > LOOK_ALIKE_SHARE)
