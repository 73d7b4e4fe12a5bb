"""The transferability graph and its statistics (Yang, Wang and Katabi, ECCV 2022, sections 3 and 4).

A *node* is a (domain, class) pair that has features. There are P of them, and `nodes` [n] gives each feature's.
"""

import math

import numpy as np

CHUNK = 2048  # features at a time, so that no [n, P] array and no second copy of the features is formed


def centroids(features: np.ndarray, nodes: np.ndarray, count: int) -> np.ndarray:
    """[n, H] → [count, H]. Features whose node is negative are left out; a node without any gets zeros."""
    order = np.argsort(nodes, kind="stable")
    edges = np.searchsorted(nodes[order], np.arange(count + 1))
    sums = np.zeros((count, features.shape[1]))
    for node in np.flatnonzero(np.diff(edges)):
        sums[node] = features[order[edges[node] : edges[node + 1]]].sum(0, dtype=np.float64)
    return sums / np.diff(edges).clip(1)[:, None]


def distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Euclidean, [n, H] and [P, H] → [n, P]."""
    # Features after a ReLU share a large mean, which would swamp their differences in fp32.
    origin = centres.mean(0)
    x, y = (points - origin).astype(np.float32), (centres - origin).astype(np.float32)
    return np.sqrt(((x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T).clip(0))


def trans_matrix(features: np.ndarray, nodes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """trans(a, b), the mean distance from the features of node a to the centroid of node b: [P, P]."""
    sums = np.zeros((len(centres), len(centres)))
    order = np.argsort(nodes, kind="stable")
    for start in range(0, len(order), CHUNK):
        rows = order[start : start + CHUNK]
        present, firsts = np.unique(nodes[rows], return_index=True)
        sums[present] += np.add.reduceat(distances(features[rows], centres), firsts, dtype=np.float64)
    return sums / np.bincount(nodes, minlength=len(centres))[:, None]


def statistics(trans: np.ndarray, domains: np.ndarray, classes: np.ndarray) -> dict[str, float | None]:
    """α, β, γ and (β + γ) − α, given each node's domain and class. None where there is no such edge."""
    same_domain, same_class = domains[:, None] == domains, classes[:, None] == classes
    masks = same_class & ~same_domain, same_domain & ~same_class, ~same_domain & ~same_class
    alpha, beta, gamma = (float(trans[mask].mean()) if mask.any() else None for mask in masks)
    gap = None if alpha is None or beta is None or gamma is None else beta + gamma - alpha
    return {"alpha": alpha, "beta": beta, "gamma": gamma, "gap": gap}


def boda_bound(trans: np.ndarray, domains: np.ndarray, classes: np.ndarray, images: int) -> float | None:
    """Theorem 1 divided by n: the least that the mean BoDA loss of these features can be, at ν = 0 and T = 1.

    None where the theorem doesn't hold: with one domain, one class or an empty pair.
    """
    d, c = len(np.unique(domains)), len(np.unique(classes))
    alpha, beta, gamma, _ = statistics(trans, domains, classes).values()
    if alpha is None or beta is None or gamma is None or len(trans) < d * c:
        return None
    exponent = (c * d * alpha - c * beta - c * (d - 1) * gamma) / images
    return float(np.logaddexp(math.log(d - 1), math.log(d * (c - 1)) + exponent))


def domain_distances(centres: np.ndarray, domains: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    """The mean distance between two domains' centroids of the same class: [count, count], NaN if they share none."""
    sums, shared = np.zeros((2, count, count))
    for label in np.unique(classes):
        own = classes == label
        block = np.ix_(domains[own], domains[own])
        sums[block] += distances(centres[own], centres[own]) * ~np.eye(own.sum(), dtype=bool)
        shared[block] += 1
    return sums / np.where(shared > 0, shared, np.nan)


def centroid_shifts(sample: np.ndarray, nodes: np.ndarray, sizes: np.ndarray, test_centres: np.ndarray) -> np.ndarray:
    """The distance between each node's training and test centroids: [P].

    `sample` holds k of a node's `sizes` = N training features. Their mean misses the centroid of all N by
    (1/k − 1/N)·variance in the square, on average. That is taken off, or large pairs would look as noisy as small ones.
    """
    centres, k = centroids(sample, nodes, len(sizes)), np.bincount(nodes, minlength=len(sizes))
    squares = np.bincount(nodes, np.einsum("nh,nh->n", sample, sample, dtype=np.float64), len(sizes))
    variances = (squares - k * np.square(centres).sum(1)).clip(0) / (k - 1).clip(1)
    return np.sqrt((np.square(centres - test_centres).sum(1) - (1 / k - 1 / sizes) * variances).clip(0))
