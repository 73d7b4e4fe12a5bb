import pytest
import torch
from safetensors.torch import load_file
from torch._dynamo.backends.registry import lookup_backend

from mdlt_timm.runs.folder import RunFolder
from tests import tiny


def test_a_compiled_run_gives_the_eager_result(tiny_shards, tmp_path, monkeypatch):
    """Traced and differentiated as for inductor, whose C++ needs over a minute. test_gpu.py runs inductor."""
    graphs, calls, compile_ = [], [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        compiled = lookup_backend("aot_eager")(graph, inputs)
        return lambda *arguments: calls.append(1) or compiled(*arguments)

    monkeypatch.setattr(torch, "compile", lambda model, **options: compile_(model, backend=backend, **options))
    for mode in ("none", "kernels"):
        tiny.train("boda", data=tiny_shards, out=tmp_path / mode, model__compile=mode, optimizer__name="momentum")
    torch.compiler.reset()

    assert (len(graphs), len(calls)) == (1, 11)  # one whole graph, for every training step and no pass
    compiled, eager = (RunFolder(tmp_path / mode) for mode in ("kernels", "none"))
    losses = [[each["train"]["objective"] for each in run.metrics() if "train" in each] for run in (compiled, eager)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    torch.testing.assert_close(*(load_file(run.model / "model.safetensors") for run in (compiled, eager)))
