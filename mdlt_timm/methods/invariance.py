"""Penalties that ask one classifier to suit all domains alike."""

from torch import Tensor

from mdlt_timm.methods.base import Outputs, Penalty


class Annealed(Penalty):
    """Weighs 1 before `anneal_step`. There the gradient's scale jumps, so Adam's moments are cleared."""

    def weight(self, step: int) -> float:
        return self.settings.weight if step >= self.settings.anneal_step else 1.0

    def clears_optimizer(self, step: int) -> bool:
        return step == self.settings.anneal_step


class IRM(Annealed):
    """Arjovsky et al. 2019: per domain, d CE(s·logits)/ds at s = 1 on the even rows, times that on the odd rows.

    The derivative is E_p[logit] − true logit, written out so that no second backward pass is needed.
    """

    def forward(self, out: Outputs) -> Tensor:
        true = out.logits.gather(1, out.batch.labels[:, None])[:, 0]
        slopes = out.batch.by_domain((out.logits.softmax(1) * out.logits).sum(1) - true)
        return (slopes[:, 0::2].mean(1) * slopes[:, 1::2].mean(1)).mean()


class VREx(Annealed):
    """Krueger et al. 2021: the population variance of the domains' losses."""

    def forward(self, out: Outputs) -> Tensor:
        return out.domain_losses.var(correction=0)
