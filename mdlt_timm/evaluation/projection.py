"""Two-dimensional pictures of graphs and features."""

import numpy as np


def mds(trans: np.ndarray) -> np.ndarray:
    """Classical multidimensional scaling of the distances, averaged over both directions: [P, P] → [P, 2]."""
    from sklearn.manifold import ClassicalMDS  # a second to import

    distances = (trans + trans.T) / 2
    np.fill_diagonal(distances, 0)
    with np.errstate(invalid="ignore"):  # an axis with a negative eigenvalue has no extent
        points = np.nan_to_num(ClassicalMDS(metric="precomputed").fit_transform(distances.astype(np.float32)))
    return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])


def tsne(features: np.ndarray) -> np.ndarray:
    """[n, H] → [n, 2]; all zeros where there is nothing to lay out."""
    if len(features) < 4 or features.shape[1] < 2 or not np.ptp(features, axis=0).any():
        return np.zeros((len(features), 2), dtype=np.float32)
    from sklearn.manifold import TSNE  # a second to import

    return TSNE(perplexity=min(30, (len(features) - 1) / 3), max_iter=400, random_state=0).fit_transform(features)
