from collections import Counter

import numpy as np
import pytest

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


def test_mix_ups_are_ranked_by_their_groups_then_by_their_share_of_the_class():
    # Label, prediction, group. Class 0 loses one long burst; classes 1 and 2 two groups each, and class 1 has more.
    images = [(0, 1, 0)] * 9 + [(1, 0, 1), (1, 0, 2), (1, 1, 3), (2, 0, 4), (2, 0, 5)]
    assert mistakes.mix_ups(*np.array(images).T).tolist() == [[2, 0, 2, 2], [1, 0, 2, 2], [0, 1, 9, 1]]
    assert mistakes.mix_ups(*np.zeros((3, 4), int)).shape == (0, 4)
