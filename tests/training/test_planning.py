"""Plans, on a machine whose speed the test states. Whether real estimates hold is for tools/suite.py to show."""

import json

import numpy as np
import pytest
import yaml

import mdlt_timm
from mdlt_timm.config.schema import Data
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError
from mdlt_timm.models.extractor import Network
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.training.engine import Engine
from mdlt_timm.training.planning import pilot, plan, timing
from mdlt_timm.training.planning.memory import Footprint
from tests import tiny
from tests.training.interrupting import assert_same_run, on_progress

SMALL = {"model.name": "test_resnet", "model.pretrained": False, "augment.flip": 0.5, "augment.jitter": 0.3}
QUIET = {"runtime.report": False, "runtime.track": False}
NATIVE = 160  # test_resnet's own size


@pytest.fixture
def machine(monkeypatch):
    """Set `forward`, the seconds for an image at the native size, and what the pilot finds."""
    found = {"forward": 0.01, "accuracy": 0.3, "side": 500}

    def measure(config, *_):
        forward = found["forward"]
        costs = timing.Costs(NATIVE, 0, forward, 3 * forward, 0, 0, 0, 96, Footprint(10**6, 10**6, 10**6))
        return costs.at(config.model.image_size)

    monkeypatch.setattr(plan, "measure", measure)
    monkeypatch.setattr(pilot.Pilot, "accuracy", lambda _: found["accuracy"])
    monkeypatch.setattr(pilot.Pilot, "image_side", lambda _: found["side"])
    return found


@pytest.fixture
def planned(tiny_shards):
    def run(*recipes, **more):
        settings = {**SMALL, **{key.replace("__", "."): value for key, value in more.items()}}
        result = mdlt_timm.train(*recipes, data=tiny_shards, settings=settings, dry_run=True)
        config = result["config"]
        main = config["stages"].get("representation", {"skip": True})
        shape = config["model"]["image_size"], config["batch_size"], 0 if main["skip"] else main["steps"]
        return shape, result["estimate"]["seconds"], result["plan"][-1]

    return run


def test_less_time_buys_smaller_images_and_fewer_steps(machine, planned):
    plans = [planned("best", time_limit=limit) for limit in ("2h", "5m", "90s", "45")]
    assert plans[0][0] == (NATIVE, 16, 301)
    work = [size**2 * steps for (size, _, steps), _, _ in plans]
    assert work == sorted(set(work), reverse=True) and work[-1] > 0
    for (_, seconds, line), limit in zip(plans[1:], (300, 90, 45), strict=True):
        assert 0.7 * limit < seconds <= limit and "within the --time-limit" in line


def test_on_a_cpu_best_has_half_an_hour_and_quick_two_minutes(machine, planned):
    machine["forward"] = 2.0
    assert 1200 < planned("best")[1] <= 1800
    assert 120 / 2.5 < planned("quick")[1] <= 120
    assert planned("boda")[1] > 7200


def test_a_protocol_or_a_sweep_has_no_limit_unless_one_is_given(machine, planned, mdlt, tiny_shards, tmp_path):
    machine["forward"] = 2.0
    (tmp_path / "ours.yaml").write_text("protocol: {seed: 1}")
    assert planned("best", tmp_path / "ours.yaml")[0] == (NATIVE, 16, 301)
    assert planned("best", tmp_path / "ours.yaml", time_limit="1h")[1] <= 3600
    (tmp_path / "sweep.yaml").write_text("methods: [best]")
    command = ["sweep", tmp_path / "sweep.yaml", "--data", tiny_shards, "--out", tmp_path / "runs", "--print"]
    assert " cpu_time_limit=null" in mdlt(*command)[1]
    assert " time_limit=1h" in mdlt(*command, "--time-limit", "1h")[1]


def test_a_flag_overrides_its_part_and_the_rest_adapts(machine, planned):
    (size, _, steps), _, _ = planned("best", time_limit="90s")
    assert planned("best", time_limit="90s", model__image_size=2 * size)[0][::2] < (2 * size, steps)
    assert planned("best", time_limit="5m", steps=1001)[0] == (64, 16, 1001)
    shape, seconds, line = planned("best", time_limit="30s", steps=1001, batch_size=5, model__image_size=96)
    assert shape == (96, 5, 1001) and seconds > 30 and "OVER" in line


def test_features_that_already_separate_the_classes_get_larger_images_in_place_of_fine_tuning(machine, planned):
    assert planned("best", time_limit="90s")[0][2] > 0
    machine["accuracy"] = 0.9
    assert planned("best", time_limit="90s")[0] == (NATIVE, 16, 0)
    assert planned("best", time_limit="90s", stages__representation__skip=False)[0][2] > 0
    assert planned("best", time_limit="2h")[0] == (NATIVE, 16, 301)
    machine["side"] = 40  # there is nothing more to see in larger ones
    assert planned("best", time_limit="90s")[0][::2] > (64, 0)


def test_a_limit_that_cannot_be_kept_starves_no_fit_and_skips_no_method(machine, tiny_shards, planned):
    settings = {**SMALL, "time_limit": "1s", "steps": 5001}
    stages = mdlt_timm.train("best", data=tiny_shards, settings=settings, dry_run=True)["config"]["stages"]
    assert stages["probe"]["fit_images"] is stages["classifier"]["fit_images"] is None
    assert planned("best", time_limit="1s")[0][2] == 0 < planned("best", "coral", time_limit="1s")[0][2]


