"""Which folders a run takes, what is configuration, and --init."""

import os
import shutil
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
import yaml

from mdlt_timm.config import merge
from mdlt_timm.config.load import load_config
from mdlt_timm.config.recipes import read
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import exclusive, write_json
from tests import tiny
from tests.training.interrupting import assert_same_run, command, refusal, saved, snapshot, stop_at
from tools.ranks import Ranks


@pytest.fixture(scope="module")
def runs(tiny_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    tiny.train("boda", data=tiny_shards, out=folder / "whole")
    tiny.train("boda-r", data=tiny_shards, out=folder / "first stage")
    stop_at("representation", 6, "boda", data=tiny_shards, out=folder / "stopped")
    return folder


@pytest.fixture
def stopped(runs, tmp_path):
    return shutil.copytree(runs / "stopped", tmp_path / "stopped")


@pytest.fixture(scope="module")
def other_shards(tmp_path_factory):
    return tiny.make_shards(tmp_path_factory.mktemp("other"), val=1)


@pytest.fixture
def refused(mdlt):
    """The message of a command that must fail and leave `folder` as it was."""

    def run(folder, *arguments):
        before = snapshot(folder)
        message = refusal(mdlt(*arguments))
        assert snapshot(folder) == before
        return message

    return run


def test_a_finished_run_says_so_and_keeps_its_last_checkpoint(runs, tiny_shards, mdlt):
    before = snapshot(runs / "whole")
    status, stdout, stderr = mdlt(*command(tiny_shards, runs / "whole"))
    assert status == 0 and "already finished" in stderr and "classifier" in stdout
    assert snapshot(runs / "whole") == before
    assert [stage["name"] for stage in saved(runs / "whole")["finished"]] == ["representation", "classifier"]
    assert len({file.stat().st_mode for file in before}) == 1  # whoever may read the results may read the weights


def test_its_configuration_alone_repeats_a_run(runs, tmp_path, mdlt):
    quiet = ["--set", "runtime.report=false", "runtime.track=false"]
    assert mdlt("train", runs / "whole" / "config.yaml", "--out", tmp_path, *quiet)[0] == 0
    assert_same_run(tmp_path, runs / "whole")
    assert RunFolder(tmp_path).config() == RunFolder(runs / "whole").config()


def test_a_run_and_its_data_may_move_and_each_launch_is_recorded(runs, stopped, tiny_shards, tmp_path, mdlt):
    moved = shutil.copytree(tiny_shards, tmp_path / "elsewhere")
    status, _, stderr = mdlt(*command(moved, stopped), "--activation-checkpointing")
    assert status == 0 and "in stage 1 at step 6" in stderr
    assert_same_run(stopped, runs / "whole")
    assert RunFolder(stopped).config()["data"]["location"] == str(moved)
    record = RunFolder(stopped).record()
    assert (record["seed"], record["data_fingerprint"]) == (0, Shards(str(tiny_shards)).manifest.fingerprint)
    assert [launch["versions"]["torch"] for launch in record["launches"]] == [version("torch")] * 2
    assert [launch["hardware"]["processes"] for launch in record["launches"]] == [1, 1]


@pytest.mark.parametrize(
    ("recipe", "change", "named"),
    [
        ("boda", {"seed": 1}, "seed is 0 there and 1 here"),
        ("boda", {"penalties__boda__nu": 1}, "stages.representation.penalties.boda.nu is 0.5 there and 1.0 here"),
        ("boda", {"model__lora": {}}, "model.lora is unset there and set here"),
        ("crt", {}, "penalties.coral is set there and unset here"),
        ("boda-r", {}, "the stages are representation, classifier there and representation here"),
    ],
)
def test_another_configuration_is_refused_by_name(recipe, change, named, stopped, tiny_shards, refused):
    assert named in refused(stopped, *command(tiny_shards, stopped, recipe, **change))


def test_a_run_continues_as_it_recorded_when_a_shipped_recipe_changes(runs, stopped, tiny_shards, monkeypatch):
    def revised(file):
        tree = read(file)
        return {**tree, "dropout": 0.5, "loss": "focal"} if file.stem == "boda-r" else tree

    monkeypatch.setattr(merge, "read", revised)
    assert load_config(["boda"]).stages["representation"].dropout == 0.5
    tiny.train("boda", data=tiny_shards, out=stopped)
    assert_same_run(stopped, runs / "whole")


def test_a_flag_that_is_left_out_is_another_configuration(stopped, tiny_shards, refused):
    arguments = [word for word in command(tiny_shards, stopped) if not word.startswith("--set=optimizer.lr")]
    assert "optimizer.lr is 0.001 there and 5e-05 here" in refused(stopped, *arguments)


def test_a_folder_gets_no_code_run_that_the_command_does_not_name(stopped, tiny_shards, refused):
    config = RunFolder(stopped).config()
    config["stages"]["classifier"]["loss"] = {"name": "planted.py:Loss"}
    (stopped / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    (stopped / "planted.py").write_text("raise SystemExit(99)")
    assert "loss.name is planted.py:Loss there" in refused(stopped, *command(tiny_shards, stopped))


def test_other_data_is_refused(stopped, other_shards, refused):
    assert "a run on other data" in refused(stopped, *command(other_shards, stopped))
    assert "a run on other data" in refused(stopped, "train", "demo", "--out", stopped)


@pytest.mark.parametrize("name", ["notes.txt", "config.yaml", "run.json", "parts/mine.py", "shards/mine.tar"])
def test_a_folder_with_foreign_files_is_refused(name, tiny_shards, tmp_path, refused):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"format_version": 1}')
    for arguments in (command(tiny_shards, tmp_path), ["train", "demo", "--out", tmp_path]):
        assert f"is not a run, and holds {Path(name).parts[0]}." in refused(tmp_path, *arguments)
    assert "is a file" in refused(tmp_path, *command(tiny_shards, tmp_path / name))


def test_checkpoints_without_their_configuration_are_refused(stopped, tiny_shards, refused):
    (stopped / "config.yaml").unlink()
    assert "holds checkpoints" in refused(stopped, *command(tiny_shards, stopped, seed=1))


def test_a_damaged_or_later_record_is_refused(stopped, tiny_shards, refused):
    write_json(stopped / "run.json", {**RunFolder(stopped).record(), "format_version": 99})
    assert "Upgrade" in refused(stopped, *command(tiny_shards, stopped))
    (stopped / "run.json").write_text("{")
    assert "run.json is damaged" in refused(stopped, *command(tiny_shards, stopped))


def test_a_launch_that_was_killed_before_it_began_leaves_the_folder_free(runs, tiny_shards, tmp_path):
    with exclusive(tmp_path):
        shutil.copy(runs / "stopped" / "run.json", tmp_path)
        (tmp_path / "config.yaml.partial").write_text("form")
    tiny.train("erm", data=tiny_shards, out=tmp_path, seed=3)
    assert RunFolder(tmp_path).record()["seed"] == 3


def test_an_edited_part_never_continues_a_run(tiny_shards, tmp_path, refused):
    file, out = shutil.copy(Path(__file__).with_name("traps.py"), tmp_path), tmp_path / "run"
    stop_at("representation", 2, "erm", data=tiny_shards, out=out, penalties__trap=f"{file}:Infinite")
    Path(file).write_text(Path(file).read_text().replace(">= 7", ">= 70"))
    assert "traps.py has changed" in refused(out, *command(tiny_shards, out, "erm", penalties__trap=f"{file}:Infinite"))


def test_keys_that_a_later_release_adds_count_as_their_defaults(runs, stopped, tiny_shards, refused):
    config = RunFolder(stopped).config()
    stage = config["stages"]["representation"]
    del config["domains_per_batch"], config["augment"], config["data"]["thin"]["classes"]
    del stage["schedule"], stage["optimizer"]["momentum"], stage["penalties"]["boda"]["shrinkage"]
    (stopped / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    assert "augment.flip is 0.5 there and 0.0 here" in refused(stopped, *command(tiny_shards, stopped, augment__flip=0))
    tiny.train("boda", data=tiny_shards, out=stopped)
    assert_same_run(stopped, runs / "whole")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_the_core_count_follows_affinity(tiny_shards, tmp_path):
    one_core = partial(os.sched_setaffinity, 0, {min(os.sched_getaffinity(0))})
    with Ranks(command(tiny_shards, tmp_path / "run", "erm", steps=1), tmp_path, first=one_core) as ranks:
        assert ranks.wait() == [0], ranks.output()
    assert RunFolder(tmp_path / "run").record()["launches"][0]["hardware"]["cores_per_process"] == 1


def test_one_first_stage_serves_several_second_ones(runs, tiny_shards, tmp_path, mdlt):
    source = runs / "first stage"
    before = snapshot(source)
    for out, more in [("same", {}), ("faster", {"stages__classifier__optimizer__lr": 0.01})]:
        status, _, stderr = mdlt(*command(tiny_shards, tmp_path / out, name="boda", **more), "--init", source)
        assert status == 0 and "representation: step" not in stderr
    assert snapshot(source) == before
    assert_same_run(tmp_path / "same", runs / "whole")
    same, faster = (saved(tmp_path / name) for name in ("same", "faster"))
    assert faster["finished"][0] == same["finished"][0]
    assert not torch.equal(faster["head"]["weight"], same["head"]["weight"])


def test_a_run_with_init_continues_and_repeats(runs, tiny_shards, tmp_path, mdlt):
    source, out = shutil.copytree(runs / "first stage", tmp_path / "source"), tmp_path / "run"
    stop_at("classifier", 6, "crt", data=tiny_shards, out=out, init__run=str(source))
    shutil.rmtree(source)
    tiny.train("boda-r", data=tiny_shards, out=tmp_path / "trained again")
    tiny.train("crt", data=tiny_shards, out=out, init__run=str(tmp_path / "trained again"))
    assert RunFolder(out).results()["name"] == "boda-r+crt"
    again = ["train", out / "config.yaml", "--set", "runtime.report=false", "runtime.track=false"]
    assert mdlt(*again, "init=null", "--out", tmp_path / "unshared")[0] == 0
    assert mdlt(*again, "--init", tmp_path / "trained again", "--out", tmp_path / "shared")[0] == 0
    for name in ("unshared", "shared"):
        assert_same_run(tmp_path / name, out)


def test_init_refuses_what_would_make_the_record_untrue(runs, tiny_shards, other_shards, tmp_path, mdlt):
    def message(source, shards=tiny_shards, recipe="crt", **more):
        return refusal(mdlt(*command(shards, tmp_path / "run", recipe, **more), "--init", source))

    source = runs / "first stage"
    assert "trained on other data" in message(source, other_shards)
    assert "seed is 0 there and 1 here" in message(source, seed=1)
    assert "without mmd" in message(source, recipe="mmd")
    assert "unknown stage" in message(source, init__stage="classifier")
    assert "has no representation.selected.safetensors yet" in message(runs / "stopped")
    assert "is not a run folder" in message(tmp_path)

    stop_at("classifier", 2, "crt", data=tiny_shards, out=tmp_path / "run", init__run=str(source))
    swapped = shutil.copytree(source, tmp_path / "swapped")
    shutil.copy(RunFolder(runs / "whole").stage_model("classifier"), RunFolder(swapped).stage_model("representation"))
    assert "started from another model" in message(swapped)


@pytest.mark.parametrize("lost", ["model", "model/model.safetensors", "model/config.json", "model/mdlt.json"])
def test_a_lost_or_cut_model_is_exported_again(lost, tiny_run, tiny_shards, tmp_path, mdlt):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    if lost == "model":
        shutil.rmtree(run / lost)
    else:
        os.truncate(run / lost, (run / lost).stat().st_size // 2)
    status, _, errors = mdlt("evaluate", run, "--data", tiny_shards)
    assert status == 1 and "command again" in errors
    tiny.train("boda", data=tiny_shards, out=run, steps=41)
    for name in ("results.json", *(f"model/{file.name}" for file in (tiny_run / "model").iterdir())):
        assert (run / name).read_bytes() == (tiny_run / name).read_bytes()


def test_a_lost_model_without_its_checkpoint_is_not_trained_over(tiny_run, tiny_shards, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run", ignore=shutil.ignore_patterns("model", "checkpoints"))
    with pytest.raises(UserError, match="is gone too"):
        tiny.train("boda", data=tiny_shards, out=run, steps=41)
    assert (run / "results.json").read_bytes() == (tiny_run / "results.json").read_bytes()


def test_a_cut_log_gives_its_whole_lines(tiny_run, tmp_path):
    run, whole = RunFolder(shutil.copytree(tiny_run, tmp_path / "run")), RunFolder(tiny_run).metrics()
    os.truncate(run.metrics_file, run.metrics_file.stat().st_size - 9)
    assert run.metrics() == whole[:-1]
    run.metrics_file.write_text("{\n{}\n")
    with pytest.raises(UserError, match=r"metrics\.jsonl is damaged"):
        run.metrics()
