"""Balanced validation and test sets that leak nothing into training."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

import numpy as np

from mdlt_timm.runtime import rng

TRAIN, VAL, TEST = range(3)
MOST_PER_PAIR = 75  # as in PACS-MLT, the most generous of the published splits


def equal(keys: np.ndarray) -> list[np.ndarray]:
    """The sets of two or more positions that share a key."""
    order = np.argsort(keys, kind="stable")
    return _runs(order, keys[order][1:] == keys[order][:-1])


def named(groups: Iterable[Hashable]) -> list[np.ndarray]:
    """The sets of two or more positions that share a name other than None."""
    members = defaultdict(list)
    for position, group in enumerate(groups):
        if group is not None:
            members[group].append(position)
    return [np.array(positions) for positions in members.values() if len(positions) > 1]


def bursts(domain: np.ndarray, taken: np.ndarray, seconds: float) -> list[np.ndarray]:
    """The sets of one domain's photos in which each follows the one before within `seconds`. NaN is no time."""
    order = np.lexsort((taken, domain))
    return _runs(order, (np.diff(domain[order]) == 0) & (np.diff(taken[order]) <= seconds))


def _runs(order: np.ndarray, joined: np.ndarray) -> list[np.ndarray]:
    """The runs of `order`, where `joined[i]` ties element i to the next."""
    edges = np.flatnonzero(np.diff(joined, prepend=False, append=False)).reshape(-1, 2)
    return [order[start : stop + 1] for start, stop in edges]


def connect(count: int, sets: Iterable[np.ndarray]) -> np.ndarray:
    """A group number for each of `count` images, such that overlapping sets become one group.

    The numbers order the seeded draw of `hold_out`. scipy would find the same groups, but number them otherwise, and so
    give the same source and seed another split.
    """
    parent = list(range(count))

    def root(image: int) -> int:
        while parent[image] != image:
            parent[image] = parent[parent[image]]
            image = parent[image]
        return image

    for members in sets:
        for image in members[1:].tolist():
            parent[root(image)] = root(int(members[0]))
    return np.array([root(image) for image in range(count)])


def default_sizes(pair: np.ndarray) -> tuple[int, int]:
    """(val, test) images per pair: together 30% of the median pair, a third of that for validation."""
    held = int(np.clip(0.3 * np.median(np.unique(pair, return_counts=True)[1]), 3, MOST_PER_PAIR))
    return held // 3, held - held // 3


def hold_out(
    pair: np.ndarray, group: np.ndarray, pinned: np.ndarray, *, val: int, test: int, share: float, seed: int
) -> np.ndarray:
    """Each image's split. Every pair gives `val` and `test` images, but together no more than `share` of its own.

    Groups move whole, and `pinned` images stay in training with theirs. Where groups are too large to meet the numbers,
    a pair may exceed them, but it always keeps half its images.
    """
    sizes = np.bincount(pair)
    held = np.minimum(val + test, (sizes * share + 1e-9).astype(int))
    # Rounding the running total sends the single images of small pairs to both splits in turn.
    to_val = np.diff(np.floor(held.cumsum() * val / (val + test) + 0.5), prepend=0).astype(int)
    wanted = {VAL: to_val.tolist(), TEST: (held - to_val).tolist()}
    lacking = {name: counts.copy() for name, counts in wanted.items()}
    spare = (sizes // 2).tolist()

    shared = {int(group[members[0]]): Counter(pair[members].tolist()) for members in equal(group)}
    first = np.unique(group, return_index=True)[1]
    first = np.random.default_rng(rng.key(seed, "split")).permutation(first[~np.isin(group[first], group[pinned])])
    chosen = np.full(group.max() + 1, TRAIN, dtype=np.int8)

    def move(number: int, counts: dict[int, int], name: int) -> None:
        chosen[number] = name
        for owner, count in counts.items():
            lacking[name][owner] -= count
            spare[owner] -= count

    too_large = []
    for number, owner in zip(group[first].tolist(), pair[first].tolist(), strict=True):
        if number not in shared:
            if lacking[TEST][owner] or lacking[VAL][owner]:
                move(number, {owner: 1}, TEST if lacking[TEST][owner] else VAL)
            continue
        counts = shared[number]
        fits = [name for name in (TEST, VAL) if all(count <= lacking[name][of] for of, count in counts.items())]
        if fits:
            move(number, counts, fits[0])
        else:
            too_large.append(number)

    for number in sorted(too_large, key=lambda number: shared[number].total()):
        counts = shared[number]
        need = {name: max(lacking[name][of] / max(1, wanted[name][of]) for of in counts) for name in (TEST, VAL)}
        name = max(need, key=need.__getitem__)
        if need[name] > 0.5 and all(count <= spare[of] for of, count in counts.items()):
            move(number, counts, name)
    return chosen[group]
