"""timm's optimizers and schedules, from a stage's settings."""

import math
from collections.abc import Callable
from typing import Any

import torch
from timm.optim import create_optimizer_v2, get_optimizer_info, list_optimizers, param_groups_layer_decay
from timm.scheduler import create_scheduler_v2
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mdlt_timm.config.schema import Optimizer, Schedule
from mdlt_timm.errors import UserError, unknown

# Not SGD: where fp16's scaler skips its first step, the fused one keeps uninitialised memory as its momentum.
FUSED = ("adam", "adamw")


def check_optimizer(settings: Optimizer) -> None:
    if settings.name not in list_optimizers():
        raise unknown("optimizer", settings.name, list_optimizers())
    about = get_optimizer_info(settings.name)
    if about.second_order:
        raise UserError(f"{settings.name} needs second derivatives, which the training step doesn't keep. Use another.")
    if settings.betas and not about.has_betas:
        raise UserError(f"{settings.name} has no betas. Set optimizer.betas to null.")
    try:
        create_optimizer([{"params": [nn.Parameter(torch.zeros(2, 2))]}], settings, fused=False)
    except (ImportError, AssertionError, ValueError, TypeError) as error:
        raise UserError(f"the optimizer {settings.name} cannot be used here: {error}. Use another.") from error


def backbone_groups(model: nn.Module, settings: Optimizer) -> list[dict[str, Any]]:
    def decayed(factor: float) -> list[dict[str, Any]]:
        return param_groups_layer_decay(model, settings.weight_decay, weight_decay_exclude_1d=False, layer_decay=factor)

    if settings.layer_decay:
        groups = decayed(settings.layer_decay)
    elif settings.first_layer_scale:
        depth = max(-math.log2(group["lr_scale"]) for group in decayed(1 / 2))
        groups = decayed(settings.first_layer_scale ** (1 / max(1, depth)))
    else:
        groups = [{"params": [parameter for parameter in model.parameters() if parameter.requires_grad]}]
    scale = 1 if any(isinstance(layer, _BatchNorm) for layer in model.modules()) else settings.no_batchnorm_scale
    return [{**group, "lr_scale": scale * group.get("lr_scale", 1)} for group in groups]


def create_optimizer(groups: list[dict[str, Any]], settings: Optimizer, fused: bool = True) -> torch.optim.Optimizer:
    extras: dict[str, Any] = {"betas": settings.betas} if settings.betas else {}
    if fused and settings.name in FUSED:
        extras["fused"] = True
    groups = [dict(group) for group in groups if group["params"]]
    return create_optimizer_v2(groups, settings.name, settings.lr, settings.weight_decay, settings.momentum, **extras)


def create_schedule(optimizer: torch.optim.Optimizer, settings: Schedule, steps: int) -> Callable[[int], None]:
    """A function that sets the learning rates of a step. It has no state to save."""
    constant = settings.name == "constant"
    scheduler, _ = create_scheduler_v2(
        optimizer,
        "step" if constant else settings.name,
        num_epochs=steps,
        decay_epochs=max(1, round(settings.decay_every * steps)),
        decay_rate=1.0 if constant else settings.decay_rate,
        min_lr=settings.min_lr,
        warmup_lr=0.0,
        warmup_epochs=round(settings.warmup * steps),
    )

    def apply(step: int) -> None:
        scheduler.step(step)
        if settings.name == "step" and step >= settings.warmup * steps:  # timm's has no floor
            for group in optimizer.param_groups:
                group["lr"] = max(group["lr"], settings.min_lr * group.get("lr_scale", 1))

    return apply


def restore(optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    optimizer.load_state_dict(state)
    # Saved moments are contiguous, and fused kernels take them to lie in memory as their parameters do.
    for parameter, moments in optimizer.state.items():
        for name, moment in moments.items():
            if isinstance(moment, Tensor) and moment.shape == parameter.shape and moment.ndim > 1:
                moments[name] = torch.empty_like(parameter, dtype=moment.dtype).copy_(moment)
