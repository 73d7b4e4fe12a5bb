"""Accuracy by domain, by shot and by class."""

from typing import Any

import numpy as np

SHOTS = ("many", "medium", "few", "zero")
COLUMNS = ("mean", "worst", *SHOTS)
HEADLINES = ("mean", "balanced", "macro_f1")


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
        "balanced": balanced(table),
        "worst": min(domains.values()),
        **{shot: float(100 * np.mean(correct[m] / images[m])) if m.any() else None for shot, m in scored.items()},
        "domains": domains,
        "images": {
            "all": int(images.sum()),
            **{shot: int(images[mask].sum()) for shot, mask in scored.items()},
            "domains": {name: int(n) for name, _, n in present},
        },
    }


def balanced(table: np.ndarray) -> float:
    """Each domain's mean recall of the classes that it has, averaged over the domains."""
    correct, images = table[:, table[1].any(1)]
    return float(100 * np.mean((correct / images.clip(1)).sum(1) / (images > 0).sum(1)))


def by_class(labels: np.ndarray, predictions: np.ndarray, names: list[str]) -> dict[str, Any]:
    """Of all domains together. The macro F1 averages the classes that have images, so every model has the same ones."""
    found = labels[labels == predictions]
    right, images, called = (np.bincount(each, minlength=len(names)).tolist() for each in (found, labels, predictions))
    classes = {
        name: {
            "precision": 100 * hits / calls if calls else None,
            "recall": 100 * hits / n if n else None,
            "f1": 200 * hits / (n + calls),
            "images": n,
        }
        for name, hits, n, calls in zip(names, right, images, called, strict=True)
        if n or calls
    }
    return {"macro_f1": float(np.mean([each["f1"] for each in classes.values() if each["images"]])), "classes": classes}


def images_behind(metrics: dict[str, Any]) -> dict[str, int]:
    """How many images each of COLUMNS rests on."""
    images, worst = metrics["images"], min(metrics["domains"], key=metrics["domains"].get)
    return {"mean": images["all"], "worst": images["domains"][worst], **{shot: images[shot] for shot in SHOTS}}
