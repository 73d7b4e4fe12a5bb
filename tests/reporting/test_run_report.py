import json
import shutil
import warnings
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from mdlt_timm.config.schema import Data
from mdlt_timm.data.loading.subset import Subset
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError
from mdlt_timm.evaluation import analysis
from mdlt_timm.evaluation.scoring import score
from mdlt_timm.models.head import classify
from mdlt_timm.reporting import drawing
from mdlt_timm.reporting.dataset.distribution import distribution_figure
from mdlt_timm.reporting.run.page import write_run_report
from mdlt_timm.runs.arrays import load_arrays, thumbnail_file
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import write_csv
from tests import tiny
from tests.reporting.given_answers import give_answers
from tests.reporting.html_page import Page

PLAIN_FIGURES = {"pair-accuracy", "training", "label-distribution"}
FIGURES = PLAIN_FIGURES | {"confusion", "calibration", "transferability-graph", "transferability-matrix", "tsne"}
FIGURES |= {"centroid-shift", "domain-shift"}


@pytest.fixture
def folder(tiny_run, tmp_path):
    return RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))


def corners(shards, rows):
    """Classes are √18 apart and domains √2. In dusk, yellow looks like red."""
    domains, labels = shards.domain[rows], shards.label[rows]
    labels = np.where((domains == 1) & (labels == 3), 2, labels)
    return np.hstack([3 * np.eye(4)[labels], np.eye(3)[domains]]).astype(np.float32)


def analyse(folder, location, embed=corners, bursts=False, **data):
    """Give the run the results and the analysis of these features, under a head that reads the first ones."""
    shards, data = Shards(location), Data(**data)
    subset, manifest = Subset(shards, data, 0), shards.manifest
    shards.group = shards.domain * 4 + shards.label if bursts else None
    rows, features = analysis.sample_rows(subset), embed(shards, subset.test)
    classes = len(manifest.classes)
    head = {"weight": torch.eye(classes, features.shape[1]), "bias": torch.zeros(classes)}
    test = score(
        [classify(head, torch.from_numpy(features), shards.domain[subset.test])],
        shards,
        subset.test,
        subset.counts,
        data.shots,
    )
    numbers = analysis.write_analysis(folder, subset, rows, embed(shards, rows), test, features)
    results = folder.results()
    results |= {"analysis": numbers, "test": test.metrics}
    results["stages"] = [{**stage, "test": test.metrics} for stage in results["stages"]]
    results["data"] |= {"domains": manifest.domains, "classes": manifest.classes, "holdout": data.holdout}
    results["pairs"] = {
        "train": subset.counts.tolist(),
        "correct": test.table[0].tolist(),
        "test": test.table[1].tolist(),
    }
    folder.results_file.write_text(json.dumps(results, allow_nan=False))
    names = [np.take(manifest.domains, test.domains), *np.take(manifest.classes, [test.labels, test.predictions])]
    table = zip(shards.paths(test.rows), *names, test.confidences, strict=True)
    with folder.predictions_file.open("w") as file:
        write_csv(file, [("path", "domain", "label", "prediction", "confidence"), *table])
    folder.test_groups_file.unlink(missing_ok=True)
    return numbers


def figures(folder):
    return {file.stem for file in folder.analysis.glob("*.png")}


def test_the_sample_is_bounded_even_and_repeatable(tiny_shards, monkeypatch):
    subset = Subset(Shards(tiny_shards), Data(), 0)
    rows = analysis.sample_rows(subset)
    assert rows.tolist() == sorted(set(rows) & set(subset.train)) == analysis.sample_rows(subset).tolist()
    assert (subset.shards.counts(rows) == np.minimum(subset.counts, 16)).all()
    monkeypatch.setattr(analysis, "MOST_IMAGES", 30)
    assert (
        subset.shards.counts(analysis.sample_rows(subset)) == np.minimum(subset.counts, 4)
    ).all()  # 1 + 2 + 3 + 6 × 4
    monkeypatch.setattr(analysis, "MOST_PAIRS", 3)
    assert np.count_nonzero(subset.shards.counts(analysis.sample_rows(subset))) == 3


