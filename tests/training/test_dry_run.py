import json
import os

import pytest
import yaml
from pydantic import ValidationError

import mdlt_timm
from mdlt_timm.runs.folder import RunFolder
from tests import tiny
from tests.training.interrupting import refusal


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_prints_what_config_yaml_will_hold_and_writes_nothing(mdlt, tiny_run, tiny_shards):
    command = ["train", *tiny.flags("boda", steps=41), "--data", tiny_shards, "--dry-run"]
    assert json.loads(mdlt(*command, "--json", "--out", "run")[1])["config"] == RunFolder(tiny_run).config()
    assert yaml.safe_load(mdlt(*command)[1]) == RunFolder(tiny_run).config()
    assert mdlt("train", "demo", "--dry-run")[0] == 0
    assert os.listdir() == []


def test_each_value_names_its_source(mdlt, tmp_path, tiny_shards):
    (tmp_path / "mine.yaml").write_text("optimizer: {lr: 0.5}")
    recipes = ["mine.yaml", "boda", "domainnet-mlt", "resnet18"]
    sources = mdlt_timm.train(*recipes, data=tiny_shards, settings={"seed": 3}, dry_run=True)["sources"]
    expected = {
        "seed": "the command",
        "model.name": "backbones/resnet18.yaml",
        "batch_size": "benchmarks/domainnet-mlt.yaml",
        "model.image_size": "benchmarks/mdlt.yaml",
        "precision": "the data or the device",
        "augment.greyscale": "default",
        "stages.representation.optimizer.lr": str(tmp_path / "mine.yaml"),
        "stages.representation.penalties.boda.temperature": "benchmarks/mdlt.yaml",
        "stages.classifier.sampler": "methods/crt.yaml",
    }
    assert {key: sources[key] for key in expected} == expected
    lines = [line.split() for line in mdlt("train", *recipes, "--dry-run")[1].splitlines()]
    assert ["batch_size:", "32", "#", "benchmarks/domainnet-mlt.yaml"] in lines


def test_a_real_run_needs_a_folder(mdlt, tiny_shards):
    assert "Add --out RUN" in refusal(mdlt("train", "erm", "--data", tiny_shards))


def test_a_held_out_domain_may_be_typed_in_another_case(tiny_shards):
    planned = mdlt_timm.train("erm", data=tiny_shards, settings={"data.holdout": ["Day", "DAY"]}, dry_run=True)
    assert planned["config"]["data"]["holdout"] == ["day"]


def test_the_configuration_is_frozen():
    config = tiny.resolved("boda")
    stage = config.stages["representation"]
    for section, key in ((config, "seed"), (stage, "steps"), (stage.penalties["boda"], "nu")):
        with pytest.raises(ValidationError, match="frozen"):
            setattr(section, key, 1)
