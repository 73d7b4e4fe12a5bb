"""Averages of the weights along a stage, each kept as one vector of all P weights."""

from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor

from mdlt_timm.config.base import Length
from mdlt_timm.methods.base import Average


def _views(vector: Tensor, weights: list[Tensor]) -> list[Tensor]:
    """Stretches of `vector` in the weights' shapes and memory layouts, which lets one kernel update them all."""
    pieces = vector.split([weight.numel() for weight in weights])
    return [piece.as_strided(weight.shape, weight.stride()) for piece, weight in zip(pieces, weights, strict=True)]


class EMA(Average, name="ema"):
    """An exponential moving average, corrected for its start as Adam's moments are: the first step is taken whole."""

    class Settings(Average.Settings):
        decay: float | None = Field(None, ge=0, lt=1)

        def follow(self, length: Length) -> dict[str, float]:
            return {"decay": round(max(0, 1 - 5 / length.steps), 6)}  # remembers about a fifth of the stage

    settings: Settings
    mean: Tensor  # [P]

    def start(self, weights: list[Tensor]) -> None:
        self.register_buffer("mean", weights[0].new_zeros(sum(weight.numel() for weight in weights)))

    def add(self, weights: list[Tensor], step: int) -> None:
        decay = self.settings.decay or 0
        torch._foreach_lerp_(_views(self.mean, weights), weights, (1 - decay) / (1 - decay ** (step + 1)))

    def candidate(self, weights: list[Tensor]) -> list[Tensor]:
        return _views(self.mean, weights)


class SWAD(Average, name="swad"):
    """Cha et al. 2021: the mean of every step's weights across the valley of the validation loss.

    Validations cut the stage into segments. The valley starts at the first segment whose loss none of the next
    `settle` − 1 beats. It ends before the first `patience` segments in a row whose losses exceed `tolerance` times the
    mean of those `settle`. Until it starts, the candidate is the latest segment.
    """

    class Settings(Average.Settings):
        settle: int = Field(3, ge=1, le=10)
        patience: int = Field(6, ge=1)
        tolerance: float = Field(1.3, ge=1)

    settings: Settings

    # Each row is a sum of weights, with its number of steps in the last column. The rows: the `settle` latest
    # segments, oldest first; the running segment; the valley; the segments that may yet join it.
    sums: Tensor
    losses: Tensor  # [settle]
    threshold: Tensor  # negative until the valley starts
    strikes: Tensor

    def start(self, weights: list[Tensor]) -> None:
        like, settle = weights[0], self.settings.settle
        self.register_buffer("sums", like.new_zeros(settle + 3, sum(weight.numel() for weight in weights) + 1))
        self.register_buffer("losses", like.new_full((settle,), torch.inf))
        self.register_buffer("threshold", like.new_tensor(-1.0))
        self.register_buffer("strikes", like.new_zeros(()))

    def add(self, weights: list[Tensor], step: int) -> None:
        torch._foreach_add_(_views(self.sums[-3, :-1], weights), weights)
        self.sums[-3, -1] += 1

    def observe(self, live_loss: Callable[[], float]) -> None:
        if self.strikes >= self.settings.patience:
            return
        loss = live_loss()
        segments, valley, doubtful = self.sums[:-3], self.sums[-2], self.sums[-1]
        segments.copy_(self.sums[1:-2].clone())
        self.sums[-3].zero_()
        self.losses.copy_(self.losses.roll(-1))
        self.losses[-1] = loss
        if self.threshold >= 0:
            doubtful += segments[-1]
            self.strikes += 1
            if loss <= self.threshold:
                valley += doubtful
                doubtful.zero_()
                self.strikes.zero_()
        elif self.losses.argmin() == 0:
            self.threshold.fill_(self.settings.tolerance * self.losses.mean())
            valley += segments.sum(0)

    def candidate(self, weights: list[Tensor]) -> list[Tensor]:
        chosen = self.sums[-4 if self.threshold < 0 else -2]
        return _views(chosen[:-1] / chosen[-1], weights)
