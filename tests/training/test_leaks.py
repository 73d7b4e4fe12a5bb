"""Images that a model has learnt from never count in its score, whoever made the split."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image

import mdlt_timm
from mdlt_timm.data.prepare import make_shards
from mdlt_timm.data.sources.base import Location, Source, SourceImage
from mdlt_timm.errors import UserError
from mdlt_timm.runs.folder import RunFolder
from tests import tiny

SIZES = {"train": 8, "val": 3, "test": 4}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photo(name, seed, size=48):
    blotches = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    Image.fromarray(blotches).resize((size, size), Image.Resampling.BICUBIC).save(name)
    return Location(name)


def image(name, seed, split, domain="a", label="cat", group=None, size=48):
    return SourceImage(name, domain, label, photo(name, seed, size), split, group)


def clean(domains="a"):
    """Each split's n-th cat of domain a has the seed 100·split + n."""
    return [
        image(f"{domain}-{label}-{split}-{n}.png", 10_000 * d + 1000 * c + 100 * s + n, split, domain, label)
        for d, domain in enumerate(domains)
        for c, label in enumerate(("cat", "dog"))
        for s, (split, count) in enumerate(SIZES.items())
        for n in range(count)
    ]


def leaky():
    return [
        *clean(),
        image("patient-1.png", 7001, "train", group="patient 2041"),
        image("leak-mate.png", 7002, "test", group="patient 2041"),
        image("leak-exact.png", 0, "test"),
        image("leak-resized.jpg", 1, "test", size=40),
        image("leak-in-val.png", 2, "val"),
    ]


def shards(images, out="shards", official=False):
    make_shards(Source("pets", images, official_split=official), out, workers=1)
    return out


def scored_paths(run):
    with RunFolder(run).predictions_file.open() as file:
        return {row["path"] for row in csv.DictReader(file)}


def test_copies_and_group_mates_are_left_out_and_counted(capsys):
    results = tiny.train("erm", data=shards(leaky()), out="run")
    assert results["test"]["overlap"] == {"copies": 2, "group_mates": 1, "left_out": True}
    assert results["val"]["overlap"] == {"copies": 1, "group_mates": 0, "left_out": True}
    assert (results["test"]["images"]["all"], results["val"]["images"]["all"]) == (8, 6)
    assert scored_paths("run") == {each.path for each in clean() if each.split == "test"}
    assert set(RunFolder("run").test_groups()) == scored_paths("run")
    assert "Left out 3 test images" in capsys.readouterr().err

    shutil.copytree("run/model", "export")
    assert not any(name.endswith(".parquet") for name in map(str, RunFolder("run").model.iterdir()))
    for model in ("run", "run/model", "export"):
        assert mdlt_timm.evaluate(model, "shards") == results["test"]
    assert mdlt_timm.evaluate("run", "shards", split="val") == results["val"]
    assert mdlt_timm.evaluate("run", "shards", split="train")["images"]["all"] == 17
    assert mdlt_timm.evaluate("run", "shards", keep_overlap=True)["images"]["all"] == 11


@pytest.mark.parametrize("official", [True, False])
def test_a_published_split_is_scored_whole_with_the_count_beside_it(official):
    results = tiny.train("erm", data=shards(leaky(), official=official), out="run", data__keep_overlap=not official)
    assert results["test"]["overlap"] == {"copies": 2, "group_mates": 1, "left_out": False}
    assert results["test"]["images"]["all"] == 11
    assert mdlt_timm.evaluate("run", "shards") == results["test"]


def test_a_test_split_of_copies_is_refused_before_training():
    images = [each for each in clean() if each.split != "test"]
    copies = [each._replace(path=f"copy-{each.path}", split="test") for each in images if each.split == "train"]
    with pytest.raises(UserError, match=r"all 16 test images are copies \(16\)"):
        tiny.train("erm", data=shards(images + copies), out="run")
    assert not RunFolder("run").path.exists()


@pytest.mark.parametrize(("recipe", "copies"), [("erm", 16), ("quick", 22)])  # quick learns from val too
def test_a_held_out_domain_loses_what_another_domain_trained_on(recipe, copies):
    twins = [each._replace(path=f"twin-{each.path}", domain="c") for each in clean()]
    results = tiny.train(recipe, data=shards(clean("ab") + twins), out="run", data__holdout=["c"])
    assert results["test"]["overlap"]["copies"] == copies == 30 - results["test"]["images"]["all"]
    assert not any("train" in path for path in scored_paths("run"))


def test_a_run_knows_its_images_in_other_shards_and_hands_that_on(capsys):
    tiny.train("erm", data=shards(clean()), out="old")
    moved = [each._replace(split="test") if each.path == "a-cat-train-0.png" else each for each in clean()]
    assert mdlt_timm.evaluate("old", shards(moved, "redrawn"))["overlap"] == {
        "copies": 1,
        "group_mates": 0,
        "left_out": True,
    }

    shutil.copytree("old/model", "export")
    assert mdlt_timm.evaluate("export", "redrawn")["overlap"] is None
    assert "without the model's run folder" in capsys.readouterr().err

    tiny.train("erm", data="redrawn", out="new", model__name="local-dir:old/model", model__pretrained=True)
    assert scored_paths("new") == scored_paths("old")
    assert mdlt_timm.evaluate("new", "redrawn")["overlap"]["copies"] == 1
