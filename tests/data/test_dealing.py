"""The split as a function of arrays, on data of the shapes that users have."""

import numpy as np
import pytest

from mdlt_timm.data.prepare.splits import FREE, TEST, TRAIN, VAL, Images, deal_domains, deal_groups
from mdlt_timm.runtime import rng


def zipf(random, classes, count):
    weights = 1 / np.arange(1, classes + 1)
    return random.choice(classes, count, p=weights / weights.sum())


def even(random):
    return random.integers(4, size=3000), random.integers(7, size=3000), np.arange(3000)


def long_tail(random):
    return np.zeros(4000, dtype=int), zipf(random, 120, 4000), np.arange(4000)


def camera_traps(random):
    """Bursts of 3, 70% of them empty, and each species at a few of 40 sites."""
    label = np.where(random.random(1200) < 0.7, 0, 1 + zipf(random, 30, 1200))
    site = np.where(label == 0, random.integers(40, size=1200), (7 * label + random.geometric(0.2, 1200)) % 40)
    return site.repeat(3), label.repeat(3), np.arange(1200).repeat(3)


def patients(random):
    """Groups of very different sizes, each with several classes."""
    patient = random.permutation(np.arange(600).repeat(random.geometric(0.15, 600)))
    return patient % 3, zipf(random, 12, len(patient)), patient


SHAPES = [even, long_tail, camera_traps, patients]


def dealt(domain, label, group, seed):
    images = Images(domain, label, group, rng.derive(seed, group))
    return deal_groups(images, np.full(len(label), FREE), val=None, test=None)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", SHAPES)
def test_groups_move_whole_and_every_class_that_can_is_in_every_split(shape, seed):
    domain, label, group = shape(np.random.default_rng(seed))
    split = dealt(domain, label, group, seed)
    assert len(set(zip(group, split, strict=True))) == len(set(group))
    for each in set(label):
        groups = len(set(group[label == each]))
        assert set(split[label == each]) == set([TRAIN, TEST, VAL][:groups])
    assert np.mean(split == TRAIN) > 0.6
    for held in (VAL, TEST):
        assert np.sum(split == held) > 100
        if shape is not patients:  # whose groups each bring the classes in their usual proportions
            assert np.bincount(label[split == held]).max() < np.sum(split == held) / 3


@pytest.mark.parametrize("shape", SHAPES)
def test_half_a_percent_more_images_bring_few_training_images_into_test(shape):
    for seed in range(10):
        data = shape(np.random.default_rng(seed))
        old = int(len(data[0]) / 1.005)
        before, after = dealt(*(column[:old] for column in data), seed), dealt(*data, seed)
        assert np.sum((before == TRAIN) & (after[:old] == TEST)) < 0.05 * np.sum(after == TEST)


def test_a_huge_group_trains_and_every_domain_is_tested():
    domain, label = np.arange(30).repeat(6), np.zeros(180, dtype=int)
    domain, label, group = np.r_[domain, [0] * 900], np.r_[label, [0] * 900], np.r_[1:181, [0] * 900]
    for seed in range(5):
        split = dealt(domain, label, group, seed)
        assert set(split[group == 0]) == {TRAIN}
        assert set(domain[split == TEST]) == set(range(30))


@pytest.mark.parametrize("seed", range(4))
def test_the_one_large_domain_trains_though_the_small_ones_have_classes_of_their_own(seed):
    domain, label = np.repeat([0, 1, 1, 2, 2], [90, 3, 2, 3, 2]), np.repeat([0, 0, 1, 0, 2], [90, 3, 2, 3, 2])
    images = Images(domain, label, np.arange(100), np.arange(100))
    chosen = deal_domains(images, np.full(100, FREE), np.random.default_rng(seed).permutation(3))
    assert (chosen[0], set(chosen[1:])) == (TRAIN, {VAL, TEST})
