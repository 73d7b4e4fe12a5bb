"""The settings of every shipped part, by slot and name.

They stand apart from the mathematics in `mdlt_timm.methods` only so that a recipe can be checked without torch.
"""

import math
from typing import Literal

from pydantic import Field

from mdlt_timm.config.base import Length, PartSettings, PenaltySettings, tunable


def warm_up(length: Length) -> int:
    return min(500, length.steps // 5)


class Unchanged(PartSettings):
    code = "base:Transform"


class Mixup(PartSettings):
    code, cross_domain = "transforms:Mixup", True
    alpha: float = tunable(0.2, {"log10": [-1, 1]}, gt=0)


class Rotation(PartSettings):
    code = "transforms:Rotation"


class Linear(PartSettings):
    code = "base:Head"


class Bottleneck(PartSettings):
    code = "heads:Bottleneck"
    width: int = Field(256, ge=1, le=65_536)


class Cosine(PartSettings):
    code = "heads:Cosine"
    scale: float | None = Field(None, gt=0)  # 8 + 2·ln(classes)


class MTL(PartSettings):
    code, whole_batch = "heads:MTL", True
    batch_share: float = tunable(0.99, {"choice": [0.5, 0.9, 0.99, 1.0]}, gt=0, le=1)


class RSC(PartSettings):
    code, whole_batch = "heads:RSC", True
    feature_share: float = tunable(1 / 3, {"uniform": [0, 0.5]}, ge=0, lt=1)
    sample_share: float = tunable(1 / 3, {"uniform": [0, 0.5]}, ge=0, le=1)


class CrossEntropy(PartSettings):
    code = "losses:CrossEntropy"


class Focal(PartSettings):
    code = "losses:Focal"
    gamma: float = tunable(1.0, {"log10": [-0.3, 0.7]}, ge=0)


class LDAM(PartSettings):
    code = "losses:LDAM"
    max_margin: float = tunable(0.5, {"log10": [-1, -0.1]}, ge=0)
    scale: float = tunable(30.0, {"choice": [10, 30]}, gt=0)


class BalancedSoftmax(PartSettings):
    code = "losses:BalancedSoftmax"


class Adjusted(PartSettings):
    code = "losses:Adjusted"
    tau: float = tunable(1.0, {"uniform": [0.75, 1.5]}, ge=0)
    empty: float = Field(0.001, gt=0, le=1)


class Mean(PartSettings):
    code = "base:Reducer"


class Reweight(PartSettings):
    code = "reducers:Reweight"
    power: float = Field(1.0, ge=0)


class EffectiveNumber(PartSettings):
    code = "reducers:EffectiveNumber"
    beta: float = tunable(0.9999, {"choice": [0.99, 0.999, 0.9999, 0.99999]}, ge=0, lt=1)


class GroupDRO(PartSettings):
    code, cross_domain, whole_batch = "reducers:GroupDRO", True, True
    eta: float = tunable(0.01, {"log10": [-3, -1]}, ge=0)


class BoDA(PenaltySettings):
    code, cross_domain = "boda:BoDA", True
    weight: float = tunable(0.1, {"log10": [-2, -0.5]}, ge=0)
    nu: float = tunable(0.5, {"log10": [-0.5, 0]}, ge=0)
    temperature: float = tunable(1.0, {"log10": [-1, 0.5]}, gt=0)
    momentum: float = tunable(0.2, {"uniform": [0, 0.4]}, ge=0, lt=1)
    balanced: bool = True
    distance: Literal["euclidean", "mahalanobis"] = "euclidean"
    shrinkage: float = Field(50.0, gt=0)
    start_step: int | None = Field(None, ge=0)
    refresh_every: int | None = Field(None, ge=1)

    def follow(self, length: Length) -> None:
        if self.start_step is None:
            self.start_step = warm_up(length)
        if self.refresh_every is None:
            two_passes = 10 * math.ceil(2 * length.steps_per_pass / 10)
            self.refresh_every = max(1, min(two_passes, (length.steps - 1) // 5))

    def first_step(self) -> int:
        return max(self.start_step or 0, self.refresh_every or 1)


class SMDG(PenaltySettings):
    code, cross_domain = "smdg:SMDG", True
    weight: float = tunable(0.1, {"log10": [-2, 0]}, ge=0)
    gamma: float = tunable(0.3, {"uniform": [0.1, 0.9]}, gt=0, le=1)


class CORAL(PenaltySettings):
    code, cross_domain, smallest_batch = "alignment:CORAL", True, 2
    weight: float = tunable(1.0, {"log10": [-1, 1]}, ge=0)


class MMD(CORAL):
    code, smallest_batch = "alignment:MMD", 1


class Annealed(PenaltySettings):
    cross_domain = True
    anneal_step: int | None = Field(None, ge=0)

    def follow(self, length: Length) -> None:
        if self.anneal_step is None:
            self.anneal_step = warm_up(length)

    def first_step(self) -> int:
        return self.anneal_step or 0


class IRM(Annealed):
    code, smallest_batch = "invariance:IRM", 2
    weight: float = tunable(100.0, {"log10": [-1, 5]}, ge=0)


class VREx(Annealed):
    code = "invariance:VREx"
    weight: float = tunable(10.0, {"log10": [-1, 5]}, ge=0)


class Plain(PartSettings):
    code = "objective:Update"


class DomainByDomain(PartSettings):
    """An update rule that shows the model one domain at a time."""

    cross_domain = True


class MLDG(DomainByDomain):
    code = "meta:MLDG"
    beta: float = tunable(1.0, {"log10": [-1, 1]}, ge=0)


class Fish(DomainByDomain):
    code = "meta:Fish"
    meta_lr: float = tunable(0.5, {"choice": [0.05, 0.1, 0.5]}, gt=0, le=1)


class DANN(PartSettings):
    code, cross_domain, whole_batch = "adversarial:DANN", True, True
    weight: float = tunable(1.0, {"log10": [-2, 2]}, ge=0)
    conditional: bool = False
    discriminator_steps: int = tunable(1, {"choice": [1, 2, 4]}, ge=1)
    gradient_penalty: float = tunable(0.0, {"log10": [-2, 1]}, ge=0)
    width: int = Field(256, ge=1, le=65_536)
    layers: int = Field(3, ge=2, le=32)


class SagNet(PartSettings):
    code, whole_batch = "adversarial:SagNet", True
    weight: float = tunable(0.1, {"log10": [-2, 1]}, ge=0)


class NoAverage(PartSettings):
    code = "base:Average"


class EMA(PartSettings):
    code = "averaging:EMA"
    decay: float | None = Field(None, ge=0, lt=1)

    def follow(self, length: Length) -> None:
        if self.decay is None:
            self.decay = round(max(0, 1 - 5 / length.steps), 6)  # remembers about a fifth of the stage


class SWAD(PartSettings):
    code = "averaging:SWAD"
    settle: int = Field(3, ge=1, le=10)
    patience: int = Field(6, ge=1)
    tolerance: float = Field(1.3, ge=1)


PARTS: dict[str, dict[str, type[PartSettings]]] = {
    "transform": {"unchanged": Unchanged, "mixup": Mixup, "rotation": Rotation},
    "head": {"linear": Linear, "bottleneck": Bottleneck, "cosine": Cosine, "mtl": MTL, "rsc": RSC},
    "loss": {"ce": CrossEntropy, "focal": Focal, "ldam": LDAM, "bsoftmax": BalancedSoftmax, "adjusted": Adjusted},
    "reducer": {"mean": Mean, "reweight": Reweight, "cbloss": EffectiveNumber, "groupdro": GroupDRO},
    "penalties": {"boda": BoDA, "smdg": SMDG, "coral": CORAL, "mmd": MMD, "irm": IRM, "vrex": VREx},
    "update": {"plain": Plain, "mldg": MLDG, "fish": Fish, "dann": DANN, "sagnet": SagNet},
    "average": {"live": NoAverage, "ema": EMA, "swad": SWAD},
}

# The slots that hold exactly one part. The first name of each is its default.
SLOTS = tuple(slot for slot in PARTS if slot != "penalties")
