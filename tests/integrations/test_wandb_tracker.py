import json
import os
import shutil

import numpy as np
import psutil
import pytest
from accelerate import Accelerator
from PIL import Image

from mdlt_timm.config.schema import Runtime
from mdlt_timm.errors import UserError
from mdlt_timm.integrations.wandb import tables
from mdlt_timm.integrations.wandb.tracker import Tracker, check_tracking
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.training.logger import Logger
from tests import tiny
from tests.wandb_stand_in import offline_run, serving  # noqa: F401

ONLINE = Runtime(wandb="ada/tails")


@pytest.fixture
def folder(tiny_run, tmp_path):
    return RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))


def launch(folder, before, records, runtime=None, *, finishes=True):
    """As a launch does that goes on from `before`, logs `records`, and then finishes or is stopped."""
    folder.throughput_file.unlink(missing_ok=True)
    logger = Logger(folder, list(before), True)
    tracker = Tracker(Accelerator(cpu=True), folder, runtime or Runtime())
    logger.listeners.append(tracker.log)
    for record in records:
        logger.metrics(record)
    if finishes:
        tracker.summarise()
    tracker.close()


def launches(folder):
    return [offline_run(path) for path in sorted(folder.wandb.glob("offline-run-*"))]


def curve(history, key):
    return [(row["run_step"], row[key]) for row in history if key in row]


def expected(records, split, key):
    return [(record["run_step"], record[split][key]) for record in records if key in record.get(split, {})]


def logged_rows(folder, name):
    table = json.loads(next(folder.wandb.rglob(f"{name}_*.table.json")).read_text())
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def services():
    return [child for child in psutil.Process().children(recursive=True) if "wandb" in child.name()]


def test_a_run_leaves_its_real_numbers_in_an_offline_record(tiny_shards, tmp_path, wandb_server, capfd, monkeypatch):
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    monkeypatch.setenv("WANDB_MODE", "online")  # only --wandb sends anything
    environment = dict(os.environ)
    results = tiny.train("boda", "coral", data=tiny_shards, out=tmp_path / "run", runtime__track=True)

    folder = RunFolder(tmp_path / "run")
    (run,), records = launches(folder), folder.metrics()
    for term in ("loss", "boda", "coral"):
        assert curve(run["history"], f"train/{term}") == expected(records, "train", term) != []
    for group in ("mean", "worst", "few", "zero", "balanced", "macro_f1"):
        assert curve(run["history"], f"val/{group}") == expected(records, "val", group) != []
        assert run["summary"][f"test/{group}"] == results["test"][group]
    speeds = [json.loads(line)["images_per_second"] for line in folder.throughput_file.read_text().splitlines()]
    assert [speed for _, speed in curve(run["history"], "images_per_second")] == speeds
    assert run["summary"]["test_domain/dusk"] == results["test"]["domains"]["dusk"]
    assert run["summary"]["test_baseline/balanced"] == results["test"]["baseline"]["balanced"]
    assert not [key for row in (run["summary"], *run["history"]) for key in row if "yellow" in key]
    assert run["config"]["stages"] == folder.config()["stages"]
    assert str(tiny_shards) not in json.dumps(run["config"])
    assert (run["axes"], run["exit"]) == ({"run_step"}, 0)

    assert wandb_server.requests == []
    assert not (tmp_path / "wandb-home").exists()
    assert "wandb" not in "".join(capfd.readouterr()).lower()
    assert services() == []
    assert {k: v for k, v in os.environ.items() if "WANDB" in k} == {
        k: v for k, v in environment.items() if "WANDB" in k
    }


def test_the_summary_has_the_pairs_and_the_figures(folder):
    folder.analysis.mkdir(exist_ok=True)
    Image.new("RGB", (8, 8), "red").save(folder.analysis / "confusion.png")
    launch(folder, [], [])

    assert {row.pop("class"): row for row in logged_rows(folder, "classes")} == folder.results()["test"]["classes"]
    rows = logged_rows(folder, "pairs")
    counts = {(d, c): n for d, row in tiny.TRAIN.items() for c, n in zip(tiny.CLASSES, row, strict=True)}
    assert {(row["domain"], row["class"]): row["train"] for row in rows} == counts
    mean = sum(row["accuracy"] for row in rows) / len(rows)  # every pair has as many test images
    assert mean == pytest.approx(folder.results()["test"]["mean"])
    assert Image.open(next(folder.wandb.rglob("confusion_*.png"))).getpixel((0, 0)) == (255, 0, 0)


