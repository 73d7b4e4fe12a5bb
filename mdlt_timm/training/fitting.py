"""A stage with no optimizer: its `fit` makes the classifier from cached features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from mdlt_timm.config.resolve import ResolvedStage
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.errors import UserError
from mdlt_timm.methods.base import Features, Task
from mdlt_timm.methods.objective import build
from mdlt_timm.runtime import rng
from mdlt_timm.training import batches
from mdlt_timm.training.engine import reseed
from mdlt_timm.training.state import TrainState


def fit_images(stage: ResolvedStage, subset: Subset, width: int) -> int:
    """How many training images a fit gets. Each needs room for its features and its logits."""
    room = int(stage.cache_mb * 2**20) // (4 * (width + subset.counts.shape[1]))
    return max(1, min(len(subset.train), room, stage.fit_images or room))


@dataclass
class CachedSplits:
    state: TrainState
    stage: ResolvedStage

    @property
    def learns_from_val(self) -> bool:
        return self.stage.learns_from_val

    def _features(self, split: str, rows: np.ndarray) -> Features:
        subset, z = self.state.subset, self.state.features_of(split, rows)
        return Features(z, *batches.pairs(subset, rows, z.device), torch.from_numpy(subset.groups(rows)).to(z.device))

    @cached_property
    def train(self) -> Features:
        subset, width = self.state.subset, self.state.extractor.network.backbone.width
        return self._features("train", np.sort(subset.by_rank(subset.train)[: fit_images(self.stage, subset, width)]))

    @cached_property
    def val(self) -> Features:
        return self._features("val", self.state.subset.val)


def fit_stage(state: TrainState, name: str) -> dict[str, Any]:
    """Leave the fitted head in `state`, and return its step and validation metrics."""
    stage, distributed, width = state.config.stages[name], state.distributed, state.extractor.network.backbone.width
    assert stage.fit
    reseed(distributed.device, rng.key(state.config.seed, name))
    counts = state.counts.to(distributed.device)
    part = build(stage.fit, Task(counts, width, counts)).to(distributed.device)
    with state.logger.timed(name):
        fitted = part(CachedSplits(state, stage), {key: x.to(distributed.device) for key, x in state.head.items()})
    shapes = {"weight": (counts.shape[1], width), "bias": (counts.shape[1],)}
    if not isinstance(fitted, dict) or {key: getattr(fitted.get(key), "shape", None) for key in shapes} != shapes:
        raise UserError(f"{type(part).__name__}.forward must return a dict of tensors with these shapes: {shapes}.")
    if not all(tensor.isfinite().all() for tensor in fitted.values()):
        raise UserError(f"stage {name}: {stage.fit.name} gave weights that are not finite. Change its settings.")
    # Every process has fitted the same, but for rounding, which must not tell their choices apart.
    head = distributed.on_main(lambda: {key: tensor.detach().float().cpu() for key, tensor in fitted.items()})
    val_logits = head.pop("val_logits", None)
    scored = state.score("val", head, val_logits)
    state.log_validation(name, 0, scored)
    if stage.only_if_better and scored.metrics["mean"] <= state.finished[-1]["val"]["mean"]:
        return {"step": None, "val": state.finished[-1]["val"]}
    state.head = head
    return {"step": 0, "val": scored.metrics} | ({} if val_logits is None else {"learnt_from_val": True})
