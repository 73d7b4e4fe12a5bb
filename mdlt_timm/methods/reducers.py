"""Reducers: from per-sample losses to one number."""

from abc import abstractmethod

import torch
from pydantic import Field
from torch import Tensor

from mdlt_timm.config.base import tunable
from mdlt_timm.methods.base import Batch, Outputs, Reducer, Task


class Weighted(Reducer):
    """Σ w·loss / Σ w within each domain, with w a function of the pair's count."""

    class Settings(Reducer.Settings):
        reads_counts = undoes_imbalance = True

    @abstractmethod
    def weights(self, counts: Tensor) -> Tensor: ...

    def per_domain(self, losses: Tensor, batch: Batch) -> Tensor:
        weights = batch.by_domain(self.weights(self.counts[batch.domains, batch.labels]))
        return (weights * batch.by_domain(losses)).sum(1) / weights.sum(1)


class Reweight(Weighted, name="reweight"):
    """w = N^(−power)."""

    class Settings(Weighted.Settings):
        power: float = Field(1.0, ge=0)

    settings: Settings

    def weights(self, counts: Tensor) -> Tensor:
        return counts**-self.settings.power


class EffectiveNumber(Weighted, name="cbloss"):
    """The class-balanced loss of Cui et al. 2019: w = (1 − β) / (1 − β^N)."""

    class Settings(Weighted.Settings):
        beta: float = tunable(0.9999, {"choice": [0.99, 0.999, 0.9999, 0.99999]}, ge=0, lt=1)

    settings: Settings

    def weights(self, counts: Tensor) -> Tensor:
        return ((1 - self.settings.beta) / (1 - self.settings.beta ** counts.double())).float()


class GroupDRO(Reducer, name="groupdro"):
    """Sagawa et al. 2020: q ← q·exp(η·domain loss), normalised; minimise Σ q·domain loss.

    Where a batch holds only some domains, they share out the weight that they had between them, so that being drawn
    often earns a domain nothing.
    """

    class Settings(Reducer.Settings):
        cross_domain = whole_batch = True
        eta: float = tunable(0.01, {"log10": [-3, -1]}, ge=0)

    settings: Settings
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
