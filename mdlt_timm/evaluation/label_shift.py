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
    totals = counts.sum(1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, np.nan)
    own = _entropy(shares)
    # Row by row: all mixtures at once would take domains² × classes numbers.
    mixed = np.stack([_entropy((row + shares) / 2) for row in shares])
    return (mixed - (own[:, None] + own) / 2).clip(0)


def _entropy(shares: np.ndarray) -> np.ndarray:
    return -(shares * np.log(np.where(shares > 0, shares, 1))).sum(-1)