def test_a_long_table_keeps_the_pairs_with_the_most_test_images_and_says_so(folder, capsys):
    import wandb

    random, results = np.random.default_rng(0), folder.results()
    train, test = (random.integers(1, 50, (2, 60, 400)) * (random.random((2, 60, 400)) < 0.3)).tolist()
    results["data"] |= {"domains": [f"d{n}" for n in range(60)], "classes": [f"c{n}" for n in range(400)]}
    results["pairs"] = {"train": train, "test": test, "correct": (np.array(test) // 2).tolist()}
    folder.results_file.write_text(json.dumps(results))
    launch(folder, [], [])

    pairs = {(f"d{d}", f"c{c}"): (test[d][c], train[d][c]) for d, c in np.ndindex(60, 400) if test[d][c] + train[d][c]}
    shown = {(row["domain"], row["class"]): (row["test"], row["train"]) for row in logged_rows(folder, "pairs")}
    assert len(pairs) > len(shown) == tables.MOST_ROWS == wandb.Table.MAX_ROWS
    assert shown.items() <= pairs.items()
    assert min(shown.values()) >= max(counts for pair, counts in pairs.items() if pair not in shown)
    assert f"The other {len(pairs) - len(shown):,} are in" in capsys.readouterr().err
    assert launches(folder)[0]["summary"]["rows_left_out/pairs"] == len(pairs) - len(shown)


def test_a_run_that_continues_elsewhere_continues_its_curves(folder, tmp_path):
    records, results = folder.metrics(), folder.results_file.read_bytes()
    folder.results_file.unlink()
    launch(folder, [], records[:20], finishes=False)
    moved = RunFolder(folder.path.rename(tmp_path / "moved"))
    moved.results_file.write_bytes(results)
    launch(moved, records[:20], records[20:])

    first, second = sorted(launches(moved), key=lambda run: run["history"][0]["run_step"])
    assert first["id"] == second["id"]
    assert (first["exit"], second["exit"]) == (1, 0)
    assert curve(first["history"] + second["history"], "train/loss") == expected(records, "train", "loss")


def test_online_a_run_gets_each_point_once_even_if_it_began_offline(folder, wandb_server):
    records = folder.metrics()
    check_tracking(ONLINE)
    launch(folder, [], records[:10], finishes=False)
    launch(folder, records[:10], records[10:20], ONLINE, finishes=False)
    launch(folder, records[:20], records[20:], ONLINE)

    (run,) = wandb_server.runs.values()
    assert (run["project"], run["state"]) == ("tails", "finished")
    assert curve(run["history"], "train/loss") == expected(records, "train", "loss")
    assert run["summary"]["test/mean"] == folder.results()["test"]["mean"]
    assert not any(str(folder.path).encode() in body for _, body in wandb_server.requests)


def test_without_a_key_there_is_a_message_and_no_prompt(wandb_server, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    check_tracking(Runtime())
    with pytest.raises(UserError, match="wandb login"):
        check_tracking(ONLINE)
    assert wandb_server.requests == []


def test_wandb_mode_keeps_a_record_on_the_machine(folder, wandb_server, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "offline")
    check_tracking(ONLINE)
    launch(folder, [], folder.metrics(), ONLINE)
    assert "nothing is sent" in capsys.readouterr().err
    assert (len(launches(folder)), wandb_server.requests) == (1, [])


def test_a_refusing_server_costs_one_line(folder, wandb_server, capfd):
    wandb_server.refusing, records = True, folder.metrics()
    launch(folder, [], records, ONLINE)
    assert folder.metrics() == records
    (line,) = capfd.readouterr().err.splitlines()
    assert "The run goes on" in line
    assert services() == []


def test_the_death_of_its_process_does_not_stop_the_run(folder, capfd):
    tracker = Tracker(Accelerator(cpu=True), folder, Runtime())
    (service,) = services()
    service.kill()
    for record in folder.metrics():
        tracker.log(record)
    tracker.summarise()
    tracker.close()
    errors = capfd.readouterr().err
    assert errors.count("The run goes on") == 1
    assert "Traceback" not in errors
    launch(folder, [], [])  # and the next run in this process is recorded
    assert "W&B failed" not in capfd.readouterr().err


def test_a_run_of_the_calling_program_lives_on(folder, tmp_path, monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_CACHE_DIR", str(tmp_path / "cache"))
    theirs = wandb.init(dir=tmp_path, settings={"x_disable_machine_info": True, "x_disable_stats": True})
    launch(folder, [], folder.metrics())
    theirs.log({"mine": 1})
    theirs.finish()
    wandb.teardown()
    history = offline_run(next((tmp_path / "wandb").glob("offline-run-*")))["history"]
    assert [row["mine"] for row in history] == [1]
    assert launches(folder)[0]["exit"] == 0
