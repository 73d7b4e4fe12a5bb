"""Heads other than one linear layer."""

import math

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from mdlt_timm.config.base import tunable
from mdlt_timm.methods.base import Batch, Head, Outputs, Task


class Bottleneck(Head, name="bottleneck"):
    """SMDG's head: z = Linear(F, 256), logits = Linear(256, C). With nothing between, the two fold into one."""

    class Settings(Head.Settings):
        width: int = Field(256, ge=1, le=65_536)

    settings: Settings

    def setup(self, task: Task) -> None:
        self.width = self.settings.width
        self.projection = nn.Linear(task.width, self.width)
        self.classifier = nn.Linear(self.width, task.counts.shape[1])

    def embed(self, features: Tensor) -> Tensor:
        return self.projection(features)

    def fold(self) -> dict[str, Tensor]:
        return {
            "weight": self.classifier.weight @ self.projection.weight,
            "bias": self.classifier(self.projection.bias),
        }


def default_scale(classes: int) -> float:
    return 8 + 2 * math.log(classes)


class Cosine(Head, name="cosine"):
    """logits = scale · cos(z, w_c), with no bias (Gidaris and Komodakis 2018).

    Bounded logits cannot outgrow a margin or a logit adjustment by memorising a rare pair. At test time ‖z‖ is replaced
    by its running mean, which changes no prediction and makes the head linear.
    """

    class Settings(Head.Settings):
        scale: float | None = Field(None, gt=0)  # 8 + 2·ln(classes)

    settings: Settings
    norm: Tensor  # 0 until the first step

    def setup(self, task: Task) -> None:
        classes, self.width = task.counts.shape[1], task.width
        self.classifier = nn.Linear(task.width, classes, bias=False)
        self.scale = self.settings.scale or default_scale(classes)
        self.register_buffer("norm", torch.zeros(()))

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        return self.scale * F.normalize(z) @ F.normalize(self.classifier.weight).T

    def commit(self, out: Outputs) -> None:
        self.norm.lerp_(out.z.norm(dim=1).mean(), torch.where(self.norm > 0, 0.05, 1.0))

    def fold(self) -> dict[str, Tensor]:
        weight = self.scale / self.norm.clamp(min=1e-6) * F.normalize(self.classifier.weight)
        return {"weight": weight, "bias": weight.new_zeros(len(weight))}

    def start_from(self, folded: dict[str, Tensor]) -> None:
        """At unit length, so that a learning rate turns the classes' vectors alike on any backbone."""
        self.classifier.load_state_dict({"weight": F.normalize(folded["weight"])})


class MTL(Head, name="mtl"):
    """Marginal transfer learning (Blanchard et al. 2021): logits = Linear([z, mean z of the image's domain]).

    In training that mean is a·batch mean + (1 − a)·stored; at test time it is the mean over the domain's images. The
    public versions overwrite the mean with noise; this one doesn't.
    """

    class Settings(Head.Settings):
        whole_batch = rewrites_features = True
        batch_share: float = tunable(0.99, {"choice": [0.5, 0.9, 0.99, 1.0]}, gt=0, le=1)

    settings: Settings
    means: Tensor
    linear_at_test = False

    def setup(self, task: Task) -> None:
        self.width = task.width
        self.classifier = nn.Linear(2 * task.width, task.counts.shape[1])
        self.register_buffer("means", torch.zeros(len(task.counts), task.width))

    def _means(self, z: Tensor, batch: Batch) -> Tensor:
        return torch.lerp(self.means[batch.present], batch.by_domain(z).mean(1), self.settings.batch_share)

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        context = self._means(z, batch)[:, None].expand_as(batch.by_domain(z)).flatten(0, 1)
        return self.classifier(torch.cat([z, context], 1))

    def commit(self, out: Outputs) -> None:
        self.means[out.batch.present] = self._means(out.z, out.batch)

    def fold(self) -> dict[str, Tensor]:
        weight, context = self.classifier.weight.chunk(2, 1)
        return {"weight": weight, "context": context, "bias": self.classifier.bias}


class RSC(Head, name="rsc"):
    """Representation self-challenging (Huang et al. 2020, as in DomainBed).

    Mutes the features with the largest gradient of the true logit, in the samples whose confidence this lowers most.
    For a linear classifier that gradient is the true class's row of weights, so no backward pass is needed.
    """

    class Settings(Head.Settings):
        whole_batch = rewrites_features = True
        feature_share: float = tunable(1 / 3, {"uniform": [0, 0.5]}, ge=0, lt=1)
        sample_share: float = tunable(1 / 3, {"uniform": [0, 0.5]}, ge=0, le=1)

    settings: Settings

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        with torch.no_grad():
            muted = _largest(self.classifier.weight[batch.labels], self.settings.feature_share)
            before, after = (self.classifier(x).softmax(1).gather(1, batch.labels[:, None]) for x in (z, z * ~muted))
            challenged = _largest((before - after).T, self.settings.sample_share).T
        return self.classifier(z * ~(muted & challenged))


def _largest(values: Tensor, share: float) -> Tensor:
    """Marks the largest `share` of each row."""
    chosen = values.topk(round(share * values.shape[1]), 1).indices
    return torch.zeros_like(values, dtype=torch.bool).scatter_(1, chosen, True)
