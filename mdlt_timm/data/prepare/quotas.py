"""How many images each pair gives to val and to test: by class first, then evenly over the class's domains.

Quotas of small pairs are fractions. They add up by class, so ten cameras with two photos each give as one with twenty.
"""

import numpy as np

SHARE = 0.3  # of the median class
MOST_PER_PAIR = 75  # as in PACS-MLT, the most generous of the published splits
ENOUGH_IMAGES, ENOUGH_SHARE = 1500, 0.2  # val and test together need the lesser of these
MOST_UNEVEN = 5  # to get there, a class may give this many times what the average class does


def quotas(label: np.ndarray, size: np.ndarray, val: int | None, test: int | None) -> tuple[np.ndarray, np.ndarray]:
    """(val, test) for pairs of this `label` and `size`. A number is what the user asked of each pair."""
    held = _whole(_default(label, size))
    to_val = np.where(held >= 3, held // 3, held / 3)
    if not (val or test):
        return to_val * (val is None), (held - to_val) * (test is None)
    wanted_val = to_val if val is None else np.full(len(size), val)
    wanted = wanted_val + (held - to_val if test is None else test)
    held = _whole(np.minimum(wanted, size / 2))
    to_val = held * wanted_val / wanted
    to_val = np.where(held >= 3, to_val.round(), to_val)
    return to_val, held - to_val


def _whole(quota: np.ndarray) -> np.ndarray:
    """Pairs that are large enough give whole numbers, so that even data has exactly even splits."""
    return np.where(quota + 1e-6 >= 3, np.floor(quota + 1e-6), quota)


def _default(label: np.ndarray, size: np.ndarray) -> np.ndarray:
    label = np.unique(label, return_inverse=True)[1]
    pair_most = np.minimum(size / 3, MOST_PER_PAIR)
    class_most = np.bincount(label, pair_most)
    enough = min(ENOUGH_IMAGES, ENOUGH_SHARE * size.sum())
    per_class = _levels(np.zeros(len(class_most), dtype=int), class_most, enough)[0]
    for _ in range(50):
        per_class = min(per_class, MOST_UNEVEN * np.minimum(class_most, per_class).mean())
    per_class = max(per_class, SHARE * np.median(np.bincount(label, size)))
    return np.minimum(pair_most, _levels(label, pair_most, per_class)[label])


def _levels(owner: np.ndarray, most: np.ndarray, total: float) -> np.ndarray:
    """For each owner, the level at which its parts add up to `total`, if each gives that level or its `most`."""
    low = np.zeros(owner.max() + 1)
    high = low + most.max()
    for _ in range(50):
        middle = (low + high) / 2
        short = np.bincount(owner, np.minimum(most, middle[owner])) < total
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return high
