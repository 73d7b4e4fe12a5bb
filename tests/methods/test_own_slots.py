"""A user's part can do all that a shipped one can, and is refused for the same reasons."""

import pytest
import torch

import mdlt_timm
from mdlt_timm.config.load import load_config
from mdlt_timm.errors import UserError
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.training import checkpoints
from mdlt_timm.training.engine import Engine
from tests import tiny

PARTS = """
from dataclasses import replace
import torch
from mdlt_timm.methods import Fit, Head, Penalty, Sampler, Transform, Update

class Mine(Head):
    pass

class Squashed(Head):
    def embed(self, features):
        return features.tanh()

class Shifts(Transform):
    outputs = 7
    def forward(self, images, batch, share):
        return images, replace(batch, labels=torch.arange(len(batch.labels)) % 7)

class Rarest(Sampler):
    class Settings(Sampler.Settings):
        undoes_imbalance = True
        power: float = 40
    def forward(self, counts):
        return (counts / torch.where(counts > 0, counts, 99).amin(1, True)) ** -self.settings.power

class Never(Sampler):
    def forward(self, counts):
        return 0 * counts

class Apart(Update):
    class Settings(Update.Settings):
        domain_by_domain = True

class Shape(Penalty):
    class Settings(Penalty.Settings):
        shapes_features = True
    def forward(self, out):
        return out.z.mean()

class NearestMean(Fit):
    def forward(self, data, head):
        means = torch.stack([data.train.z[data.train.labels == c].mean(0) for c in range(self.counts.shape[1])])
        return {"weight": means, "bias": -means.square().sum(1) / 2}

class Cooler(Fit):
    def forward(self, data, head):
        assert len(data.val.z) == 24
        return {key: value / 2 for key, value in head.items()}

class Peeking(NearestMean):
    def forward(self, data, head):
        folds = torch.zeros(2, 4, data.val.z.shape[1] + 1)
        folds[0, 1, -1] = folds[1, 2, -1] = 1  # one always says green, the other red
        return {**super().forward(data, head), "folds": folds}

class Transposed(NearestMean):
    def forward(self, data, head):
        return {key: value.t() for key, value in super().forward(data, head).items()}
"""


@pytest.fixture(autouse=True)
def beside_the_parts(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(PARTS)
    monkeypatch.chdir(tmp_path)


def recipe(text):
    with open("mine.yaml", "w") as file:
        file.write(text)
    return "mine.yaml"


@pytest.mark.parametrize("method", ["best", "probe"])
def test_a_head_goes_on_from_a_probe(method, tiny_shards):
    own = tiny.train(method, data=tiny_shards, out="own", head="mine.py:Mine")
    assert own["stages"] == tiny.train(method, data=tiny_shards, out="ours", head="linear")["stages"]


def test_a_pretext_task_is_not_scored_against_the_classes(tiny_shards):
    results = tiny.train("ssp", data=tiny_shards, out="run", stages__pretraining__transform="mine.py:Shifts")
    assert [stage["name"] for stage in results["stages"]] == ["representation"]
    assert {"train" in each for each in RunFolder("run").metrics() if each["stage"] == "pretraining"} == {True}


def test_a_sampler_sets_how_often_classes_are_drawn(tiny_shards, monkeypatch):
    drawn, step = set(), Engine.train_step

    def watching(engine, number, inputs, domains, labels):
        drawn.update(zip(domains.flatten().tolist(), labels.flatten().tolist(), strict=True))
        return step(engine, number, inputs, domains, labels)

    monkeypatch.setattr(Engine, "train_step", watching)
    tiny.train("erm", data=tiny_shards, out="run", sampler="mine.py:Rarest")
    assert drawn == {(0, 3), (1, 0), (2, 0)}
    assert RunFolder("run").config()["stages"]["representation"]["sampler"] == {
        "name": "parts/mine.py:Rarest",
        "power": 40,
    }
    with pytest.raises(UserError, match="not all 0"):
        tiny.train("erm", data=tiny_shards, out="never", sampler="mine.py:Never")


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("erm", {"transform": "mine.py:Shifts"}, "the last stage predicts"),
        ("probe", {"head": "mine.py:Squashed"}, "cannot go on from a linear head"),
        ("reweight", {"sampler": "mine.py:Rarest"}, "would both undo the imbalance"),
        ("coral", {"update": "mine.py:Apart"}, "but coral needs the whole batch"),
        ("crt", {"stages.classifier.penalties.x": "mine.py:Shape"}, "shapes the features"),
        ("crt", {"stages.classifier.fit": "mine.py:NearestMean"}, "so balanced would go unused"),
    ],
)
def test_traits_refuse_what_they_refuse_for_shipped_parts(method, settings, message):
    with pytest.raises(UserError, match=message):
        load_config([method], settings)


def test_fits_make_and_rescale_a_classifier_without_steps(tiny_shards):
    stages = "stages: {means: {position: 1, fit: mine.py:NearestMean}, cooler: {position: 2, fit: mine.py:Cooler}}"
    results = tiny.train("erm", recipe(stages), data=tiny_shards, out="run", runtime__report=True)
    folder = RunFolder("run")
    means, cooler = (checkpoints.load(folder.stage_model(name))["head"] for name in ("means", "cooler"))
    torch.testing.assert_close(cooler["weight"], means["weight"] / 2)
    assert results["stages"][1]["test"] == results["test"] and results["test"]["mean"] > 60
    assert [each["stage"] for each in folder.metrics()][-2:] == ["means", "cooler"]
    assert mdlt_timm.evaluate("run", tiny_shards)["mean"] == results["test"]["mean"]
    assert folder.report_file.is_file()


def test_a_fit_that_learns_from_validation_is_scored_by_its_folds(tiny_shards):
    results = tiny.train("erm", recipe("stages: {means: {fit: mine.py:Peeking}}"), data=tiny_shards, out="run")
    recalls = {split: [each["recall"] for each in results[split]["classes"].values()] for split in ("val", "test")}
    # A class's three pairs are three groups, numbered in turn from 0, 3, 6 and 9.
    assert recalls["val"] == pytest.approx([0, 100 / 3, 100 / 3, 0]) and recalls["test"][0] > 0


def test_a_fit_of_the_wrong_shape_is_named(tiny_shards):
    with pytest.raises(UserError, match=r"Transposed\.forward must return"):
        tiny.train("erm", recipe("stages: {means: {fit: mine.py:Transposed}}"), data=tiny_shards, out="run")
