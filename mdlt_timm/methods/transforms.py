"""Parts that change a batch's images and labels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mdlt_timm.config.base import tunable
from mdlt_timm.methods.base import Batch, Transform


def random_cycle(random: np.random.Generator, count: int) -> list[tuple[int, int]]:
    """(i, next of i) round a random cycle of `count` items."""
    order = random.permutation(count).tolist()
    return list(zip(order, order[1:] + order[:1], strict=True))


class Mixup(Transform, name="mixup"):
    """Inter-domain mixup (Yan et al. 2020, as in DomainBed).

    x = λ·x_i + (1 − λ)·x_j for each domain i and the next, j, of a random cycle, with a fresh λ ~ Beta(α, α).
    """

    class Settings(Transform.Settings):
        cross_domain = blends_labels = True
        alpha: float = tunable(0.2, {"log10": [-1, 1]}, gt=0)

    settings: Settings

    def forward(self, images: Tensor, batch: Batch, share: slice) -> tuple[Tensor, Batch]:
        cycle = sorted(random_cycle(batch.random, len(images)))
        drawn = batch.random.beta(self.settings.alpha, self.settings.alpha, len(images))
        following = torch.tensor([j for _, j in cycle]).to(images.device, non_blocking=True)
        own = torch.tensor(drawn, dtype=torch.float32).to(images.device, non_blocking=True)
        rows = batch.by_domain(torch.arange(len(batch.labels), device=images.device))
        blend = rows[following].flatten(), own[:, None].expand_as(rows).flatten()
        return torch.lerp(images[following], images, own.view(-1, 1, 1, 1, 1)), replace(batch, blend=blend)


class Rotation(Transform, name="rotation"):
    """Rotation prediction (Gidaris et al. 2018), the pretext task of SSP (Yang and Xu 2020).

    Each image is turned by a random multiple of 90°, which becomes its label.
    """

    outputs = 4

    def forward(self, images: Tensor, batch: Batch, share: slice) -> tuple[Tensor, Batch]:
        turns = torch.from_numpy(batch.random.integers(4, size=len(batch.labels))).to(images.device, non_blocking=True)
        mine = batch.by_domain(turns)[:, share, None, None, None]
        turned = images
        for quarter in (1, 2, 3):
            turned = torch.where(mine == quarter, images.rot90(quarter, (-2, -1)), turned)
        return turned, replace(batch, labels=turns)
