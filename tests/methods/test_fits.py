from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from torch.testing import assert_close

from mdlt_timm.methods import Features, Task
from mdlt_timm.methods.fits import Whitening, logistic, sample_weights
from mdlt_timm.methods.objective import build
from tests import tiny

WIDTH = 12


def draw(counts, seed, noise=1.0):
    """Classes and domains add their own offsets, and the noise is much longer in some directions than in others."""
    counts, fixed, own = torch.tensor(counts), torch.Generator().manual_seed(0), torch.Generator().manual_seed(seed)
    pairs = torch.arange(counts.numel()).repeat_interleave(counts.flatten())
    domains, labels = pairs // counts.shape[1], pairs % counts.shape[1]
    by_domain, by_class = (torch.randn(n, WIDTH, generator=fixed) for n in counts.shape)
    scatter = noise * torch.randn(len(pairs), WIDTH, generator=own) * torch.logspace(-0.7, 0.7, WIDTH)
    return Features(5 + by_domain[domains] + by_class[labels] + scatter, domains, labels, torch.arange(len(pairs)))


@dataclass
class Splits:
    train: Features
    val: Features
    learns_from_val: bool = False


def fit(name, train, val, learns=False, head=None):
    settings = tiny.resolved("quick", **{"stages.classifier.fit": name}).stages["classifier"].fit
    counts = torch.ones(int(train.domains.max()) + 1, int(val.labels.max()) + 1)
    return build(settings, Task(counts, WIDTH, counts))(Splits(train, val, learns), head or {})


def accuracy(head, data):
    return float((F.linear(data.z, head["weight"], head["bias"]).argmax(1) == data.labels).float().mean())


TAILED, EVEN = [[200, 30, 4, 1], [2, 5, 40, 150]], [[8] * 4] * 2


def test_weights_against_a_naive_loop():
    data, counts = draw(TAILED, 1), np.array(TAILED)
    for power in (0, 0.5, 1):
        pairs = zip(data.domains.tolist(), data.labels.tolist(), strict=True)
        expected = [counts[d, c] ** -float(power) / (counts[d] ** (1.0 - power)).sum() / 2 for d, c in pairs]
        assert sample_weights(data, 4, power).tolist() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("shrinkage", [0.1, 0.6])
def test_the_whitening_inverts_scikit_learns_shrunk_covariance(shrinkage):
    data = draw([[50, 30, 20]], 1)
    matrix = Whitening(data.z, data.labels, torch.full((100,), 0.01), 3).matrix(shrinkage)
    theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage).fit(data.z, data.labels).covariance_
    assert_close(matrix.T @ torch.tensor(theirs).float() @ matrix, torch.eye(WIDTH), atol=2e-3, rtol=0)


def test_the_logistic_regression_is_scikit_learns():
    data = draw(TAILED, 1)
    z, weights = F.normalize(data.z - data.z.mean(0)), sample_weights(data, 4, 1)
    theirs = LogisticRegression(C=1 / (2 * 1e-3), fit_intercept=False, tol=1e-9, max_iter=9999)
    expected = theirs.fit(z.double(), data.labels, sample_weight=weights.double()).coef_
    assert_close(
        logistic(z, data.labels, weights, torch.zeros(4), 1e-3, 500), torch.tensor(expected).float(), atol=0.03, rtol=0
    )


def test_the_cosine_probe_minimises_the_adjusted_loss():
    train, shifts = draw(TAILED, 1), (torch.tensor(TAILED) + 1).log()

    def loss(weight):
        cosines = F.cosine_similarity(train.z[:, None], weight, 2)
        losses = F.cross_entropy((8 + 2 * np.log(4)) * cosines + shifts[train.domains], train.labels, reduction="none")
        return (losses[train.domains == 0].mean() + losses[train.domains == 1].mean()) / 2

    weight = torch.randn(4, WIDTH, generator=torch.Generator().manual_seed(0)).requires_grad_()
    adam = torch.optim.Adam([weight], 0.05)
    for _ in range(500):
        adam.zero_grad()
        loss(weight).backward()
        adam.step()
    assert loss(fit("cosine", train, draw(EVEN, 2))["weight"]).item() == pytest.approx(loss(weight).item(), rel=0.03)


def test_the_ensemble_does_better_on_a_long_tail_than_plain_logistic_regression():
    train, test = draw(TAILED, 1, 2), draw([[200] * 4] * 2, 3, 2)
    plain = LogisticRegression(max_iter=999).fit(train.z, train.labels).score(test.z, test.labels)
    assert accuracy(fit("ensemble", train, draw(EVEN, 2, 2)), test) > plain + 0.02


def test_classes_that_each_domain_has_to_itself_are_told_apart():
    own = [[60, 9, 0, 0], [0, 0, 40, 5]]
    head = fit("ensemble", draw(own, 1), draw([[8, 8, 0, 0], [0, 0, 8, 8]], 2))
    assert accuracy(head, draw([[50, 50, 0, 0], [0, 0, 50, 50]], 3)) > 0.9


def test_validation_images_teach_only_where_the_recipe_says_so():
    train, val, test = draw([[40, 40, 40, 0]], 1), draw([[12] * 4], 2), draw([[0, 0, 0, 50]], 3)
    selected, learnt = (fit("ensemble", train, val, learns) for learns in (False, True))
    assert "folds" not in selected
    assert accuracy(selected, test) < 0.6 < 0.9 < accuracy(learnt, test)


def test_a_fit_is_never_scored_on_a_group_that_it_saw():
    """Each group is one random point with a random label, three times over: only a leak can beat chance."""
    random = torch.Generator().manual_seed(0)

    def noise(groups):
        z, labels = torch.randn(groups, 200, generator=random), torch.arange(groups) // 2 % 2
        return Features(*(x.repeat_interleave(3, 0) for x in (z, 0 * labels, labels, torch.arange(groups))))

    train, val = noise(4), noise(80)

    def scored(val):
        heads = fit("ensemble", train, val, True)["folds"][val.groups % 2]
        logits = (heads[..., :-1] @ val.z[..., None])[..., 0] + heads[..., -1]
        return (logits.argmax(1) == val.labels).float().mean()

    assert scored(val) < 0.65 and scored(replace(val, groups=torch.arange(240))) > 0.9


def test_a_perfect_head_before_it_is_kept_by_the_blend():
    train, val, test = draw([[2, 1, 1, 1]], 1, 2), draw([[60] * 4], 2, 2), draw([[200] * 4], 3, 2)
    oracle = fit("ensemble", draw([[500] * 4], 4, 2), val)
    assert accuracy(fit("ensemble", train, val), test) + 0.1 < accuracy(oracle, test)
    assert accuracy(fit("ensemble", train, val, head=oracle), test) > accuracy(oracle, test) - 0.03


@pytest.mark.parametrize("name", ["ensemble", "cosine"])
@pytest.mark.parametrize("counts", [[[1, 1, 1, 1]], [[3, 0, 2, 0]], [[4455, 1, 0, 0], [0, 0, 1, 1]]])
@pytest.mark.parametrize("identical", [False, True])
def test_degenerate_features_stay_finite(name, counts, identical):
    train, val = (draw(each, seed) for seed, each in enumerate((counts, [[1] * 4] * len(counts))))
    train, val = (replace(each, z=torch.ones_like(each.z)) if identical else each for each in (train, val))
    assert all(tensor.isfinite().all() for tensor in fit(name, train, val, True).values())
