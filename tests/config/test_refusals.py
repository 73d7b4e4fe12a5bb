"""A mistake in a recipe ends in one line that names it."""

import subprocess
import sys

import pytest
import yaml

from mdlt_timm.config.compatibility import check_processes
from mdlt_timm.config.load import load_config
from mdlt_timm.config.recipes import flatten
from mdlt_timm.config.shorthands import SHORTHANDS
from mdlt_timm.errors import UserError

COMMANDS = {
    "bodda": "unknown recipe 'bodda'. Did you mean 'boda'?",
    "absent.yaml": "absent.yaml does not exist",
    "pacs-mlt dinov2-small": "names no method",
    "focal ldam": "focal and ldam clash at stages.representation.loss.name: focal against ldam",
    "dann fish": "clash at stages.representation.update.name: dann against fish",
    "smdg best": "clash at stages.representation.head.name: bottleneck against cosine",
    "best crt": "clash at stages.classifier: the stage of best against the stage of crt",
    "boda best": "clash at stages.classifier: the stage of crt against the stage of best",
    "quick focal": "it is skipped, so focal would go unused",
    "quick erm": "clash at stages.representation.skip",
    "boda boda-m": "clash at stages.representation.penalties.boda.distance",
    "smdg sqrt-reweight": "clash at stages.representation.reducer.power",
    "erm resnet18 resnet50": "clash at model.name",
    "erm pacs-mlt smdg-paper": "pacs-mlt and smdg-paper clash at",
    "erm digits-mlt domainnet-mlt": "clash at batch_size: 64 against 32",
    "erm domainbed": "--holdout DOMAIN",
    "erm --set batchsize=4": "Did you mean 'batch_size'?",
    "erm --set step=4": "Did you mean 'steps'?",
    "erm --set optimizer.lrr=1": "optimizer: unknown key 'lrr'. Did you mean 'lr'?",
    "erm --set model.lora.rnak=1": "Did you mean 'rank'?",
    "boda --set penalties.boda.temprature=1": "Did you mean 'temperature'?",
    "boda --set penalties.corall.weight=1": "unknown penalty 'corall'. Did you mean 'coral'?",
    "boda --set stages.clasifier.steps=1": "Did you mean 'classifier'?",
    "erm --set loss=focl": "Did you mean 'focal'?",
    "erm --set loss=reweight": "reweight belongs under `reducer`",
    "erm --set loss=mine.py": "Write mine.py:CLASS",
    "erm --set penalties.loss=coral": "cannot be a penalty's key",
    "erm --set penalties.coral=null": "write `coral: {}`",
    "erm --set penalties.coral=0.5": "penalties.coral must be a mapping",
    "erm --set optimizer=[1]": "optimizer must be a mapping",
    "erm --set optimizer.lr=-1": "optimizer.lr: Input should be greater than 0, not -1",
    "erm --set optimizer.lr=true": "Input should be a number, not True",
    "erm --set optimizer.lr=.nan": "finite",
    "erm --set optimizer.lr=0,001": "not '0,001'",
    "erm --set optimizer.betas=[0.5": "--set optimizer.betas, line 1 is not valid YAML",
    "erm --set steps": "--set takes KEY=VALUE",
    "erm --set steps=": "--set takes KEY=VALUE",
    "erm --set steps=1.5": "valid integer",
    "erm --set optimizer..lr=1": "unknown key ''",
    "erm --set data.shots.few=200": "few must not exceed many",
    "erm --set format_version=99": "Upgrade",
    "erm --init nowhere": "nowhere is not a run folder",
    "boda domainnet-mlt --steps 3000": "boda would start at step 3000, but the stage has 3000 steps",
    "boda pacs-mlt --steps 120": "boda would start at step 120",
    "irm --steps 10 --set penalties.irm.anneal_step=10": "irm would start at step 10",
    "coral --batch-size 1": "coral needs at least 2 images",
    "irm --batch-size 1": "irm needs at least 2 images",
    "smdg resample": "balanced sampling and reweight",
    "bsoftmax resample": "balanced sampling and bsoftmax",
    "boda mldg": "mldg sees one domain at a time",
    "groupdro fish": "but groupdro needs the whole batch",
    "mldg --set optimizer=sgd": "Use adam or adamw",
    "sagnet rsc": "both rewrite the classifier's input",
    "mixup coral": "which coral needs unmixed",
    "mixup cbloss": "which cbloss needs unmixed",
    "mixup fish": "which fish needs unmixed",
    "erm --set transform=rotation": "the last stage predicts rotation",
    "ssp --set stages.pretraining.loss=ldam": "no classes to count",
    "ssp --set stages.pretraining.average=ema": "ema would go unused",
    "ssp --set stages.pretraining.keep_head=true": "no classifier to keep",
    "ssp --set stages.representation.keep_head=true": "need a stage before this one",
    "mtl crt --set stages.classifier.keep_head=true": "cannot go on from a mtl head",
    "crt --set stages.classifier.transform=mixup": "works on cached features",
    "crt --set stages.classifier.update=dann": "dann trains the backbone",
    "crt --set stages.classifier.penalties.boda={}": "boda shapes the features",
}
FILES = {
    b"": "not empty",
    b"- erm": "must be a mapping",
    b"steps: 1\nsteps: 2": "line 2 is not valid YAML: 'steps' is given twice",
    b"optimizer:\n\tlr: 1": "indent with spaces",
    b"name: caf\xe9 noir": "Save it as UTF-8",
    b"seed: {{ seed }}": "not valid YAML",
    b"seed: !!float x": "not valid YAML",
    b"seed: !!python/name:os.getcwd": "not valid YAML",
    b"extends: mine.yaml": "extends itself",
    b"extend: boda": "Did you mean 'extends'?",
    b"penalties:\n  coral:": "write `coral: {}`",
    b"penalties: [coral]": "penalties must be a mapping",
    b"penalties: {'mine.py:Mine': {}}": "cannot be a penalty's key",
    b"protocol: pacs-mlt": "protocol in",
    b"stages: {head: {step: 5}}": "in stages.head: unknown key 'step'. Did you mean 'steps'?",
    b"stages: {steps: {step: 5}}": "Did you mean 'steps'?",
    b"stages: {../up: {}}": "should match pattern",
}


