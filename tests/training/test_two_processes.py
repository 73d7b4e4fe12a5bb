"""One `accelerate launch` of two processes trains every recipe, and this process trains them again alone."""

import csv

import pytest
import torch

from mdlt_timm.config.recipes import shipped
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.runs.folder import RunFolder
from tests import launching, tiny
from tests.training import shared_work
from tests.training.interrupting import PASS_BATCH, saved, shrink_batches


@pytest.fixture(scope="module")
def folder(tiny_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    shared_work.relay(tiny_shards, folder / "one then two", stop=True)
    launching.launch(2, "-m", shared_work.__name__, tiny_shards, folder)
    shared_work.relay(tiny_shards, folder / "two then one", stop=False)
    shared_work.relay(tiny_shards, folder / "one throughout", stop=False)
    shared_work.every_recipe(tiny_shards, folder / "one")
    return folder


def seen(folder, launch, recipe, rank=0):
    return torch.load(folder / launch / f"{recipe}.{rank}.pt")


def vector(weights):
    return torch.cat([weight.detach().flatten() for weight in weights.values()])


def process_counts(out):
    return [launch["hardware"]["processes"] for launch in RunFolder(out).record()["launches"]]


def assert_close_records(ours, theirs, tolerance):
    for mine, other in zip(RunFolder(ours).metrics(), RunFolder(theirs).metrics(), strict=True):
        for key in mine.keys() & {"step", "train", "val_loss"}:
            assert mine[key] == pytest.approx(other[key], rel=tolerance, abs=1e-6)
    tables = (csv.DictReader((out / "predictions.csv").read_text().splitlines()) for out in (ours, theirs))
    for mine, other in zip(*tables, strict=True):
        assert mine["path"] == other["path"]
        assert float(mine["confidence"]) == pytest.approx(float(other["confidence"]), rel=tolerance)


@pytest.mark.parametrize("recipe", shipped(["methods"]))
def test_two_processes_equal_one(recipe, folder, tiny_shards, monkeypatch):
    one, two = (folder / launch / recipe for launch in ("one", "two"))
    assert (process_counts(one), process_counts(two)) == ([1], [2])
    ours, theirs = (vector(saved(x)["backbone"]) for x in (two, one))
    start = seen(folder, "one", recipe).get("start")  # absent where the backbone never trains
    assert (ours - theirs).norm() <= (1e-3 * (theirs - vector(start)).norm() if start else 0)
    assert_close_records(two, one, 1e-4)
    if start and any(stage["fit"] for stage in RunFolder(two).config()["stages"].values()):
        # Whitening magnifies the backbones' rounding, so the one process fits its head to the backbone of the two.
        shrink_batches(monkeypatch)
        one = folder / "refitted" / recipe
        tiny.train(recipe, data=tiny_shards, out=one, init__run=str(two), **shared_work.smooth(recipe))
    torch.testing.assert_close(saved(two)["head"], saved(one)["head"])


@pytest.mark.parametrize("recipe", ["boda", "smdg"])
def test_each_of_two_processes_has_the_gradients_of_one(recipe, folder):
    one = seen(folder, "one", recipe)["gradients"]
    first, second = (seen(folder, "two", recipe, rank)["gradients"] for rank in (0, 1))
    assert len(one) == 5 and recipe in RunFolder(folder / "two" / recipe).metrics()[1]["train"]  # the penalty is on
    for alone, ours, theirs in zip(one, first, second, strict=True):
        assert torch.equal(ours, theirs)
        assert (ours - alone).norm() < 1e-4 * alone.norm()


def test_each_evaluation_image_is_read_by_exactly_one_process(folder, tiny_shards):
    val, test = (Shards(str(tiny_shards)).rows(split).tolist() for split in ("val", "test"))
    assert len(val) % PASS_BATCH and len(test) % PASS_BATCH
    first, second = (seen(folder, "two", "erm", rank)["evaluated"] for rank in (0, 1))
    assert len(first) > len(second) > 0
    assert sorted(first + second) == sorted(val + test)


@pytest.mark.parametrize(("name", "counts"), [("one then two", [1, 2]), ("two then one", [2, 1])])
def test_a_run_continues_with_another_number_of_processes(name, counts, folder):
    assert process_counts(folder / name) == counts
    assert_close_records(folder / name, folder / "one throughout", 1e-3)
    ours, theirs = (vector(saved(folder / out)["backbone"]) for out in (name, "one throughout"))
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()
