import csv
import io
import json
import os
import shutil
import sys

import pytest
from PIL import Image

import mdlt_timm
from mdlt_timm.cli import main
from mdlt_timm.inference.evaluate import _positions
from mdlt_timm.runs.folder import RunFolder
from tests import tiny


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_evaluate_repeats_the_runs_results(tiny_run, tiny_shards, mdlt):
    results = json.loads((tiny_run / "results.json").read_text())
    for model, split in ((tiny_run, "test"), (tiny_run / "model", "val")):
        status, out, _ = mdlt("evaluate", model, "--data", tiny_shards, "--split", split, "--json")
        assert (status, json.loads(out)) == (0, results[split])
    assert f"{results['test']['mean']:.1f}" in mdlt("evaluate", tiny_run, "--data", tiny_shards)[1]


def test_evaluate_keeps_a_models_held_out_domain(tiny_shards, tmp_path):
    results = tiny.train("erm", data=tiny_shards, out=tmp_path, data__holdout=["dusk"])
    assert mdlt_timm.evaluate(tmp_path, tiny_shards) == results["test"]


def test_evaluate_joins_classes_and_domains_by_name(tiny_run, tiny_shards, tmp_path, mdlt):
    rows = [row for row in table((tiny_run / "predictions.csv").read_text()) if row["label"] in ("green", "yellow")]
    rows = [row for row in rows if row["domain"] != "day"]
    lines = [f"{r['domain']},{int(r['label'] == 'yellow')},{r['path']},test\n" for r in rows]
    (tmp_path / "part.csv").write_text("env,label,path,split\n" + "".join(lines))
    mdlt_timm.prepare(tiny_shards.parent / "images", tmp_path / "part", split_file=tmp_path / "part.csv")
    metrics = mdlt_timm.evaluate(tiny_run, tmp_path / "part")
    assert metrics["mean"] == pytest.approx(100 * sum(row["label"] == row["prediction"] for row in rows) / len(rows))
    assert (metrics["images"]["few"], metrics["images"]["zero"]) == (3, 9)  # by the model's training counts
    assert mdlt("inspect", tmp_path / "part")[0] == 0
    status, _, errors = mdlt("train", *tiny.flags("erm"), "--data", tmp_path / "part", "--out", tmp_path / "run")
    assert status == 1
    assert "no train images" in errors


def test_evaluate_scores_the_classes_that_the_model_knows_and_counts_the_rest(tiny_run, tiny_shards, tmp_path, mdlt):
    rows = [row for row in table((tiny_run / "predictions.csv").read_text()) if row["domain"] == "day"]
    for row in rows:
        folder = tmp_path / "some/test/day" / {"blue": "azure", "red": "ruby"}.get(row["label"], row["label"])
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(tiny_shards.parent / "images" / row["path"], folder)
    mdlt_timm.prepare(tmp_path / "some", tmp_path / "shards")
    metrics, known = (
        mdlt_timm.evaluate(tiny_run, tmp_path / "shards"),
        [r for r in rows if r["label"] in ("green", "yellow")],
    )
    assert (metrics["unknown_classes"], metrics["images"]["all"]) == ({"azure": 3, "ruby": 3}, 6)
    assert metrics["mean"] == pytest.approx(100 * sum(row["label"] == row["prediction"] for row in known) / 6)
    assert set(metrics["classes"]) == {"green", "yellow", *(row["prediction"] for row in known)}
    assert metrics["baseline"] == {"class": "red", "mean": 0, "balanced": 0, "macro_f1": 0}

    for name in ("green", "yellow"):
        shutil.rmtree(tmp_path / "some/test/day" / name)
    mdlt_timm.prepare(tmp_path / "some", tmp_path / "foreign")
    status, _, errors = mdlt("evaluate", tiny_run, "--data", tmp_path / "foreign")
    assert status == 1 and "no class 'azure'" in errors


def test_evaluate_does_not_enlarge_what_prepare_reduced(tiny_run, tiny_shards, tmp_path, mdlt):
    source = tiny_shards.parent
    mdlt_timm.prepare(source / "images", tmp_path / "small", split_file=source / "split.csv", size=8)
    status, _, errors = mdlt("evaluate", tiny_run, "--data", tmp_path / "small")
    assert status == 1 and "--size 16" in errors


@pytest.mark.parametrize("recipe", ["mtl", "quick"])
def test_scoring_in_pieces_changes_nothing(recipe, tiny_shards, tmp_path, monkeypatch):
    whole = tiny.train(recipe, data=tiny_shards, out=tmp_path / "whole")
    monkeypatch.setattr("mdlt_timm.models.head.PIECE", 4 * 5)
    assert tiny.train(recipe, data=tiny_shards, out=tmp_path / "pieces") == whole


