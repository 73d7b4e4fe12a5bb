from collections import Counter

import numpy as np
import pytest
from scipy.stats import binomtest

from mdlt_timm.evaluation import mistakes


def test_confusions_count_every_cell_fullest_first():
    labels, predictions = np.random.default_rng(0).integers(5, size=(2, 80))
    cells = mistakes.confusions(labels, predictions).tolist()
    assert {(a, b): n for a, b, n in cells} == Counter(zip(labels.tolist(), predictions.tolist(), strict=True))
    assert cells == sorted(cells, key=lambda cell: -cell[2])


def test_calibration_error_matches_a_naive_loop():
    random = np.random.default_rng(0)
    confidences = np.append(random.random(300), [1, 1])
    correct = random.random(302) < 0.7
    expected = 0
    for b in range(15):
        if (inside := (confidences > b / 15) & (confidences <= (b + 1) / 15)).any():
            expected += 100 * inside.mean() * abs(confidences[inside].mean() - correct[inside].mean())
    assert mistakes.calibration_error(mistakes.reliability(confidences, correct)) == pytest.approx(expected)


@pytest.mark.parametrize(("correct", "images"), [(0, 1), (12, 12), (7, 20), (900, 1000)])
def test_wilson_interval_matches_scipy(correct, images):
    expected = binomtest(correct, images).proportion_ci(method="wilson")
    assert mistakes.wilson(np.array(correct), np.array(images)) == pytest.approx(tuple(expected), abs=1e-4)


def test_margin_covers_95_percent_of_simulated_test_sets():
    random, truth, images = np.random.default_rng(0), np.array([0.6, 0.9]), np.array([100, 400])
    tables = [np.stack([random.binomial(images, truth), images])[:, :, None] for _ in range(2000)]
    covered = [abs(100 * np.mean(table[0] / table[1]) - 75) <= mistakes.margin(table) for table in tables]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


def test_worst_pairs_weigh_the_evidence_and_skip_the_untested():
    table = np.array([[[0, 1, 0], [1, 999, 5]], [[1, 50, 0], [1, 1000, 10]]])
    assert mistakes.worst_pairs(table).tolist() == [[0, 1], [1, 2], [0, 0], [1, 1], [1, 0]]
