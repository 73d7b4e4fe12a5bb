"""What the page and the terminal say of a sparse, clustered test set whose every answer is known."""

import shutil

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import f1_score, recall_score

from mdlt_timm.errors import UserError
from mdlt_timm.reporting import console
from mdlt_timm.reporting.full_metrics import full_test_metrics
from mdlt_timm.reporting.portable import without_folders
from mdlt_timm.reporting.run.page import write_run_report
from mdlt_timm.runs.folder import RunFolder
from tests.reporting.given_answers import as_released, give_answers
from tests.reporting.html_page import Page

CLASSES = ["empty", "deer", "fox", "=lynx", "otter", "stoat", "wolf"]
TRAIN = [[900, 200, 60, 3, 12, 3, 6], *[[0] * 7] * 13]
# Site, class, prediction and how many bursts of 3 frames. Sites 2 to 13 have one burst each.
BURSTS = [(0, 0, 0, 30), (1, 0, 0, 10), (0, 1, 1, 16), (0, 1, 2, 4), (1, 2, 2, 1), (1, 2, 1, 7), (2, 3, 0, 1)]
BURSTS += [(3, 4, 4, 1), *((site, 0, 0, 1) for site in range(4, 14))]
DOMAINS, LABELS, PREDICTIONS = np.repeat([b[:3] for b in BURSTS], [3 * b[3] for b in BURSTS], axis=0).T
GROUPS = np.arange(len(LABELS)) // 3
FIGURES = ("pair-accuracy", "label-distribution")


@pytest.fixture
def answered(tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr("mdlt_timm.reporting.run.page.draw", lambda *_: dict.fromkeys(FIGURES, b""))
    folder = RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))
    return lambda predictions=PREDICTIONS, groups=GROUPS, **more: give_answers(
        folder, TRAIN, DOMAINS, LABELS, predictions, groups, CLASSES, **more
    )


def page_of(folder):
    write_run_report(folder)
    return Page(folder.report_file)


def ends(right, of):
    return "{:.0f}–{:.0f}".format(*(100 * end for end in binomtest(right, of).proportion_ci(method="wilson")))


def test_the_first_screen_answers_its_questions(answered):
    page = page_of(answered())
    scores = {row[0].split()[0]: row[1:] for row in page.tables["scores"]}
    assert scores["on"][-1] == "always “empty”"
    assert scores["plain"] == ["85.0", ends(68, 80), "62.5"]
    assert scores["balanced"][::2] == [f"{100 * (0.9 + 9 / 16 + 11) / 14:.1f}", f"{100 * 11 / 14:.1f}"]
    f1 = (f1_score(LABELS, answers, average="macro") for answers in (PREDICTIONS, 0 * LABELS))
    assert scores["macro"][::2] == [f"{100 * each:.1f}" for each in f1]
    recall = (recall_score(LABELS, answers, average="macro") for answers in (PREDICTIONS, 0 * LABELS))
    assert scores["recall"][::2] == [f"{100 * each:.1f}" for each in recall]
    assert "“empty” makes up 79% of balanced accuracy" in page.text
    assert page.tables["weakest"][1:] == [
        ["fox", "3 of 24", "12.5", ends(1, 8)],
        ["deer", "48 of 60", "80.0", ends(16, 20)],
    ]
    assert "Never found: 1 of 5 tested classes: =lynx." in page.text
    assert "Too few to judge: 2 classes with under 5 test groups. Images right there: 3 of 6." in page.text
    assert "Untested: 2 classes with no test image (wolf, stoat)" in page.text
    assert page.tables["confusions"][1:] == [["fox", "deer", "21 of 24", "7"], ["deer", "fox", "12 of 60", "4"]]
    assert [row[0] for row in page.tables["to-label"][1:]] == ["=lynx", "fox", "deer"]
    assert "240 images in 80 groups" in page.text and "No test image is a copy or a group-mate" in page.text
    assert "holds test photos" not in page.text and "counts as independent" not in page.text


def test_the_tables_rank_by_evidence_and_pool_small_domains(answered):
    page = page_of(answered())
    _, fox, deer, empty, divider, lynx, otter = page.tables["classes"]
    assert fox == ["fox", "60", "8", "3 of 24", "12.5", ends(1, 8), "", "20.0", "15.4", "deer"]
    assert [deer[0], empty[0], lynx[0], otter[0]] == ["deer", "empty", "=lynx", "otter"] and "Too few" in divider[0]
    assert [(row[0], row[3], row[-1]) for row in page.tables["domains"][1:]] == [
        ("site 1", "33 of 54", "55.6"),
        ("site 0", "138 of 150", "60.0"),
        ("12 domains with under 5 test groups, together", "33 of 36", "83.3"),
    ]
    assert "site 2: 0 of 3; site 3: 3 of 3;" in page.text
    assert [row[:2] for row in page.tables["pairs"][1:3]] == [["site 1", "fox"], ["site 0", "deer"]]


