"""SMDG: Zhou, Yang, Wang and Chaib-draa, "On the Value of Label and Semantic Information in Domain Generalization"."""

import torch
from torch import Tensor, nn

from mdlt_timm.config.base import tunable
from mdlt_timm.methods.base import Outputs, Penalty, Task


class SMDGLoss(nn.Module):
    """The semantic term: pulls together the moving centroids that each class has in different domains.

        Z[d,c] = (1 − γ)·stored + γ·batch mean
        loss   = (1/m) · Σ over the batch's domains i < j of mean((Z[i,c] − Z[j,c])²)

    The mean runs over the features and over the classes that both domains have seen. A first sighting sets a centroid
    whole, and a class absent from the batch keeps its centroid; the authors' demo code pulls that one towards zero.
    Call `commit` once a step to store Z.
    """

    centroids: Tensor  # [D, C, H]
    seen: Tensor  # [D, C]

    def __init__(self, domains: int, classes: int, width: int, *, gamma: float = 0.3) -> None:
        super().__init__()
        self.gamma = gamma
        self.register_buffer("centroids", torch.zeros(domains, classes, width))
        self.register_buffer("seen", torch.zeros(domains, classes, dtype=torch.bool))

    def _moved(self, z: Tensor, domains: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """For each row, Z of its pair [B, H], and the first row of that pair [B]."""
        same = ((domains[:, None] == domains) & (labels[:, None] == labels)).float()
        means = same @ z.float() / same.sum(1, keepdim=True)
        rate = torch.where(self.seen[domains, labels, None], self.gamma, 1.0)
        return torch.lerp(self.centroids[domains, labels], means, rate), same.argmax(1)

    def forward(self, z: Tensor, domains: Tensor, labels: Tensor, present: Tensor | None = None) -> Tensor:
        """z [B, H], domains [B], labels [B] → a scalar. Giving `domains.unique()` spares a GPU synchronisation."""
        with torch.autocast(z.device.type, enabled=False):
            present = domains.unique() if present is None else present
            pairs = labels, torch.searchsorted(present, domains)
            moved, first = self._moved(z, domains, labels)
            # Only a pair's first row carries the gradient, or it would count once for each row.
            moved = torch.where((first == torch.arange(len(z), device=z.device))[:, None], moved, moved[first].detach())
            centroids = self.centroids.transpose(0, 1)[:, present].index_put_(pairs, moved)  # [C, m, H]
            seen = self.seen.T[:, present].index_put_(pairs, self.seen.new_ones(()))
            products = centroids @ centroids.mT
            norms = products.diagonal(dim1=1, dim2=2)
            squared = (norms[:, :, None] + norms[:, None] - 2 * products) / z.shape[1]
            both = seen[:, :, None] & seen[:, None]
            return ((squared * both).sum(0) / both.sum(0).clamp(min=1)).triu(1).sum() / len(present)

    @torch.no_grad()
    def commit(self, z: Tensor, domains: Tensor, labels: Tensor) -> None:
        with torch.autocast(z.device.type, enabled=False):
            moved, first = self._moved(z, domains, labels)
        self.centroids[domains, labels] = moved[first]  # one value per pair, so the order of writes cannot matter
        self.seen.index_put_((domains, labels), self.seen.new_ones(()))


class SMDG(Penalty, name="smdg"):
    class Settings(Penalty.Settings):
        cross_domain = shapes_features = True
        weight: float = tunable(0.1, {"log10": [-2, 0]}, ge=0)
        gamma: float = tunable(0.3, {"uniform": [0.1, 0.9]}, gt=0, le=1)

    settings: Settings

    def setup(self, task: Task) -> None:
        domains, classes = task.counts.shape
        self.loss = SMDGLoss(domains, classes, task.width, gamma=self.settings.gamma)

    def forward(self, out: Outputs) -> Tensor:
        return self.loss(out.z, out.batch.domains, out.batch.labels, out.batch.present)

    def commit(self, out: Outputs) -> None:
        self.loss.commit(out.z, out.batch.domains, out.batch.labels)
