"""The product's own training step round a one-layer backbone: z = tanh(Wx + b)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from mdlt_timm.methods.base import Batch
from mdlt_timm.runtime import rng
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.training.engine import Engine, reseed
from tests import tiny

# A pair with one image, empty pairs, and a class that only one domain has.
COUNTS = [[30, 9, 3, 1], [2, 6, 14, 0], [8, 0, 8, 0]]
IMAGE = (3, 2, 2)


@dataclass
class Data:
    inputs: Tensor
    domains: Tensor
    labels: Tensor
    counts: Tensor

    @classmethod
    def random(cls, counts=COUNTS):
        counts = torch.tensor(counts)
        pairs = torch.arange(counts.numel()).repeat_interleave(counts.flatten())
        domains, labels = pairs // counts.shape[1], pairs % counts.shape[1]
        generator = torch.Generator().manual_seed(0)
        by_domain, by_class, noise = (torch.randn(n, *IMAGE, generator=generator) for n in (*counts.shape, len(pairs)))
        return cls(by_domain[domains] + by_class[labels] + noise, domains, labels, counts)

    def draw(self, step, size=6, present=None):
        """Rows [m, size] of the domains `present`."""
        random = np.random.default_rng(step)
        present = range(len(self.counts)) if present is None else present
        return torch.tensor(np.stack([random.choice(np.flatnonzero(self.domains == d), size) for d in present]))

    def batch(self, rows, step=0):
        domains = self.domains[rows]
        return Batch(
            self.labels[rows].flatten(), domains.flatten(), domains[:, 0].clone(), step, np.random.default_rng(step)
        )


class Toy:
    """One stage of some recipes. It is also the pass over the data that a part's `refresh` is handed."""

    def __init__(self, *recipes, data=None, settings=None, stage="representation", width=8):
        self.data = data = data or Data.random()
        settings = {"steps": 20, f"stages.{stage}.optimizer.lr": 0.02, **(settings or {})}
        config = tiny.resolved(*recipes, sizes=data.counts.sum(1).tolist(), val=1, **settings)
        self.stage = config.stages[stage]
        torch.manual_seed(0)
        self.backbone = nn.Sequential(nn.Flatten(), nn.Linear(data.inputs[0].numel(), width), nn.Tanh())
        self.frozen = self.stage.trains == "head"
        trained = None if self.frozen else self.backbone
        self.engine = Engine(self.stage, data.counts, width, Distributed("fp32"), 0, trained, trained)
        self.objective, self.head = self.engine.objective, self.engine.objective.head

    def __iter__(self):
        for rows in torch.arange(len(self.data.labels)).split(50):
            z = self.head.embed(self.backbone(self.data.inputs[rows]))
            yield z, self.data.domains[rows], self.data.labels[rows]

    def total(self, tensor):
        return tensor

    def step(self, step, rows=None):
        rows = self.data.draw(step) if rows is None else rows
        inputs = self.data.inputs[rows]
        with torch.no_grad():
            for part in self.engine.refreshing(step):
                part.refresh(self)
            if self.frozen:
                inputs = self.backbone(inputs.flatten(0, 1)).unflatten(0, rows.shape)
        terms = self.engine.train_step(step, inputs, self.data.domains[rows], self.data.labels[rows])
        return {name: term.item() for name, term in terms.items()}

    def parameters(self):
        return [*self.backbone.parameters(), *self.head.parameters()]

    def generator(self, step):
        """`batch.random` as the parts get it at this step."""
        return np.random.default_rng(rng.key(self.engine.key, step, "parts"))

    def reseed(self, step, forward):
        """Put torch's generator where the parts find it after the step's `forward`-th pass through the backbone."""
        reseed(torch.device("cpu"), self.engine.key, step, forward)
