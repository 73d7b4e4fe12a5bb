"""Per-sample losses: logits [B, C], labels [B], domains [B] → [B]."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from mdlt_timm.config.base import tunable
from mdlt_timm.methods.base import Loss, Task


class CrossEntropy(Loss, name="ce"):
    def forward(self, logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, reduction="none")


class Focal(CrossEntropy, name="focal"):
    """Lin et al. 2017: (1 − p_true)^γ · CE, with the gradient through the factor."""

    class Settings(Loss.Settings):
        gamma: float = tunable(1.0, {"log10": [-0.3, 0.7]}, ge=0)

    settings: Settings

    def forward(self, logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        losses = super().forward(logits, labels, domains)
        # For γ < 1 the factor's slope is infinite at p_true = 1, which fp32 reaches.
        return (-torch.expm1(-losses)).clamp(min=1e-12) ** self.settings.gamma * losses


class LDAM(CrossEntropy, name="ldam"):
    """Cao et al. 2019: CE of scale·(logits − margin on the true class), with margin ∝ N^(−1/4) within each domain."""

    class Settings(Loss.Settings):
        reads_counts = True
        max_margin: float = tunable(0.5, {"log10": [-1, -0.1]}, ge=0)
        scale: float = tunable(30.0, {"choice": [10, 30]}, gt=0)

    settings: Settings
    margins: Tensor

    def setup(self, task: Task) -> None:
        margins = torch.where(self.counts > 0, self.counts**-0.25, 0)
        self.register_buffer("margins", self.settings.max_margin * margins / margins.amax(1, True), persistent=False)

    def forward(self, logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        shifted = logits.scatter_add(1, labels[:, None], -self.margins[domains, labels, None])
        return super().forward(self.settings.scale * shifted, labels, domains)


class BalancedSoftmax(CrossEntropy, name="bsoftmax"):
    """Ren et al. 2020: CE of logits + log max(N[d,·], 1). Test-time logits are plain."""

    class Settings(Loss.Settings):
        reads_counts = undoes_imbalance = True

    def forward(self, logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        return super().forward(logits + self.counts[domains].clamp(min=1).log(), labels, domains)


class Adjusted(CrossEntropy, name="adjusted"):
    """Logit adjustment (Menon et al. 2021) by domain: CE of logits + τ·log(N[d,·] + empty).

    Balanced softmax counts an empty pair as one image, so a domain's images push down the classes it lacks, and the
    model learns that they never occur there. With `empty` near 0 those classes drop out of the domain's softmax. N is
    the sampler's: under balanced sampling, 1 for each present class.
    """

    class Settings(Loss.Settings):
        reads_counts = True
        tau: float = tunable(1.0, {"uniform": [0.75, 1.5]}, ge=0)
        empty: float = Field(0.001, gt=0, le=1)

    settings: Settings
    shifts: Tensor

    def setup(self, task: Task) -> None:
        self.register_buffer("shifts", self.settings.tau * (task.drawn + self.settings.empty).log(), persistent=False)

    def forward(self, logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        return super().forward(logits + self.shifts[domains], labels, domains)
