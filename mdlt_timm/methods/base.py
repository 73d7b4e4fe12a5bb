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
import torch
from torch import Tensor, nn

from mdlt_timm.config import plugins
from mdlt_timm.config.base import PartSettings, PenaltySettings


@dataclass(frozen=True)
class Task:
    counts: Tensor  # [D, C] training images per pair
    width: int  # F for a head, H for every other part
    drawn: Tensor  # [D, C] in proportion to which the sampler draws each domain's classes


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


@dataclass(frozen=True)
class Features:
    """Of a split's images, unaugmented."""

    z: Tensor  # [n, F]
    domains: Tensor  # [n] those with no training image are numbered from D on
    labels: Tensor  # [n]
    groups: Tensor  # [n] images that may be frames of one scene share a number

    def where(self, mask: Tensor) -> "Features":
        return Features(*(column[mask] for column in vars(self).values()))

    def joined(self, other: "Features") -> "Features":
        return Features(*map(torch.cat, zip(vars(self).values(), vars(other).values(), strict=True)))


class Splits(Protocol):
    """What a fit is handed. A split's features are computed when they are first read."""

    learns_from_val: bool  # whether the recipe lets a classifier be fitted to the validation images too

    @property
    def train(self) -> Features: ...

    @property
    def val(self) -> Features: ...


class Part(nn.Module):
    slot: ClassVar[str]
    settings: PartSettings
    counts: Tensor

    class Settings(PartSettings):
        pass

    def __init_subclass__(cls, name: str = "") -> None:
        """A shipped part gives the `name` that recipes know it by."""
        if name:
            plugins.REGISTRY[cls.slot][name] = cls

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


class Sampler(Part, name="natural"):
    """How often each domain draws each of its classes, for the whole stage. By default, as often as it has them."""

    slot = "sampler"

    def forward(self, counts: Tensor) -> Tensor:
        """[D, C] → weights [D, C]. An empty pair is never drawn, whatever its weight."""
        return counts


class Balanced(Sampler, name="balanced"):
    class Settings(Sampler.Settings):
        undoes_imbalance = True

    def forward(self, counts: Tensor) -> Tensor:
        return torch.ones_like(counts)


class Transform(Part, name="unchanged"):
    slot = "transform"
    outputs: ClassVar[int | None] = None  # set by a pretext task, whose labels are not the classes

    def forward(self, images: Tensor, batch: Batch, share: slice) -> tuple[Tensor, Batch]:
        """`images` is [m, b', 3, S, S]: the columns `share` of each domain, which this process holds."""
        return images, batch


class Head(Part, name="linear"):
    """Features → z → logits. By default z is the features, and the classifier one linear layer."""

    slot = "head"
    linear_at_test: ClassVar[bool] = True  # whether `fold` gives a weight and a bias alone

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

    @classmethod
    def embeds(cls) -> bool:
        return cls.embed is not Head.embed

    @classmethod
    def can_start_from_linear(cls) -> bool:
        return cls.start_from is not Head.start_from or (cls.linear_at_test and not cls.embeds())


class Loss(Part):
    slot = "loss"

    @abstractmethod
    def forward(self, logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        """[B]"""


class Reducer(Part, name="mean"):
    """Within each domain first, then over the domains. By default both are means."""

    slot = "reducer"

    def per_domain(self, losses: Tensor, batch: Batch) -> Tensor:
        """[B] → [m]"""
        return batch.by_domain(losses).mean(1)

    def forward(self, domain_losses: Tensor, batch: Batch) -> Tensor:
        return domain_losses.mean()


class Penalty(Part):
    slot = "penalties"
    settings: PenaltySettings

    class Settings(PenaltySettings):
        pass

    def weight(self, step: int) -> float | None:
        """None while the penalty is off."""
        return self.settings.weight if step >= self.settings.first_step() else None

    @abstractmethod
    def forward(self, out: Outputs) -> Tensor:
        """The unweighted term."""


class Average(Part, name="live"):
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


class Fit(Part):
    """Makes a stage's classifier from cached features at once, with no optimizer: in closed form, or by a solver."""

    slot = "fit"

    @abstractmethod
    def forward(self, data: Splits, head: dict[str, Tensor]) -> dict[str, Tensor]:
        """From the folded head of the stage before, empty in the first stage, to a new "weight" and "bias".

        A fit that learns from `data.val` adds "folds" [k, C, F + 1]: k classifiers with the bias last, of which the
        i-th has seen no validation image whose group is i modulo k. They give the stage's validation accuracy.
        """
