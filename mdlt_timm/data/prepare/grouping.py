"""Which images belong in one split: copies, bursts, one frame's crops, and what the source itself groups."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from mdlt_timm.data import duplicates
from mdlt_timm.data.prepare.catalog import Catalog
from mdlt_timm.data.prepare.convert import Converted
from mdlt_timm.data.sources.base import name_key
from mdlt_timm.runtime import rng

IDENTICAL, NEAR = "identical images", "near-duplicates"
WIDEST = 1.5  # the distance of a near-duplicate from the first of its set
SHORT_BURST = 12  # photos; camera traps take up to 10 a trigger
RAPID_SECONDS, VISIT_SECONDS, FASTEST_PER_SECOND = 5, 600, 30
SAME_SCENE = 0.5  # the correlation of two thumbnails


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
        looks = duplicates.Looks(self.signatures, duplicates.moments(self.facts["taken"]), catalog.label)
        near = near_duplicates(looks)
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
        return {
            "group_name": self.names[images],
            "digest": self.facts["digest"][images],
            "signature": duplicates.signature_column(self.signatures[images]),
            "moment": duplicates.moments(self.facts["taken"][images]),
        }


def _name_digest(name: str) -> int:
    return rng.key(name_key(name)) * (-1 if name.replace(".", "").isdigit() else 1)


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


def near_duplicates(looks: duplicates.Looks) -> np.ndarray:
    """For each image, the first of its near-duplicates.

    Where small steps lead from one picture to a different one, as the light changes or through similar fonts, only
    shorter and shorter steps count, until every set is one picture.
    """
    one, other, apart = duplicates.near_pairs(looks, looks)
    longest = 1.0
    while True:
        first = connect(len(looks.label), one, other)
        joined = np.flatnonzero(first != np.arange(len(first)))
        chains = first[joined[duplicates.distances(looks, joined, looks, first[joined]) > WIDEST]]
        if not len(chains) or longest < 0.1:
            return first
        longest *= 0.6
        keep = (apart <= longest) | ~np.isin(first[one], chains)
        one, other, apart = one[keep], other[keep], apart[keep]


def bursts(
    domain: np.ndarray, taken: np.ndarray, signatures: np.ndarray, among: np.ndarray, seconds: float
) -> Iterator[np.ndarray]:
    """Sets of one domain's photos, each within `seconds` of the one before. NaN is no time.

    A long run is one burst only if it shows one scene, in rapid fire or for a few minutes. Any other is a photo shoot
    or a time lapse, and is cut at its longer gaps until bursts remain, or single photos.
    """
    order = among[~np.isnan(taken[among])]
    order = order[np.lexsort((taken[order], domain[order]))]
    runs = np.split(order, np.flatnonzero((np.diff(domain[order]) != 0) | (np.diff(taken[order]) > seconds)) + 1)
    while runs:
        run = runs.pop()
        if len(run) > SHORT_BURST and not _one_event(gaps := np.diff(taken[run]), signatures[run]):
            runs += np.split(run, np.flatnonzero(gaps >= gaps.max() / 2) + 1)
        elif len(run) > 1:
            yield run


def _one_event(gaps: np.ndarray, signatures: np.ndarray) -> bool:
    stopped_clock = len(gaps) > FASTEST_PER_SECOND * (gaps.sum() + 1)
    if stopped_clock or (np.median(gaps) > RAPID_SECONDS and gaps.sum() > VISIT_SECONDS):
        return False
    grey = signatures[:, : duplicates.CELLS].astype(float)
    grey -= grey.mean(1, keepdims=True)
    grey /= np.linalg.norm(grey, axis=1, keepdims=True).clip(1)
    return bool(np.median((grey[1:] * grey[:-1]).sum(1)) >= SAME_SCENE)
