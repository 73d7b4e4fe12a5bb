"""How far a measured accuracy can be trusted. The frames of a burst are right or wrong together, so groups count."""

from dataclasses import dataclass

import numpy as np

Z = 1.96  # 95%
FEWEST_GROUPS = 5  # with fewer, an accuracy says next to nothing


@dataclass(frozen=True)
class Accuracies:
    """Of sets of images, such as classes: each field is [sets]. The last three are in percent, NaN for an empty set."""

    right: np.ndarray
    images: np.ndarray
    groups: np.ndarray
    accuracy: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def judged(self) -> np.ndarray:
        return self.groups >= FEWEST_GROUPS

    def weakest(self) -> np.ndarray:
        """The sets that have images, those that can be judged first, and of each kind those with mistakes first.

        Then the order is by the interval's upper end, so that 1 right of 50 comes before 0 of 5.
        """
        order = np.lexsort((self.high, self.right == self.images, ~self.judged))
        return order[self.images[order] > 0]

    def of(self, number: int) -> dict[str, float]:
        return {name: values[number].item() for name, values in vars(self).items()}


def equal_weights(*levels: np.ndarray) -> np.ndarray:
    """Image weights that sum to 1, shared equally by the first level's values, within each by the next's, and so on.

    (domains) gives the weights of `mean`, and (domains, labels) those of `balanced`.
    """
    weights, outer = np.ones(len(levels[0])), np.zeros(len(levels[0]), dtype=np.int64)
    for level in levels:
        _, first, inner = np.unique(outer * (level.max() + 1) + level, return_index=True, return_inverse=True)
        weights, outer = weights / np.bincount(outer[first])[outer], inner
    return weights / np.bincount(outer)[outer]


def wilson(share: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends of Wilson's 95% interval. Unlike the usual one, it has a width at 0 and 1."""
    centre = (share * trials + Z**2 / 2) / (trials + Z**2)
    half = Z * np.sqrt(share * (1 - share) * trials + Z**2 / 4) / (trials + Z**2)
    return (centre - half).clip(0, 1), (centre + half).clip(0, 1)


def accuracies(
    right: np.ndarray, groups: np.ndarray, sets: np.ndarray, count: int, weights: np.ndarray | None = None
) -> Accuracies:
    """The weighted share of `right` [n] in each of `count` sets, with Wilson's interval at the effective sample size.

    That size comes from the variance under resampling of whole groups, which has a closed form. Few mistakes say little
    about how alike a group's images are, so half a group that fails whole is added: at 0% and 100%, the size is then
    the number of groups. Where every image is its own group and all weigh the same, it is the number of images.
    """
    weights = np.ones(len(sets)) if weights is None else weights
    weights = weights / np.bincount(sets, weights, count)[sets]
    share = np.bincount(sets, weights * right, count).clip(0, 1)
    _, first, cells = np.unique(groups.astype(np.int64) * count + sets, return_index=True, return_inverse=True)

    def squared_by_group(values: np.ndarray) -> np.ndarray:
        return np.bincount(sets[first], np.square(np.bincount(cells, values)), count)

    variance, per_group = squared_by_group(weights * (right - share[sets])), squared_by_group(weights)
    with np.errstate(divide="ignore", invalid="ignore"):  # empty sets
        effective = (share * (1 - share) + per_group / 2) / (variance + per_group**2 / 2)
        low, high = wilson(share, np.minimum(effective, 1 / np.bincount(sets, weights**2, count)))
    images = np.bincount(sets, minlength=count)
    percent = (np.where(images > 0, 100 * each, np.nan) for each in (share, low, high))
    return Accuracies(np.bincount(sets, right, count), images, np.bincount(sets[first], minlength=count), *percent)


def overall(right: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None) -> dict[str, float]:
    """The fields of `Accuracies` for all images together."""
    return accuracies(right, groups, np.zeros(len(right), dtype=np.int64), 1, weights).of(0)
