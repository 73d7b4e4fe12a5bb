"""What a stage trains on, step by step: augmented images, or their cached features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdlt_timm.config.schema import Stage
from mdlt_timm.data.loading.loader import Request
from mdlt_timm.data.loading.sampler import BatchSampler
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.models.extractor import FeatureExtractor
from mdlt_timm.runtime import rng

Batches = Iterator[tuple[np.ndarray, Tensor]]  # rows [m, b], and the inputs that `Engine.train_step` takes


def images(extractor: FeatureExtractor, sampler: BatchSampler, start: int, steps: int) -> Batches:
    share = extractor.distributed.share(sampler.batch_size)
    places = np.arange(sampler.width * sampler.batch_size).reshape(sampler.width, -1)[:, share].ravel()
    requests = (
        Request(sampler(step)[:, share].ravel(), rng.derive(rng.key(sampler.key, step, "augment"), places))
        for step in range(start, steps)
    )
    for step, (request, decoded) in enumerate(extractor.decoded(requests), start):
        yield sampler(step), extractor.network.input(decoded, request.keys).unflatten(0, (sampler.width, -1))


def views_per_image(stage: Stage, counts: np.ndarray) -> np.ndarray:
    return np.maximum(stage.views, np.ceil(stage.views_per_pair / counts.clip(1))).astype(np.int64)


def cached_features(
    extractor: FeatureExtractor, sampler: BatchSampler, subset: Subset, stage: Stage, start: int, steps: int
) -> Batches:
    """Each image has a few fixed augmented views, a rare pair's more, and a draw of the image takes one at random.

    The draws are known beforehand, so only the views that some step will use are ever computed. If they exceed the
    cache, the stage is cut into stretches whose views fit, and those that come again are computed again.
    """
    shards = subset.shards
    views = views_per_image(stage, subset.counts)
    most = int(views.max())
    room = int(stage.cache_mb * 2**20) // (4 * extractor.network.backbone.width)
    stretch = steps if (views * subset.counts).sum() <= room else max(1, room // (sampler.width * sampler.batch_size))
    for first in range(start // stretch * stretch, steps, stretch):
        rows = np.stack([sampler(step) for step in range(first, min(steps, first + stretch))])
        u = rng.uniform(rng.derive(rng.key(sampler.key, "view"), np.arange(len(rows)) + first), rows[0].size)
        drawn = rows * most + (u.reshape(rows.shape) * views[shards.domain[rows], shards.label[rows]]).astype(np.int64)
        needed, position = np.unique(drawn, return_inverse=True)
        keys = rng.derive(rng.key(sampler.key, "augment"), subset.place[needed // most] * most + needed % most)
        features = extractor.features("features", needed // most, keys)
        index = torch.from_numpy(position).to(features.device)
        for offset in range(max(0, start - first), len(rows)):
            yield rows[offset], features[index[offset]]
        del features


def pairs(subset: Subset, rows: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
    """The domains, as methods number them, and the labels of `rows`."""
    both = np.stack([subset.method_domain[subset.shards.domain[rows]], subset.shards.label[rows]])
    domains, labels = torch.from_numpy(both).to(device, non_blocking=True)
    return domains, labels


@dataclass(frozen=True)
class TrainingPass:
    """What a part's `refresh` is handed."""

    extractor: FeatureExtractor
    subset: Subset
    key: int
    embed: Callable[[Tensor], Tensor]

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        rows = self.subset.train
        for cut, features in self.extractor.batches("refresh", rows, rng.derive(self.key, self.subset.place[rows])):
            yield self.embed(features), *pairs(self.subset, rows[cut], features.device)

    def total(self, tensor: Tensor) -> Tensor:
        return self.extractor.distributed.total(tensor)
