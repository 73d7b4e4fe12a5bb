"""Which validation accuracy chooses a model."""

import csv
import shutil

import pytest

import mdlt_timm
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.training.state import TrainState
from tests import tiny


@pytest.mark.parametrize(("select_on", "step"), [("balanced", 8), ("mean", 4)])
def test_the_best_checkpoint_by_that_accuracy_is_kept(select_on, step, tiny_shards, tmp_path, monkeypatch):
    score, script = TrainState.score, {4: (95, 50), 8: (80, 78), 10: (90, 60)}
    validations = iter(script.values())

    def scripted(state, split, *more):
        scored = score(state, split, *more)
        if split == "val":
            scored.metrics["mean"], scored.metrics["balanced"] = next(validations)
        return scored

    monkeypatch.setattr(TrainState, "score", scripted)
    results = tiny.train("erm", data=tiny_shards, out=tmp_path, select_on=select_on, validate_every=4)
    assert (results["selected_on"], results["stages"][0]["step"]) == (select_on, step)
    assert RunFolder(tmp_path).val_accuracy() == {"balanced": 78, "mean": 95}[select_on]


def test_only_a_protocol_keeps_the_published_rule():
    assert [tiny.resolved("crt", *more).select_on for more in ([], ["pacs-mlt"])] == ["balanced", "mean"]


def test_the_baseline_shows_what_an_imbalanced_test_split_gives_away(tiny_run, tiny_shards, tmp_path):
    with (tiny_run / "predictions.csv").open() as file:
        paths = [row["path"] for row in csv.DictReader(file) if row["domain"] == "day"]
    for path in [path for path in paths if "/red/" in path] + paths[:1]:
        (tmp_path / "photos/test" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tiny_shards.parent / "images" / path, tmp_path / "photos/test" / path)
    mdlt_timm.prepare(tmp_path / "photos", tmp_path / "shards")
    baseline = mdlt_timm.evaluate(tiny_run, tmp_path / "shards")["baseline"]
    assert baseline == {"class": "red", "mean": 75, "balanced": 50, "macro_f1": pytest.approx(100 * (6 / 7) / 2)}
