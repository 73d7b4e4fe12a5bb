import collections
import json
import math

import numpy as np
import pytest
import timm
import torch
import yaml
from safetensors.torch import load_file

import mdlt_timm
from mdlt_timm.config.schema import Optimizer
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.training import checkpoints
from mdlt_timm.training.engine import Engine
from mdlt_timm.training.optimizers import backbone_groups
from tests import tiny


@pytest.fixture
def reads(monkeypatch):
    """How often each row's image was read."""
    counter, read = collections.Counter(), Shards.read

    def counting(self, rows):
        counter.update(rows.tolist())
        return read(self, rows)

    monkeypatch.setattr(Shards, "read", counting)
    return counter


@pytest.fixture
def steps(monkeypatch):
    """(inputs, domains, labels) of every training step."""
    seen, step = [], Engine.train_step

    def watching(self, number, *batch):
        seen.append(batch)
        return step(self, number, *batch)

    monkeypatch.setattr(Engine, "train_step", watching)
    return seen


def test_each_stage_selects_its_last_best_validation(tiny_run):
    folder = RunFolder(tiny_run)
    for stage in folder.results()["stages"]:
        validations = [r for r in folder.metrics() if r["stage"] == stage["name"] and "val" in r]
        best = max(reversed(validations), key=lambda record: round(record["val"]["balanced"], 9))
        assert len(validations) > 1
        assert stage["val"].keys() - best["val"].keys() == {"classes", "baseline", "overlap"}
        assert (stage["step"], stage["val"]) == (best["step"], stage["val"] | best["val"])


def test_stage_two_leaves_the_selected_backbone_as_it_was(tiny_run):
    first = checkpoints.load(RunFolder(tiny_run).stage_model("representation"))
    exported = load_file(tiny_run / "model/model.safetensors")
    for name, weight in first["backbone"].items():
        assert torch.equal(exported[name.removeprefix("model.")], weight)
    assert not torch.equal(exported["fc.weight"], first["head"]["weight"])


def test_validation_and_test_images_are_decoded_once(tiny_shards, tmp_path, reads):
    tiny.train("boda", data=tiny_shards, out=tmp_path)
    shards = Shards(tiny_shards)
    assert {reads[row] for split in ("val", "test") for row in shards.rows(split)} == {1}


def test_past_their_bounds_caches_redo_work_and_change_nothing(tiny_shards, tmp_path, reads):
    long = {"stages__classifier__steps": 60, "stages__classifier__views_per_pair": 1}
    tiny.train("crt", data=tiny_shards, out=tmp_path / "roomy", **long)
    roomy = reads.copy()
    reads.clear()
    bounds = {"runtime__image_cache_gb": 0, "stages__classifier__cache_mb": 0.02}
    tiny.train("crt", data=tiny_shards, out=tmp_path / "tight", **long, **bounds)
    for split in ("train", "val"):
        rows = Shards(tiny_shards).rows(split)
        assert sum(reads[row] for row in rows) > 1.5 * sum(roomy[row] for row in rows)
    torch.testing.assert_close(*(load_file(tmp_path / run / "model/model.safetensors") for run in ("roomy", "tight")))


def test_stage_two_is_balanced_and_gives_a_rare_pair_more_views(tiny_shards, tmp_path, steps):
    views = {"stages__classifier__steps": 300, "stages__classifier__views_per_pair": 12}
    tiny.train("crt", data=tiny_shards, out=tmp_path, steps=1, stages__classifier__validate_every=300, **views)
    features, labels = (torch.cat([step[part][0] for step in steps[1:]]) for part in (0, 2))  # of "day": 24, 8, 3, 1
    assert (labels.bincount() / len(labels)).tolist() == pytest.approx([0.25] * 4, abs=0.04)
    assert [len(features[labels == label].unique(dim=0)) for label in range(4)] == [48, 16, 12, 12]


def test_a_stage_that_does_no_better_keeps_the_classifier_before_it(tiny_shards, tmp_path):
    idle = {"stages__classifier__optimizer__lr": 1e-9, "steps": 41}
    results = {
        careful: tiny.train(
            "crt", data=tiny_shards, out=tmp_path / str(careful), stages__classifier__only_if_better=careful, **idle
        )
        for careful in (False, True)
    }
    first = results[True]["stages"][0]
    assert results[False]["val"]["mean"] < first["val"]["mean"]
    assert (results[True]["val"], results[True]["test"]) == (first["val"], first["test"])
    assert results[True]["stages"][1]["step"] is None


def test_best_returns_to_its_probe_when_fine_tuning_does_harm(tiny_shards, tmp_path):
    ruinous = {"optimizer__lr": 0.03, "optimizer__no_batchnorm_scale": 1}
    results = tiny.train("best", data=tiny_shards, out=tmp_path, **ruinous)
    probe, representation = results["stages"][:2]
    assert (representation["step"], representation["test"]) == (None, probe["test"])
    assert mdlt_timm.evaluate(tmp_path, tiny_shards)["mean"] == results["test"]["mean"]


def test_a_tie_goes_to_the_later_step(tiny_shards, tmp_path):
    results = tiny.train("erm", data=tiny_shards, out=tmp_path, steps=7, validate_every=2, optimizer__lr=1e-12)
    assert results["stages"][0]["step"] == 6