def test_evaluate_joins_spellings_as_prepare_does(tiny_run, tiny_shards, tmp_path):
    for row in table((tiny_run / "predictions.csv").read_text()):
        folder = tmp_path / "images/test" / row["domain"].upper() / row["label"].title()
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(tiny_shards.parent / "images" / row["path"], folder)
    mdlt_timm.prepare(tmp_path / "images", tmp_path / "shards")
    metrics, own = mdlt_timm.evaluate(tiny_run, tmp_path / "shards"), RunFolder(tiny_run).results()["test"]
    assert [metrics[key] for key in ("mean", "medium", "few", "zero")] == pytest.approx(
        [own[key] for key in ("mean", "medium", "few", "zero")]
    )


def test_names_that_differ_only_in_case_stay_apart_where_either_side_has_both():
    assert _positions(["Aa", "AA", "real world"], ["AA", "Real_World", "Aa"]) == [2, 0, 1]
    assert _positions(["Aa", "AA"], ["AA"]) == [-1, 0]


def test_predict_takes_one_path_and_prints_a_name_that_is_not_utf8(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("photos")
    Image.new("RGB", (9, 9), "red").save(os.fsdecode(b"photos/caf\xe9.png"))
    assert [os.fsencode(path) for path, _ in mdlt_timm.predict(tiny_run, "photos")] == [b"photos/caf\xe9.png"]
    with open("printed", "w", encoding="utf-8") as printed, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", printed)
        assert main(["predict", str(tiny_run), "photos"]) == 0
    assert b"\nphotos/caf\xe9.png," in (tmp_path / "printed").read_bytes()


@pytest.mark.parametrize("workers", [0, 1])
def test_predict_agrees_with_the_run_and_goes_past_unreadable_files(workers, tiny_run, tiny_shards, tmp_path, mdlt):
    images = shutil.copytree(tiny_shards.parent / "images", tmp_path / "images")
    (images / "day/broken.jpg").write_text("not an image")
    (images / "day/.DS_Store").write_text("junk")
    status, out, errors = mdlt("predict", tiny_run, images, "--workers", workers)
    assert status == 0
    assert "broken.jpg" in errors
    assert ".DS_Store" not in errors
    predicted = {row["path"]: row for row in table(out)}
    assert len(predicted) == len(list(images.glob("*/*/*.jpg")))
    for row in table((tiny_run / "predictions.csv").read_text()):
        ours = predicted[str(images / row["path"])]
        assert ours["prediction"] == row["prediction"] != ours["prediction_2"]
        assert float(ours["confidence"]) == pytest.approx(float(row["confidence"]), abs=1e-4)
        assert float(ours["confidence"]) >= float(ours["confidence_2"]) >= float(ours["confidence_3"])


def test_predict_keeps_files_and_text_safe(tiny_run, tmp_path, mdlt, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGBA", (30, 9), "red").save("=1+1.png")
    assert mdlt("predict", tiny_run, "=1+1.png", "--out", "out.csv")[0] == 0
    written = (tmp_path / "out.csv").read_text()
    assert table(written)[0]["path"] == "'=1+1.png"
    for arguments, message in [
        ((tiny_run, "=1+1.png", "--out", "out.csv"), "--overwrite"),
        ((tiny_run, "=1+1.png", "--out", ".", "--overwrite"), "is a folder"),
        ((tiny_run, "=1+1.png", "--top", 0), "at least 1"),
        ((tiny_run, "missing.jpg"), "does not exist"),
        ((tiny_run, "out.csv"), "none of the files"),
        ((tmp_path, "=1+1.png"), "holds no model"),
    ]:
        status, out, errors = mdlt("predict", *arguments)
        assert (status, out) == (1, "")
        assert message in errors
    assert (tmp_path / "out.csv").read_text() == written


def test_mtl_is_not_exported_as_a_timm_model_and_still_evaluates_and_predicts(tiny_shards, tmp_path):
    results = tiny.train("mtl", data=tiny_shards, out=tmp_path)
    assert not (tmp_path / "model/config.json").exists()
    assert mdlt_timm.evaluate(tmp_path, tiny_shards) == results["test"]
    rows = [row for row in table((tmp_path / "predictions.csv").read_text()) if row["domain"] == "dusk"]
    files = [tiny_shards.parent / "images" / row["path"] for row in rows]
    together = [ranked[0][1] for _, ranked in mdlt_timm.predict(tmp_path, files)]
    assert together == pytest.approx([float(row["confidence"]) for row in rows], abs=1e-4)
    assert mdlt_timm.predict(tmp_path, files[:1])[0][1][0][1] != pytest.approx(together[0], abs=1e-4)
