"""`mdlt inspect` and the label-distribution figure."""

import io
import json
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from matplotlib import rc_context
from PIL import Image
from scipy.spatial.distance import jensenshannon

from mdlt_timm.reporting.dataset.distribution import distribution_figure
from tests.data.counted_shards import counted_shards

COUNTS = [[101, 100, 21, 20], [0, 1, 30, 200], [0, 0, 0, 0]]


@pytest.fixture
def shards(tmp_path):
    return counted_shards(tmp_path / "shards", COUNTS, held=2, domains=["photo", "sketch", "only \x1b[2J tested"])


def test_the_numbers(mdlt, shards):
    status, out, _ = mdlt("inspect", shards, "--json")
    facts = json.loads(out)
    assert status == 0
    assert facts["counts"] == {"train": COUNTS, "val": [[2] * 4] * 3, "test": [[2] * 4] * 3}
    assert facts["classes"] == [f"class {number}" for number in range(4)]
    assert list(facts["imbalance_ratio"]["domains"].values()) == [101 / 20, 200, None]
    assert (facts["imbalance_ratio"]["pairs"], facts["imbalance_ratio"]["classes"]) == (200, 220 / 51)
    assert facts["shots"]["pairs"] == {"many": 2, "medium": 3, "few": 2, "zero": 5}
    for i, j in product(range(2), repeat=2):
        assert facts["js_distance"][i][j] == pytest.approx(jensenshannon(COUNTS[i], COUNTS[j]))
        assert facts["js_divergence"][i][j] == pytest.approx(jensenshannon(COUNTS[i], COUNTS[j]) ** 2)
    assert facts["js_divergence"][2] == [None] * 3

    facts = json.loads(mdlt("inspect", shards, "--json", "--many", 60, "--few", 25)[1])
    assert facts["shots"]["pairs"] == {"many": 3, "medium": 1, "few": 3, "zero": 5}


def test_the_text(mdlt, shards):
    out = mdlt("inspect", shards)[1]
    rows = [line.split() for line in out.splitlines()]
    assert ["sketch", "231", "8", "8", "1", "1", "1", "1", "200.0"] in rows
    assert ["sketch", "···▁▁▁▅▅▅███"] in rows
    assert ["2", "sketch", f"{jensenshannon(*COUNTS[:2]):.3f}", "-", "-"] in rows
    assert "\x1b" not in out


@pytest.mark.parametrize("shape", [(6, 345), (140, 12), (1, 1)])
def test_large_and_small_data_fit_the_terminal_and_the_figure(mdlt, tmp_path, monkeypatch, shape):
    monkeypatch.setenv("COLUMNS", "80")
    counts = np.random.default_rng(1).integers(shape == (1, 1), 6, shape)
    status, out, _ = mdlt(
        "inspect", counted_shards(tmp_path / "s", counts, per_shard=2000), "--figure", tmp_path / "a/f.png"
    )
    assert status == 0
    assert max(len(line) for line in out.splitlines()) <= 80
    assert len(out.splitlines()) < 3 * shape[0] + 25
    with Image.open(tmp_path / "a/f.png") as picture:
        assert max(picture.size) < 4000


def test_the_figure_shows_the_counts():
    panels = distribution_figure(np.array(COUNTS), list("abc"), list("wxyz")).axes
    assert [[bar.get_height() for bar in axes.patches] for axes in panels] == COUNTS


@pytest.mark.parametrize("domains", [2, 9])
def test_names_stay_text_in_the_figure(domains):
    figure = distribution_figure(np.ones((domains, 2), int), [r"$\no{$"] * domains, ["$5 or $10", "_x"])
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(drawn := io.StringIO(), format="svg")
    assert "$5 or $10</text>" in drawn.getvalue() and r">$\no{$" in drawn.getvalue()


@pytest.mark.parametrize(("flags", "message"), [(["--figure", "f.txt"], ".png"), (["--few", "101"], "--many")])
def test_mistakes(mdlt, shards, flags, message):
    status, out, err = mdlt("inspect", shards, *flags)
    assert (status, out) == (1, "") and message in err


def test_torch_is_not_imported(shards, tmp_path):
    code = "import sys; from mdlt_timm.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", code, "inspect", shards, "--json", "--figure", tmp_path / "f.svg"]
    assert json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["counts"]["train"] == COUNTS
