import pytest

from mdlt_timm.config.recipes import shipped
from mdlt_timm.runs.folder import RunFolder
from tests import tiny
from tests.training.interrupting import assert_same_run, shrink_batches, train_in_pieces


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    shrink_batches(monkeypatch)


@pytest.mark.parametrize("recipe", shipped(["methods"]))
def test_every_recipe_resumes_exactly(recipe, tiny_shards, tmp_path):
    tiny.train(recipe, data=tiny_shards, out=tmp_path / "whole")
    met = train_in_pieces(recipe, data=tiny_shards, out=tmp_path / "pieces")
    assert_same_run(tmp_path / "pieces", tmp_path / "whole")
    for name, stage in RunFolder(tmp_path / "whole").config()["stages"].items():
        places = {"train"} if stage["fit"] else {"step", "crash"}
        places |= {"features"} if stage["trains"] == "head" and not stage["fit"] else set()
        places |= {"val", "test"} if stage["trains"] == "all" and stage["transform"]["name"] != "rotation" else set()
        places |= {"refresh"} if "boda" in stage["penalties"] else set()
        assert stage["skip"] or {(name, place) for place in places} <= met


VARIANTS = {
    "ema and trained batchnorm": {"average": "ema", "model__batchnorm": "train"},
    "swad": {"average": {"name": "swad", "settle": 2}, "validate_every": 2},
    "dropout and drop-path": {"dropout": 0.3, "model__args": {"drop_path_rate": 0.3, "drop_rate": 0.2}},
    "cosine and layer decay": {"schedule": {"name": "cosine", "warmup": 0.2}, "optimizer__layer_decay": 0.8},
    "other workers": {},
    "terms not yet logged": {"steps": 91, "validate_every": 7, "penalties__boda__refresh_every": 45},
    "stretches of features": {"stages__classifier__cache_mb": 0.02},
    "a kept head": {"stages__classifier__keep_head": True, "stages__classifier__only_if_better": True},
    "lora": {"model__name": "test_vit", "model__lora": {"rank": 2}},
    "bf16": {"precision": "bf16", "model__image_size": 32},
    "adafactor": {"optimizer__name": "adafactorbv"},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_state_resumes_exactly(variant, tiny_shards, tmp_path):
    workers = (2, 0, 1) if variant == "other workers" else (0,)
    tiny.train("boda", data=tiny_shards, out=tmp_path / "whole", **VARIANTS[variant])
    train_in_pieces("boda", data=tiny_shards, out=tmp_path / "pieces", workers=workers, **VARIANTS[variant])
    assert_same_run(tmp_path / "pieces", tmp_path / "whole")
