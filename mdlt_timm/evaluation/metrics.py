"""Accuracy by domain and by shot."""

from typing import Any

import numpy as np

SHOTS = ("many", "medium", "few", "zero")
COLUMNS = ("mean", "worst", *SHOTS)


def shot_groups(train_counts: np.ndarray, many: int = 100, few: int = 20) -> dict[str, np.ndarray]:
    """Which pairs are in each group, as masks of the shape of `train_counts`."""
    n = train_counts
    return {"many": n > many, "medium": (n > few) & (n <= many), "few": (n > 0) & (n <= few), "zero": n == 0}


def tally(domains: np.ndarray, labels: np.ndarray, predictions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Each pair's correct images and all its images: [2, domains, classes]."""
    table = np.zeros((2, *shape), dtype=np.int64)
    np.add.at(table[0], (domains, labels), predictions == labels)
    np.add.at(table[1], (domains, labels), 1)
    return table


def summarise(table: np.ndarray, groups: dict[str, np.ndarray], names: list[str]) -> dict[str, Any]:
    """Percentages from a `tally`, None for an empty group, with the number of images that each rests on."""
    correct, images = table
    present = [(name, right.sum(), n.sum()) for name, right, n in zip(names, correct, images, strict=True) if n.any()]
    domains = {name: float(100 * right / n) for name, right, n in present}
    scored = {shot: mask & (images > 0) for shot, mask in groups.items()}
    return {
        "mean": float(np.mean(list(domains.values()))),
        "worst": min(domains.values()),
        **{shot: float(100 * np.mean(correct[m] / images[m])) if m.any() else None for shot, m in scored.items()},
        "domains": domains,
        "images": {
            "all": int(images.sum()),
            **{shot: int(images[mask].sum()) for shot, mask in scored.items()},
            "domains": {name: int(n) for name, _, n in present},
        },
    }


def images_behind(metrics: dict[str, Any]) -> dict[str, int]:
    """How many images each of COLUMNS rests on."""
    images, worst = metrics["images"], min(metrics["domains"], key=metrics["domains"].get)
    return {"mean": images["all"], "worst": images["domains"][worst], **{shot: images[shot] for shot in SHOTS}}
