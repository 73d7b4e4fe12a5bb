"""Which image goes into which shard. `BatchSampler` relies on the rings that are made here."""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

import numpy as np

from mdlt_timm.data.imbalance import pairs
from mdlt_timm.data.shards.manifest import SPLITS, Split
from mdlt_timm.runtime import rng

WINDOW = 4


class Planned(NamedTuple):
    split: Split
    ring: int | None
    members: np.ndarray  # positions in the arrays given to `lay_out`, in the order of writing


def lay_out(domain: np.ndarray, label: np.ndarray, split: np.ndarray, *, shard_size: int, seed: int) -> list[Planned]:
    """Shards of about `shard_size` images, in manifest order. Images whose split is not in SPLITS go nowhere."""
    shards: list[Planned] = []
    turn = np.zeros(len(domain))  # of each image to be written, within its shard
    for number, name in enumerate(SPLITS):
        loose = []
        chosen = np.flatnonzero(split == number)
        for owner in np.unique(domain[chosen]).tolist():
            members = chosen[domain[chosen] == owner]
            # Each domain draws for itself, so that its order owes nothing to a domain that may be held out.
            random = np.random.default_rng(rng.key(seed, "layout", name, owner))
            turn[members] = random.random(len(members))
            if name == "train":
                ring, members = _ring(members, label[members], shard_size, random)
                shards += [Planned(name, owner, part) for part in ring]
            if len(members):
                loose += np.array_split(random.permutation(members), ceil(len(members) / shard_size))
        shards += [Planned(name, None, part) for part in _share(loose, shard_size)]
    return [shard._replace(members=shard.members[np.argsort(turn[shard.members])]) for shard in shards]


def _ring(
    members: np.ndarray, label: np.ndarray, shard_size: int, random: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """One domain's training images as (the shards of its ring, the images outside it)."""
    # A pair with fewer images than half the shards would have none near the window for much of a turn.
    rare = np.bincount(label)[label] < ceil(len(members) / shard_size) / 2
    common = members[~rare]
    length = ceil(len(common) / shard_size)
    if length <= WINDOW:
        return [], members
    place = np.empty(len(common), dtype=np.int64)
    for _, _, pair in pairs(np.zeros_like(common), label[~rare]):
        place[random.permutation(pair)] = (np.arange(len(pair)) + random.random()) * length // len(pair)
    order = np.argsort(place, kind="stable")
    return np.split(common[order], np.flatnonzero(np.diff(place[order])) + 1), members[rare]


def _share(parts: list[np.ndarray], shard_size: int) -> Iterator[np.ndarray]:
    """Join the parts that would fill less than half a shard, so that many small domains don't make many files."""
    shared: list[np.ndarray] = []
    for part in parts:
        if 2 * len(part) >= shard_size:
            yield part
            continue
        if sum(map(len, shared)) + len(part) > shard_size:
            yield np.concatenate(shared)
            shared = []
        shared.append(part)
    if shared:
        yield np.concatenate(shared)
