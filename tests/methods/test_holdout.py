"""`--holdout`: the held-out images are the test, and touch nothing else."""

import csv
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import mdlt_timm
from mdlt_timm.config.schema import Data
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError
from mdlt_timm.runs.folder import RunFolder
from tests import tiny

# Centroids, counts, measured BatchNorm statistics, cached views, a new split and thinning: all that could leak.
RECIPES = ("boda-m", "smdg", "bsoftmax")
SETTINGS = {"data__holdout": ["dusk"], "data__resplit": 0.2, "data__thin": {"ratio": 0.5, "classes": 1}}


def trained(shards, out):
    results = tiny.train(*RECIPES, data=shards, out=out, **SETTINGS)
    return load_file(out / "model" / "model.safetensors"), RunFolder(out).metrics(), results


def altered(folder, domain, counts):
    """The tiny data, with other pictures in `domain`, `counts` of them for training."""
    tiny.write_images(folder / "other", {domain: counts})
    tiny.write_images(folder)
    shutil.rmtree(folder / "images" / domain)
    shutil.move(folder / "other" / "images" / domain, folder / "images")
    for file in (folder / "images" / domain).rglob("*.jpg"):
        Image.open(file).transpose(Image.Transpose.ROTATE_90).point(lambda value: 255 - value).save(file)
    kept = [line for line in (folder / "split.csv").read_text().splitlines() if not line.startswith(f"{domain},")]
    (folder / "split.csv").write_text("\n".join(kept + (folder / "other" / "split.csv").read_text().splitlines()[1:]))
    mdlt_timm.prepare(folder / "images", folder / "shards", split_file=folder / "split.csv")
    return folder / "shards"


@pytest.fixture(scope="module")
def original(tiny_shards, tmp_path_factory):
    return trained(tiny_shards, tmp_path_factory.mktemp("held"))


@pytest.mark.parametrize("counts", [tiny.TRAIN["dusk"], [9, 0, 1, 30]], ids=["other pictures", "another number"])
def test_held_out_images_leave_the_weights_and_every_logged_number_as_they_were(original, tmp_path, counts):
    weights, metrics, results = trained(altered(tmp_path, "dusk", counts), tmp_path / "run")
    torch.testing.assert_close(weights, original[0], atol=0, rtol=0)
    assert metrics == original[1]
    assert results["test"] != original[2]["test"]


def test_training_images_do_change_the_weights(original, tmp_path):
    weights, _, _ = trained(altered(tmp_path, "night", tiny.TRAIN["night"]), tmp_path / "run")
    assert any(not torch.equal(weights[name], original[0][name]) for name in weights)


def test_other_domains_keep_their_order_in_rings_of_shards_too(tmp_path):
    orders = []
    for number, counts in enumerate([[2, 6, 22, 0], [40, 0, 1, 1]]):
        shards = Shards(str(tiny.make_shards(tmp_path / str(number), {"a": counts, "b": [30, 12, 3, 1]}, shard_size=6)))
        assert any(shard.ring == 1 for shard in shards.manifest.shards)
        subset = Subset(shards, Data(holdout=["a"]), 0)
        orders.append((list(shards.paths(subset.train)), subset.place[subset.train].tolist()))
    assert orders[0] == orders[1]


def test_several_held_out_domains_are_tested_on_all_their_images(mdlt, tiny_shards, tmp_path):
    status, _, error = mdlt(
        "train", *tiny.flags("crt"), "--data", tiny_shards, "--out", tmp_path, "--holdout", "night", "dusk"
    )
    assert status == 0, error
    results = RunFolder(tmp_path).results()
    assert (list(results["val"]["domains"]), list(results["test"]["domains"])) == (["day"], ["dusk", "night"])
    assert results["test"]["few"] is None and results["test"]["zero"] is not None
    images = tiny_shards.parent / "images"
    expected = [str(file.relative_to(images)) for name in ("dusk", "night") for file in (images / name).rglob("*.jpg")]
    with (tmp_path / "predictions.csv").open() as file:
        assert sorted(row["path"] for row in csv.DictReader(file)) == sorted(expected)
    assert mdlt_timm.evaluate(tmp_path, tiny_shards)["domains"] == results["test"]["domains"]


def test_a_new_split_validates_on_a_share_of_each_training_domain(tiny_shards):
    shards = Shards(str(tiny_shards))
    first, again, other = (Subset(shards, Data(holdout=["dusk"], resplit=0.2), seed) for seed in (0, 0, 1))
    assert sorted([*first.train, *first.val, *first.test]) == list(range(len(shards.domain)))
    assert shards.counts(first.val).sum(1).tolist() == [56 // 5, 0, 34 // 5]
    assert shards.counts(first.test).sum(1).tolist() == [0, 50, 0]
    assert np.array_equal(first.val, again.val) and not np.array_equal(first.val, other.val)


def test_thinning_takes_its_share_of_training_images_from_the_drawn_classes_only(tmp_path):
    shards = Shards(str(tiny.make_shards(tmp_path, dict.fromkeys("abc", [10] * 4), val=1, test=1)))
    whole, thinned = (Subset(shards, Data(holdout=["b"], thin={"ratio": ratio}), 0) for ratio in (0, 0.7))
    assert np.sort(thinned.counts).tolist() == [[3, 3, 10, 10], [0] * 4, [3, 3, 10, 10]]
    assert np.array_equal(whole.val, thinned.val) and np.array_equal(whole.test, thinned.test)


@pytest.mark.parametrize(
    ("holdout", "message"),
    [
        (["dusc"], "Did you mean 'dusk'"),
        (["day", "dusk", "night"], "leaves no train images"),
        (["dusk", "night"], "boda compares domains"),
    ],
)
def test_a_hold_out_that_cannot_work_is_refused_before_the_run_begins(tiny_shards, tmp_path, holdout, message):
    with pytest.raises(UserError, match=message):
        tiny.train("boda", data=tiny_shards, out=tmp_path / "run", data__holdout=holdout)
    assert not (tmp_path / "run").exists()
