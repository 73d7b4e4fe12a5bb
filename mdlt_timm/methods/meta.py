"""Update rules with inner steps. They move the live weights and put them back, so no second model is needed."""

import torch
from torch import Tensor

from mdlt_timm.config.base import tunable
from mdlt_timm.methods.base import Batch, Outputs
from mdlt_timm.methods.objective import Engine, Update
from mdlt_timm.methods.transforms import random_cycle


def _parameters(engine: Engine) -> list[Tensor]:
    return [parameter for group in engine.optimizers["model"].param_groups for parameter in group["params"]]


def _add_gradient(engine: Engine, batch: Batch, block: int, weight: float = 1.0) -> Outputs:
    out = engine.objective(engine.features(block), batch.only(block))
    engine.backward(weight * out.terms["objective"])
    return out


def _commit(engine: Engine, batch: Batch, outs: list[Outputs]) -> None:
    """Once a step and on the whole batch, as under any other rule. `outs` has one entry for each domain, in order."""
    z, logits, losses = (torch.cat([getattr(out, key) for out in outs]) for key in ("z", "logits", "domain_losses"))
    engine.objective.commit(Outputs(batch, z, logits, losses))


class MLDG(Update, name="mldg"):
    """Li et al. 2018, first order, as in DomainBed.

    For each domain i and the next, j, of a random cycle: G_i is the gradient on i, and G_j that on j after one step of
    a fresh Adam with G_i. The optimizer steps with Σ (G_i + β·G_j) / m.
    """

    class Settings(Update.Settings):
        cross_domain = domain_by_domain = True
        backbone_passes = 2
        needs_optimizer = ("adam", "adamw")  # the inner step is Adam's, and another's rate is no measure of it
        beta: float = tunable(1.0, {"log10": [-1, 1]}, ge=0)

    settings: Settings

    def forward(self, engine: Engine, batch: Batch) -> dict[str, Tensor]:
        parameters, m = _parameters(engine), len(batch.present)
        start = [parameter.detach().clone() for parameter in parameters]
        total = [torch.zeros_like(parameter) for parameter in parameters]
        inner, losses = {}, []
        for i, j in random_cycle(batch.random, m):
            inner[i] = _add_gradient(engine, batch, i)
            self._first_adam_step(engine)
            outer = _add_gradient(engine, batch, j, self.settings.beta)  # adds to G_i
            with torch.no_grad():
                for parameter, before, gradient in zip(parameters, start, total, strict=True):
                    parameter.copy_(before)
                    if parameter.grad is not None:
                        gradient.add_(parameter.grad, alpha=1 / m)
                    parameter.grad = None
            losses.append(inner[i].terms["objective"] + self.settings.beta * outer.terms["objective"])
        for parameter, gradient in zip(parameters, total, strict=True):
            parameter.grad = gradient
        engine.step()
        _commit(engine, batch, [inner[i] for i in range(m)])
        return {"objective": torch.stack(losses).mean()}

    @staticmethod
    @torch.no_grad()
    def _first_adam_step(engine: Engine) -> None:
        """With empty moments, Adam's step is −lr·g / (|g| + ε)."""
        for group in engine.optimizers["model"].param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    gradient = engine.unscaled(parameter.grad)
                    if group.get("decoupled_weight_decay"):
                        parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    else:
                        gradient = gradient.add(parameter, alpha=group["weight_decay"])
                    # An fp16 overflow must not reach the weights; it still skips the outer step.
                    parameter.sub_((gradient / (gradient.abs() + 1e-8)).nan_to_num_(), alpha=group["lr"])


class Fish(Update, name="fish"):
    """Shi et al. 2022: from w, one optimizer step per domain in order gives w′; then w ← w + meta_lr·(w′ − w)."""

    class Settings(Update.Settings):
        cross_domain = domain_by_domain = True
        meta_lr: float = tunable(0.5, {"choice": [0.05, 0.1, 0.5]}, gt=0, le=1)

    settings: Settings

    def forward(self, engine: Engine, batch: Batch) -> dict[str, Tensor]:
        parameters = _parameters(engine)
        start = [parameter.detach().clone() for parameter in parameters]
        outs = []
        for block in range(len(batch.present)):
            outs.append(_add_gradient(engine, batch, block))
            engine.step()
        with torch.no_grad():
            torch._foreach_lerp_(parameters, start, 1 - self.settings.meta_lr)
        _commit(engine, batch, outs)
        losses = [out.terms["objective"] for out in outs]
        return {"objective": torch.stack(losses).mean(), "last_inner_loss": losses[-1]}
