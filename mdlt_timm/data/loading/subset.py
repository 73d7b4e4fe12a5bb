"""Which rows of the index a run trains, validates and tests on. Holding out or thinning copies no image."""

from typing import TypedDict

import numpy as np

from mdlt_timm.config.schema import Data
from mdlt_timm.data.imbalance import thin
from mdlt_timm.data.shards.manifest import Split
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError
from mdlt_timm.runtime import rng

SMALLEST_HALVED = 6  # two bursts of three


class Overlap(TypedDict):
    """The images of a split that leak from training."""

    copies: int
    group_mates: int
    left_out: bool


class Subset:
    def __init__(self, shards: Shards, data: Data, seed: int) -> None:
        self.shards = shards
        names = shards.manifest.domains
        held = np.isin(shards.domain, [names.index(name) for name in data.holdout])
        self.train, self.val, self.test = (
            rows[~held[rows]] for rows in (shards.rows("train"), shards.rows("val"), shards.rows("test"))
        )
        if data.holdout:
            self.test = np.flatnonzero(held)
        if data.resplit:
            self._resplit(np.flatnonzero(~held), data.resplit, seed)
        if data.thin.ratio:
            domain, label = shards.domain[self.train], shards.label[self.train]
            self.train = self.train[thin(domain, label, ratio=data.thin.ratio, classes=data.thin.classes, seed=seed)]
        self.counts = shards.counts(self.train)
        self.overlap: dict[str, Overlap] = {}  # by split, once it has been looked for
        # By row, a training image's number for its random draws. Unlike the row, it ignores held-out images.
        self.place = np.full(len(shards.domain), -1)
        self.place[self.train[np.argsort(shards.domain[self.train], kind="stable")]] = np.arange(len(self.train))
        # Methods number the domains that they train on from 0, and any others after them.
        self.training_domains = np.flatnonzero(self.counts.sum(1))
        self.method_domain = np.argsort(np.argsort(self.counts.sum(1) == 0, kind="stable"))

    def _resplit(self, rows: np.ndarray, share: float, seed: int) -> None:
        to_val = np.zeros(len(rows), dtype=bool)
        for domain in np.unique(self.shards.domain[rows]):
            inside = np.flatnonzero(self.shards.domain[rows] == domain)
            random = np.random.default_rng(rng.key(seed, "resplit", self.shards.manifest.domains[domain]))
            to_val[random.permutation(inside)[: int(share * len(inside))]] = True
        self.train, self.val = rows[~to_val], rows[to_val]

    def by_rank(self, rows: np.ndarray) -> np.ndarray:
        """The first row of every pair, then every second, and so on. Shards are shuffled, so any start is a sample."""
        pair = self.shards.domain[rows] * self.counts.shape[1] + self.shards.label[rows]
        order = np.argsort(pair, kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(pair[order], pair[order])
        return rows[order[np.argsort(rank, kind="stable")]]

    def groups(self, rows: np.ndarray) -> np.ndarray:
        """A number for each row, shared by those that may be frames of one scene.

        Not every scene is recorded, but cameras number their files in order: a group is a small pair, or the first or
        second half of a larger one by path. A class's groups have consecutive numbers, so even and odd ones share it.
        What the shards do record as one group takes the number of its first row.
        """
        pair = self.shards.label[rows] * len(self.counts) + self.shards.domain[rows]
        order = np.lexsort((np.array(self.shards.paths(rows)), pair))
        _, first, sizes = np.unique(pair[order], return_index=True, return_counts=True)
        starts = np.concatenate([first, (first + sizes // 2)[sizes >= SMALLEST_HALVED]])
        numbers = (np.bincount(starts, minlength=len(rows)).cumsum() - 1)[np.argsort(order)]
        if self.shards.group is None:
            return numbers
        _, leader, member = np.unique(self.shards.group[rows], return_index=True, return_inverse=True)
        return numbers[leader[member]]

    def require_size(self, size: int, or_else: str = "") -> None:
        """`or_else` is another way out, as the start of a sentence."""
        manifest = self.shards.manifest
        if manifest.reduced and size > manifest.size:
            raise UserError(
                f"images were reduced to {manifest.size} pixels, and would have to be blown up to {size}. "
                f"{f'{or_else}, or prepare' if or_else else 'Prepare'} the data again with --size {size}."
            )

    def require(self, *splits: Split) -> None:
        for split in splits:
            if len(getattr(self, split)):
                continue
            location = self.shards.store.location
            if len(self.shards.rows(split)):
                raise UserError(f"{location} leaves no {split} images in these domains. Hold out fewer or others.")
            flag = "--resplit" if split == "train" else f"--resplit, and no --{split}-per-pair 0"
            raise UserError(f"{location} has no {split} images. Prepare the data again with {flag}.")
