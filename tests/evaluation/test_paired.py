from itertools import product

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from mdlt_timm.evaluation import paired


def compare(ours, theirs, groups=None, same_seeds=True):
    """Of plain accuracy, from [seeds, n] each."""
    right = np.concatenate([ours, theirs])
    credits = paired.accuracy_credits(right, np.ones(right.shape[1]))
    groups = np.arange(right.shape[1]) if groups is None else groups
    return paired.difference(credits[: len(ours)], credits[len(ours) :], groups, same_seeds=same_seeds)


def test_one_seed_gives_mcnemars_test():
    for wins, losses in product(range(25), range(12)):
        ours, theirs = np.repeat([[1, 0, 1], [0, 1, 1]], [wins, losses, 40], axis=1)[:, None]
        found, exact = compare(ours, theirs), stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1
        assert found.points == pytest.approx(100 * (wins - losses) / (wins + losses + 40))
        assert found.significant == (exact < 0.05) or 0.045 < exact < 0.05, (wins, losses, exact)


@pytest.mark.parametrize("same_seeds", [True, False])
def test_with_endless_images_the_seeds_give_scipys_t_test(same_seeds):
    scores = np.array([[70.0, 74, 75, 71], [68, 73, 71, 70]])
    ours, theirs = np.repeat(scores[:, :, None] / 20_000, 20_000, axis=2)
    found = paired.difference(ours, theirs, np.arange(20_000), same_seeds=same_seeds)
    expected = stats.ttest_rel(*scores) if same_seeds else stats.ttest_ind(*scores, equal_var=False)
    ends = (found.points - found.margin, found.points + found.margin)
    assert ends == pytest.approx(tuple(expected.confidence_interval()), abs=0.01)


def test_a_single_seed_borrows_the_spread_of_the_other_methods():
    ours, theirs = (np.repeat(np.array(x)[:, None] / 20_000, 20_000, axis=1) for x in ([80.0], [70.0, 74, 78]))
    found = paired.difference(ours, theirs, np.arange(20_000), same_seeds=False)
    assert found.margin == pytest.approx(stats.t.ppf(0.975, 2) * 4 * (1 + 1 / 3) ** 0.5, rel=1e-3)


def test_macro_f1_credits_sum_to_scikit_learns_difference():
    random = np.random.default_rng(0)
    labels = random.zipf(1.6, 200).clip(max=12)
    predictions = np.where(random.random((3, 200)) < 0.6, labels, random.integers(15, size=(3, 200)))
    expected = np.array([100 * f1_score(labels, p, labels=np.unique(labels), average="macro") for p in predictions])
    assert paired.macro_f1_credits(labels, predictions).sum(1) == pytest.approx(expected - expected.mean())


def test_one_burst_of_a_rare_class_decides_nothing():
    labels, groups = np.repeat([0, 1], [90, 9]), np.arange(99) // 9
    ours, theirs = paired.macro_f1_credits(labels, np.array([labels, 0 * labels]))[:, None]
    found = paired.difference(ours, theirs, groups, same_seeds=True)
    assert found.points > 50 and not found.significant


def significant_share(seeds, seed_spread, lead=0.0, grouped=True):
    """Bursts of 3 frames, some hard for both methods and some for one."""
    random, groups = np.random.default_rng(0), np.repeat(np.arange(150), 3)
    found = []
    for _ in range(400):
        skill = random.normal(0, seed_spread, (2, seeds, 1)) + np.array([lead, 0])[:, None, None]
        ease = random.normal(1, 1, 150) + random.normal(0, 0.7, (2, 1, 150)) + random.normal(0, 0.5, (2, seeds, 150))
        found.append(compare(*(skill + ease > 0)[:, :, groups], groups if grouped else None).significant)
    return np.mean(found)


@pytest.mark.parametrize(("seeds", "seed_spread"), [(1, 0), (2, 0.4), (3, 0), (3, 0.4), (5, 0.4)])
def test_equal_methods_are_told_apart_about_5_percent_of_the_time_at_most(seeds, seed_spread):
    assert significant_share(seeds, seed_spread) <= 0.07


def test_a_real_lead_is_found_and_frames_would_find_false_ones():
    assert significant_share(3, 0.05, lead=0.7) > 0.8
    assert significant_share(1, 0, grouped=False) > 0.15


def test_an_average_over_tasks_narrows_the_margin():
    found = paired.average([paired.Difference(1, [], [(4, 10)]), paired.Difference(3, [], [(4, 10)])])
    assert (found.points, found.margin) == pytest.approx((2, stats.t.ppf(0.975, 20) * 2**0.5))
