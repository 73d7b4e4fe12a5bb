"""What the stages of a run share."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from mdlt_timm.config.schema import Config
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.evaluation.scoring import Scored, score
from mdlt_timm.models.extractor import FeatureExtractor
from mdlt_timm.runtime.faults import Signals
from mdlt_timm.training.checkpoints import Checkpoints
from mdlt_timm.training.logger import Logger

Tensors = dict[str, Tensor]


@dataclass
class TrainState:
    config: Config
    subset: Subset
    extractor: FeatureExtractor
    checkpoints: Checkpoints
    logger: Logger
    signals: Signals
    # The finished stages as results.json lists them, and the folded head that the last of them selected.
    finished: list[dict[str, Any]] = field(default_factory=list)
    head: Tensors = field(default_factory=dict)
    # By split, for the backbone as it stands. Whoever changes its weights clears this.
    features: Tensors = field(default_factory=dict)

    def score(self, split: str, head: Tensors) -> Scored:
        rows = getattr(self.subset, split)
        with self.logger.timed("validation" if split == "val" else split):
            if split not in self.features:
                self.features[split] = self.extractor.features(split, rows, keep=split == "val")
            return score(
                head, self.features[split], self.subset.shards, rows, self.subset.counts, self.config.data.shots
            )

    def load_backbone(self, weights: Tensors) -> None:
        self.extractor.network.backbone.load_state_dict(weights)
        self.features.clear()

    def model(self) -> dict[str, Any]:
        """Between stages: the selected model, and how it came about."""
        return {"backbone": self.extractor.network.backbone.state_dict(), "head": self.head, "finished": self.finished}

    def restore(self, model: dict[str, Any]) -> None:
        self.load_backbone(model["backbone"])
        self.head, self.finished = model["head"], model["finished"]

    def save(self, stage: dict[str, Any] | None) -> None:
        """`stage` is the state of the running stage, if any."""
        if self.extractor.distributed.is_main:
            with self.logger.timed("checkpoints"):
                self.checkpoints.save({**self.model(), "records": self.logger.records, "stage": stage})
