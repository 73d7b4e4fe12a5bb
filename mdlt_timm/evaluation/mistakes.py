"""Where a classifier goes wrong, how sure it is, and how far its measured accuracy can be trusted."""

import numpy as np

BINS = 15
Z = 1.96  # 95%


def confusions(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """The confusion matrix's filled cells as rows of (label, prediction, images), the fullest first."""
    cells, images = np.unique(np.stack([labels, predictions], 1), axis=0, return_counts=True)
    return np.column_stack([cells, images])[np.argsort(-images, kind="stable")]


def reliability(confidences: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """For each confidence bin (b/BINS, (b+1)/BINS]: its images, their summed confidence, the correct ones. [3, BINS]"""
    bins = (np.ceil(confidences * BINS).astype(int) - 1).clip(0, BINS - 1)
    return np.stack([np.bincount(bins, weights, BINS) for weights in (None, confidences, correct)])


def calibration_error(bins: np.ndarray) -> float:
    """The expected calibration error of a `reliability` table, in percentage points."""
    images, confidence, correct = bins
    return float(100 * np.abs(confidence - correct).sum() / images.sum())


def wilson(correct: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends of Wilson's 95% interval for a share. Unlike the usual one, it has a width at 0% and 100%."""
    centre = (correct + Z**2 / 2) / (images + Z**2)
    half = Z * np.sqrt(correct * (images - correct) / images + Z**2 / 4) / (images + Z**2)
    return centre - half, centre + half


def margin(table: np.ndarray) -> float:
    """Half the 95% interval of the mean over domains, in points, from a `tally`. It knows nothing of other seeds."""
    correct, images = table.sum(2)
    low, high = wilson(correct[images > 0], images[images > 0])
    return float(100 * np.linalg.norm((high - low) / 2) / len(low))


def worst_pairs(table: np.ndarray) -> np.ndarray:
    """Rows of (domain, class) for the tested pairs of a `tally`: those with mistakes first, from the worst.

    The order is by the upper end of the interval, so that 1 right of 50 comes before 0 of 1.
    """
    tested = table[1] > 0
    correct, images = table[:, tested]
    return np.argwhere(tested)[np.lexsort((wilson(correct, images)[1], correct == images))]
