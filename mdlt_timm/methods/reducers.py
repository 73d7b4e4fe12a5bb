"""Reducers: from per-sample losses to one number."""

import torch
from torch import Tensor

from mdlt_timm.methods.base import Batch, Outputs, Reducer, Task


class Reweight(Reducer):
    """Σ w·loss / Σ w within each domain, with w = N^(−power)."""

    def weights(self, counts: Tensor) -> Tensor:
        return counts**-self.settings.power

    def per_domain(self, losses: Tensor, batch: Batch) -> Tensor:
        weights = batch.by_domain(self.weights(self.counts[batch.domains, batch.labels]))
        return (weights * batch.by_domain(losses)).sum(1) / weights.sum(1)


class EffectiveNumber(Reweight):
    """The class-balanced loss of Cui et al. 2019: w = (1 − β) / (1 − β^N)."""

    def weights(self, counts: Tensor) -> Tensor:
        return ((1 - self.settings.beta) / (1 - self.settings.beta ** counts.double())).float()


class GroupDRO(Reducer):
    """Sagawa et al. 2020: q ← q·exp(η·domain loss), normalised; minimise Σ q·domain loss.

    Where a batch holds only some domains, they share out the weight that they had between them, so that being drawn
    often earns a domain nothing.
    """

    log_q: Tensor

    def setup(self, task: Task) -> None:
        self.register_buffer("log_q", torch.zeros(len(task.counts)))

    def _updated(self, domain_losses: Tensor, batch: Batch) -> Tensor:
        return (self.log_q[batch.present] + self.settings.eta * domain_losses.detach()).log_softmax(0)

    def forward(self, domain_losses: Tensor, batch: Batch) -> Tensor:
        return self._updated(domain_losses, batch).exp() @ domain_losses

    def commit(self, out: Outputs) -> None:
        present = out.batch.present
        self.log_q[present] = self._updated(out.domain_losses, out.batch) + self.log_q[present].logsumexp(0)
