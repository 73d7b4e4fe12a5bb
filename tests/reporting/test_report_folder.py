"""What `mdlt report` writes, replaces and leaves alone."""

import re
import shutil
from pathlib import Path

import pytest

from mdlt_timm.reporting.comparison.page import link
from mdlt_timm.runs.discovery import find_entries
from mdlt_timm.runs.folder import RunFolder
from tests.reporting.comparing import (
    column,
    rendering,  # noqa: F401
    wrong_on,
)
from tests.reporting.html_page import Page


def test_no_file_holds_an_absolute_path(make, report, tmp_path):
    for name in ("a", "b"):
        own = {"model.name": f"local-dir:/home/ann/{name}", "stages.representation.loss.name": f"/home/ann/{name}.py:L"}
        wrong_on(make(name, config=own), []).report_file.touch()
    for removed in (None, "b"):  # a comparison, then one run's page
        if removed:
            shutil.rmtree(tmp_path / "runs" / removed)
        report()
        for file in (tmp_path / "out").iterdir():
            assert b"home/ann" not in file.read_bytes() and bytes(tmp_path)[1:] not in file.read_bytes()
        assert "…/a.py:L" in (tmp_path / "out" / "report.html").read_text()
    (entry,) = find_entries([tmp_path / "runs"])
    assert link(entry, tmp_path / "out") == "../runs/a/report.html" and link(entry, Path("/elsewhere")) is None


def test_one_run_gets_its_own_page_and_is_left_as_it_was(make, report, tiny_run, tmp_path):
    folder = make("only")
    shutil.copy(RunFolder(tiny_run).predictions_file, folder.predictions_file)
    before = sorted(folder.path.iterdir())
    assert column(report(), "average") == {"erm": (50, None, 1)}
    assert "Did stage 2 help?" in Page(tmp_path / "out" / "report.html").text
    assert sorted(folder.path.iterdir()) == before


def test_out_keeps_foreign_and_edited_files_and_drops_its_own_stale_ones(make, report, mdlt, tmp_path):
    out = tmp_path / "out"
    make("a"), make("b", seed=1), make("c", "boda")
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    report()
    assert (out / "gains.csv").exists()
    shutil.rmtree(tmp_path / "runs" / "c")
    report()
    assert not list(out.glob("*gains*")) and (out / "notes.txt").read_text() == "mine"

    for folder in (out, tmp_path):
        (folder / "tables.tex").write_text("mine")
        status, _, err = mdlt("report", tmp_path / "runs", "--out", folder)
        assert status == 1 and "tables.tex" in err and "another --out" in err
        assert (folder / "tables.tex").read_text() == "mine"
    assert not (tmp_path / "report.html").exists()


def test_an_interrupted_report_can_be_made_again(make, report, mdlt, tmp_path, monkeypatch):
    from mdlt_timm.reporting.comparison import folder as report_folder

    def interrupted(path, content, real=report_folder.write_bytes):
        if path.name == "tables.csv":
            raise KeyboardInterrupt
        return real(path, content)

    make("a"), make("b", seed=1)
    report()
    make("c", seed=2)
    with monkeypatch.context() as patch:
        patch.setattr(report_folder, "write_bytes", interrupted)
        assert mdlt("report", tmp_path / "runs", "--out", tmp_path / "out")[0] == 130
    assert column(report(), "average")["erm"][2] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "is not a folder"),
        (["empty"], "holds no run"),
        (["runs/unfinished"], "no run is finished"),
        (["runs/cut"], "results.json is damaged"),
        (["runs/hollow"], "lack"),
        (["broken"], "sweep.json is damaged"),
        (["runs/a", "--baseline", "erx"], "Did you mean 'erm'"),
        (["runs/a", "--wandb", "project"], "ENTITY/PROJECT"),
    ],
)
def test_mistakes_end_in_one_line_and_write_nothing(make, mdlt, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    make("a"), make("unfinished").results_file.unlink(), make("cut").results_file.write_text('{"for')
    make("hollow").results_file.write_text('{"format_version": 1}')
    (tmp_path / "empty").mkdir(), (tmp_path / "broken").mkdir(), (tmp_path / "broken" / "sweep.json").write_text("[]")
    status, out, err = mdlt("report", *arguments, "--out", "out")
    assert (status, out) == (1, "") and re.fullmatch(f"mdlt: .*{message}.*\n", err)
    assert not (tmp_path / "out").exists()
