"""Mixed precision, as far as a CPU can show it."""

import csv
from functools import partial

import pytest
import torch

import mdlt_timm
from mdlt_timm.config.recipes import shipped
from mdlt_timm.errors import UserError
from mdlt_timm.methods.base import Head
from mdlt_timm.models.backbone import Backbone
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.distributed import Distributed
from tests import tiny
from tests.training.interrupting import assert_identical, assert_same_run, saved, shrink_batches, train_in_pieces


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    shrink_batches(monkeypatch)


@pytest.mark.parametrize("recipe", shipped(["methods"]))
def test_every_recipe_trains_under_bf16(recipe, tiny_shards, tmp_path, monkeypatch):
    kinds, forward = set(), Backbone.forward

    def watched(backbone, images):
        features = forward(backbone, images)
        # `quick` only embeds, and building the network passes two images through it in fp32.
        if backbone.training or (recipe == "quick" and len(images) > 2):
            kinds.add(features.dtype)
        return features

    monkeypatch.setattr(Backbone, "forward", watched)
    short = {key: 2 for key in tiny.settings(recipe) if key.endswith("steps")}
    # Below 17 pixels a strided convolution meets a single pixel, where oneDNN's bf16 weight gradient is garbage.
    tiny.train(recipe, data=tiny_shards, out=tmp_path, precision="bf16", model__image_size=20, **short)
    assert kinds == {torch.bfloat16} and RunFolder(tmp_path).finished


def with_scaler(monkeypatch, **settings):
    """Scale losses as fp16 does."""
    scaler, start = partial(torch.amp.GradScaler, **settings), Distributed.__init__

    def started(distributed, *arguments):
        start(distributed, *arguments)
        distributed.accelerator.scaler = scaler("cpu")

    monkeypatch.setattr(Distributed, "__init__", started)
    monkeypatch.setattr(torch.amp, "GradScaler", scaler)


def with_overflows(monkeypatch):
    """The logits' gradient passes through fp16, which a scale of 2²² overflows and one of 2¹⁶ doesn't."""
    forward = Head.forward
    monkeypatch.setattr(Head, "forward", lambda *arguments: forward(*arguments).half().float())
    with_scaler(monkeypatch, init_scale=2.0**22, growth_interval=3, growth_factor=8.0, backoff_factor=1 / 64)


UPDATES = ["boda", "mldg", "fish", "dann", "sagnet"]


@pytest.mark.parametrize("recipe", UPDATES)
def test_a_loss_scale_that_never_overflows_changes_nothing(recipe, tiny_shards, tmp_path, monkeypatch):
    decay = {"optimizer__weight_decay": 0.1, "steps": 4}  # which a gradient of the wrong scale would drown
    tiny.train(recipe, data=tiny_shards, out=tmp_path / "plain", **decay)
    with_scaler(monkeypatch, init_scale=1024.0, growth_interval=2)
    tiny.train(recipe, data=tiny_shards, out=tmp_path / "scaled", **decay)
    assert saved(tmp_path / "scaled", -2)["stage"]["engine"]["scaler"]["scale"] > 1024
    assert_identical(saved(tmp_path / "scaled"), saved(tmp_path / "plain"))


@pytest.mark.parametrize("recipe", UPDATES)
def test_skipped_steps_are_no_error_and_the_scale_resumes(recipe, tiny_shards, tmp_path, monkeypatch):
    with_overflows(monkeypatch)
    tiny.train(recipe, data=tiny_shards, out=tmp_path / "whole")
    train_in_pieces(recipe, data=tiny_shards, out=tmp_path / "pieces")
    assert_same_run(tmp_path / "pieces", tmp_path / "whole")
    engine = saved(tmp_path / "whole", -2)["stage"]["engine"]
    attempts = {"boda": 9, "fish": 33, "dann": 6, "sagnet": 22}.get(recipe, 11)
    assert 0 < engine["optimizers"]["model"]["state"][0]["step"] < attempts


def test_a_second_stage_is_the_same_whichever_run_trained_the_first(tiny_shards, tmp_path, monkeypatch):
    with_overflows(monkeypatch)
    tiny.train("crt", data=tiny_shards, out=tmp_path / "whole")
    tiny.train("crt", data=tiny_shards, out=tmp_path / "second", init__run=str(tmp_path / "whole"))
    assert_same_run(tmp_path / "second", tmp_path / "whole")


def test_a_skipped_first_step_leaves_sgd_no_momentum(tiny_shards, tmp_path, monkeypatch):
    with_overflows(monkeypatch)
    tiny.train("erm", data=tiny_shards, out=tmp_path, optimizer__name="sgd", steps=1)
    engine = saved(tmp_path, -2)["stage"]["engine"]
    assert engine["scaler"]["scale"] == 2.0**16
    assert engine["optimizers"]["model"]["state"] == {}


def test_more_processes_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    with pytest.raises(UserError, match="4 processes cannot share 2 GPUs"):
        Distributed("bf16")


@pytest.mark.parametrize("callers_autocast", [False, True])
def test_mixed_precision_computes_with_the_weights_as_they_are_now(callers_autocast, tiny_shards, tmp_path):
    """Autocast keeps its casts of the weights until the outermost of its blocks ends."""
    settings = {"precision": "bf16", "model__image_size": 32, "optimizer__lr": 1e-2, "select": "last", "steps": 4}
    with torch.autocast("cpu", enabled=callers_autocast):
        tiny.train("erm", data=tiny_shards, out=tmp_path, **settings)
    with (tmp_path / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    files = [tiny_shards.parent / "images" / row["path"] for row in rows]
    exported = [ranked[0][1] for _, ranked in mdlt_timm.predict(tmp_path, files, precision="bf16")]
    assert exported == pytest.approx([float(row["confidence"]) for row in rows], abs=0.01)
