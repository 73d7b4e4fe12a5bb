"""How the parts of a stage make one objective, and the plain way to descend it."""

from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mdlt_timm.config.base import PartSettings
from mdlt_timm.config.schema import Stage
from mdlt_timm.errors import UserError
from mdlt_timm.methods.base import Batch, Head, Loss, Outputs, Part, Penalty, Reducer, Task, Transform


def build(settings: PartSettings, task: Task) -> Any:
    return settings._code(settings, task)


def shaped(part: Part, result: Any, shape: tuple[int, ...]) -> Tensor:
    """A user's part that reduces too early or too late would fail far from its own code, or broadcast."""
    if isinstance(result, Tensor) and result.shape == shape:
        return result
    got = f"shape {list(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
    wanted = f"one value for each of the {shape[0]} images" if len(shape) == 1 else f"a tensor of shape {list(shape)}"
    raise UserError(f"{type(part).__name__}.forward returned {got}. Return {wanted}.")


def class_weights(settings: PartSettings, counts: Tensor) -> Tensor:
    sampler = build(settings, Task(counts, 0, counts))
    weights = torch.where(counts > 0, shaped(sampler, sampler(sampler.counts), counts.shape), 0).detach().float()
    if not (weights.isfinite().all() and weights.min() >= 0 and weights.sum(1).min() > 0):
        raise UserError(f"{type(sampler).__name__}.forward must give each domain finite weights from 0 up, not all 0.")
    return weights


class Objective(nn.Module):
    """Everything after the backbone: objective = reducer(loss(head(features))) + Σ weight · penalty."""

    def __init__(self, stage: Stage, counts: Tensor, features: int) -> None:
        super().__init__()
        self.drawn = drawn = class_weights(stage.sampler, counts)
        self.transform: Transform = build(stage.transform, Task(counts, features, drawn))
        if self.transform.outputs:
            counts = drawn = torch.ones(len(counts), self.transform.outputs)
        self.head: Head = build(stage.head, Task(counts, features, drawn))
        self.task = task = Task(counts, self.head.width, drawn)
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
        losses = shaped(self.loss, self.loss(logits, batch.labels, batch.domains), batch.labels.shape)
        if batch.blend:
            partner, share = batch.blend
            losses = torch.lerp(self.loss(logits, batch.labels[partner], batch.domains[partner]), losses, share)
        out = Outputs(batch, z, logits, self.reducer.per_domain(losses, batch))
        total = out.terms["loss"] = shaped(self.reducer, self.reducer(out.domain_losses, batch), ())
        for name, penalty in self.penalties.items():
            if not penalty.settings.is_off() and (weight := penalty.weight(batch.step)) is not None:
                out.terms[name] = shaped(penalty, penalty(out), ())
                total = total + weight * out.terms[name]
        out.terms["objective"] = total
        return out

    def parts(self) -> list[Part]:
        return [module for module in self.modules() if isinstance(module, Part) and not module.settings.is_off()]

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


class Update(Part, name="plain"):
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
