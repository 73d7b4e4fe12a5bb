"""What the README tells a newcomer to do, and the links between the pages."""

import json
import re
from pathlib import Path

import pytest
import torch

import mdlt_timm
from tests import tiny
from tests.methods.toy import Data

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples():
    return re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)


def test_the_demo_learns_its_digits_through_both_stages(mdlt, tmp_path):
    status, out, errors = mdlt("train", "demo", "--out", tmp_path, "--steps", 201, "--set", "runtime.track=false")
    assert status == 0, errors
    results = json.loads((tmp_path / "results.json").read_text())
    assert [stage["name"] for stage in results["stages"]] == ["representation", "classifier"]
    assert len(results["test"]["domains"]) == 3 and results["test"]["zero"] is not None
    assert results["test"]["mean"] > 50  # of ten classes, in a third of the demo's steps
    assert f"{results['test']['mean']:.1f}" in out
    for name in ("model", "report.html", "shards"):
        assert str(tmp_path / name) in out


def test_the_example_that_runs_a_recipe(tiny_shards, tmp_path, monkeypatch, capsys):
    def shortened(*recipes, settings, **places):
        return train(*recipes, settings=tiny.settings(*recipes) | settings, **places)

    train = mdlt_timm.train
    monkeypatch.setattr(mdlt_timm, "train", shortened)
    monkeypatch.chdir(tmp_path)
    Path("shards").symlink_to(tiny_shards)
    exec(examples()[0], {})
    test = json.loads(Path("runs/boda/results.json").read_text())["test"]
    assert capsys.readouterr().out == f"{test['mean']} {test['few']}\n"


def test_the_example_that_uses_the_losses():
    torch.manual_seed(0)
    data, backbone, head = Data.random(), torch.nn.Linear(12, 8), torch.nn.Linear(8, 4)
    images = torch.utils.data.TensorDataset(data.inputs.flatten(1), data.domains, data.labels)
    names = {"counts": data.counts, "width": 8, "device": "cpu", "backbone": backbone, "head": head}
    names["loader"] = torch.utils.data.DataLoader(images, 16, shuffle=True)
    names["optimizer"] = torch.optim.Adam([*backbone.parameters(), *head.parameters()], 0.05)
    exec(examples()[1], names)
    assert (head(backbone(data.inputs.flatten(1))).argmax(1) == data.labels).float().mean() > 0.9
    assert names["boda"].estimated.all() and torch.equal(names["smdg"].seen, data.counts > 0)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.is_file(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings], anchor
