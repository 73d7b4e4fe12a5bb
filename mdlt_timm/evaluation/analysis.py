"""The papers' analyses of a finished run, reduced to arrays from which reports can be drawn without the model."""

from typing import Any

import numpy as np

from mdlt_timm.data.images import open_image
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.evaluation import mistakes, transferability
from mdlt_timm.evaluation.intervals import accuracies
from mdlt_timm.evaluation.label_shift import jensen_shannon
from mdlt_timm.evaluation.projection import mds, tsne
from mdlt_timm.evaluation.scoring import Scored
from mdlt_timm.runs.arrays import Arrays, save_arrays, thumbnail_file
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime import rng
from mdlt_timm.runtime.files import atomic

MOST_PAIRS = 2_500  # DomainNet's 2,070 fit
MOST_IMAGES = 20_000
TRAINING_IMAGES_PER_PAIR = 16
TSNE_IMAGES, TSNE_CLASSES = 500, 10
WEAKEST_CLASSES, MISTAKES_PER_CLASS, THUMBNAIL = 6, 6, 192

# The same for every run, so that methods and seeds are compared on the same images.
KEY = rng.key("analysis")


def sample_rows(subset: Subset, among: np.ndarray | None = None) -> np.ndarray:
    """The training rows whose features `write_analysis` needs, ascending."""
    rows = subset.train if among is None else among
    # Shards are shuffled when written, so the first ones are as good a sample as any, and streaming fetches few.
    chosen = _capped(_pairs(subset, rows), MOST_IMAGES, TRAINING_IMAGES_PER_PAIR, first=subset.shards.shard[rows])
    return np.sort(rows[chosen])


def write_analysis(
    folder: RunFolder,
    subset: Subset,
    train_rows: np.ndarray,
    train_features: np.ndarray,
    test: Scored,
    test_features: np.ndarray,
) -> dict[str, Any]:
    """Write the arrays and thumbnails under `folder.analysis`, and return the headline numbers."""
    train_pairs, test_pairs = _pairs(subset, train_rows), _pairs(subset, test.rows)
    # A domain without test images, as all are but a held-out one, is represented by its training sample.
    stand_ins = np.flatnonzero(~np.isin(subset.shards.domain[train_rows], test.domains))
    pairs = np.concatenate([test_pairs, train_pairs[stand_ins]])
    chosen = _capped(pairs, MOST_IMAGES)
    tested, trained = chosen[chosen < len(test_pairs)], stand_ins[chosen[chosen >= len(test_pairs)] - len(test_pairs)]
    features = np.concatenate([test_features[tested], train_features[trained]])

    graph, numbers = _graph(features, pairs[chosen], subset.counts.shape)
    shifts = _centroid_shifts(subset, train_pairs, train_features, test_pairs, test_features)
    bins = mistakes.reliability(test.confidences, test.predictions == test.labels)
    # A held-out domain has no training images; its labels are those it is tested on.
    label_counts = np.where(subset.counts.any(1, keepdims=True), subset.counts, test.table[1])
    label_distances = np.sqrt(jensen_shannon(label_counts))
    arrays = {
        **graph,
        **_tsne(features, pairs[chosen], subset.counts),
        **_write_mistakes(folder, subset, test),
        "centroid_shifts": shifts,
        "label_distances": label_distances,
        "reliability": bins,
        "confusions": mistakes.confusions(test.labels, test.predictions),
    }
    save_arrays(folder, arrays)
    between_domains = np.triu_indices(len(subset.counts), 1)
    numbers |= {
        "centroid_shift": _mean(shifts),
        "label_distance": _mean(label_distances[between_domains]),
        "domain_distance": _mean(graph["domain_distances"][between_domains]),
        "calibration_error": mistakes.calibration_error(bins),
    }
    rounded = {name: float(f"{value:.5g}") if isinstance(value, float) else value for name, value in numbers.items()}
    return {**rounded, "images": len(features), "pairs": len(graph["nodes"])}


def _pairs(subset: Subset, rows: np.ndarray) -> np.ndarray:
    return np.ravel_multi_index((subset.shards.domain[rows], subset.shards.label[rows]), subset.counts.shape)


def _capped(pairs: np.ndarray, total: int, each: int | None = None, first: np.ndarray | None = None) -> np.ndarray:
    """Positions in `pairs`, ascending: at most `total`, and equally many of each pair as far as it has them.

    Within a pair, those with the lowest `first` are taken. Past MOST_PAIRS, a random set of pairs stands for all.
    """
    random = np.random.default_rng(KEY)
    kept = random.permutation(np.unique(pairs))[: min(MOST_PAIRS, total)]
    order = np.lexsort((random.random(len(pairs)), np.zeros_like(pairs) if first is None else first, pairs))
    order = order[np.isin(pairs[order], kept)]
    rank = np.arange(len(order)) - np.searchsorted(pairs[order], pairs[order])
    fitting = int((np.bincount(rank).cumsum() <= total).sum())
    return np.sort(order[rank < min(fitting, each or fitting)])


