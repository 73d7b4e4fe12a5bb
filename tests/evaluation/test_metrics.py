import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_recall_fscore_support

from mdlt_timm.evaluation.metrics import by_class, shot_groups, summarise, tally


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_a_naive_loop(seed):
    random = np.random.default_rng(seed)
    train = random.choice([0, 1, 20, 21, 100, 101], (3, 8))
    domains, labels = random.choice(3, 60, p=[0.7, 0.2, 0.1]), random.integers(8, size=60)
    predictions = np.where(random.random(60) < 0.6, labels, random.integers(8, size=60))

    by_domain, by_pair = {}, {}
    for domain, label, prediction in zip(domains, labels, predictions, strict=True):
        by_domain.setdefault("abc"[domain], []).append(100 * (label == prediction))
        by_pair.setdefault((domain, label), []).append(100 * (label == prediction))
    accuracies = {name: np.mean(scores) for name, scores in by_domain.items()}
    shot_of = {0: "zero", 1: "few", 20: "few", 21: "medium", 100: "medium", 101: "many"}

    got = summarise(tally(domains, labels, predictions, train.shape), shot_groups(train), list("abc"))
    assert got["domains"] == pytest.approx(accuracies)
    assert got["mean"] == pytest.approx(sum(accuracies.values()) / len(accuracies))
    recalls = [[np.mean(scores) for (d, _), scores in by_pair.items() if d == domain] for domain in set(domains)]
    assert got["balanced"] == pytest.approx(np.mean([np.mean(each) for each in recalls]))
    assert got["worst"] == pytest.approx(min(accuracies.values()))
    assert got["images"]["domains"] == {name: len(scores) for name, scores in by_domain.items()}
    for shot in ("many", "medium", "few", "zero"):
        pairs = [scores for pair, scores in by_pair.items() if shot_of[train[pair]] == shot]
        assert got[shot] == (pytest.approx(np.mean([np.mean(scores) for scores in pairs])) if pairs else None)
        assert got["images"][shot] == sum(map(len, pairs))


def test_untested_domains_and_empty_groups_are_absent_rather_than_zero():
    table = tally(np.array([1, 1]), np.array([0, 1]), np.array([0, 0]), (2, 2))
    got = summarise(table, shot_groups(np.array([[500, 0], [5, 5]])), ["a", "b"])
    assert got["domains"] == {"b": 50}
    assert [got[key] for key in ("mean", "worst", "many", "medium", "few", "zero")] == [50, 50, None, None, 50, None]


@pytest.mark.parametrize("seed", range(5))
def test_class_metrics_match_scikit_learn(seed):
    """Class 0 is never predicted, 6 has no image, and 7 is neither."""
    random = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(6), random.choice(6, 60, p=[0.1, 0.6, 0.1, 0.1, 0.05, 0.05])])
    predictions = np.where((random.random(66) < 0.5) & (labels > 0), labels, random.integers(1, 7, size=66))
    predictions[0] = 6
    got = by_class(labels, predictions, list("abcdefgh"))
    assert list(got["classes"]) == list("abcdefg")
    expected = precision_recall_fscore_support(labels, predictions, zero_division=np.nan)
    for key, values, scale in zip(("precision", "recall", "f1", "images"), expected, (100, 100, 100, 1), strict=True):
        ours = [np.nan if each[key] is None else each[key] for each in got["classes"].values()]
        assert ours == pytest.approx(scale * values, nan_ok=True)
    assert got["macro_f1"] == pytest.approx(100 * f1_score(labels, predictions, labels=range(6), average="macro"))