def test_headline_numbers_follow_from_known_features(folder, tiny_shards):
    numbers = analyse(folder, tiny_shards)
    # Of the 24 edges within a class, the 4 of dusk's yellow also cross classes. Of the 36 within a domain, 2 vanish.
    assert numbers["alpha"] == pytest.approx((20 * 2**0.5 + 4 * 20**0.5) / 24, rel=1e-4)
    assert numbers["beta"] == pytest.approx(34 * 18**0.5 / 36, rel=1e-3)
    assert numbers["gamma"] == pytest.approx((68 * 20**0.5 + 4 * 2**0.5) / 72, rel=1e-4)
    assert numbers["centroid_shift"] == 0
    confidence = np.exp(3) / (np.exp(3) + 3)
    assert numbers["calibration_error"] == pytest.approx(100 * (33 / 36 - confidence), rel=1e-4)
    assert (numbers["images"], numbers["pairs"]) == (36, 12)
    assert (np.isnan(load_arrays(folder)["centroid_shifts"]) == (np.array([*tiny.TRAIN.values()]) == 0)).all()
    assert analyse(folder, tiny_shards) == numbers


def test_the_page_shows_the_failing_class_with_its_own_images(folder, tiny_shards):
    analyse(folder, tiny_shards)
    write_run_report(folder)
    page = Page(folder.report_file)
    assert "yellow: 6 of 9 right · 1 training image" in page.text and "this page holds test photos" in page.text
    assert page.tables["confusions"][1:] == [["yellow", "red", "3 of 9"]]
    assert page.tables["domains"][1][:4] == ["dusk", "30", "9 of 12", "75.0"]
    assert [path.rsplit("/", 1)[0] for path in page.values("title")] == ["dusk/yellow"] * 3
    colour = np.asarray(Image.open(thumbnail_file(folder, 0))).mean((0, 1))
    assert np.abs(0.8 * tiny.COLOURS - colour).sum(1).argmin() == tiny.CLASSES.index("yellow")
    assert figures(folder) == FIGURES
    assert Counter(source.split(";")[0] for source in page.values("src")) == {
        "data:image/png": 10,
        "data:image/jpeg": 3,
    }
    assert not page.values("href") and "script" not in page.tags
    assert str(tiny_shards) not in page.text


def test_a_burst_shows_one_photo(folder, tiny_shards):
    analyse(folder, tiny_shards, bursts=True)
    assert load_arrays(folder)["mistakes"].tolist() == [[1, 3, 2]]


def test_training_leaves_the_analysis_and_the_page(tiny_shards, tmp_path):
    results = tiny.train("erm", data=tiny_shards, out=tmp_path, runtime__report=True)
    folder = RunFolder(tmp_path)
    assert figures(folder) == FIGURES
    assert ["mean", "36", f"{results['test']['mean']:.1f}", ""] in Page(folder.report_file).rows
    assert f"{results['analysis']['alpha']:.4g}" in [row[0] for row in Page(folder.report_file).rows]


def test_a_run_without_analysis_has_a_page_of_its_real_numbers(folder):
    write_run_report(folder)
    page, results = Page(folder.report_file), folder.results()
    assert ["mean", "36", *(f"{stage['test']['mean']:.1f}" for stage in results["stages"]), ""] in page.rows
    assert "kept no analysis" in page.text
    assert figures(folder) == PLAIN_FIGURES


def test_a_run_that_took_no_steps_has_no_empty_curves(folder, monkeypatch):
    monkeypatch.setattr("mdlt_timm.reporting.drawing.png", lambda figure: b"")
    folder.metrics_file.write_text(json.dumps(next(each for each in folder.metrics() if "val" in each)) + "\n")
    write_run_report(folder)
    assert figures(folder) == PLAIN_FIGURES - {"training"}