def _graph(features: np.ndarray, pairs: np.ndarray, shape: tuple[int, ...]) -> tuple[Arrays, dict[str, float | None]]:
    present, nodes = np.unique(pairs, return_inverse=True)
    domains, classes = np.unravel_index(present, shape)
    centres = transferability.centroids(features, nodes, len(present))
    trans = transferability.trans_matrix(features, nodes, centres)
    arrays: Arrays = {
        "nodes": np.stack([domains, classes], 1),
        "trans": trans.astype(np.float32),
        "mds": mds(trans),
        "domain_distances": transferability.domain_distances(centres, domains, classes, shape[0]),
    }
    # Theorem 1 allows no empty pair, and most data has some. It still holds for the classes that every domain has.
    complete = np.bincount(classes) == len(np.unique(domains))
    kept = complete[classes]
    bound = transferability.boda_bound(trans[np.ix_(kept, kept)], domains[kept], classes[kept], int(kept[nodes].sum()))
    numbers = transferability.statistics(trans, domains, classes)
    return arrays, {**numbers, "bound": bound, "bound_classes": int(complete.sum())}


def _centroid_shifts(
    subset: Subset,
    train_pairs: np.ndarray,
    train_features: np.ndarray,
    test_pairs: np.ndarray,
    test_features: np.ndarray,
) -> np.ndarray:
    """[D, C], NaN for a pair that lacks either centroid."""
    both = np.intersect1d(train_pairs, test_pairs)
    node_of = np.full(subset.counts.size, -1)
    node_of[both] = np.arange(len(both))
    test_centres = transferability.centroids(test_features, node_of[test_pairs], len(both))
    used = node_of[train_pairs] >= 0
    shifts = np.full(subset.counts.shape, np.nan)
    shifts.flat[both] = transferability.centroid_shifts(
        train_features[used], node_of[train_pairs[used]], subset.counts.flat[both], test_centres
    )
    return shifts


def _tsne(features: np.ndarray, pairs: np.ndarray, counts: np.ndarray) -> Arrays:
    """Of as many classes as colours can tell apart, evenly spaced from the commonest to the rarest."""
    domains, labels = np.unravel_index(pairs, counts.shape)
    ranked = sorted(np.unique(labels), key=lambda label: -counts[:, label].sum())
    shown = np.take(ranked, np.linspace(0, len(ranked) - 1, TSNE_CLASSES).round().astype(int))
    rows = np.flatnonzero(np.isin(labels, shown))
    rows = rows[_capped(pairs[rows], TSNE_IMAGES)]
    return {"tsne": tsne(features[rows]), "tsne_pairs": np.stack([domains[rows], labels[rows]], 1)}


def _write_mistakes(folder: RunFolder, subset: Subset, test: Scored) -> Arrays:
    """Thumbnails of the weakest classes' most confident mistakes, one to a group. Wrong labels show here too."""
    groups = test.rows if subset.shards.group is None else subset.shards.group[test.rows]
    groups, right = np.unique(groups, return_inverse=True)[1], test.predictions == test.labels
    wrong = np.flatnonzero(~right)
    wrong = wrong[np.argsort(-test.confidences[wrong], kind="stable")]
    wrong = wrong[np.sort(np.unique(np.stack([groups, test.labels], 1)[wrong], axis=0, return_index=True)[1])]
    weakest = accuracies(right, groups, test.labels, subset.counts.shape[1]).weakest()
    weakest = weakest[np.isin(weakest, test.labels[wrong])][:WEAKEST_CLASSES]
    shown = np.concatenate([wrong[:0], *(wrong[test.labels[wrong] == label][:MISTAKES_PER_CLASS] for label in weakest)])
    for number, jpeg in subset.shards.read(test.rows[shown]):
        image, file = open_image(jpeg), thumbnail_file(folder, number)
        image.thumbnail((THUMBNAIL, THUMBNAIL))
        file.parent.mkdir(parents=True, exist_ok=True)
        with atomic(file) as scratch:
            image.save(scratch, "JPEG", quality=85)
    return {
        "mistakes": np.stack([test.domains[shown], test.labels[shown], test.predictions[shown]], 1),
        "mistake_confidences": test.confidences[shown],
        "mistake_paths": np.array(subset.shards.paths(test.rows[shown]), dtype=str),
    }


def _mean(values: np.ndarray) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
