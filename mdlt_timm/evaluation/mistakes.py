"""Where a classifier goes wrong, and how sure it is."""

import numpy as np

BINS = 15


def confusions(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """The confusion matrix's filled cells as rows of (label, prediction, images), the fullest first."""
    cells, images = np.unique(np.stack([labels, predictions], 1), axis=0, return_counts=True)
    return np.column_stack([cells, images])[np.argsort(-images, kind="stable")]


def mix_ups(labels: np.ndarray, predictions: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The mistakes as rows of (label, prediction, images, groups).

    Those that recur in the most groups come first, and of these, those that take the largest share of their class.
    """
    wrong = np.stack([labels, predictions, groups], 1)[labels != predictions]
    cells, images = np.unique(wrong[:, :2], axis=0, return_counts=True)
    recurrences = np.unique(np.unique(wrong, axis=0)[:, :2], axis=0, return_counts=True)[1]
    order = np.lexsort((-images / np.bincount(labels)[cells[:, 0]], -recurrences))
    return np.column_stack([cells, images, recurrences])[order]


def reliability(confidences: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """For each confidence bin (b/BINS, (b+1)/BINS]: its images, their summed confidence, the correct ones. [3, BINS]"""
    bins = (np.ceil(confidences * BINS).astype(int) - 1).clip(0, BINS - 1)
    return np.stack([np.bincount(bins, weights, BINS) for weights in (None, confidences, correct)])


def calibration_error(bins: np.ndarray) -> float:
    """The expected calibration error of a `reliability` table, in percentage points."""
    images, confidence, correct = bins
    return float(100 * np.abs(confidence - correct).sum() / images.sum())
