"""A stage with no optimizer: its `fit` makes the classifier from cached features."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mdlt_timm.config.resolve import ResolvedStage
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.errors import UserError
from mdlt_timm.methods.base import Features, Task
from mdlt_timm.methods.objective import build
from mdlt_timm.models.head import pieces
from mdlt_timm.runtime import rng
from mdlt_timm.training import batches
from mdlt_timm.training.engine import reseed
from mdlt_timm.training.state import TrainState


def _room(stage: ResolvedStage, subset: Subset, width: int, logits: int) -> int:
    """For how many images, each with its features and this many rows of logits."""
    return max(1, int(stage.cache_mb * 2**20) // (4 * (width + logits * subset.counts.shape[1])))


def fit_images(stage: ResolvedStage, subset: Subset, width: int) -> int:
    """How many training images a fit gets."""
    room = _room(stage, subset, width, logits=4)  # with their offsets, softmax and gradient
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
    def all_val(self) -> Features:
        return self._features("val", self.state.subset.val)

    @cached_property
    def val(self) -> Features:
        subset, z = self.state.subset, self.all_val.z
        taken = subset.by_rank(subset.val)[: _room(self.stage, subset, z.shape[1], logits=10)]  # a blend's members
        return self.all_val.where(torch.from_numpy(np.isin(subset.val, taken)).to(z.device))

    def cross_validated(self, folds: Tensor) -> Iterator[Tensor]:
        """Validation logits in pieces, each row from the classifier that did not see it."""
        val, folds = self.all_val, folds.to(self.all_val.z.device)
        for cut in pieces(len(val.z), len(folds) * folds.shape[1]):
            logits = F.pad(val.z[cut], (0, 1), value=1) @ folds.mT
            yield logits[val.groups[cut] % len(folds), torch.arange(logits.shape[1], device=logits.device)]


def fit_stage(state: TrainState, name: str) -> dict[str, Any]:
    """Leave the fitted head in `state`, and return its step and validation metrics."""
    stage, distributed, width = state.config.stages[name], state.distributed, state.extractor.network.backbone.width
    assert stage.fit
    reseed(distributed.device, rng.key(state.config.seed, name))
    counts = state.counts.to(distributed.device)
    part = build(stage.fit, Task(counts, width, counts)).to(distributed.device)
    splits = CachedSplits(state, stage)
    with state.logger.timed(name):
        fitted = part(splits, {key: x.to(distributed.device) for key, x in state.head.items()})
    shapes = {"weight": (counts.shape[1], width), "bias": (counts.shape[1],)}
    if not isinstance(fitted, dict) or {key: getattr(fitted.get(key), "shape", None) for key in shapes} != shapes:
        raise UserError(f"{type(part).__name__}.forward must return a dict of tensors with these shapes: {shapes}.")
    if not all(tensor.isfinite().all() for tensor in fitted.values()):
        raise UserError(f"stage {name}: {stage.fit.name} gave weights that are not finite. Change its settings.")
    # Every process has fitted the same, but for rounding, which must not tell their choices apart.
    head = distributed.on_main(lambda: {key: tensor.detach().float().cpu() for key, tensor in fitted.items()})
    folds = head.pop("folds", None)
    scored = state.score("val", head, None if folds is None else splits.cross_validated(folds))
    state.log_validation(name, 0, scored)
    if stage.only_if_better and state.lead(scored.metrics, state.finished[-1]["val"]) <= 0:
        return {"step": None, "val": state.finished[-1]["val"]}
    state.head = head
    return {"step": 0, "val": scored.metrics} | ({} if folds is None else {"learnt_from_val": True})
