"""A split's logits: predictions and their metrics."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from mdlt_timm.config.schema import Shots
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.evaluation.metrics import shot_groups, summarise, tally


@dataclass(frozen=True)
class Scored:
    """All on the CPU. Domains and labels are positions in the manifest's lists."""

    rows: np.ndarray  # [n]
    domains: np.ndarray  # [n]
    labels: np.ndarray  # [n]
    predictions: np.ndarray  # [n]
    confidences: np.ndarray  # [n]
    loss: float  # cross-entropy
    table: np.ndarray  # [2, D, C] correct and all images of each pair
    metrics: dict[str, Any]


def score(logits: Tensor, shards: Shards, rows: np.ndarray, counts: np.ndarray, shots: Shots) -> Scored:
    """`counts` is N, which puts pairs in shot groups."""
    domains, labels = shards.domain[rows], shards.label[rows]
    log_p = logits.log_softmax(1).cpu().numpy()
    predictions = log_p.argmax(1)
    table = tally(domains, labels, predictions, counts.shape)
    metrics = summarise(table, shot_groups(counts, shots.many, shots.few), shards.manifest.domains)
    loss = -float(log_p[np.arange(len(rows)), labels].mean())
    return Scored(rows, domains, labels, predictions, np.exp(log_p.max(1)), loss, table, metrics)
