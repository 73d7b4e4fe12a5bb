"""A split's logits: predictions and their metrics."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdlt_timm.config.schema import Shots
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.evaluation.metrics import HEADLINES, by_class, shot_groups, summarise, tally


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


def score(
    logits: Iterable[Tensor],
    shards: Shards,
    rows: np.ndarray,
    counts: np.ndarray,
    shots: Shots,
    classes: list[str] | None = None,
    commonest: int | None = None,
) -> Scored:
    """`logits` come in pieces of consecutive rows. `counts` is N, which puts pairs in shot groups.

    `classes` names the columns of both, where a model has further ones after the data's. The baseline always answers
    `commonest`, by default the commonest class of N.
    """
    domains, labels, classes = shards.domain[rows], shards.label[rows], classes or shards.manifest.classes
    # Made beforehand: small results left between the pieces would keep the allocator from reusing their room.
    predictions, (highest, log_p_own) = np.empty_like(labels), np.empty((2, len(rows)), dtype=np.float32)
    cut = slice(0, 0)
    for piece in logits:
        log_p, cut = piece.log_softmax(1), slice(cut.stop, cut.stop + len(piece))
        own = log_p.gather(1, torch.from_numpy(labels[cut, None]).to(piece.device))[:, 0]
        highest[cut], predictions[cut], log_p_own[cut] = (column.cpu().numpy() for column in (*log_p.max(1), own))

    def measured(answers: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        table = tally(domains, labels, answers, counts.shape)
        summary = summarise(table, shot_groups(counts, shots.many, shots.few), shards.manifest.domains)
        return table, summary | by_class(labels, answers, classes)

    table, metrics = measured(predictions)
    if commonest is None:
        commonest = int((counts.sum(0) if counts.any() else np.bincount(labels)).argmax())
    trivial = measured(np.full_like(labels, commonest))[1]
    metrics["baseline"] = {"class": classes[commonest], **{key: trivial[key] for key in HEADLINES}}
    return Scored(rows, domains, labels, predictions, np.exp(highest), -float(log_p_own.mean()), table, metrics)
