"""What the tables of `mdlt report` set in bold."""

import runpy
import sys
from pathlib import Path

import pytest

from tests.reporting.comparing import (
    IMAGES,
    column,
    rendering,  # noqa: F401
    sweep,
    wrong_on,
)
from tests.reporting.given_answers import as_released
from tests.reporting.html_page import Page


def bold(rows, name="average", table="test accuracy, %"):
    return {r["method"] for r in rows if (r["column"], r["bold"]) == (name, "yes") and r["table"].endswith(table)}


def test_every_format_bolds_what_is_not_significantly_worse_and_shows_the_baseline(make, report, tmp_path):
    for seed in range(3):
        for name, wrong in {"top": range(60), "close": range(9, 75), "erm": range(150)}.items():
            wrong_on(make(f"{name}{seed}", name, seed), [*wrong, 590 + seed])
    rows, out = report(), tmp_path / "out"
    for name in ("average", "balanced", "macro F1", "many", "worst"):
        assert bold(rows, name) == {"top", "close"}
    assert bold(rows, "few") == {"top", "close", "erm"}
    assert bold(rows, "site 1", "by domain, %") == {"top", "close"}
    trivial = {row["column"]: float(row["trivial_baseline"]) for row in rows if row["trivial_baseline"]}
    expected = {"balanced": 50, "macro F1": 100 * 450 / 1050, "many": 100, "few": 0}
    assert trivial == pytest.approx(expected | dict.fromkeys(("average", "worst", "site 0", "site 1"), 75))
    markdown, latex, page = (out / "tables.md").read_text(), (out / "tables.tex").read_text(), Page(out / "report.html")
    assert "| close | 3 | **88.8** ± 0.0 |" in markdown and "| erm | 3 | 74.8 ± 0.0 |" in markdown
    assert r"close & 3 & \textbf{88.8}" in latex and "erm & 3 & 74.8" in latex
    html = (out / "report.html").read_text()
    assert "<b>88.8</b>" in html and "<b>74.8</b>" not in html
    assert ["always class 0 (commonest)", "", "75.0", "75.0", "100.0", "", "0.0", "", "50.0", "42.9"] in page.rows
    for text in (markdown, latex, page.text):
        assert "paired over seeds and test groups" in text and "always class 0 (commonest)" in text
        assert "one seed each" not in text and "different test images" not in text
    assert "Against erm +10.0 ±" in page.text and "points Significant" in page.text
    assert "Where top fails class 0: 86.7% right, of 450 images" in page.text


@pytest.mark.parametrize(("groups", "expected"), [(None, {"top"}), (IMAGES // 3, {"top", "erm"})])
def test_three_bursts_are_less_evidence_than_nine_photos(make, report, tmp_path, groups, expected):
    wrong_on(make("a"), range(9), groups), wrong_on(make("b", "top"), [], groups)
    assert bold(report()) == expected
    assert "With one seed each" in (tmp_path / "out" / "tables.md").read_text()


@pytest.mark.parametrize(("lost", "expected"), [((60, 63, 60), {"top"}), ((0, 3, 180), {"top", "erm"})])
def test_a_lead_must_hold_across_seeds(make, report, lost, expected):
    for seed, images in enumerate(lost):
        wrong_on(make(f"a{seed}", seed=seed), range(images)), wrong_on(make(f"b{seed}", "top", seed), [])
    assert bold(report()) == expected


def test_a_released_run_that_scored_leaked_images_is_tested_on_the_others(make, report, tmp_path):
    as_released(wrong_on(make("a", "old"), range(60)))
    leak = {"copies": 300, "group_mates": 0, "left_out": True}
    wrong_on(make("b", "new"), range(60), rows=IMAGES[:300], overlap=leak)
    rows = report()
    assert column(rows, "average") == {"old": (90, None, 1), "new": (80, None, 1)} and bold(rows) == {"old", "new"}
    assert column(rows, "balanced")["old"][0] == pytest.approx(50 + 50 * 390 / 450)
    text = (tmp_path / "out" / "tables.md").read_text()
    assert "the tests use the 300 that all share" in text and "300 copies" in text and "In 1 of 2 runs" in text


def test_averages_over_held_out_domains_and_data_sets_pool_their_evidence(make, report):
    for place, config, results in [
        *((domain, {"data.holdout": [domain]}, {}) for domain in ("day", "dusk")),
        *((name, {}, {"data.name": name, "data.fingerprint": name}) for name in ("one", "two")),
    ]:
        wrong_on(make(f"a-{place}", config=config, results=results), range(15))
        wrong_on(make(f"b-{place}", "top", config=config, results=results), [])
    rows = report()
    assert bold(rows, "day") == bold(rows, "one", "by data set, %") == {"top", "erm"}
    assert bold(rows, table="held-out domains: test accuracy, %") == bold(rows, "mean", "by data set, %") == {"top"}


def test_the_results_page_gets_a_sweeps_table_with_its_method(make, tmp_path, monkeypatch):
    wrong_on(make("a"), range(150)), wrong_on(make("b", "top"), range(60))
    sweep(tmp_path, ("a", "final", "erm", [], 0), ("b", "final", "top", [], 0))
    page = tmp_path / "results.md"
    page.write_text("before\n<!-- toy -->\nstale\n<!-- end -->\nafter\n")
    monkeypatch.setattr(sys, "argv", ["results.py", str(tmp_path / "runs"), "--page", str(page)])
    runpy.run_path(str(Path(__file__).parents[2] / "tools" / "results.py"), run_name="__main__")
    text = page.read_text()
    assert text.startswith("before\n<!-- toy -->\n| method | seeds | validation | stage 1 | average | worst | many |")
    assert "| 75.0 | 75.0 |" in text and "| 90.0 | **90.0** |" in text and "paired over test groups" in text
    assert text.endswith("<!-- end -->\nafter\n") and "stale" not in text