def test_a_stage_can_go_on_with_the_classifier_before_it(tiny_shards, tmp_path):
    more = {"stages__classifier__keep_head": True, "stages__classifier__optimizer__lr": 1e-9}
    tiny.train("smdg", "crt", data=tiny_shards, out=tmp_path, **more)
    heads = (
        checkpoints.load(RunFolder(tmp_path).stage_model(name))["head"] for name in ("representation", "classifier")
    )
    torch.testing.assert_close(*heads)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({"name": "constant"}, lambda t: 1e-3),
        (
            {"name": "cosine", "warmup": 0.2},
            lambda t: 1e-3 * (t / 4 if t < 4 else (1 + math.cos(math.pi * t / 20)) / 2),
        ),
        (
            {"name": "step", "decay_every": 0.25, "decay_rate": 0.5, "min_lr": 2e-4},
            lambda t: max(2e-4, 1e-3 * 0.5 ** (t // 5)),
        ),
    ],
)
def test_schedules_set_the_learning_rate(schedule, expected, tiny_shards, tmp_path):
    tiny.train("erm", data=tiny_shards, out=tmp_path, steps=20, schedule=schedule, optimizer__name="lamb")
    rates = {record["step"]: record["lr"] for record in RunFolder(tmp_path).metrics() if "lr" in record}
    assert len(rates) > 10
    assert rates == pytest.approx({step: expected(step) for step in rates})


def test_layer_decay_moves_early_layers_less(tiny_shards, tmp_path):
    vit = {"model__name": "test_vit", "model__image_size": 32, "optimizer__layer_decay": 0.5, "steps": 1}
    for rate in (1e-9, 1e-2):
        tiny.train("erm", data=tiny_shards, out=tmp_path / str(rate), optimizer__lr=rate, **vit)
    start, end = (load_file(tmp_path / str(rate) / "model/model.safetensors") for rate in (1e-9, 1e-2))
    names = ("head.weight", "blocks.5.mlp.fc1.weight", "blocks.4.mlp.fc1.weight")
    moved = [float((end[name] - start[name]).abs().max()) for name in names]  # Adam's first step is its rate
    assert moved[0] == pytest.approx(1e-2, rel=0.01)
    assert moved[2] == pytest.approx(moved[1] / 2, rel=0.01)


@pytest.mark.parametrize(("name", "last"), [("resnet18", 1), ("resnet50", 1), ("vit_tiny_patch16_224", 0.2)])
def test_the_first_layers_scale_holds_at_any_depth(name, last):
    with torch.device("meta"):
        model = timm.create_model(name)
    settings = Optimizer(first_layer_scale=0.05, no_batchnorm_scale=0.2)
    scales = sorted(group["lr_scale"] for group in backbone_groups(model, settings))
    assert len(scales) > 8
    assert scales == pytest.approx(last * np.geomspace(0.05, 1, len(scales)))


def test_140_domains_train_with_defaults_at_the_batch_size_of_eight(tmp_path, steps, mdlt):
    from mdlt_timm.data.prepare import prepare
    from tools.standin import build

    sizes = np.round(5 * 1000 ** (np.linspace(0, 1, 140) ** 12)).astype(int)  # 5 to 5,000
    counts = {(f"camera{d:03}", f"class{(d + c) % 9}"): n for d, size in enumerate(sizes) for c, n in _tail(size)}
    build(counts, tmp_path / "images", side=12)
    prepare(tmp_path / "images", tmp_path / "shards")
    model = ["--model", "test_resnet", "--no-pretrained", "--image-size", 12, "--steps", 11]
    short = ["--set", "stages.classifier.steps=20", "runtime.report=false", "runtime.track=false"]
    status, _, errors = mdlt("train", "boda", "--data", tmp_path / "shards", "--out", tmp_path / "run", *model, *short)
    assert status == 0, errors
    assert {tuple(labels.shape) for *_, labels in steps} == {(8, 24)}
    drawn = torch.cat([domains[:, 0] for _, domains, _ in steps]).bincount(minlength=140)
    assert drawn[139] > 8 * drawn[:70].float().mean() > 0
    assert len(json.loads((tmp_path / "run/results.json").read_text())["data"]["domains"]) == 140
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["batch_size"] == 24


def _tail(size):
    return enumerate([size - size // 4 - 1, size // 4, 1])


def test_the_logged_rate_is_the_backbones(tiny_shards, tmp_path):
    vit = {"model__name": "test_vit", "model__image_size": 32, "optimizer__no_batchnorm_scale": 0.15, "steps": 1}
    for rate in (1e-9, 1e-2):
        tiny.train("erm", data=tiny_shards, out=tmp_path / str(rate), optimizer__lr=rate, **vit)
    start, end = (load_file(tmp_path / str(rate) / "model/model.safetensors") for rate in (1e-9, 1e-2))
    moved = (end["blocks.5.mlp.fc1.weight"] - start["blocks.5.mlp.fc1.weight"]).abs().max()  # Adam's first step
    assert RunFolder(tmp_path / "0.01").metrics()[0]["lr"] == pytest.approx(float(moved), rel=0.01)