def test_a_heat_map_of_small_counts_has_plain_numbers_on_its_scale():
    with drawing.styled():
        figure = distribution_figure(np.arange(18).reshape(9, 2) % 4, list("abcdefghi"), ["x", "y"])
        figure.draw_without_rendering()
    assert [text.get_text() for text in figure.axes[1].get_xticklabels(which="both")] == ["1", "2"]


@pytest.mark.parametrize(("before", "verdict"), [(40, "Yes."), (68, "Too close to call."), (100, "No.")])
def test_stage_2_is_judged_against_the_margin(folder, before, verdict, monkeypatch):
    monkeypatch.setattr("mdlt_timm.reporting.drawing.png", lambda figure: b"")
    results = folder.results()
    results["test"]["balanced"], results["stages"][0]["test"]["balanced"] = 70, before
    folder.results_file.write_text(json.dumps(results))
    write_run_report(folder)
    assert f"Did stage 2 help? {verdict}" in Page(folder.report_file).text


def test_a_held_out_domain_is_compared_with_the_training_ones(folder, tiny_shards):
    numbers = analyse(folder, tiny_shards, holdout=["night"])
    assert numbers["alpha"] == pytest.approx(2**0.5, rel=1e-4)
    assert numbers["pairs"] == 11 and numbers["centroid_shift"] is None
    # Dusk has no yellow to train on, which leaves 3 classes: 27 + 24 sampled images, and night's 29.
    exponent = (9 * 2**0.5 - 3 * 18**0.5 - 6 * 20**0.5) / (27 + 24 + 29)
    assert (numbers["bound_classes"], numbers["bound"]) == (
        3,
        pytest.approx(np.log(2 + 6 * np.exp(exponent)), rel=1e-4),
    )
    assert not np.isnan(load_arrays(folder)["label_distances"]).any()
    write_run_report(folder)
    assert "held out and tested on: night" in Page(folder.report_file).text
    assert "No mistakes" in Page(folder.report_file).text
    assert figures(folder) == FIGURES - {"centroid-shift"}


def test_one_domain_two_classes_two_test_images_and_constant_features(folder, tmp_path):
    shards = tiny.make_shards(tmp_path / "data", train={"only": [3, 1]}, val=1, test=1)
    with warnings.catch_warnings(action="error"):
        numbers = analyse(folder, shards, embed=lambda shards, rows: np.ones((len(rows), 5), np.float32))
        write_run_report(folder)
    assert (numbers["alpha"], numbers["beta"], numbers["gap"], numbers["label_distance"]) == (None, 0, None, None)
    assert ["mean", "2", "50.0", "50.0", ""] in Page(folder.report_file).rows


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_the_page_and_its_figures(folder, tiny_shards):
    analyse(folder, tiny_shards)
    names = ["$\\nonsense{$", "_<video>猫", '"><video>', "<script>x</script>"]
    domains, labels = np.divmod(np.arange(72) % 12, 4)
    give_answers(folder, [*tiny.TRAIN.values()], domains, labels, labels[::-1], classes=names)
    results = folder.results()
    results["data"]["name"] = "<iframe>"
    folder.results_file.write_text(json.dumps(results))
    write_run_report(folder)
    page = Page(folder.report_file)
    assert not page.tags & {"script", "video", "iframe"}
    assert {row[0] for row in page.tables["classes"][1:]} == {row[1] for row in page.tables["pairs"][1:]} == set(names)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({"format_version": 99}, "Upgrade"), ({"format_version": 1, "trans": np.array([{}])}, "damaged"), ({}, "damaged")],
)
def test_newer_damaged_or_pickled_arrays_are_refused(folder, arrays, message):
    folder.analysis.mkdir()
    np.savez(folder.analysis / "arrays.npz", **arrays)
    with pytest.raises(UserError, match=message):
        write_run_report(folder)
    assert not folder.report_file.exists()
