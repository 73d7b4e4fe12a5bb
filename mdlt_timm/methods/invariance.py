"""Penalties that ask one classifier to suit all domains alike."""

from pydantic import Field
from torch import Tensor

from mdlt_timm.config.base import Length, tunable
from mdlt_timm.methods.base import Outputs, Penalty


class Annealed(Penalty):
    """Weighs 1 before `anneal_step`. There the gradient's scale jumps, so Adam's moments are cleared."""

    class Settings(Penalty.Settings):
        cross_domain = True
        anneal_step: int | None = Field(None, ge=0)

        def follow(self, length: Length) -> dict[str, int]:
            return {"anneal_step": length.warm_up}

        def first_step(self) -> int:
            return self.anneal_step or 0

        def is_off(self) -> bool:
            return False

    settings: Settings

    def weight(self, step: int) -> float:
        return self.settings.weight if step >= self.settings.first_step() else 1.0

    def clears_optimizer(self, step: int) -> bool:
        return step == self.settings.anneal_step


class IRM(Annealed, name="irm"):
    """Arjovsky et al. 2019: per domain, d CE(s·logits)/ds at s = 1 on the even rows, times that on the odd rows.

    The derivative is E_p[logit] − true logit, written out so that no second backward pass is needed.
    """

    class Settings(Annealed.Settings):
        smallest_batch = 2
        weight: float = tunable(100.0, {"log10": [-1, 5]}, ge=0)

    def forward(self, out: Outputs) -> Tensor:
        true = out.logits.gather(1, out.batch.labels[:, None])[:, 0]
        slopes = out.batch.by_domain((out.logits.softmax(1) * out.logits).sum(1) - true)
        return (slopes[:, 0::2].mean(1) * slopes[:, 1::2].mean(1)).mean()


class VREx(Annealed, name="vrex"):
    """Krueger et al. 2021: the population variance of the domains' losses."""

    class Settings(Annealed.Settings):
        weight: float = tunable(10.0, {"log10": [-1, 5]}, ge=0)

    def forward(self, out: Outputs) -> Tensor:
        return out.domain_losses.var(correction=0)
