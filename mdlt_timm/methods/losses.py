"""Per-sample losses: logits [B, C], labels [B], domains [B] → [B]."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mdlt_timm.methods.base import Loss, Task


class CrossEntropy(Loss):
    def forward(self, logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, reduction="none")


class Focal(CrossEntropy):
    """Lin et al. 2017: (1 − p_true)^γ · CE, with the gradient through the factor."""

    def forward(self, logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        losses = super().forward(logits, labels, domains)
        # For γ < 1 the factor's slope is infinite at p_true = 1, which fp32 reaches.
        return (-torch.expm1(-losses)).clamp(min=1e-12) ** self.settings.gamma * losses


class LDAM(CrossEntropy):
    """Cao et al. 2019: CE of scale·(logits − margin on the true class), with margin ∝ N^(−1/4) within each domain."""

    margins: Tensor

    def setup(self, task: Task) -> None:
        margins = torch.where(self.counts > 0, self.counts**-0.25, 0)
        self.register_buffer("margins", self.settings.max_margin * margins / margins.amax(1, True), persistent=False)

    def forward(self, logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        shifted = logits.scatter_add(1, labels[:, None], -self.margins[domains, labels, None])
        return super().forward(self.settings.scale * shifted, labels, domains)


class BalancedSoftmax(CrossEntropy):
    """Ren et al. 2020: CE of logits + log max(N[d,·], 1). Test-time logits are plain."""

    def forward(self, logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        return super().forward(logits + self.counts[domains].clamp(min=1).log(), labels, domains)


class Adjusted(CrossEntropy):
    """Logit adjustment (Menon et al. 2021) by domain: CE of logits + τ·log(N[d,·] + empty).

    Balanced softmax counts an empty pair as one image, so a domain's images push down the classes it lacks, and the
    model learns that they never occur there. With `empty` near 0 those classes drop out of the domain's softmax. Under
    balanced sampling N is the sampler's: 1 for each present class.
    """

    shifts: Tensor

    def setup(self, task: Task) -> None:
        drawn = self.counts.clamp(max=1) if task.balanced else self.counts
        self.register_buffer("shifts", self.settings.tau * (drawn + self.settings.empty).log(), persistent=False)

    def forward(self, logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        return super().forward(logits + self.shifts[domains], labels, domains)
