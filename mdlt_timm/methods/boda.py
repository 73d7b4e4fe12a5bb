"""BoDA: Yang, Wang and Katabi, "On Multi-Domain Long-Tailed Recognition…", ECCV 2022."""

import math
from collections.abc import Callable, Iterable
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from mdlt_timm.config.base import Length, tunable
from mdlt_timm.methods.base import Outputs, Pass, Penalty, Task


class BoDALoss(nn.Module):
    """Pulls each feature towards its class's centroids in the other domains, and from all other pairs' centroids.

        logit_i(d,c) = − dist(z_i, μ[d,c]) / N_i · (N[d,c] / N_i)^ν / T,   N_i the count of sample i's own pair
        loss         = − mean over (i, d ≠ d_i) of log softmax over all pairs but i's own, at (d, c_i)

    `counts` is N [D, C]; empty pairs take part in nothing. The loss is 0 until the first `refresh`.

    The authors' scale grows without bound as N_i falls: a lone image beside a pair of 555 has logits of hundreds, which
    drown the classification loss. Above their 1, `smallest_pair` counts every pair as at least that large.

    The Mahalanobis distance, which the authors never released, uses a diagonal covariance shrunk towards the pooled
    one, so that it is well-posed from one image up:

        v = ((SS + k·pool) / (N − 1 + k) + 0.01·mean(pool)) / mean(pool)

    with SS the pair's centred sum of squares, pool the pooled within-pair variance, and k the `shrinkage`.
    """

    pair_of: Tensor  # [D, C] → position among the P non-empty pairs, or −1
    sizes: Tensor  # [P]
    classes: Tensor  # [P]
    centroids: Tensor  # [P, H]
    variances: Tensor | None  # [P, H]
    estimated: Tensor  # [P]

    def __init__(
        self,
        counts: Tensor,
        width: int,
        *,
        nu: float = 0.5,
        temperature: float = 1.0,
        momentum: float = 0.2,
        balanced: bool = True,
        smallest_pair: int = 1,
        mahalanobis: bool = False,
        shrinkage: float = 50.0,
    ) -> None:
        super().__init__()
        self.nu, self.temperature, self.momentum = nu, temperature, momentum
        self.balanced, self.shrinkage = balanced, shrinkage
        counts = torch.as_tensor(counts)
        filled = counts > 0
        pairs = int(filled.sum())
        self.register_buffer("pair_of", torch.where(filled, filled.flatten().cumsum(0).view_as(counts) - 1, -1), False)
        self.register_buffer("sizes", counts[filled].clamp(min=smallest_pair).float(), False)
        self.register_buffer("classes", filled.nonzero()[:, 1], False)
        self.register_buffer("centroids", torch.zeros(pairs, width))
        self.register_buffer("variances", torch.ones(pairs, width) if mahalanobis else None)
        self.register_buffer("estimated", torch.zeros(pairs, dtype=torch.bool))

    def distances(self, z: Tensor) -> Tensor:
        """[B, H] → [B, P], through matrix products: no [B, P, H] tensor is formed."""
        if self.variances is None:
            scaled, own = self.centroids, z.square().sum(1, keepdim=True)
        else:
            scaled, own = self.centroids / self.variances, z.square() @ self.variances.reciprocal().T
        squared = torch.addmm(own + torch.linalg.vecdot(scaled, self.centroids), z, scaled.T, alpha=-2)
        return squared.clamp(min=1e-12).sqrt()

    def forward(self, z: Tensor, domains: Tensor, labels: Tensor) -> Tensor:
        """z [B, H], domains [B], labels [B] → a scalar."""
        with torch.autocast(z.device.type, enabled=False):
            own = self.pair_of[domains, labels, None]
            size = self.sizes[own]
            scale = (self.sizes / size) ** self.nu / self.temperature / (size if self.balanced else 1)
            others = (torch.arange(len(self.sizes), device=z.device) != own) & self.estimated
            logits = (-self.distances(z.float()) * scale).masked_fill(~others, torch.finfo(torch.float32).min)
            positive = others & (self.classes == labels[:, None]) & (own >= 0)
            return torch.where(positive, -logits.log_softmax(1), 0).sum() / positive.sum().clamp(min=1)

    @torch.no_grad()
    def refresh(
        self, data: Iterable[tuple[Tensor, Tensor, Tensor]], total: Callable[[Tensor], Tensor] = lambda sums: sums
    ) -> None:
        """Blend in the statistics of `data`: batches of (z, domains, labels). `total` sums over processes."""
        pairs, width = self.centroids.shape
        # Count, sum and sum of squares side by side. The spare last row takes any sample of an empty pair.
        columns = 1 + width * (1 if self.variances is None else 2)
        sums = self.centroids.new_zeros(pairs + 1, columns, dtype=torch.float64)
        for z, domains, labels in data:
            z = z.double()
            moments = [z.new_ones(len(z), 1), z] + ([] if self.variances is None else [z.square()])
            sums.index_add_(0, self.pair_of[domains, labels] % (pairs + 1), torch.cat(moments, 1))
        sums = total(sums)[:-1]
        n = sums[:, :1]
        means = sums[:, 1 : 1 + width] / n.clamp(min=1)
        share = (torch.where(self.estimated[:, None], 1 - self.momentum, 1.0) * (n > 0)).float()
        self.centroids.lerp_(means.float(), share)
        if self.variances is not None:
            squares = (sums[:, 1 + width :] - n * means.square()).clamp(min=0)
            self.variances.lerp_(shrunk_variances(squares, (n - 1).clamp(min=0), self.shrinkage).float(), share)
        self.estimated |= n[:, 0] > 0


