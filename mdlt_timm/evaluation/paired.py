"""Whether one method beats another on the same test images, given that both seeds and test groups are samples.

A run's *credits* [n] say what each image adds to its score. They sum to the score, less a constant that is the same for
all the runs compared.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mdlt_timm.evaluation.intervals import Z

Variances = list[tuple[float, float]]  # independent parts, each with its degrees of freedom


@dataclass(frozen=True)
class Difference:
    points: float
    groups: Variances  # of `points`, from the draw of test groups
    seeds: Variances

    @property
    def margin(self) -> float:
        """Half the 95% interval, by Cochran and Cox: each source's quantile counts by its share of the variance.

        That of the groups is McNemar's, with its continuity correction, and that of the seeds is Student's. One t for
        both, by Satterthwaite's rule, would find false leads twice too often with two seeds.
        """
        from scipy.special import stdtrit  # slow to import

        (of_groups, deciding), (of_seeds, freedom) = _pooled(self.groups), _pooled(self.seeds)
        weighted = of_groups * (Z + deciding**-0.5) + of_seeds * float(stdtrit(freedom, 0.975))
        return weighted and weighted / math.sqrt(of_groups + of_seeds)

    @property
    def significant(self) -> bool:
        return abs(self.points) > self.margin


def accuracy_credits(right: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[runs, n], from `right` [runs, n] and each run's image weights, or those of all."""
    weights = 100 * weights / weights.sum(-1, keepdims=True)
    return weights * (right - (weights * right).sum(1).mean() / 100)


def macro_f1_credits(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """[runs, n], from `predictions` [runs, n]. A mistake costs its own class, and the class that it was taken for."""
    count, right = max(labels.max(), predictions.max()) + 1, predictions == labels
    images = np.bincount(labels, minlength=count)
    sizes = np.array([images + np.bincount(each, minlength=count) for each in predictions]).clip(1)
    f1 = np.mean([2 * np.bincount(labels, each, count) for each in right] / sizes, axis=0)
    called = np.take_along_axis(sizes, predictions, 1)
    return 100 * ((2 * right - f1[labels]) / sizes[:, labels] - f1[predictions] / called) / np.count_nonzero(images)


def difference(ours: np.ndarray, theirs: np.ndarray, groups: np.ndarray, *, same_seeds: bool) -> Difference:
    """Between the means of two methods' credits [seeds, n]. With one seed each, only the test groups vary.

    Their part is the variance of the difference if each group could as well have favoured the other method, as in
    McNemar's test. Where the seeds are not the same, a method with a single one is taken to vary as the other does.
    """
    by_group = np.bincount(groups, ours.mean(0) - theirs.mean(0)).round(12)  # so that equal runs are equal
    of_groups = []
    if by_group.any():
        variance = float(np.square(by_group).sum())
        deciding = variance**2 / float((by_group**4).sum())  # in effect, the groups on which the methods disagree
        of_groups.append((variance, deciding))
    scores = [ours.sum(1) - theirs.sum(1)] if same_seeds else [ours.sum(1), theirs.sum(1)]
    single = sum(len(each) == 1 for each in scores)
    of_seeds: Variances = [(float(x.var(ddof=1)) * (1 / len(x) + single), len(x) - 1) for x in scores if len(x) > 1]
    return Difference(float(by_group.sum()), of_groups, of_seeds)


def average(differences: Sequence[Difference]) -> Difference:
    """Over independent tasks, such as held-out domains or data sets."""
    count = len(differences)
    groups = [(part / count**2, freedom) for each in differences for part, freedom in each.groups]
    seeds = [(part / count**2, freedom) for each in differences for part, freedom in each.seeds]
    return Difference(sum(each.points for each in differences) / count, groups, seeds)


def _pooled(parts: Variances) -> tuple[float, float]:
    """Their sum, with Satterthwaite's degrees of freedom."""
    total = sum(part for part, _ in parts)
    return total, 1 / sum((part / total) ** 2 / own for part, own in parts) if total else 1
