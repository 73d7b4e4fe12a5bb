"""What only a GPU can show. `tools/gpu.sh` runs these with the GPU benchmarks."""

from functools import partial

import pytest
import torch

from mdlt_timm.config.recipes import shipped
from mdlt_timm.models.backbone import Backbone
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.training.engine import Engine
from tests import launching, tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU, and MDLT_TEST_GPU=1")

# Plain SGD keeps rounding small; Adam would turn it into whole steps.
STEADY = {"optimizer__name": "momentum", "optimizer__lr": 1e-3, "model__image_size": 32}


def losses(run):
    return [record["train"]["objective"] for record in RunFolder(run).metrics() if "train" in record]


@pytest.fixture(scope="module")
def eager_fp32(tiny_shards, tmp_path_factory):
    out = tmp_path_factory.mktemp("eager")
    tiny.train("boda", data=tiny_shards, out=out, precision="fp32", **STEADY)
    return losses(out)


@pytest.mark.parametrize(
    ("precision", "compiled", "tolerance"),
    [
        ("bf16", "none", 0.05),
        ("fp16", "none", 0.05),
        ("fp32", "kernels", 0.005),
        ("fp32", "graphs", 0.005),
        ("bf16", "graphs", 0.05),
    ],
)
def test_fast_paths_follow_eager_fp32(precision, compiled, tolerance, eager_fp32, tiny_shards, tmp_path, monkeypatch):
    # From its usual start the scaler skips the first step, and the whole curve comes one step late.
    monkeypatch.setattr(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=1024.0))
    tiny.train("boda", data=tiny_shards, out=tmp_path, precision=precision, model__compile=compiled, **STEADY)
    assert losses(tmp_path) == pytest.approx(eager_fp32, rel=tolerance)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("recipe", [name for name in shipped(["methods"]) if name != "quick"])  # it takes no step
def test_every_method_runs_in_mixed_precision(recipe, precision, tiny_shards, tmp_path, monkeypatch):
    forward, backward, kinds, objectives, weights = Backbone.forward, Engine.backward, set(), [], []

    def watched(backbone, images):
        features = forward(backbone, images)
        if backbone.training:
            kinds.add(features.dtype)
            weights.append(next(backbone.parameters()).detach().clone())
        return features

    def recorded(engine, loss):
        objectives.append(loss.item())  # the first comes before any update, inner ones included
        backward(engine, loss)

    monkeypatch.setattr(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=1024.0))
    monkeypatch.setattr(Engine, "backward", recorded)
    settings = {"data": tiny_shards, "runtime__workers": 0, "model__image_size": 32}
    tiny.train(recipe, out=tmp_path / "fp32", precision="fp32", **settings)
    exact = objectives[0]
    objectives.clear()
    monkeypatch.setattr(Backbone, "forward", watched)
    results = tiny.train(recipe, out=tmp_path / "mixed", precision=precision, **settings)

    assert results["test"]["images"]["all"] == 36
    assert RunFolder(tmp_path / "mixed").config()["precision"] == precision
    assert kinds == {{"bf16": torch.bfloat16, "fp16": torch.float16}[precision]}
    assert objectives[0] == pytest.approx(exact, rel=0.05)
    assert weights[-1].dtype == torch.float32 and not torch.equal(weights[0], weights[-1])  # not every step was skipped


@pytest.mark.parametrize("recipe", ["boda", "boda-m", "smdg"])
def test_a_step_never_waits_for_the_gpu(recipe, tiny_shards, tmp_path, monkeypatch):
    step, checked = Engine.train_step, []

    def strict(self, number, *batch):
        torch.cuda.set_sync_debug_mode("error" if number > 1 else "default")
        checked.append(number)
        try:
            return step(self, number, *batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Engine, "train_step", strict)
    tiny.train(recipe, data=tiny_shards, out=tmp_path)
    assert max(checked) == 10


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("batchnorm", ["frozen", "train"])
def test_two_gpus_follow_one(batchnorm, tiny_shards, tmp_path):
    settings = {"precision": "fp32", "model__batchnorm": batchnorm, **STEADY}
    tiny.train("boda", data=tiny_shards, out=tmp_path / "one", **settings)
    where = ["--data", tiny_shards, "--out", tmp_path / "two"]
    launching.launch(2, "-m", "mdlt_timm", "train", *tiny.flags("boda", **settings), *where)
    assert losses(tmp_path / "two") == pytest.approx(losses(tmp_path / "one"), rel=0.005)
