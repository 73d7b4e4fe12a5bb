"""What a stage trains on, step by step: augmented images, or their cached features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mdlt_timm.config.schema import Stage
from mdlt_timm.data.loading.loader import Request
from mdlt_timm.data.loading.sampler import Order
from mdlt_timm.data.loading.subset import View
from mdlt_timm.models.extractor import Passes
from mdlt_timm.runtime import rng as draws

Feed = Iterator[tuple[np.ndarray, Tensor]]  # rows [m, b], and the inputs that `Engine.train_step` takes


def images(passes: Passes, order: Order, start: int, steps: int) -> Feed:
    share = passes.processes.share(order.batch_size)
    places = np.arange(order.width * order.batch_size).reshape(order.width, -1)[:, share].ravel()
    requests = (
        Request(order(step)[:, share].ravel(), draws.derive(draws.key(order.key, step, "augment"), places))
        for step in range(start, steps)
    )
    for step, (request, decoded) in enumerate(passes.decoded(requests), start):
        yield order(step), passes.network.input(decoded, request.keys).unflatten(0, (order.width, -1))


def cached_features(passes: Passes, order: Order, view: View, stage: Stage, start: int, steps: int) -> Feed:
    """Each image has a few fixed augmented views, a rare pair's more, and a draw of the image takes one at random.

    The draws are known beforehand, so only the views that some step will use are ever computed. If they exceed the
    cache, the stage is cut into stretches whose views fit, and those that come again are computed again.
    """
    shards = view.shards
    views = np.maximum(stage.views, np.ceil(stage.views_per_pair / view.counts.clip(1))).astype(np.int64)
    most = int(views.max())
    room = int(stage.cache_mb * 2**20) // (4 * passes.network.backbone.width)
    stretch = steps if (views * view.counts).sum() <= room else max(1, room // (order.width * order.batch_size))
    for first in range(start // stretch * stretch, steps, stretch):
        rows = np.stack([order(step) for step in range(first, min(steps, first + stretch))])
        u = draws.uniform(draws.derive(draws.key(order.key, "view"), np.arange(len(rows)) + first), rows[0].size)
        drawn = rows * most + (u.reshape(rows.shape) * views[shards.domain[rows], shards.label[rows]]).astype(np.int64)
        needed, position = np.unique(drawn, return_inverse=True)
        keys = draws.derive(draws.key(order.key, "augment"), view.place[needed // most] * most + needed % most)
        features = passes.features("features", needed // most, keys)
        index = torch.from_numpy(position).to(features.device)
        for offset in range(max(0, start - first), len(rows)):
            yield rows[offset], features[index[offset]]
        del features


def pairs(view: View, rows: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
    """The domains, as methods number them, and the labels of `rows`."""
    both = np.stack([view.method_domain[view.shards.domain[rows]], view.shards.label[rows]])
    domains, labels = torch.from_numpy(both).to(device, non_blocking=True)
    return domains, labels


@dataclass(frozen=True)
class TrainingPass:
    """What a part's `refresh` is handed."""

    passes: Passes
    view: View
    key: int
    embed: Callable[[Tensor], Tensor]

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        rows = self.view.train
        for cut, features in self.passes.batches("refresh", rows, draws.derive(self.key, self.view.place[rows])):
            yield self.embed(features), *pairs(self.view, rows[cut], features.device)

    def total(self, tensor: Tensor) -> Tensor:
        return self.passes.processes.total(tensor)
