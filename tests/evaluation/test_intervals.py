import numpy as np
import pytest
from scipy.stats import binomtest

from mdlt_timm.evaluation.intervals import accuracies, equal_weights, overall

TRIALS = 1000


def counted(*sets):
    """Independent images, from each set's (right, images)."""
    right = np.concatenate([np.arange(images) < right for right, images in sets])
    numbers = np.repeat(np.arange(len(sets)), [images for _, images in sets])
    return accuracies(right, np.arange(len(right)), numbers, len(sets))


def coverage(chances, sizes, weights=None, alike=0.8, *, grouped=True):
    """How often the interval holds the truth. A frame has its burst's outcome with probability `alike`, or its own."""
    random, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    chances = np.broadcast_to(chances, len(sizes))
    of_burst = (random.random((TRIALS, len(sizes))) < chances)[:, groups]
    own = random.random(of_burst.shape) < chances[groups]
    right = np.where(random.random(own.shape) < alike, of_burst, own)
    found = accuracies(
        right.ravel(),
        np.tile(groups if grouped else np.arange(len(groups)), TRIALS),
        np.repeat(np.arange(TRIALS), len(groups)),
        TRIALS,
        None if weights is None else np.tile(weights, TRIALS),
    )
    truth = 100 * np.average(chances[groups], weights=weights)
    return np.mean((found.low <= truth) & (truth <= found.high))


@pytest.mark.parametrize(("right", "images"), [(0, 1), (12, 12), (7, 20), (900, 1000)])
def test_independent_images_get_scipys_wilson_interval(right, images):
    found, expected = counted((right, images)).of(0), binomtest(right, images).proportion_ci(method="wilson")
    assert (found["low"] / 100, found["high"] / 100) == pytest.approx(tuple(expected), abs=1e-4)


@pytest.mark.parametrize("right", [0, 7, 20])
def test_repeating_each_image_adds_no_certainty(right):
    once, groups = counted((right, 20)).of(0), np.repeat(np.arange(20), 5)
    repeated = overall(groups < right, groups)
    assert (repeated["low"], repeated["high"]) == pytest.approx((once["low"], once["high"]))
    assert (repeated["images"], repeated["groups"]) == (100, 20)


def test_the_width_is_that_of_a_bootstrap_over_groups():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(300), random.integers(1, 9, 300))
    right = random.random(len(groups)) < random.beta(0.7, 0.3, 300)[groups]
    draws = random.integers(300, size=(3000, 300))
    resampled = 100 * np.bincount(groups, right)[draws].sum(1) / np.bincount(groups)[draws].sum(1)
    found = overall(right, groups)
    assert found["high"] - found["low"] == pytest.approx(np.ptp(np.percentile(resampled, [2.5, 97.5])), rel=0.06)


@pytest.mark.parametrize("alike", [0, 0.8, 1])
@pytest.mark.parametrize(("chance", "bursts"), [(0.7, 120), (0.95, 120), (0.6, 12)])
def test_95_percent_of_simulated_test_sets_are_covered(chance, bursts, alike):
    sizes = np.random.default_rng(1).integers(1, 8, bursts)
    assert 0.925 <= coverage(chance, sizes, alike=alike) <= 0.99


def test_frames_taken_as_independent_would_not_be():
    assert coverage(0.7, np.full(120, 3), alike=1, grouped=False) < 0.8


def test_balanced_accuracy_is_covered_on_sparse_long_tailed_sites():
    random = np.random.default_rng(2)
    labels = np.where(random.random(150) < 0.7, 0, random.zipf(1.5, 150).clip(max=30))
    domains, sizes = random.integers(40, size=150), np.full(150, 3)
    weights = equal_weights(domains.repeat(3), labels.repeat(3))
    assert coverage(0.95 / (1 + labels / 5), sizes, weights) >= 0.94


def test_weights_match_a_naive_loop():
    random = np.random.default_rng(0)
    domains, labels, right = random.choice([0, 2, 5], 60), random.zipf(2, 60), random.random(60) < 0.6
    by_domain = [domains == domain for domain in set(domains)]
    recalls = [np.mean([right[own & (labels == label)].mean() for label in set(labels[own])]) for own in by_domain]
    assert equal_weights(domains) @ right == pytest.approx(np.mean([right[own].mean() for own in by_domain]))
    assert equal_weights(domains, labels) @ right == pytest.approx(np.mean(recalls))


@pytest.mark.filterwarnings("error")
def test_the_weakest_are_ranked_by_evidence_and_the_untested_skipped():
    found = counted((0, 3), (1, 50), (0, 0), (1, 1), (999, 1000), (5, 10), (0, 5), (9, 9))
    assert found.weakest().tolist() == [1, 6, 5, 4, 7, 0, 3]
    assert np.isnan(found.accuracy[2])
