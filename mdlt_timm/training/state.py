"""What the stages of a run share."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdlt_timm.config.resolve import Resolved
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.evaluation.scoring import Scored, score
from mdlt_timm.models.extractor import FeatureExtractor
from mdlt_timm.models.feature_cache import FeatureCache
from mdlt_timm.models.head import logits_in_pieces
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.runtime.faults import Signals
from mdlt_timm.training.checkpoints import Checkpoints
from mdlt_timm.training.logger import Logger

Tensors = dict[str, Tensor]


@dataclass
class TrainState:
    config: Resolved
    subset: Subset
    extractor: FeatureExtractor
    distributed: Distributed
    checkpoints: Checkpoints
    logger: Logger
    signals: Signals
    # The finished stages as results.json lists them, and the folded head that the last of them selected.
    finished: list[dict[str, Any]] = field(default_factory=list)
    head: Tensors = field(default_factory=dict)
    interrupted: dict[str, Any] | None = None  # the stage that a checkpoint left running, until its loop takes it
    cache: FeatureCache | None = None  # until the backbone has left its pretrained weights
    # By split: its rows and their features, for the backbone as it stands. Whoever changes its weights clears this.
    features: dict[str, tuple[np.ndarray, Tensor]] = field(default_factory=dict)

    @property
    def counts(self) -> Tensor:
        """N as methods see it: of the training domains alone."""
        return torch.from_numpy(self.subset.counts[self.subset.training_domains])

    def features_of(self, split: str, rows: np.ndarray) -> Tensor:
        """`rows` ascend."""
        known, features = self.features.get(split, (rows[:0], None))
        if features is not None and np.isin(rows, known).all():
            return features if len(rows) == len(known) else features[torch.from_numpy(np.searchsorted(known, rows))]
        compute = self.cache.features if self.cache else partial(self.extractor.features, keep=split == "val")
        self.features[split] = rows, compute(split, rows)
        return self.features[split][1]

    def score(self, split: str, head: Tensors, logits: Iterable[Tensor] | None = None) -> Scored:
        """`logits` stand in for those of a head that has learnt from this split."""
        subset, rows = self.subset, getattr(self.subset, split)
        with self.logger.timed("validation" if split == "val" else split):
            if logits is None:
                logits = logits_in_pieces(head, self.features_of(split, rows), subset.shards.domain[rows])
            scored = score(logits, subset.shards, rows, subset.counts, self.config.data.shots)
        scored.metrics["overlap"] = subset.overlap.get(split)
        return scored

    def lead(self, val: dict[str, Any], other: dict[str, Any]) -> float:
        """Of one model's validation metrics over another's. Equal accuracies tie, however their sums were rounded."""
        return round(val[self.config.select_on] - other[self.config.select_on], 9)

    def stamp(self, stage: str, step: int) -> dict[str, Any]:
        before = sum(self.config.stages[done["name"]].steps for done in self.finished)
        return {"stage": stage, "step": step, "run_step": before + step}

    def log_validation(self, stage: str, step: int, scored: Scored) -> None:
        val = {key: value for key, value in scored.metrics.items() if key not in ("classes", "baseline", "overlap")}
        self.logger.metrics({**self.stamp(stage, step), "val": val, "val_loss": scored.loss})
        self.distributed.say(f"{stage}: step {step}, validation {val[self.config.select_on]:.1f}%")

    def load_backbone(self, weights: Tensors) -> None:
        self.extractor.network.backbone.load_state_dict(weights)
        self.features.clear()
        self.cache = None

    def restore(self, saved: dict[str, Any]) -> None:
        self.load_backbone(saved["backbone"])
        self.head, self.finished, self.interrupted = saved["head"], saved["finished"], saved.get("stage")

    def finish_stage(self, name: str, selected: dict[str, Any], file: Path) -> None:
        """Test the model that the stage selected, and keep it in `file`."""
        test = self.score("test", self.head).metrics if selected["val"] else None
        self.finished.append({"name": name, **selected, "test": test})
        if self.distributed.is_main:
            self.checkpoints.save(self._model(), file)
        self.save(None)

    def save(self, stage: dict[str, Any] | None) -> None:
        """`stage` is the state of the running stage, if any."""
        if self.distributed.is_main:
            with self.logger.timed("checkpoints"):
                self.checkpoints.save({**self._model(), "stage": stage})

    def _model(self) -> dict[str, Any]:
        backbone = self.extractor.network.backbone.state_dict()
        return {"backbone": backbone, "head": self.head, "finished": self.finished, "records": self.logger.records}
