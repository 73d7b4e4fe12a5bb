import json
import os
import shlex

import pytest
import yaml
from safetensors.torch import load_file

from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.sweeps import executor as pool
from tests import tiny

# A loss that, if the environment says so, kills its process outright or sends SIGTERM to the sweep.
PART = """
import multiprocessing, os, signal, time
from mdlt_timm.methods.losses import CrossEntropy
from mdlt_timm.config.base import PartSettings

class Mine(CrossEntropy):
    Settings = PartSettings

    def forward(self, *args):
        trouble = os.environ.pop("TROUBLE", None)
        if trouble == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if trouble == "preempt":
            signals = signal.getsignal(signal.SIGTERM).__self__
            os.kill(multiprocessing.parent_process().pid, signal.SIGTERM)
            while not signals.stop:
                time.sleep(0.01)
        return super().forward(*args)
"""
MINE = {"recipes": "erm", "set": {"loss": "part.py:Mine"}}


@pytest.fixture
def sweep(mdlt, tmp_path, tiny_shards):
    (tmp_path / "part.py").write_text(PART)

    def run(content, *flags):
        settings = tiny.settings("crt") if "crt" in content["methods"] else tiny.SETTINGS
        settings = {key: x for key, x in settings.items() if key != "optimizer.lr" or "search" not in content}
        text = yaml.safe_dump({"data": {"tiny": str(tiny_shards)}, "set": settings, **content}, sort_keys=False)
        (tmp_path / "sweep.yaml").write_text(text)
        return mdlt("sweep", tmp_path / "sweep.yaml", "--out", tmp_path / "runs", *flags)

    return run


def folder(tmp_path, path):
    return RunFolder(tmp_path / "runs" / "tiny" / path)


def finals(tmp_path):
    jobs = json.loads((tmp_path / "runs" / "sweep.json").read_text())["jobs"]
    return {job["path"] for job in jobs if job["phase"] == "final"}


def weights(run):
    return {name: tensor.tolist() for name, tensor in load_file(run.model / "model.safetensors").items()}


def test_a_shared_stage_runs_once_and_changes_nothing(sweep, tiny_shards, tmp_path):
    status, _, error = sweep({"methods": ["crt", "erm"], "seeds": [1]}, "--parallel", 2)
    assert status == 0, error
    shared, alone = folder(tmp_path, "crt/seed-1"), RunFolder(tmp_path / "alone")
    assert "representation" not in shared.record()["launches"][0]["seconds"]
    tiny.train("crt", data=tiny_shards, out=alone.path, seed=1)
    assert shared.results() == alone.results()
    assert shared.metrics() == alone.metrics()
    assert weights(shared) == weights(alone)
    assert f"{alone.results()['test']['mean']:.1f}" in next((tmp_path / "runs" / "report").glob("*.md")).read_text()


def test_a_method_added_later_borrows_from_a_finished_run(sweep, tmp_path):
    content = {"methods": ["erm", "crt"]}
    assert sweep(content, "--only", "crt")[0] == 0
    status, _, error = sweep(content)
    assert status == 0, error
    erm, crt = folder(tmp_path, "erm/seed-0"), folder(tmp_path, "crt/seed-0")
    assert (erm.config()["init"]["run"], len(crt.record()["launches"])) == (str(crt.path), 1)
    assert (erm.results()["name"], erm.results()["test"]) == ("erm", crt.results()["stages"][0]["test"])


def test_a_killed_run_does_not_end_the_sweep_and_only_it_runs_again(sweep, tmp_path, monkeypatch):
    content = {"methods": {"mine": MINE, "crt": {**MINE, "recipes": "crt"}, "erm": None}}
    monkeypatch.setenv("TROUBLE", "die")
    status, _, error = sweep(content)
    assert status == 1
    assert "killed by signal 9" in error
    assert "shares the representation stage" in error
    assert "2 of 3 runs failed" in error.splitlines()[-1]
    assert folder(tmp_path, "erm/seed-0").finished
    assert list((tmp_path / "runs" / "report").glob("*.html"))

    monkeypatch.delenv("TROUBLE")
    assert sweep(content)[0] == 0
    launches = [len(folder(tmp_path, f"{name}/seed-0").record()["launches"]) for name in content["methods"]]
    assert launches == [2, 1, 1]

    (tmp_path / "part.py").write_text(PART + "# edited\n")
    assert "have changed since" in sweep(content)[2]
    assert "have changed since" in sweep(content, "--only", "erm", "--steps", 12)[2]


def test_sigterm_saves_the_running_job_and_the_sweep_continues(sweep, tmp_path, monkeypatch):
    content = {"methods": {"mine": MINE}, "seeds": 2}
    monkeypatch.setenv("TROUBLE", "preempt")
    assert sweep(content)[0] == 130
    assert not folder(tmp_path, "mine/seed-1").path.exists()
    monkeypatch.delenv("TROUBLE")
    assert sweep(content)[0] == 0
    assert "at step 1\n" in (tmp_path / "runs" / "tiny" / "mine" / "seed-0.log").read_text()


def test_printed_waves_repeat_the_trial_that_is_best_on_validation(sweep, mdlt, tmp_path):
    content = {"methods": ["erm"], "seeds": 2, "search": {"trials": 4}}
    lines = sweep(content, "--print", 1)[1].splitlines()
    assert len(lines) == 4
    assert [(tmp_path / "runs" / path).exists() for path in finals(tmp_path)] == [False, False]
    for line in lines[:3]:  # the last one has failed
        assert mdlt(*shlex.split(line)[1:])[0] == 0
    for path, val, test in [("seed-0", 50, 99), ("trial-01-seed-0", 70, 10), ("trial-02-seed-0", 60, 80)]:
        run = folder(tmp_path, f"erm/{path}")
        results = run.results()
        results["val"]["mean"], results["test"]["mean"] = val, test
        run.results_file.write_text(json.dumps(results))
    assert sweep(content, "--print")[1].splitlines() == ["# wave 1", lines[3]]

    _, out, error = sweep(content, "--print", 3)
    assert "trial-03" in error
    assert out.strip() == lines[1].replace("seed-0", "seed-1").replace("--seed 0", "--seed 1")
    assert finals(tmp_path) == {"tiny/erm/trial-01-seed-0", "tiny/erm/trial-01-seed-1"}


def test_a_search_goes_from_one_command_to_the_final_seeds(sweep, tmp_path):
    search = {"trials": 2, "ranges": {"optimizer.lr": {"choice": [3e-3]}, "dropout": None}}
    status, _, error = sweep({"methods": ["erm"], "seeds": 2, "search": search})
    assert status == 0, error
    trials = [folder(tmp_path, f"erm/{name}") for name in ("seed-0", "trial-01-seed-0")]
    best = max(trials, key=lambda run: run.results()["val"]["mean"])
    first, second = (RunFolder(tmp_path / "runs" / path) for path in sorted(finals(tmp_path)))
    assert first.path == best.path
    assert second.finished
    assert second.config() == {**best.config(), "seed": 1}


def test_each_visible_gpu_gets_one_run_and_its_share_of_the_cores(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 5, 6, 7}, raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-ab")
    assert pool.slots(None) == [pool.Slot("3", [4, 5]), pool.Slot("GPU-ab", [6, 7])]
    assert [slot.gpu for slot in pool.slots(3)] == ["3", "GPU-ab", "3"]
