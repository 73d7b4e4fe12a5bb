"""Which runs `mdlt report` pools, and the tables and figures that it makes of them."""

import csv
import json
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy.spatial.distance import jensenshannon
from scipy.stats import pearsonr, sem

from mdlt_timm.reporting.comparison import across_runs
from mdlt_timm.reporting.comparison.grouping import group_runs
from mdlt_timm.reporting.comparison.page import find_runs
from mdlt_timm.runs.discovery import find_entries
from tests.reporting.comparing import (
    column,
    rendering,  # noqa: F401
    sweep,
)
from tests.reporting.html_page import Page

LR, STEPS = "stages.representation.optimizer.lr", "stages.representation.steps"


def test_seeds_give_the_same_mean_and_standard_error_in_every_format(make, report, tmp_path):
    for seed, mean in enumerate([70, 74, 75]):
        make(f"deep/down/{seed}", seed=seed, mean=mean, config={"data.location": f"/copy/{seed}"})
    make("boda", "boda", mean=80).report_file.touch()
    rows, out = report(), tmp_path / "out"
    assert column(rows, "average") == {"erm": pytest.approx((73, sem([70, 74, 75]), 3)), "boda": (80, None, 1)}
    assert column(rows, "many")["erm"] == (None, None, 0)
    assert {row["images"] for row in rows if row["column"] == "average"} == {"36"}
    assert "| erm | 3 | 73.0 ± 1.5 |" in (markdown := (out / "tables.md").read_text())
    assert r"erm & 3 & 73.0 $\pm$ 1.5 &" in (out / "tables.tex").read_text()
    page = Page(out / "report.html")
    assert ["erm", "3", "73.0 ± 1.5"] in [row[:3] for row in page.rows]
    assert "Without the predictions.csv of runs/boda, runs/deep/down/0 and 2 more" in page.text and "**" not in markdown
    assert page.values("href") == ["../runs/boda/report.html"]


@pytest.mark.parametrize(
    "other",
    [
        {"config": {LR: 0.5}},
        {"config": {STEPS: 7}},
        {"config": {"precision": "bf16"}},
        {"config": {"data.thin.ratio": 0.5}},
        {"config": {"data.shots.few": 3}},
        {"config": {"data.keep_overlap": True}},
        {"config": {"data.holdout": ["day"]}},
        {"results": {"data.fingerprint": "f" * 64}},
        {"record": {"parts": {"mine.py": "0" * 64}}},
    ],
    ids=str,
)
def test_other_data_or_settings_are_never_pooled(make, tmp_path, other):
    make("a"), make("b", seed=1, **other)
    rows = [(group.title, row) for group in group_runs(find_entries([tmp_path])) for row in group.rows]
    assert [len(row.runs) for _, row in rows] == [1, 1]
    assert len({(title, row.label) for title, row in rows}) == 2


def test_a_seed_counts_once_however_it_is_reached(make, report, tmp_path):
    first, _ = make("a", mean=60), make("b", mean=90)
    (tmp_path / "runs" / "loop").symlink_to(tmp_path / "runs")
    assert column(report(first.path), "average") == {"erm": (60, None, 1)}
    assert "Left out runs/b: it repeats seed 0 of runs/a" in (tmp_path / "out" / "tables.md").read_text()
    assert [folder.path for folder in find_runs([tmp_path / "runs"])] == [first.path]


def test_each_held_out_domain_has_a_column_and_only_a_full_row_an_average(make, report):
    scores = {"day": [60, 64], "dusk": [80, 90]}
    for steps, (domain, means) in enumerate(scores.items(), 300):
        for seed, mean in enumerate(means):
            make(f"{domain}{seed}", seed=seed, mean=mean, config={"data.holdout": [domain], STEPS: steps})
    make("partial", "smdg", config={"data.holdout": ["day"]})
    make("unlike", "smdg", config={"data.holdout": ["dusk"], LR: 0.5})
    rows = report()
    assert column(rows, "dusk")["erm"] == (85, 5, 2)
    averages = column(rows, "average")
    assert averages.pop("erm") == pytest.approx((73.5, np.hypot(2, 5) / 2, 2))
    assert averages == {f"smdg (optimizer.lr={lr})": (None, None, 0) for lr in (0.001, 0.5)}


