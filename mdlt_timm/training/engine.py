"""One training step. The backbone runs under DDP and autocast; all after it runs in fp32 on the whole batch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mdlt_timm.config.resolve import ResolvedStage
from mdlt_timm.methods.base import Average, Batch, Part
from mdlt_timm.methods.objective import Objective, Update, build
from mdlt_timm.runtime import rng
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.training import optimizers


def reseed(device: torch.device, *parts: int | str) -> None:
    key = rng.key(*parts)
    torch.default_generator.manual_seed(key)
    if device.type == "cuda":
        torch.cuda.manual_seed(key)


class Engine:
    """Runs a stage's parts. `network` is `model` as Accelerate prepared it; both are None on cached features."""

    def __init__(
        self,
        stage: ResolvedStage,
        counts: Tensor,
        width: int,
        distributed: Distributed,
        key: int,
        model: nn.Module | None,
        network: Callable[[Tensor], Tensor] | None,
    ) -> None:
        self.distributed, self.key, self.network = distributed, key, network
        reseed(distributed.device, key, "start")
        self.objective = Objective(stage, counts, width)
        self.update: Update = build(stage.update, self.objective.task)
        self.average: Average = build(stage.average, self.objective.task)
        self.parts = nn.ModuleList([self.objective, self.update, self.average]).to(distributed.device)

        scaled = {"lr_scale": stage.optimizer.head_lr_scale}
        groups = {
            "backbone": optimizers.backbone_groups(model, stage.optimizer) if model else [],
            "objective": [{"params": list(self.objective.parameters()), **scaled}],
            "own": [{"params": list(self.update.parameters()), **scaled}],
        }
        self.optimizers = {
            name: optimizers.create_optimizer([group for owner in owners for group in groups[owner]], stage.optimizer)
            for name, owners in self.update.optimizers.items()
        }
        self.schedules = [optimizers.create_schedule(o, stage.schedule, stage.steps) for o in self.optimizers.values()]
        self.backbone_weights = {id(weight) for group in groups["backbone"] for weight in group["params"]}
        self.outside_ddp = list(self.parts.parameters())
        self.weights: list[Tensor] = list(self.objective.head.parameters())
        self.statistics: list[Tensor] = []  # BatchNorm's, where they aren't frozen
        if model:
            moving = [layer for layer in model.modules() if layer.training]
            self.statistics = [b for layer in moving for n, b in layer.named_buffers(recurse=False) if "running" in n]
            self.weights += [parameter for parameter in model.parameters() if parameter.requires_grad] + self.statistics
        self.average.start(self.weights)

    def learning_rate(self) -> float:
        """The backbone's, in its fastest layer; the head's where the backbone is frozen."""
        groups = [group for optimizer in self.optimizers.values() for group in optimizer.param_groups]
        backbone = [group for group in groups if id(group["params"][0]) in self.backbone_weights]
        return max(group["lr"] for group in backbone or groups[:1])

    def refreshing(self, step: int) -> list[Part]:
        """The parts that want a pass over the data before this step."""
        return [part for part in (*self.objective.parts(), self.update) if part.refreshes(step)]

    def train_step(self, step: int, inputs: Tensor, domains: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """`domains` and `labels` are [m, b]. `inputs`: this process's images [m, b', …] or all features [m, b, F]."""
        self.now, self.forwards = step, 0
        for schedule in self.schedules:
            schedule(step)
        if any(part.clears_optimizer(step) for part in self.objective.parts()):
            self.optimizers["model"].state.clear()
        reseed(self.distributed.device, self.key, step)
        random = np.random.default_rng(rng.key(self.key, step, "parts"))
        batch = Batch(labels.flatten(), domains.flatten(), domains[:, 0].contiguous(), step, random)
        self.inputs, batch = self.objective.transform(inputs, batch, self.distributed.share(labels.shape[1]))
        terms = self.update(self, batch)
        with torch.no_grad():
            self.average.add(self.weights, step)
        return {name: term.detach() for name, term in terms.items()}

    def features(self, block: int | None = None) -> Tensor:
        inputs = self.inputs if block is None else self.inputs[block : block + 1]
        if self.network is None:
            return inputs.flatten(0, 1)
        # Drop-path must differ between processes, and whatever is drawn after the backbone must not.
        self.forwards += 1
        reseed(self.distributed.device, self.key, self.now, self.forwards, self.distributed.rank)
        own = self.network(inputs.flatten(0, 1)).float()
        reseed(self.distributed.device, self.key, self.now, self.forwards)
        return self.distributed.gather(own.unflatten(0, inputs.shape[:2])).flatten(0, 1)

    def backward(self, loss: Tensor) -> None:
        # Activation checkpointing repeats the forward pass, which would move the statistics a second time.
        before = torch._foreach_mul(self.statistics, 1) if self.statistics else ()
        self.distributed.accelerator.backward(loss)
        if before:
            torch._foreach_copy_(self.statistics, before)
        if self.distributed.count > 1:  # they agree already, but for rounding, which must not add up
            gradients = [parameter.grad for parameter in self.outside_ddp if parameter.grad is not None]
            mean = self.distributed.total(torch.cat([g.flatten() for g in gradients])) / self.distributed.count
            for gradient, piece in zip(gradients, mean.split([g.numel() for g in gradients]), strict=True):
                gradient.copy_(piece.view_as(gradient))

    def unscaled(self, gradient: Tensor) -> Tensor:
        scaler = self.distributed.accelerator.scaler
        return gradient / scaler.scale(gradient.new_ones(())) if scaler else gradient

    def step(self, optimizer: str = "model") -> None:
        if scaler := self.distributed.accelerator.scaler:
            scaler.step(self.optimizers[optimizer])
            scaler.update()
        else:
            self.optimizers[optimizer].step()
        for each in self.optimizers.values():
            each.zero_grad()

    @contextmanager
    def candidate(self) -> Iterator[None]:
        """For the length of the block, the model has the weights that are to be validated."""
        averaged = self.average.candidate(self.weights)
        if averaged is None:
            yield
            return
        with torch.no_grad():
            live = [weight.clone() for weight in self.weights]
            torch._foreach_copy_(self.weights, averaged)
            try:
                yield
            finally:
                torch._foreach_copy_(self.weights, live)

    def state(self) -> dict[str, Any]:
        scaler = self.distributed.accelerator.scaler
        return {
            "parts": self.parts.state_dict(),
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            "scaler": scaler.state_dict() if scaler else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.parts.load_state_dict(state["parts"])
        for name, optimizer in self.optimizers.items():
            optimizers.restore(optimizer, state["optimizers"][name])
        if scaler := self.distributed.accelerator.scaler:
            scaler.load_state_dict(state["scaler"])
