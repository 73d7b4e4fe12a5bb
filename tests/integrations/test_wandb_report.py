import json
import re
import shutil

import pytest

from mdlt_timm.integrations.wandb.mirror import run_id
from mdlt_timm.runs.folder import RunFolder
from tests import tiny
from tests.wandb_stand_in import serving  # noqa: F401


@pytest.fixture
def report(mdlt, tmp_path, wandb_server):
    """The last line of `mdlt report --wandb`."""

    def run(*runs, target="ada/tails"):
        _, _, error = mdlt("report", *runs, "--out", tmp_path / "report", "--wandb", target)
        assert "could not be sent" not in error
        return error.splitlines()[-1]

    return run


def found(tree, key):
    """Every value of `key`, at any depth."""
    if isinstance(tree, dict) and key in tree:
        yield tree[key]
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from found(child, key)


def test_a_report_is_saved_with_its_runs_and_then_updated(report, wandb_server, tiny_run, tiny_shards, tmp_path):
    tiny.train("erm", data=tiny_shards, out=tmp_path / "erm")
    boda, erm = RunFolder(tiny_run), RunFolder(tmp_path / "erm")
    url = report(boda.path)
    assert url.endswith(f"{wandb_server.url}/ada/tails/reports/MDLT-results--view1")
    assert report(boda.path, erm.path) == url

    (view,) = wandb_server.views.values()
    spec, runs = json.loads(view["spec"]), wandb_server.runs
    headings = [block["children"][0]["text"] for block in spec["blocks"] if block["type"] == "heading"]
    assert headings == ["Leaderboard", "Curves", "Accuracy by shot", "Transferability"]
    (leaderboard,) = (block["content"] for block in spec["blocks"] if block["type"] == "markdown-block")
    for name, folder in {"boda": boda, "erm": erm}.items():
        assert re.search(rf"\| {name} \|.*{folder.results()['test']['mean']:.1f}", leaderboard)
    assert {frozenset(x["filters"]["filters"][0]["value"]) for sets in found(spec, "runSets") for x in sets} == {
        frozenset(runs)
    }

    by_name = {run["config"]["name"]["value"]: run for run in runs.values()}
    for folder in (boda, erm):
        sent = by_name[folder.results()["name"]]
        assert sent["summary"]["test/worst"] == folder.results()["test"]["worst"]
        losses = [record["train"]["loss"] for record in folder.metrics() if "train" in record]
        assert [row["train/loss"] for row in sent["history"] if "train/loss" in row] == losses  # so sent only once
    plotted = {key for keys in found(spec, "metrics") for key in keys if key.startswith(("train/", "val/"))}
    assert {"train/boda", "val/balanced", "val/macro_f1"} <= plotted
    assert plotted <= {key for row in by_name["boda"]["history"] for key in row}
    assert not boda.wandb.exists()

    assert report(boda.path, target="ada/other") != url


def test_the_transferability_panels_name_what_an_analysed_run_logs(report, wandb_server, tiny_shards, tmp_path):
    results = tiny.train("erm", data=tiny_shards, out=tmp_path / "run", runtime__report=True)
    report(tmp_path / "run")
    (view,), (run,) = wandb_server.views.values(), wandb_server.runs.values()
    figures = [key for keys in found(json.loads(view["spec"]), "mediaKeys") for key in keys]
    assert len(figures) == 3
    assert all(any(run["summary"][key]["path"] in path for path in wandb_server.files) for key in figures)
    for name in ("alpha", "beta", "gamma", "gap"):
        assert f"analysis/{name}" in view["spec"]
        assert run["summary"][f"analysis/{name}"] == results["analysis"][name]


def test_a_bad_or_missing_key_is_one_message(report, wandb_server, tiny_run, monkeypatch):
    wandb_server.refusing = True
    assert "did not save the Report" in report(tiny_run)
    monkeypatch.delenv("WANDB_API_KEY")
    assert "wandb login" in report(tiny_run)


def test_a_run_that_was_deleted_there_is_named_and_holds_up_no_other(mdlt, wandb_server, tiny_run, tmp_path):
    other = RunFolder(shutil.copytree(tiny_run, tmp_path / "other"))
    other.config_file.write_text(other.config_file.read_text().replace("seed: 0", "seed: 1"))
    other.results_file.write_text(json.dumps({**other.results(), "seed": 1}))
    wandb_server.deleted.add(run_id(RunFolder(tiny_run)))
    status, _, error = mdlt("report", tiny_run, other.path, "--out", tmp_path / "report", "--wandb", "ada/tails")
    assert status == 0 and f"{tiny_run} could not be sent" in error
    assert {name: run["state"] for name, run in wandb_server.runs.items()} == {run_id(other): "finished"}
