"""What release 0.1.0 wrote still opens, continues and reports. tools/released_fixture.py wrote the archive."""

import csv
import io
import json
import shlex
import tarfile
from pathlib import Path

import pytest

from mdlt_timm.integrations.wandb.mirror import run_id
from mdlt_timm.runs.folder import RunFolder

ARCHIVE = Path(__file__).parent / "released" / "0.1.0.tar.xz"
FINISHED = ["boda", "best", "mtl"]
STOPPED_JOB, UNBEGUN_JOB = Path("sweep/tiny/best/trial-01-seed-0"), Path("sweep/tiny/boda/trial-01-seed-0")
ROUNDING = 3e-3  # for another CPU: with SSE kernels in place of AVX, a loss moved by 6e-4 of itself
SHORT = " --set stages.classifier.steps=9 stages.classifier.validate_every=4"


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(mdlt):
    """The output of a command that must succeed."""

    def run(command):
        status, stdout, stderr = mdlt(*shlex.split(command))
        assert status == 0, stderr
        return stdout

    return run


def read(*path):
    return json.loads(Path(*path).read_bytes())


def original(folder):
    return read("commands.json")[folder]


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def accuracies(metrics):
    return {key: metrics[key] for key in ("mean", "worst", "many", "medium", "few", "zero")} | metrics["domains"]


def predictions(table):
    """By the image's domain/class/name, and the class that was predicted for it."""
    rows = csv.DictReader(io.StringIO(table))
    return {(*Path(row["path"]).parts[-3:], row["prediction"]): float(row["confidence"]) for row in rows}


def losses(folder):
    records = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return {
        (each["stage"], each["step"], "train" in each): each["train"]["objective"]
        if "train" in each
        else each["val_loss"]
        for each in records
    }


def assert_same_outcome(folder, released):
    ours, theirs = (read(each, "results.json") for each in (folder, released))
    assert [stage["name"] for stage in ours["stages"]] == [stage["name"] for stage in theirs["stages"]]
    assert losses(folder) == pytest.approx(losses(released), rel=ROUNDING)
    assert accuracies(ours["test"]) == pytest.approx(accuracies(theirs["test"]))
    ours, theirs = (predictions(Path(each, "predictions.csv").read_text()) for each in (folder, released))
    assert ours == pytest.approx(theirs, abs=ROUNDING)


def test_shards_inspect_train_and_evaluate(run):
    described = json.loads(run("inspect shards --json"))
    assert described["domains"] == ["day", "dusk", "night"]
    assert described["classes"] == ["blue", "green", "red", "yellow"]
    assert described["counts"]["train"] == [[24, 8, 3, 1], [2, 6, 22, 0], [5, 0, 9, 0]]
    run(original("mtl").replace("train mtl", "train erm").replace("--out mtl", "--out new"))
    assert json.loads(run("evaluate new --data shards --json")) == read("new/results.json")["test"]


@pytest.mark.parametrize("model", [*FINISHED, "boda/model", "mtl/model"])
def test_a_model_evaluates_to_its_recorded_numbers(model, run):
    recorded = read(Path(model).parts[0], "results.json")
    for split in ("val", "test"):
        metrics = json.loads(run(f"evaluate {model} --data shards --split {split} --json"))
        assert accuracies(metrics) == pytest.approx(accuracies(recorded[split]))


@pytest.mark.parametrize("folder", FINISHED)
def test_a_model_predicts_what_it_recorded(folder, run):
    recorded = predictions(Path(folder, "predictions.csv").read_text())
    recorded = {key: confidence for key, confidence in recorded.items() if key[0] == "dusk"}  # mtl reads one domain
    files = " ".join("/".join(["images", *key[:3]]) for key in recorded)
    assert len(recorded) == 12
    assert predictions(run(f"predict {folder} {files}")) == pytest.approx(recorded, abs=ROUNDING)


@pytest.mark.parametrize("folder", FINISHED)
def test_a_finished_run_is_recognised_by_its_command(folder, run):
    before = contents(folder)
    assert f"{read(folder, 'results.json')['test']['mean']:.1f}" in run(original(folder))
    assert contents(folder) == before


def test_a_run_writes_its_page_and_card_again(run):
    views = [Path("boda/report.html"), Path("boda/model/README.md")]
    for view in views:
        view.unlink()
    run(original("boda"))
    for view in views:
        assert f"{read('boda/results.json')['test']['mean']:.1f}" in view.read_text()


def test_finished_runs_are_reported(run):
    lines = run(f"report {' '.join(FINISHED)} --out tables").splitlines()
    for folder in FINISHED:
        assert any(folder in line and f"{read(folder, 'results.json')['test']['mean']:.1f}" in line for line in lines)


def test_a_first_stage_serves_a_new_second_one(run):
    run(original("mtl").replace("train mtl", "train crt").replace("--out mtl", "--out new --init boda") + SHORT)
    assert_same_outcome("new", "boda")
    assert "representation" not in read("new/run.json")["launches"][0]["seconds"]


def test_the_stages_of_best_serve_a_new_last_one(run):
    run(original("mtl").replace("train mtl", "train crt").replace("--out mtl", "--out new --init best") + SHORT)
    ours, theirs = (read(folder, "results.json")["stages"] for folder in ("new", "best"))
    assert [stage["name"] for stage in ours] == ["probe", "representation", "classifier"]
    assert [accuracies(stage["test"]) for stage in ours[:2]] == [accuracies(stage["test"]) for stage in theirs[:2]]


@pytest.mark.parametrize("folder", ["boda-stopped", "best-stopped", "own-stopped"])
def test_a_stopped_run_continues_as_it_began(folder, mdlt):
    on_wandb = run_id(RunFolder(folder))
    status, _, stderr = mdlt(*shlex.split(original(folder)))
    assert run_id(RunFolder(folder)) == on_wandb
    assert status == 0 and "at step 6" in stderr, stderr
    assert_same_outcome(folder, Path("uninterrupted", folder))


@pytest.mark.parametrize(
    ("folder", "released"), [("boda", "boda"), ("best", "best"), ("own-stopped", "uninterrupted/own-stopped")]
)
def test_a_configuration_repeats_its_run(folder, released, run):
    Path("centres.py").unlink()  # the run has its own copy
    run(f"train {folder}/config.yaml --data shards --out new --set runtime.report=false runtime.track=false")
    assert_same_outcome("new", released)


def test_a_sweep_continues_and_reports(run):
    finished = {file.parent: contents(file.parent) for file in Path("sweep").rglob("results.json")}
    assert len(finished) == 8 and not UNBEGUN_JOB.exists()
    lines = run(original("sweep")).splitlines()
    assert {folder: contents(folder) for folder in finished} == finished
    assert_same_outcome(STOPPED_JOB, "uninterrupted" / STOPPED_JOB)
    assert len(read(STOPPED_JOB, "run.json")["launches"]) == 2
    assert [stage["name"] for stage in read(UNBEGUN_JOB, "results.json")["stages"]] == ["representation", "classifier"]
    for method in ("erm", "crt", "boda-r", "boda", "best"):
        trials = [read(file) for file in sorted(Path("sweep/tiny", method).glob("*/results.json"))]
        chosen = max(trials, key=lambda results: results["val"]["mean"])
        assert len(trials) == 2
        assert any(method in line.split() and f"{chosen['test']['mean']:.1f}" in line for line in lines)