def shrunk_variances(squares: Tensor, freedom: Tensor, shrinkage: float) -> Tensor:
    """From centred sums of squares [P, H] and their degrees of freedom [P, 1]. All 1 where nothing varies."""
    pool = squares.sum(0) / freedom.sum().clamp(min=1)
    relative = (squares + shrinkage * pool) / (freedom + shrinkage) / pool.mean() + 0.01
    return torch.where(pool.mean() > 1e-12, relative, 1)


class BoDA(Penalty, name="boda"):
    class Settings(Penalty.Settings):
        cross_domain = shapes_features = True
        weight: float = tunable(0.1, {"log10": [-2, -0.5]}, ge=0)
        nu: float = tunable(0.5, {"log10": [-0.5, 0]}, ge=0)
        temperature: float = tunable(1.0, {"log10": [-1, 0.5]}, gt=0)
        momentum: float = tunable(0.2, {"uniform": [0, 0.4]}, ge=0, lt=1)
        balanced: bool = True
        smallest_pair: int = Field(1, ge=1)
        distance: Literal["euclidean", "mahalanobis"] = "euclidean"
        shrinkage: float = Field(50.0, gt=0)
        start_step: int | None = Field(None, ge=0)
        refresh_every: int | None = Field(None, ge=1)

        def follow(self, length: Length) -> dict[str, int]:
            two_epochs = 10 * math.ceil(2 * length.steps_per_epoch / 10)
            return {"start_step": length.warm_up, "refresh_every": max(1, min(two_epochs, (length.steps - 1) // 5))}

        def first_step(self) -> int:
            return max(self.start_step or 0, self.refresh_every or 1)

    settings: Settings

    def setup(self, task: Task) -> None:
        given = self.settings.model_dump(
            include={"nu", "temperature", "momentum", "balanced", "smallest_pair", "shrinkage"}
        )
        self.loss = BoDALoss(task.counts, task.width, mahalanobis=self.settings.distance == "mahalanobis", **given)

    def forward(self, out: Outputs) -> Tensor:
        return self.loss(out.z, out.batch.domains, out.batch.labels)

    def refreshes(self, step: int) -> bool:
        return step > 0 and step % (self.settings.refresh_every or 1) == 0

    def refresh(self, data: Pass) -> None:
        self.loss.refresh(data, data.total)