def assert_refused(outcome, message):
    status, out, error = outcome
    assert (status, out, error.count("\n")) == (1, "", 1), error
    assert message in error


@pytest.mark.parametrize("command", COMMANDS)
def test_commands(mdlt, tmp_path, command):
    assert_refused(mdlt("train", *command.split(), "--out", tmp_path / "run"), COMMANDS[command])
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("content", FILES)
def test_files(mdlt, tmp_path, content):
    (tmp_path / "mine.yaml").write_bytes(content)
    assert_refused(mdlt("train", "erm", tmp_path / "mine.yaml", "--out", tmp_path / "run"), FILES[content])


def test_a_batch_that_the_processes_cannot_share():
    with pytest.raises(UserError, match="Use --batch-size 25"):
        check_processes(load_config(["erm"]), 5)


@pytest.fixture
def other_run(tmp_path):
    saved = load_config(["coral"]).model_dump(mode="json", exclude={"runtime"})
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(saved, sort_keys=False))
    return tmp_path


def test_init_refuses_a_method_that_the_other_run_did_not_train(mdlt, other_run):
    for recipes in (["crt"], ["coral", "crt"]):
        stages = load_config(recipes, {"init.run": str(other_run)}).stages
        assert [list(stage.penalties) for stage in stages.values()] == [["coral"], []]
    for method in ("focal", "mmd"):
        outcome = mdlt("train", method, "crt", "--init", other_run, "--out", other_run / "run")
        assert_refused(outcome, f"which trained it without {method}")


def test_a_run_folder_is_not_a_recipe(mdlt, other_run):
    assert_refused(mdlt("train", other_run, "--out", other_run / "run"), f"give {other_run / 'config.yaml'}")


@pytest.mark.parametrize("wrong", [None, "text", 7, True, ["a"], [], {"a": 1}, {"name": ["a"]}, {1: None}], ids=repr)
def test_a_value_of_any_type_at_any_key_loads_or_is_refused_in_one_line(tmp_path, other_run, wrong):
    whole = load_config(["boda-r"]).model_dump(mode="json")
    branches = {path.rsplit(".", cut)[0] for path in flatten(whole) for cut in range(1, 6)}
    keys = sorted({*branches, *SHORTHANDS, "extends", "method_if_none", "stages.representation.position"})
    refused = 0
    for key in keys:
        tree = wrong
        for name in reversed(key.split(".")):
            tree = {name: tree}
        (tmp_path / "pinned.yaml").write_text(yaml.safe_dump(tree))
        (tmp_path / "soft.yaml").write_text(yaml.safe_dump({"protocol": tree}))
        for recipes, overrides in [
            (["coral"], {key: wrong}),
            (["coral", str(tmp_path / "pinned.yaml")], {"init.run": str(other_run)}),
            ([str(tmp_path / "soft.yaml"), "coral"], {}),
        ]:
            try:
                load_config(recipes, overrides)
            except UserError as error:
                assert "\n" not in str(error)
                refused += 1
    assert refused


def test_help_recipes_and_a_mistyped_name_never_import_torch(tmp_path):
    script = """
import sys
from mdlt_timm.cli import main

def status(*arguments):
    try:
        return main(arguments)
    except SystemExit as stop:
        return stop.code

assert status("--help") == status("train", "--help") == status("recipes") == status("recipes", "boda") == 0
assert status("train", "bodda", "--out", "run") == status("train", "focal", "--out", "run", "--set", "x") == 1
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "extends: [boda-r, crt]" in done.stdout
