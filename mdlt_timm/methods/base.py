"""The slots of a method. Each base class is also its slot's default, where there is one.

Shapes: a batch has B = m·b rows, b from each of m domains, domain by domain. There are D training domains and C
classes. The backbone gives F features; `z`, which the classifier reads, has H.

A part's state lives in buffers. `forward` never changes it: `commit` does, once a step, or `refresh`. Random numbers
come from torch's global generator or `batch.random`; both are seeded by the step, alike on every process.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import numpy as np
from torch import Tensor, nn

from mdlt_timm.config.base import PartSettings, PenaltySettings
from mdlt_timm.config.parts import PARTS

_SETTINGS = {settings.code: settings for by_name in PARTS.values() for settings in by_name.values()}


@dataclass(frozen=True)
class Task:
    counts: Tensor  # [D, C] training images per pair
    width: int  # F for a head, H for every other part
    balanced: bool = False  # whether classes are drawn uniformly within each domain


@dataclass(frozen=True)
class Batch:
    labels: Tensor  # [B]
    domains: Tensor  # [B]
    present: Tensor  # [m] the batch's domains, ascending. Past 8 domains, not all are there
    step: int
    random: np.random.Generator
    blend: tuple[Tensor, Tensor] | None = None  # [B] each row's partner, and [B] the share that is its own

    def by_domain(self, rows: Tensor) -> Tensor:
        """[B, …] → [m, b, …]"""
        return rows.unflatten(0, (len(self.present), -1))

    def only(self, block: int) -> "Batch":
        """The rows of the batch's `block`-th domain."""
        labels, domains = self.by_domain(self.labels)[block], self.by_domain(self.domains)[block]
        return replace(self, labels=labels, domains=domains, present=self.present[block : block + 1])


@dataclass
class Outputs:
    batch: Batch
    z: Tensor  # [B, H]
    logits: Tensor  # [B, C]
    domain_losses: Tensor  # [m]
    terms: dict[str, Tensor] = field(default_factory=dict)  # unweighted, apart from "objective"


class Pass(Protocol):
    """One pass over the training images, augmented, in evaluation mode. Each process sees its own share."""

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """(z, domains, labels)"""

    def total(self, tensor: Tensor) -> Tensor:
        """The sum of `tensor` over all processes."""


class Part(nn.Module):
    slot: ClassVar[str]
    Settings: ClassVar[type[PartSettings]] = PartSettings
    counts: Tensor

    def __init_subclass__(cls) -> None:
        """A shipped part gets its settings here, so that a user's subclass of it inherits them and their traits."""
        module = cls.__module__.removeprefix(f"{__package__}.")
        if module not in ("base", "objective"):  # a class derived from a slot's default is no longer that default
            cls.Settings = _SETTINGS.get(f"{module}:{cls.__name__}", cls.Settings)

    def __init__(self, settings: Any, task: Task) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("counts", task.counts.float(), persistent=False)
        self.setup(task)

    def setup(self, task: Task) -> None:
        """Make parameters and buffers."""

    def commit(self, out: Outputs) -> None:
        """Change state, once a step, after the update and without gradients."""

    def refreshes(self, step: int) -> bool:
        """Whether `refresh` should be called before this step."""
        return False

    def refresh(self, data: Pass) -> None:
        """Change state from a whole pass over the data."""

    def clears_optimizer(self, step: int) -> bool:
        """Whether the optimizer should forget its moments before this step."""
        return False


class Transform(Part):
    slot = "transform"
    outputs: ClassVar[int | None] = None  # set by a pretext task, whose labels are not the classes

    def forward(self, images: Tensor, batch: Batch, share: slice) -> tuple[Tensor, Batch]:
        """`images` is [m, b', 3, S, S]: the columns `share` of each domain, which this process holds."""
        return images, batch


class Head(Part):
    """Features → z → logits. By default z is the features, and the classifier one linear layer."""

    slot = "head"

    def setup(self, task: Task) -> None:
        self.width = task.width
        self.classifier = nn.Linear(task.width, task.counts.shape[1])

    def embed(self, features: Tensor) -> Tensor:
        return features

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        """Training-time logits."""
        return self.classifier(z)

    def fold(self) -> dict[str, Tensor]:
        """The head at test time, as `classify` reads it: "weight" [C, F] and "bias" [C]."""
        return {"weight": self.classifier.weight, "bias": self.classifier.bias}

    def start_from(self, folded: dict[str, Tensor]) -> None:
        """Go on from the head that the stage before selected."""
        self.classifier.load_state_dict(folded)


class Loss(Part):
    slot = "loss"

    @abstractmethod
    def forward(self, logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        """[B]"""


class Reducer(Part):
    """Within each domain first, then over the domains. By default both are means."""

    slot = "reducer"

    def per_domain(self, losses: Tensor, batch: Batch) -> Tensor:
        """[B] → [m]"""
        return batch.by_domain(losses).mean(1)

    def forward(self, domain_losses: Tensor, batch: Batch) -> Tensor:
        return domain_losses.mean()


class Penalty(Part):
    slot = "penalties"
    Settings = PenaltySettings

    def weight(self, step: int) -> float | None:
        """None while the penalty is off."""
        return self.settings.weight if step >= self.settings.first_step() else None

    @abstractmethod
    def forward(self, out: Outputs) -> Tensor:
        """The unweighted term."""


class Average(Part):
    """Decides which weights are validated and kept. By default, the live ones."""

    slot = "average"

    def start(self, weights: list[Tensor]) -> None:
        """Make buffers for these weights."""

    def add(self, weights: list[Tensor], step: int) -> None:
        """Take in the live weights after a step."""

    def observe(self, live_loss: Callable[[], float]) -> None:
        """Before a validation. `live_loss` costs a pass over the validation images: call it before changing state."""

    def candidate(self, weights: list[Tensor]) -> list[Tensor] | None:
        """What to validate in place of `weights`, if anything."""
        return None
