"""Imbalance on purpose."""

import numpy as np
import pytest

from mdlt_timm.data.imbalance import tail, thin
from mdlt_timm.errors import UserError
from tests.data.pictures import counts, refusal, tree


def grid(domains, classes, images):
    return np.repeat(np.arange(domains), classes * images), np.tile(np.arange(classes), domains * images)


def table(domain, label, keep):
    found = np.zeros((domain.max() + 1, label.max() + 1), int)
    np.add.at(found, (domain, label), keep)
    return found


@pytest.mark.parametrize(
    ("shape", "forward"),
    [("exp", [1000, 599, 359, 215, 129, 77, 46, 27, 16, 10]), ("step", [1000] * 5 + [10] * 5)],
)
def test_tails_are_those_of_digits_mlt(shape, forward):
    domain, label = grid(3, 10, 1200)
    directions = ["forward", "backward", "balanced"]
    keep = tail(domain, label, shape=shape, ratio=100, head=1000, directions=directions, classes=10, seed=0)
    assert table(domain, label, keep).tolist() == [forward, forward[::-1], [1000] * 10]


def test_thinning_draws_classes_per_domain_whatever_the_ratio_or_the_other_domains():
    domain, label = grid(4, 7, 50)
    light, heavy = (table(domain, label, thin(domain, label, ratio=r, classes=2, seed=1)) for r in (0.1, 0.9))
    assert np.sort(light).tolist() == [[45, 45, 50, 50, 50, 50, 50]] * 4
    assert ((light == 45) == (heavy == 5)).all()
    assert len({tuple(row) for row in light}) > 1
    rest = domain > 0
    keep = thin(domain[rest], label[rest], ratio=0.9, classes=2, seed=1)
    assert (table(domain[rest], label[rest], keep)[1:] == heavy[1:]).all()


def test_thinning_keeps_evenly_spaced_images_and_never_empties_a_pair():
    label = np.array([0] * 100 + [1])
    keep = thin(np.zeros_like(label), label, ratio=0.9, classes=2, seed=0)
    assert np.flatnonzero(keep).tolist() == [*range(5, 100, 10), 100]
    with pytest.raises(UserError, match="that has 2"):
        thin(np.zeros_like(label), label, ratio=0.9, classes=3, seed=0)


def test_the_flags_shape_training_and_leave_val_and_test_balanced(tmp_path, mdlt):
    tree(tmp_path / "source", {f"{domain}/{label}": 20 for domain in ("art", "photo") for label in "xyz"})
    common = [tmp_path / "source", "--val-per-pair", 2, "--test-per-pair", 2, "--out"]

    def made(out, *flags):
        assert mdlt("prepare", *common, tmp_path / out, *flags)[0] == 0
        found = counts(tmp_path / out)
        assert [count for (_, _, split), count in found.items() if split != "train"] == [2] * 12
        return [[found[domain, label, "train"] for label in "xyz"] for domain in ("art", "photo")]

    flags = ["--tail", "exp", "--tail-ratio", 16, "--backward", "photo", "--zero-shot", "art/y"]
    assert made("tails", *flags) == [[16, 0, 1], [1, 4, 16]]
    assert np.sort(made("thinned", "--thin-ratio", 0.75, "--thin-classes", 1)).tolist() == [[4, 16, 16]] * 2
    assert "Did you mean 'photo'" in refusal(mdlt, *common, tmp_path / "out", "--zero-shot", "foto/x")
