"""Penalties that are zero until step 7, and then bring a run down."""

import os

import torch

from mdlt_timm.methods.base import Penalty


class Infinite(Penalty):
    def forward(self, out):
        return out.logits.new_ones(()) / 0 if out.batch.step >= 7 else out.logits.new_zeros(())


class SteepAtZero(Penalty):
    """Finite itself, but its gradient isn't."""

    def forward(self, out):
        return (out.logits.sum() * 0).sqrt() if out.batch.step == 7 else out.logits.new_zeros(())


class Greedy(Penalty):
    """Asks for a petabyte, in the last process only."""

    def forward(self, out):
        last = int(os.environ.get("RANK", 0)) == int(os.environ.get("WORLD_SIZE", 1)) - 1
        return torch.empty(2**48 if last and out.batch.step == 7 else 1).new_zeros(())
