import json
import re
import shutil

import pytest
import timm
import torch
from huggingface_hub import ModelCard, snapshot_download
from PIL import Image
from safetensors.torch import load_file

import mdlt_timm
from mdlt_timm.integrations.hub.card import card, write_card
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.training.loop import StageLoop
from tests import tiny
from tests.hub_stand_in import READ_TOKEN, TOKEN, Repo

PLAIN = {"README.md", "config.json", "mdlt.json", "model.safetensors"}


def pushed(hub, name="ada/m"):
    return hub.repos["model", name].files


def assert_nothing_local(files, *folders):
    for name, content in files.items():
        assert not any(str(secret).encode() in content for secret in (TOKEN, *folders)), name
        assert b"JFIF" not in content, name


def weights(run):
    return {name: tensor.tolist() for name, tensor in load_file(run / "model" / "model.safetensors").items()}


def follow_the_card(text, tiny_shards, tmp_path, monkeypatch, capsys):
    """Run its Python as a reader would, and return what that prints."""
    (tmp_path / "images").mkdir()
    for place in ("image.jpg", "images/image.jpg"):
        shutil.copy(tiny_shards.parent / "images" / "day" / "red" / "0.jpg", tmp_path / place)
    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
    return capsys.readouterr().out.strip()


def stop_at(monkeypatch, stage, step):
    original = StageLoop.step

    def step_then_stop(self, *batch):
        original(self, *batch)
        self.state.signals.stop |= (self.name, self.position.step) == (stage, step)

    monkeypatch.setattr(StageLoop, "step", step_then_stop)


def test_a_pushed_model_comes_back_with_the_same_logits(hub, mdlt, tiny_run, tiny_shards, tmp_path_factory):
    status, out, _ = mdlt("push", tiny_run, "ada/m")
    assert (status, out) == (0, f"{hub.url}/ada/m\n")
    assert hub.repos["model", "ada/m"].private
    assert pushed(hub).keys() == PLAIN
    assert_nothing_local(pushed(hub), tmp_path_factory.getbasetemp())

    images = torch.rand(4, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    here, there = (
        timm.create_model(x, pretrained=True).eval() for x in (f"local-dir:{tiny_run}/model", "hf-hub:ada/m")
    )
    assert torch.equal(here(images), there(images))
    scores = json.loads(mdlt("evaluate", "hf-hub:ada/m", "--data", tiny_shards, "--json")[1])
    assert scores == RunFolder(tiny_run).results()["test"]
    folder = tiny_shards.parent / "images" / "night"
    assert mdlt("predict", "hf-hub:ada/m", folder)[:2] == mdlt("predict", tiny_run, folder)[:2]


def test_transformers_pipeline_loads_the_export(tiny_run, tiny_shards):
    from transformers import pipeline

    file = tiny_shards.parent / "images" / "day" / "red" / "0.jpg"
    theirs = pipeline("image-classification", model=str(tiny_run / "model"), device="cpu")(Image.open(file), top_k=3)
    ((_, ours),) = mdlt_timm.predict(tiny_run, [file])
    assert {x["label"]: x["score"] for x in theirs} == pytest.approx(dict(ours), abs=1e-4)


@pytest.mark.parametrize(("method", "model"), [("erm", "test_resnet"), ("mtl", "test_resnet"), ("erm", "digits_cnn")])
def test_train_pushes_a_card_whose_instructions_work(hub, tiny_shards, tmp_path, monkeypatch, capsys, method, model):
    tiny.train(method, data=tiny_shards, out=tmp_path / "run", model__name=model, runtime__push="ada/m")
    text = pushed(hub)["README.md"].decode()
    printed = follow_the_card(text, tiny_shards, tmp_path, monkeypatch, capsys)
    assert printed == mdlt_timm.predict(tmp_path / "run", ["image.jpg"])[0][1][0][0]
    assert ("import mdlt_timm.training.digits_cnn" in text) == (model == "digits_cnn")
    assert (ModelCard(text).data.library_name == "timm") == ("config.json" in pushed(hub)) == (method != "mtl")


def test_a_bad_token_is_found_before_training(hub, mdlt, tiny_shards, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    status, _, error = mdlt(
        "train", *tiny.flags("erm"), "--data", tiny_shards, "--out", tmp_path / "run", "--push", "ada/m"
    )
    assert status == 1
    assert "may not write" in error
    assert not RunFolder(tmp_path / "run").metrics_file.exists()


def test_a_pushed_model_is_a_base_to_train_from(hub, mdlt, tiny_run, tiny_shards, tmp_path):
    mdlt("push", tiny_run, "ada/m")
    for name, base in {"far": "hf-hub:ada/m", "near": f"local-dir:{tiny_run}/model"}.items():
        tiny.train("erm", data=tiny_shards, out=tmp_path / name, model__name=base, model__pretrained=True)
    assert weights(tmp_path / "far") == weights(tmp_path / "near")
    assert ModelCard(card(RunFolder(tmp_path / "far"))).data.base_model == "ada/m"
    assert "./base-model" in mdlt("push", tmp_path / "near", "ada/near", "--checkpoints")[2]
    assert_nothing_local(pushed(hub, "ada/near"), tiny_run.parent)


def test_domain_names_can_be_left_out(hub, mdlt, tiny_shards, tmp_path):
    results = tiny.train("erm", data=tiny_shards, out=tmp_path / "run", data__holdout=["dusk"])
    write_card(RunFolder(tmp_path / "run"))
    assert mdlt("push", tmp_path / "run", "ada/m", "--no-domain-names")[0] == 0
    assert not any(re.search(rb"\b(day|dusk|night)\b", pushed(hub)[name]) for name in PLAIN - {"model.safetensors"})
    assert b"only for the test: domain 2." in pushed(hub)["README.md"]
    assert mdlt_timm.evaluate("hf-hub:ada/m", tiny_shards) == results["test"]
    assert "hold the domains' names" in mdlt("push", tmp_path / "run", "ada/m", "--no-domain-names", "--checkpoints")[2]


def test_an_edited_card_goes_up_but_stray_files_do_not(hub, mdlt, tiny_run, tmp_path):
    folder = RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))
    (folder.model / "README.md").write_text("Mine. hf-hub:USER/REPO")
    (folder.model / "notes.txt").write_text("private")
    there = {"mdlt.json": b"{}", "context.safetensors": b"of an earlier model", "LICENSE": b"theirs"}
    hub.repos["model", "ada/m"] = Repo(private=True, files=there)
    mdlt("push", folder.path, "ada/m")
    assert pushed(hub).keys() == {*PLAIN, "LICENSE"}
    assert pushed(hub)["README.md"] == b"Mine. hf-hub:ada/m"


