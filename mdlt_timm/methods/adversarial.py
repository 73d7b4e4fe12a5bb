"""Update rules in which the backbone plays against a second network."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from mdlt_timm.config.base import tunable
from mdlt_timm.methods.base import Batch, Task
from mdlt_timm.methods.objective import Engine, Update, descend


class DANN(Update, name="dann"):
    """Ganin et al. 2016 and, if `conditional`, Li et al. 2018, as in DomainBed.

    An MLP predicts the domain from z. One step trains the model on objective − weight·the MLP's loss; the next
    `discriminator_steps` train the MLP, and need no backward pass through the backbone.
    """

    class Settings(Update.Settings):
        cross_domain = whole_batch = needs_backbone = True
        backbone_passes = 2 / 3  # the discriminator's steps need no backward pass
        weight: float = tunable(1.0, {"log10": [-2, 2]}, ge=0)
        conditional: bool = False
        discriminator_steps: int = tunable(1, {"choice": [1, 2, 4]}, ge=1)
        gradient_penalty: float = tunable(0.0, {"log10": [-2, 1]}, ge=0)
        width: int = Field(256, ge=1, le=65_536)
        layers: int = Field(3, ge=2, le=32)

    settings: Settings
    optimizers: ClassVar = {"model": ("backbone", "objective"), "discriminator": ("own",)}

    def setup(self, task: Task) -> None:
        domains, classes = task.counts.shape
        widths = [task.width] + [self.settings.width] * (self.settings.layers - 1)
        hidden = [layer for wide in widths[:-1] for layer in (nn.Linear(wide, widths[-1]), nn.ReLU())]
        self.discriminator = nn.Sequential(*hidden, nn.Linear(widths[-1], domains))
        self.embedding = nn.Embedding(classes, task.width) if self.settings.conditional else None

    def discriminator_loss(self, z: Tensor, batch: Batch) -> Tensor:
        if self.embedding is not None:
            z = z + self.embedding(batch.labels)
        elif not z.requires_grad:
            z = z.detach().requires_grad_()
        losses = F.cross_entropy(self.discriminator(z), batch.domains, reduction="none")
        if self.embedding is not None:
            in_batch = (batch.labels[:, None] == batch.labels).sum(1)
            loss = (losses / (in_batch * self.embedding.num_embeddings)).sum()
        else:
            loss = losses.mean()
        if self.settings.gradient_penalty:
            (slopes,) = torch.autograd.grad(losses.sum(), z, create_graph=True)
            loss = loss + self.settings.gradient_penalty * slopes.square().sum(1).mean()
        return loss

    def forward(self, engine: Engine, batch: Batch) -> dict[str, Tensor]:
        if batch.step % (1 + self.settings.discriminator_steps) == 0:
            out = engine.objective(engine.features(), batch)
            out.terms["discriminator"] = self.discriminator_loss(out.z, batch)
            out.terms["objective"] = out.terms["objective"] - self.settings.weight * out.terms["discriminator"]
            return descend(engine, out)
        with torch.no_grad():
            z = engine.objective.embed(engine.features())
        loss = self.discriminator_loss(z, batch)
        engine.backward(loss)
        engine.step("discriminator")
        return {"discriminator": loss}


def _standardised(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's content [B, H], and its style: mean and variance [B, 1]."""
    variance, mean = torch.var_mean(z, 1, keepdim=True)
    return (z - mean) / (variance + 1e-5).sqrt(), mean, variance


def blend_style(z: Tensor) -> Tensor:
    content, mean, variance = _standardised(z)
    other, own = torch.randperm(len(z), device=z.device), torch.rand(len(z), 1, device=z.device)
    return content * (torch.lerp(variance[other], variance, own) + 1e-5).sqrt() + torch.lerp(mean[other], mean, own)


def swap_content(z: Tensor) -> Tensor:
    content, mean, variance = _standardised(z)
    return content[torch.randperm(len(z), device=z.device)].detach() * (variance + 1e-5).sqrt() + mean


class SagNet(Update, name="sagnet"):
    """Nam et al. 2021, as in DomainBed: three updates a step.

    The model learns from z in another sample's style; a style head learns the class from z's style alone; and the
    backbone learns to make that head's output uniform. The last two share one forward pass.

    The backbone's two updates share one Adam's moments. An Adam of the adversary's own would divide `weight` out again.
    """

    class Settings(Update.Settings):
        whole_batch = needs_backbone = rewrites_features = True
        backbone_passes = 2
        weight: float = tunable(0.1, {"log10": [-2, 1]}, ge=0)

    settings: Settings
    optimizers: ClassVar = {"model": ("backbone", "objective"), "style": ("own",)}

    def setup(self, task: Task) -> None:
        self.style = nn.Linear(task.width, task.counts.shape[1])

    def forward(self, engine: Engine, batch: Batch) -> dict[str, Tensor]:
        terms = descend(engine, engine.objective(engine.features(), batch, blend_style))
        z = engine.objective.embed(engine.features())
        style = F.cross_entropy(self.style(swap_content(z.detach())), batch.labels)
        engine.backward(style)
        engine.step("style")
        adversary = -self.style(swap_content(z)).log_softmax(1).mean()
        engine.backward(self.settings.weight * adversary)
        engine.step()  # the classifier has no gradient, and stays
        return {**terms, "style": style, "adversary": adversary}
