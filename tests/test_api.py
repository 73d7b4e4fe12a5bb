"""The Python API does what the commands do, and leaves the process as it found it."""

import csv
import io
import json
import logging
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState, PartialState

import mdlt_timm
from mdlt_timm.errors import UserError
from mdlt_timm.models.backbone import Backbone
from mdlt_timm.runtime import distributed, process
from tests import tiny
from tests.training.interrupting import assert_same_run

CALLS = ["train", "evaluate", "predict"]
STATES = (PartialState, AcceleratorState, GradientState)
cudnn = torch.backends.cudnn


def snapshot():
    return {
        "accelerate": [dict(state._shared_state) for state in STATES],
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "threads": torch.get_num_threads(),
        "generators": (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()),
        "numpy's position": np.random.get_state()[2:],
        "cudnn": (cudnn.benchmark, cudnn.allow_tf32, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision),
        "matmul": torch.get_float32_matmul_precision(),
        "modes": (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")),
        "defaults": (torch.get_default_dtype(), torch.get_default_device()),
        "warnings": list(warnings.filters),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "start method": multiprocessing.get_start_method(allow_none=True),
        "matplotlib": dict(dict.items(matplotlib.rcParams)),  # looking the backend up would choose one
        "logging": (logging.root.level, list(logging.root.handlers), logging.root.manager.disable),
    }


@pytest.fixture
def call(tiny_run, tiny_shards, tmp_path):
    images = tiny_shards.parent / "images" / "night"

    def call(name, workers=0, precision=None, out="run", **more):
        if name == "train":
            more |= {"runtime__workers": workers, "precision": precision}
            return tiny.train("boda", data=tiny_shards, out=tmp_path / out, **more)
        if name == "evaluate":
            return mdlt_timm.evaluate(tiny_run, tiny_shards, precision=precision)
        return mdlt_timm.predict(tiny_run, images, workers=workers, precision=precision)

    return call


@pytest.fixture
def callers_accelerator(monkeypatch):
    """In a process that is set up as no call of ours would leave it."""
    monkeypatch.setattr(process, "owned", False)
    monkeypatch.setattr(distributed, "reuse_freed_memory", lambda: pytest.fail("malloc was retuned"))
    monkeypatch.setattr(distributed, "cores", lambda: 2)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")  # under a launcher, a call takes all the cores
    with distributed.Distributed():  # so that other tests get the process back
        for state in STATES:
            state._reset_state()
        torch.set_num_threads(1)
        multiprocessing.set_start_method(None, force=True)
        cudnn.benchmark = cudnn.allow_tf32 = True
        yield Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=3)


@pytest.mark.parametrize("ending", ["returns", "is refused", "breaks"])
@pytest.mark.parametrize("name", CALLS)
def test_a_call_leaves_the_process_as_it_found_it(name, ending, call, callers_accelerator, monkeypatch):
    def broken(*_):
        os.environ["SET_BY_A_LIBRARY"] = str(random.random() + np.random.rand())
        raise KeyboardInterrupt

    if ending == "breaks":
        monkeypatch.setattr(Backbone, "forward", broken)
    error = {"is refused": UserError, "breaks": KeyboardInterrupt}.get(ending)
    before = snapshot()
    with pytest.raises(error) if error else nullcontext():
        call(name, 1, "fp16" if error is UserError else None, runtime__report=True, runtime__track=True)
    assert snapshot() == before

    layer, kinds = torch.nn.Sequential(torch.nn.Linear(1, 1)), []
    layer[0].register_forward_hook(lambda *arguments: kinds.append(arguments[-1].dtype))
    layer = callers_accelerator.prepare(layer)
    callers_accelerator.backward(layer(torch.ones(1, 1)).sum())
    assert kinds == [torch.bfloat16] and layer[0].bias.grad.item() == pytest.approx(1 / 3, rel=0.01)


@pytest.mark.parametrize("name", CALLS)
def test_the_callers_modes_change_no_result(name, call):
    plain = call(name)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
            before = snapshot()
            assert call(name, out="other") == plain
            assert snapshot() == before
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_caller_may_set_tf32_by_operation(call):
    with distributed.Distributed():
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = "tf32", "ieee"
        call("predict")
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("tf32", "ieee")


def test_only_a_command_tunes_openmp_and_before_torch_is_imported():
    code = """
import os, sys, mdlt_timm.cli
assert "GOMP_SPINCOUNT" not in os.environ
try:
    mdlt_timm.cli.main(["train", "--help"])
finally:
    print(os.environ["GOMP_SPINCOUNT"], "torch" in sys.modules)
"""
    bare = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}
    done = subprocess.run([sys.executable, "-c", code], env=bare, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "2000 False"


@pytest.fixture
def command(mdlt, monkeypatch):
    """The output of a command that must succeed, and tune malloc."""
    tuned = []
    monkeypatch.setattr(process, "owned", False)
    monkeypatch.setattr(distributed, "reuse_freed_memory", lambda: tuned.append(True))

    def command(*arguments):
        status, stdout, stderr = mdlt(*arguments)
        assert status == 0 and tuned, stderr
        return stdout

    return command


def test_train_is_the_command(command, tiny_shards, tmp_path):
    flags = ["--seed", 3, "--holdout", "dusk", "--data", tiny_shards, "--out", tmp_path / "command"]
    command("train", *tiny.flags("boda"), *flags)
    results = tiny.train("boda", data=tiny_shards, out=tmp_path / "call", seed=3, data__holdout=["dusk"])
    assert results == json.loads((tmp_path / "command/results.json").read_bytes())
    assert_same_run(tmp_path / "call", tmp_path / "command")
    assert (tmp_path / "call/config.yaml").read_text() == (tmp_path / "command/config.yaml").read_text()


@pytest.mark.parametrize("options", [{}, {"split": "val"}])
def test_evaluate_is_the_command(options, command, tiny_run, tiny_shards):
    flags = [f"--{key}={value}" for key, value in options.items()]
    printed = command("evaluate", tiny_run, "--data", tiny_shards, "--json", *flags)
    assert json.loads(printed) == mdlt_timm.evaluate(tiny_run, tiny_shards, **options)


@pytest.mark.parametrize("options", [{}, {"top": 2}])
def test_predict_is_the_command(options, command, tiny_run, tiny_shards):
    images, flags = tiny_shards.parent / "images", [f"--{key}={value}" for key, value in options.items()]
    _, *rows = csv.reader(io.StringIO(command("predict", tiny_run, images, *flags)))
    results = mdlt_timm.predict(tiny_run, images, **options)
    assert len(rows) == 140
    for (file, *cells), (path, ranked) in zip(rows, results, strict=True):
        assert (Path(file), cells[::2]) == (path, [name for name, _ in ranked])
        assert list(map(float, cells[1::2])) == pytest.approx([chance for _, chance in ranked], abs=1e-6)