def test_public_and_foreign_repositories_are_guarded(hub, mdlt, tiny_run):
    assert mdlt("push", tiny_run, "ada/m", "--public")[0] == 0
    assert not hub.repos["model", "ada/m"].private
    assert "Add --public" in mdlt("push", tiny_run, "ada/m")[2]
    hub.repos["model", "ada/other"] = Repo(private=True, files={"model.safetensors": b"precious"})
    assert "did not push" in mdlt("push", tiny_run, "ada/other")[2]
    assert pushed(hub, "ada/other") == {"model.safetensors": b"precious"}
    assert "not a run folder" in mdlt("push", tiny_run / "model", "ada/new")[2]
    assert ("model", "ada/new") not in hub.repos


@pytest.mark.parametrize(("stage", "borrows"), [("representation", False), ("classifier", True)])
def test_a_stopped_run_is_continued_elsewhere(hub, mdlt, tiny_run, tiny_shards, tmp_path, monkeypatch, stage, borrows):
    init = {"init__run": str(tiny_run)} if borrows else {}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, stage, 6)
        tiny.train("boda", data=tiny_shards, out=tmp_path / "here", steps=41, **init)
    assert "add --checkpoints" in mdlt("push", tmp_path / "here", "ada/m")[2]
    assert mdlt("push", tmp_path / "here", "ada/m", "--checkpoints")[0] == 0
    assert_nothing_local(pushed(hub), tmp_path.parent)

    snapshot_download("ada/m", allow_patterns="run/*", local_dir=tmp_path / "there")  # what `hf download` calls
    run, shards = tmp_path / "there" / "run", shutil.copytree(tiny_shards, tmp_path / "shards")
    quiet = ["--set", "runtime.report=false", "runtime.track=false"]
    status, _, error = mdlt("train", run / "config.yaml", "--data", shards, "--out", run, *quiet)
    assert status == 0, error
    assert "at step 6" in error
    assert weights(run) == weights(tiny_run)
    assert RunFolder(run).metrics() == RunFolder(tiny_run).metrics()

    mdlt("push", run, "ada/m", "--checkpoints")
    assert len([name for name in pushed(hub) if re.search(r"/\d{8}\.", name)]) == 1
    assert pushed(hub).keys() >= PLAIN