def test_a_model_no_better_than_the_commonest_class_is_called_so(answered):
    assert "does not show that the model beats" in page_of(answered(0 * LABELS)).text
    assert "does not show that the model beats" not in page_of(answered(LABELS, groups=None)).text


def test_a_lead_over_the_commonest_class_is_judged_in_pairs_although_the_interval_holds_both(answered):
    groups = np.where(LABELS == 1, np.arange(len(LABELS)) + 1000, GROUPS)  # every deer is seen on its own
    page = page_of(answered(np.where(LABELS == 1, 1, 0), groups))
    _, _, interval, trivial = page.tables["scores"][1]
    assert float(interval.split("–")[0]) < float(trivial) and "does not show that the model beats" not in page.text


def test_a_released_run_gets_the_same_scores_with_its_images_as_independent(answered):
    folder = answered(groups=None)
    new, summary = page_of(folder), console.run_summary(folder.results(), folder.path)
    old = page_of(as_released(folder))
    assert old.tables["scores"] == new.tables["scores"] and old.tables["classes"] == new.tables["classes"]
    assert old.tables["scores"][-1][2] == ends(204, 240)
    assert "Copies of training images were not looked for" in old.text and "counts as independent" in old.text
    last_columns = [
        [line.split()[-3:] for line in text.splitlines()]
        for text in (summary, console.run_summary(folder.results(), folder.path))
    ]
    assert last_columns[0] == last_columns[1]


@pytest.mark.parametrize(("left_out", "fate"), [(True, "Left out of the scores"), (False, "Scored with the rest")])
def test_the_page_counts_what_leaked(answered, left_out, fate):
    folder = answered(overlap={"copies": 1, "group_mates": 12, "left_out": left_out})
    text = page_of(folder).text
    assert fate in text and "1 copy and 12 group-mates of training images" in text and "is a copy" not in text


def test_the_terminal_shows_the_baseline_and_what_was_not_scored(answered):
    folder = answered()
    results = folder.results()
    text = console.run_summary(results, folder.path)
    assert ["balanced", "89.0", "89.0", "78.6", "240"] in [line.split() for line in text.splitlines()]
    assert "always empty" in text and "macro_f1" in text and "Untested: 2 classes" in text and "site 2" not in text
    assert "Never found: 1 of 5 tested classes (=lynx)." in text
    text = console.accuracy_table({"test": results["test"] | {"unknown_classes": {"bear": 4, "\x1b[2J": 1}}})
    assert "Not scored: 5 images of 2 classes that the model doesn't know (bear, ?[2J)." in text


def test_the_baseline_is_what_a_model_that_gave_it_would_score(answered):
    folder = answered()
    baseline = full_test_metrics(folder, folder.results())["baseline"]
    scored = answered(0 * LABELS).results()["test"]
    assert baseline.pop("class") == "empty" and baseline == {key: scored[key] for key in baseline}
    assert baseline.keys() >= {"mean", "balanced", "macro_f1", "worst", "few", "domains"}


def test_a_list_cut_among_ties_says_so_and_narrow_intervals_keep_a_decimal(answered):
    labels = np.repeat(np.arange(9), [1000, *[1] * 8])
    page = page_of(give_answers(answered(), [[5000, *[2] * 8]], 0 * labels, labels, 0 * labels))
    assert len(page.tables["to-label"]) == 6 and "The last ties with 3 more. 8 classes need" in page.text
    low, high = binomtest(1000, 1008).proportion_ci(method="wilson")
    assert page.tables["scores"][-1][2] == f"{100 * low:.1f}–{100 * high:.1f}"


def test_long_tables_are_cut_and_say_so(answered, monkeypatch):
    monkeypatch.setattr("mdlt_timm.reporting.run.findings.MOST_ROWS", 2)
    page = page_of(answered())
    assert len(page.tables["classes"]) == len(page.tables["pairs"]) == 3 and "the first 2 of 5" in page.text


@pytest.mark.parametrize("keep", [None, 0, 2000, -40])
def test_missing_or_cut_predictions_are_refused(answered, keep):
    folder = answered()
    file = folder.predictions_file
    file.unlink() if keep is None else file.write_bytes(file.read_bytes()[:keep])
    with pytest.raises(UserError, match=r"predictions\.csv is missing or damaged"):
        write_run_report(folder)


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("/home/ann/my photos/a.jpg", "…/a.jpg"),
        ("local-dir:/home/ann/model", "local-dir:…/model"),
        ("/home/ann/parts.py:Mine", "…/parts.py:Mine"),
        (["/home/ann/a", "/home/ann/b"], "['…/a', '…/b']"),
        ("hf-hub:timm/resnet18", "hf-hub:timm/resnet18"),
        ("site/a/1.jpg", "site/a/1.jpg"),
        (0.5, "0.5"),
    ],
)
def test_absolute_paths_lose_their_folders(value, shown):
    assert without_folders(value) == shown
