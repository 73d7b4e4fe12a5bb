"""How uneven the classes are, within domains and between them. Counts are [domains, classes]."""

import numpy as np


def imbalance_ratio(counts: np.ndarray) -> float | None:
    """The largest count over the smallest that isn't 0; None if all are."""
    present = counts[counts > 0]
    return float(present.max() / present.min()) if present.size else None


def jensen_shannon(counts: np.ndarray) -> np.ndarray:
    """The divergence between each two domains' label distributions, from 0 to ln 2 nats: [domains, domains].

    Its square root is the label-shift term in the SMDG paper's bound on target risk. An empty domain gives NaN.
    """
    present = counts.any(1)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    # Each domain's divergence from its mixture with every other, over its own classes alone: most have few of many.
    halves = np.zeros((len(counts), len(counts)))
    for half, own in zip(halves, shares, strict=True):
        p, others = own[own > 0], shares[:, own > 0]
        half[:] = np.log(2 * p / (p + others)) @ p / 2
    return np.where(np.outer(present, present), (halves + halves.T).clip(0), np.nan)