def test_a_sweep_counts_only_final_jobs_and_names_the_missing(make, report, tmp_path):
    day, dusk = {"data.holdout": ["day"]}, {"data.holdout": ["dusk"], LR: 0.5}
    make("day", mean=60, config=day), make("dusk", mean=70, config=dusk)
    make("loser", mean=99, config={**day, LR: 0.1}), make("unlisted", seed=5, config=day)
    make("failed", seed=1, config=day).results_file.unlink()
    jobs = [("day", "search", "erm", ["day"], 0), ("loser", "search", "erm", ["day"], 0)]
    jobs += [("day", "final", "erm", ["day"], 0), ("dusk", "final", "erm", ["dusk"], 0)]
    jobs += [("failed", "final", "erm", ["day"], 1)]
    sweep(tmp_path, *jobs)
    assert column(report(), "average") == {"erm": (65, None, 1)}
    assert "erm differs between held-out domains in optimizer.lr" in (tmp_path / "out" / "tables.md").read_text()
    sweep(tmp_path, *jobs, ("never", "final", "erm", ["night"], 0))
    assert column(report(), "average") == {"erm": (None, None, 0)}
    for name in ("tables.md", "tables.tex", "tables.csv", "report.html"):
        text = (tmp_path / "out" / name).read_text()
        assert "erm on toy without day, seed 1" in text and "erm on toy without night, seed 0" in text


def test_a_folder_inside_a_sweep_brings_no_trial_into_the_tables(make, mdlt, tmp_path):
    make("a/chosen", mean=60), make("a/loser", mean=99, config={LR: 0.1}), make("b/crt", "crt")
    jobs = [("a/chosen", "final", "erm", [], 0), ("a/loser", "search", "erm", [], 0), ("b/crt", "final", "crt", [], 0)]
    sweep(tmp_path, *jobs, ("a/never", "final", "erm", [], 1))
    status, out, _ = mdlt("report", tmp_path / "runs" / "a", "--out", tmp_path / "out")
    assert (status, re.findall(r"^\| (erm|crt).*?\| 1 \| (\S+)", out, re.MULTILINE)) == (0, [("erm", "60.0")])
    assert "erm on toy, seed 1" in out
    assert len(find_runs([tmp_path / "runs" / "a" / "loser"])) == 1  # asked for by name
    (tmp_path / "runs" / "sweep.json").write_text('{"program": "another tool"}')
    assert len(find_runs([tmp_path / "runs" / "a"])) == 2


def test_a_sweeps_data_sets_keep_their_own_tables_on_the_same_shards(make, report, tmp_path):
    make("small", mean=60), make("large", mean=80, config={"model.name": "resnet152"})
    job = {"phase": "final", "method": "erm", "holdout": [], "seed": 0}
    jobs = [{**job, "path": name, "data": name} for name in ("small", "large")]
    (tmp_path / "runs" / "sweep.json").write_text(json.dumps({"format_version": 1, "jobs": jobs}))
    rows = report()
    assert column(rows, "average", "small: test accuracy, %") == {"erm": (60, None, 1)}
    assert column(rows, "average", "large: test accuracy, %") == {"erm": (80, None, 1)}


def test_thinned_seeds_of_a_sweep_make_a_curve(make, report, tmp_path, rendered):
    jobs = []
    for ratio, seed in [(0.6, 0), (0.6, 1), (0.2, 0), (0.2, 1)]:
        make(
            f"{ratio}-{seed}",
            seed=seed,
            mean=90 - 10 * ratio + seed,
            config={"data.thin.ratio": ratio, STEPS: 9 + seed},
        )
        jobs.append((f"{ratio}-{seed}", "final", "erm", [], seed))
    sweep(tmp_path, *jobs)
    (curves,) = across_runs.thinning_curves(group_runs(find_entries([tmp_path]))).values()
    assert [(x, value.mean, value.seeds) for x, value in curves["erm"]] == [(20, 88.5, 2), (60, 84.5, 2)]
    report()
    assert len(list((tmp_path / "out").glob("*label-shift.png"))) == 1


def test_data_sets_get_an_overview_and_a_curve_of_their_label_shift(make, report, tmp_path):
    tails = {"alike": [[8, 4, 2, 1]] * 2, "opposed": [[8, 4, 2, 1], [1, 2, 4, 8]]}
    for mean, (name, counts) in zip([90, 70], tails.items(), strict=True):
        make(name, mean=mean, results={"data.name": name, "data.fingerprint": name, "pairs.train": [*counts, [0] * 4]})
    assert column(report(), "mean", "by data set, %") == {"erm": (80, None, 1)}
    (curves,) = across_runs.divergence_curves(group_runs(find_entries([tmp_path / "runs"]))).values()
    points = [(x, value.mean) for x, value in curves["erm"]]
    np.testing.assert_allclose(points, [(0, 90), (jensenshannon(*tails["opposed"]), 70)], atol=1e-6)


