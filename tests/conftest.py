import os
from pathlib import Path

import pytest

from mdlt_timm.runtime import process

process.own()  # the tests run as fast as a command does
os.environ["OMP_NUM_THREADS"] = "1"  # the tests' tensors are too small to share out
if not os.environ.get("MDLT_TEST_GPU"):  # only a CPU repeats to the bit; tools/gpu.sh sets it for the GPU's own tests
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

pytest_plugins = ["tests.hub_stand_in"]

SHARED = ["reference/trajectories.json", "data/splits/PACS.csv", "data/splits/PACS-LT.csv", "data/pacs-lt"]


@pytest.fixture(scope="session")
def shared():
    """The folder of real images, official splits and recorded trajectories, which users don't have."""
    folder = Path(os.environ.get("MDLT_SHARED", Path(__file__).parents[2] / "shared"))
    if absent := [name for name in SHARED if not (folder / name).exists()]:
        pytest.skip(f"{folder} has no {absent[0]}; set MDLT_SHARED to the folder of reference data")
    return folder


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["MDLT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def mdlt(capsys):
    """Run a command in this process: (status, stdout, stderr)."""
    from mdlt_timm.cli import main

    def run(*args):
        capsys.readouterr()
        try:
            status = main([str(arg) for arg in args])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def tiny_shards(tmp_path_factory):
    """Beside them lie `images` and `split.csv`."""
    from tests import tiny

    return tiny.make_shards(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny_run(tiny_shards, tmp_path_factory):
    """A finished two-stage BoDA run, without report or W&B record. Copy it before changing it."""
    from tests import tiny

    out = tmp_path_factory.mktemp("run")
    tiny.train("boda", data=tiny_shards, out=out, steps=41)
    return out
