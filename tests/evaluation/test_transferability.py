from itertools import combinations, product

import numpy as np
import pytest
import torch

from mdlt_timm.evaluation import transferability as t
from mdlt_timm.evaluation.projection import mds, tsne
from mdlt_timm.methods.boda import BoDALoss


def cloud(random, counts, width=5):
    """Features about a centre for each filled pair, shuffled: features, their nodes, the nodes' domains and classes."""
    domains, classes = np.nonzero(counts)
    nodes = random.permutation(np.repeat(np.arange(len(domains)), counts[domains, classes]))
    features = random.normal(size=(len(domains), width))[nodes] + random.normal(size=(len(nodes), width))
    return features.astype(np.float32), nodes, domains, classes


def graph(features, nodes):
    return t.trans_matrix(features, nodes, t.centroids(features, nodes, nodes.max() + 1))


@pytest.mark.parametrize("offset", [0, 1000])
def test_graph_and_statistics_match_naive_loops(monkeypatch, offset):
    monkeypatch.setattr(t, "CHUNK", 7)
    counts = np.array([[9, 1, 4], [0, 3, 12], [2, 2, 0]])
    features, nodes, domains, classes = cloud(np.random.default_rng(0), counts)
    features += offset
    own = [features[nodes == node].astype(float) for node in range(len(domains))]
    naive = np.array([[np.mean([np.linalg.norm(z - b.mean(0)) for z in a]) for b in own] for a in own])
    edges = {}
    for a, b in product(range(len(own)), repeat=2):
        edges.setdefault((domains[a] == domains[b], classes[a] == classes[b]), []).append(naive[a, b])
    alpha, beta, gamma = (np.mean(edges[kind]) for kind in [(False, True), (True, False), (False, False)])

    trans = graph(features, nodes)
    np.testing.assert_allclose(trans, naive, atol=2e-3)
    expected = {"alpha": alpha, "beta": beta, "gamma": gamma, "gap": beta + gamma - alpha}
    assert t.statistics(trans, domains, classes) == pytest.approx(expected, rel=1e-5)


def mean_loss(features, domains, labels, counts):
    loss = BoDALoss(torch.from_numpy(counts), features.shape[1], nu=0, temperature=1)
    batch = tuple(map(torch.from_numpy, (features, domains, labels)))
    loss.refresh([batch])
    return loss(*batch).item()


@pytest.mark.parametrize("seed", range(40))
def test_the_boda_loss_never_falls_below_theorem_1(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(1, random.choice([2, 4, 30]), (random.integers(2, 5), random.integers(2, 7)))
    features, nodes, domains, classes = cloud(random, counts)
    features += (random.choice([0, 4]) * random.normal(size=(counts.shape[1], 5)))[classes[nodes]]
    features *= 10 ** random.uniform(-2, 1)
    bound = t.boda_bound(graph(features, nodes), domains, classes, len(features))
    assert mean_loss(features, domains[nodes], classes[nodes], counts) >= bound - 1e-4


def test_theorem_1_is_tight_for_aligned_equidistant_classes():
    counts = np.full((3, 4), 2)
    domains, classes = np.nonzero(counts)
    nodes = np.repeat(np.arange(12), 2)
    features = 3 * np.eye(4, dtype=np.float32)[classes[nodes]]
    bound = t.boda_bound(graph(features, nodes), domains, classes, len(features))
    assert bound == pytest.approx(mean_loss(features, domains[nodes], classes[nodes], counts), abs=1e-3)


@pytest.mark.parametrize(
    ("counts", "absent"),
    [([[3, 4]], {"alpha", "gamma", "gap"}), ([[3], [4]], {"beta", "gamma", "gap"}), ([[3, 4], [2, 0]], set())],
)
def test_what_is_undefined_is_none(counts, absent):
    features, nodes, domains, classes = cloud(np.random.default_rng(0), np.array(counts))
    trans = graph(features, nodes)
    assert {key for key, value in t.statistics(trans, domains, classes).items() if value is None} == absent
    assert t.boda_bound(trans, domains, classes, len(features)) is None


def test_domain_distances_use_the_classes_that_both_have():
    centres = np.array([[0.0, 0], [9, 9], [1, 1], [3, 4], [9, 10], [7, 7]])
    got = t.domain_distances(centres, np.array([0, 0, 0, 1, 1, 2]), np.array([0, 1, 2, 0, 1, 3]), 3)
    np.testing.assert_allclose(got, [[0, 3, np.nan], [3, 0, np.nan], [np.nan, np.nan, 0]], atol=1e-5)


def test_centroid_shifts_are_exact_for_whole_pairs_and_unbiased_for_samples():
    random = np.random.default_rng(0)
    whole, target = random.normal(size=(7, 6)), np.full((1, 6), 2.0)
    truth = np.linalg.norm(whole.mean(0) - target)
    assert t.centroid_shifts(whole, np.zeros(7, int), np.array([7]), target) == pytest.approx([truth])
    samples = [whole[list(rows)] for rows in combinations(range(7), 3)]
    squares = [t.centroid_shifts(sample, np.zeros(3, int), np.array([7]), target) ** 2 for sample in samples]
    assert np.mean(squares) == pytest.approx(truth**2)


def test_mds_recovers_points_in_a_plane():
    def apart(points):
        return np.linalg.norm(points[:, None] - points, axis=2)

    distances = apart(np.random.default_rng(0).normal(size=(12, 2)))
    lopsided = np.triu(np.full_like(distances, 0.1)) - np.tril(np.full_like(distances, 0.1), -1)
    np.testing.assert_allclose(apart(mds(distances + lopsided)), distances, atol=1e-4)
    assert mds(np.ones((1, 1))).tolist() == [[0, 0]]


def test_tsne_keeps_clusters_and_survives_having_none():
    labels = np.arange(30) % 3
    points = tsne((10 * np.eye(8)[labels] + np.random.default_rng(0).normal(size=(30, 8))).astype(np.float32))
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(1)[:, 1]
    assert (labels[nearest] == labels).all()
    assert not tsne(np.ones((30, 8))).any()
    assert tsne(np.eye(2)).shape == (2, 2)