def test_gains_are_per_pair_from_head_to_tail_over_the_chosen_baseline(make, report, tmp_path):
    ones = np.ones((3, 4), int)
    better = ones.copy()
    better[1, 3] = 3
    make("a", "old", results={"pairs.correct": ones.tolist()})
    make("b", "new", results={"pairs.correct": better.tolist()})
    make("c", "new", seed=1, results={"pairs.correct": ones.tolist()})
    for flags, method, sign in [((), "new", 1), (("--baseline", "new"), "old", -1)]:
        report(*flags)
        with (tmp_path / "out" / "gains.csv").open() as file:
            rows = list(csv.DictReader(file))
        assert [float(row["training_images"]) for row in rows] == [24, 22, 9, 8, 6, 5, 3, 2, 1, 0, 0, 0]
        gains = {(row["method"], row["domain"], row["class"]): float(row["gain"]) for row in rows if float(row["gain"])}
        assert gains == {(method, "dusk", "yellow"): pytest.approx(sign * 100 / 3, abs=1e-3)}


def test_transferability_is_correlated_with_accuracy(make, report, tmp_path, rendered):
    gaps, means = [1, 2, 4, 5], [50, 70, 65, 90]
    for seed, (gap, mean) in enumerate(zip(gaps, means, strict=True)):
        make(str(seed), seed=seed, mean=mean, results={"analysis.gap": gap})
    make("unanalysed", seed=9)
    report()
    assert f"r is {pearsonr(gaps, means).statistic:.2f}" in Page(tmp_path / "out" / "report.html").text


def test_time_includes_borrowed_stages_and_needs_the_same_hardware(make, report):
    def spent(**seconds):
        return {"launches.0.seconds": {"validation": 1000, **seconds}}

    make("erm", record=spent(representation=10))
    source = make("boda", "boda", record=spent(representation=12, refresh=3, classifier=5))
    borrowed = {"init": {"run": str(source.path), "stage": "representation"}}
    make("later", "later", config=borrowed, record=spent(classifier=1))
    make("gpu", "gpu", record={**spent(representation=1), "launches.0.hardware.device": "a GPU"})
    make("killed", "killed", record={"launches.0.seconds": {}})
    times = {method: values[0] for method, values in column(report(), "relative time", "diagnostics").items()}
    assert times == {"erm": 1, "boda": 2, "later": 1.6, "gpu": None, "killed": None}


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_every_format(make, report, tmp_path, rendered):
    name = r"=a|b *c* <script> $\x{_ & 5% [l](u) ~^#"
    make("a"), make("b", name, results={"data.name": "<video>"})
    make("c", "[two]\nlines")
    assert f"'{name}" in column(report(), "average")
    out = tmp_path / "out"
    (out / "md.html").write_text(MarkdownIt().enable("table").render((out / "tables.md").read_text()))
    for page in (Page(out / "md.html"), Page(out / "report.html")):
        assert {name, "[two] lines"} <= {row[0] for row in page.rows}
        assert not page.tags & {"script", "video", "em", "a"}
    text = (out / "tables.tex").read_text()
    assert (
        r"=a\textbar{}b {*}c{*} \textless{}script\textgreater{} \$\textbackslash{}x\{\_ \& 5\% {[}l{]}(u) "
        r"\textasciitilde{}\textasciicircum{}\# & 1 &"
    ) in text
    assert "\n{[}two{]} lines & 1 &" in text and text.isascii()


def test_wandb_gets_the_runs_of_the_tables(make, mdlt, tmp_path, monkeypatch):
    calls = []
    stand_in = SimpleNamespace(save_report=lambda *given: calls.append(given) or "the-url")
    monkeypatch.setitem(sys.modules, "mdlt_timm.integrations.wandb.report", stand_in)
    kept, _ = make("a"), make("repeat")
    status, _, err = mdlt("report", tmp_path / "runs", "--out", tmp_path / "out", "--wandb", "me/mine")
    ((runs, out, target),) = calls
    assert ([run.path for run in runs], out, target) == ([kept.path], tmp_path / "out", "me/mine")
    assert status == 0 and "the-url" in err
