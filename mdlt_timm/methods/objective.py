"""How the parts of a stage make one objective, and the plain way to descend it."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, ClassVar, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mdlt_timm.config import plugins
from mdlt_timm.config.base import PartSettings
from mdlt_timm.config.schema import Stage
from mdlt_timm.errors import UserError
from mdlt_timm.methods.base import Batch, Head, Loss, Outputs, Part, Penalty, Reducer, Task, Transform


def build(settings: PartSettings, task: Task) -> Any:
    if plugins.is_own(settings.name):
        return plugins.own_class(settings.name)(settings, task)
    module, name = settings.code.split(":")
    return getattr(import_module(f"{__package__}.{module}"), name)(settings, task)


def _shaped(part: Part, result: Any, shape: tuple[int, ...]) -> Tensor:
    """A user's part that reduces too early or too late would fail far from its own code, or broadcast."""
    if isinstance(result, Tensor) and result.shape == shape:
        return result
    got = f"shape {list(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
    wanted = f"one value for each of the {shape[0]} images" if shape else "a tensor of one number, with shape []"
    raise UserError(f"{type(part).__name__}.forward returned {got}. Return {wanted}.")


class Objective(nn.Module):
    """Everything after the backbone: objective = reducer(loss(head(features))) + Σ weight · penalty."""

    def __init__(self, stage: Stage, counts: Tensor, features: int) -> None:
        super().__init__()
        balanced = stage.sampler == "balanced"
        self.transform: Transform = build(stage.transform, Task(counts, features, balanced))
        if self.transform.outputs:
            counts = torch.ones(len(counts), self.transform.outputs)
        self.head: Head = build(stage.head, Task(counts, features, balanced))
        self.task = task = Task(counts, self.head.width, balanced)
        self.loss: Loss = build(stage.loss, task)
        self.reducer: Reducer = build(stage.reducer, task)
        self.penalties: dict[str, Penalty] = {name: build(part, task) for name, part in stage.penalties.items()}
        for name, penalty in self.penalties.items():  # a ModuleDict would refuse names such as "train" and "double"
            self.add_module(f"penalty_{name}", penalty)
        self.dropout = stage.dropout

    def embed(self, features: Tensor) -> Tensor:
        return F.dropout(self.head.embed(features), self.dropout)

    def forward(self, features: Tensor, batch: Batch, disguise: Callable[[Tensor], Tensor] | None = None) -> Outputs:
        """`disguise` changes z for the classifier only."""
        z = self.embed(features)
        logits = self.head(disguise(z) if disguise else z, batch)
        losses = _shaped(self.loss, self.loss(logits, batch.labels, batch.domains), batch.labels.shape)
        if batch.blend:
            partner, share = batch.blend
            losses = torch.lerp(self.loss(logits, batch.labels[partner], batch.domains[partner]), losses, share)
        out = Outputs(batch, z, logits, self.reducer.per_domain(losses, batch))
        total = out.terms["loss"] = _shaped(self.reducer, self.reducer(out.domain_losses, batch), ())
        for name, penalty in self.penalties.items():
            if (weight := penalty.weight(batch.step)) is not None:
                out.terms[name] = _shaped(penalty, penalty(out), ())
                total = total + weight * out.terms[name]
        out.terms["objective"] = total
        return out

    def parts(self) -> list[Part]:
        return [module for module in self.modules() if isinstance(module, Part)]

    @torch.no_grad()
    def commit(self, out: Outputs) -> None:
        for part in self.parts():
            part.commit(out)


class Engine(Protocol):
    """What an update rule is handed. It hides devices, processes and loss scaling."""

    objective: Objective
    optimizers: dict[str, torch.optim.Optimizer]

    def features(self, block: int | None = None) -> Tensor:
        """A fresh forward of the backbone: [B, F], or [b, F] for the batch's `block`-th domain. One backward each."""

    def backward(self, loss: Tensor) -> None:
        """Add to the gradients, which are then alike on all processes."""

    def unscaled(self, gradient: Tensor) -> Tensor:
        """A `.grad` without fp16's loss scale."""

    def step(self, optimizer: str = "model") -> None:
        """Step one optimizer and clear all gradients."""


class Update(Part):
    """One gradient step on the objective."""

    slot = "update"
    # Each optimizer, and whose parameters it moves: the backbone's, the objective's or the rule's own.
    optimizers: ClassVar[dict[str, tuple[str, ...]]] = {"model": ("backbone", "objective", "own")}

    def forward(self, engine: Engine, batch: Batch) -> dict[str, Tensor]:
        """Take the step, and return the terms to log."""
        return descend(engine, engine.objective(engine.features(), batch))


def descend(engine: Engine, out: Outputs) -> dict[str, Tensor]:
    engine.backward(out.terms["objective"])
    engine.step()
    engine.objective.commit(out)
    return out.terms