def test_a_planned_rate_is_not_planned_again(machine, tiny_shards, tmp_path):
    settings = {key: value for key, value in tiny.settings("best").items() if key != "optimizer.lr"}
    machine["accuracy"] = 0.55
    for _ in range(2):
        mdlt_timm.train("best", data=tiny_shards, out=tmp_path, settings={**settings, "optimizer.highest_lr": 1e-2})
    assert RunFolder(tmp_path).config()["stages"]["representation"]["optimizer"]["lr"] == 1e-3


def test_every_class_of_several_small_pairs_lies_in_both_folds(tiny_shards):
    subset = Subset(Shards(tiny_shards), Data(), 0)
    folds, labels = subset.groups(subset.val) % 2, subset.shards.label[subset.val]
    assert set(zip(labels.tolist(), folds.tolist(), strict=True)) == {(c, fold) for c in range(4) for fold in (0, 1)}


def test_a_penalty_gets_the_steps_that_it_needs_or_a_refusal(machine, planned):
    with pytest.raises(UserError, match="boda would start at step 250"):
        planned("boda", time_limit="30s", penalties__boda__start_step=250)


@pytest.mark.parametrize("limit", ["soon", "0", "-5m", "1d"])
def test_a_time_that_is_none_is_refused(limit, mdlt):
    status, _, error = mdlt("train", "best", "--dry-run", f"--time-limit={limit}")
    assert status == 1 and "time_limit" in error


def test_a_planned_run_continues_and_repeats_on_a_machine_of_another_speed(machine, tiny_shards, tmp_path):
    settings = {**SMALL, **QUIET, "time_limit": "120s", "batch_size": 2, "model.image_size": 16}

    def stop(_, title, done):
        if (title, done) == ("representation", 20):
            raise KeyboardInterrupt

    machine["forward"] = 6.0
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        on_progress(patch, stop)
        mdlt_timm.train("best", data=tiny_shards, out=tmp_path / "run", settings=settings)
    steps = RunFolder(tmp_path / "run").config()["stages"]["representation"]["steps"]
    machine["forward"] = 1e-6
    mdlt_timm.train("best", data=tiny_shards, out=tmp_path / "run", settings=settings)
    mdlt_timm.train(tmp_path / "run/config.yaml", out=tmp_path / "again", settings=QUIET)
    assert RunFolder(tmp_path / "run").config()["stages"]["representation"]["steps"] == steps < 301
    assert_same_run(tmp_path / "again", tmp_path / "run")


@pytest.mark.parametrize("recipe", ["quick", "best", "boda", "ssp"])
def test_the_estimate_counts_the_images_that_the_run_takes(recipe, tiny_shards, tmp_path, monkeypatch):
    """An image in a pass costs a thousand times one in a step, so both kinds of count show."""
    costs = timing.Costs(16, 0, 1000, 1, 0, 0, 0, 96, Footprint(1, 1, 1))
    monkeypatch.setattr(plan, "measure", lambda *_: costs)
    settings = tiny.settings(recipe)
    estimate = mdlt_timm.train(recipe, data=tiny_shards, settings=settings, dry_run=True)["estimate"]["seconds"]
    taken, features, step = [], Network.features, Engine.train_step
    monkeypatch.setattr(Network, "features", lambda self, x, *k: taken.append(1000 * len(x)) or features(self, x, *k))
    monkeypatch.setattr(Engine, "train_step", lambda self, *x: taken.append(12 * bool(self.network)) or step(self, *x))
    mdlt_timm.train(recipe, data=tiny_shards, out=tmp_path, settings=settings)
    assert estimate == pytest.approx(sum(taken), rel=0.1)


def test_a_real_estimate_is_printed_and_given_as_json(mdlt, tiny_shards):
    command = ["train", *tiny.flags("crt"), "--data", tiny_shards, "--dry-run"]
    estimate = json.loads(mdlt(*command, "--json")[1])["estimate"]
    assert estimate.keys() == {"seconds", "memory_gb"} and 1 < estimate["memory_gb"] < 2
    text = mdlt(*command)[1]
    assert "# Plan: 16 px, 11 steps of 12 images. About " in text and yaml.safe_load(text)["batch_size"] == 4


def test_a_default_size_above_what_prepare_kept_is_lowered(machine, tmp_path):
    shards = tiny.make_shards(tmp_path, size=18)
    for model, size in (("test_resnet", 18), ("vit_tiny_patch16_224", 16)):
        result = mdlt_timm.train("crt", data=shards, settings={**SMALL, "model.name": model}, dry_run=True)
        assert result["config"]["model"]["image_size"] == size


def test_past_its_bound_a_fit_keeps_every_rare_pair(tiny_shards, tmp_path, monkeypatch):
    read, rows = Shards.read, []
    monkeypatch.setattr(Shards, "read", lambda self, asked: rows.extend(asked) or read(self, asked))
    tiny.train(
        "quick",
        data=tiny_shards,
        out=tmp_path,
        stages__classifier__fit_images=30,
        model__args={"norm_layer": "groupnorm1"},
    )
    shards = Shards(tiny_shards)
    counts = shards.counts(np.intersect1d(rows, shards.rows("train")))
    assert counts.tolist() == np.minimum(list(tiny.TRAIN.values()), 4).tolist()
