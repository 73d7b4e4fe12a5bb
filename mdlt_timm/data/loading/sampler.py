"""The training order: which images make the batch of a step. A pure function of the key, the step and the index."""

import numpy as np

from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.runtime import rng


class BatchSampler:
    """Draws with replacement: domains, then a class in each, then one of that pair's images.

    A pair's images lie evenly round its domain's ring of shards, so the ones in a stretch of the ring are a stretch of
    the pair's own list. Drawing from a stretch that moves once round per pass keeps reads inside a few shards, gives
    every image of the pair the same chance, and leaves the choice of class free at every step.
    """

    def __init__(
        self,
        shards: Shards,
        rows: np.ndarray,
        *,
        key: int,
        batch_size: int,
        domains_per_batch: int,
        weights: np.ndarray | None = None,
    ) -> None:
        """`weights` says how often each domain that has rows draws each class; by default, as often as it has it."""
        manifest, counts = shards.manifest, shards.counts(rows)
        self.key, self.batch_size = key, batch_size
        self.domains = np.flatnonzero(counts.sum(1))
        self.width = min(domains_per_batch, len(self.domains))
        self.rows = rows[np.lexsort((rows, shards.label[rows], shards.domain[rows]))]
        self.counts = counts[self.domains]
        self.first = (self.counts.cumsum() - self.counts.ravel()).reshape(self.counts.shape)
        self.class_edges = (self.counts if weights is None else weights).cumsum(1, dtype=np.float64)

        sizes = self.counts.sum(1)
        self.weight = np.sqrt(sizes)
        share = np.minimum(1, self.width * self.weight / self.weight.sum()) if self.width < len(sizes) else 1
        self.turns_per_step = batch_size * share / sizes
        self.phase = rng.uniform(rng.key(key, "phase"), len(sizes))
        ring = np.array([-1 if shard.ring is None else shard.ring for shard in manifest.shards])
        ring_length = np.bincount(ring[ring >= 0], minlength=len(counts))[self.domains]
        in_ring = shards.counts(rows[ring[shards.shard[rows]] >= 0])[self.domains] > 0
        self.stretch = np.where(in_ring, np.minimum(1, manifest.window / ring_length.clip(1))[:, None], 1)

    def __call__(self, step: int) -> np.ndarray:
        """The rows of a step's batch: [domains in the batch, batch_size], domains ascending."""
        random = np.random.default_rng(rng.key(self.key, step))
        chosen = np.arange(len(self.domains))
        if self.width < len(chosen):
            chosen = np.sort(random.choice(chosen, self.width, replace=False, p=self.weight / self.weight.sum()))
        pick, place = random.random((2, self.width, self.batch_size))
        edges = self.class_edges[chosen]
        label = np.stack([np.searchsorted(edge, u * edge[-1], "right") for edge, u in zip(edges, pick, strict=True)])
        domain = chosen[:, None]
        turn = self.phase[domain] + step * self.turns_per_step[domain] + place * self.stretch[domain, label]
        return self.rows[self.first[domain, label] + (turn % 1 * self.counts[domain, label]).astype(np.int64)]
