"""What the tests of `mdlt report` share."""

import json

import numpy as np
import pytest

from tests.reporting.given_answers import give_answers


@pytest.fixture(autouse=True)
def rendering(request, monkeypatch):
    """Figures are always built, but rendering them takes long. It is left to the tests that ask for `rendered`."""
    if "rendered" not in request.fixturenames:
        monkeypatch.setattr("mdlt_timm.reporting.drawing.png", lambda figure: b"")


def column(rows, name, table="test accuracy, %"):
    """{method: (mean, standard error, seeds)}"""
    return {
        row["method"]: tuple(float(row[key]) if row[key] else None for key in ("mean", "standard_error", "seeds"))
        for row in rows
        if row["column"] == name and row["table"].endswith(table)
    }


def sweep(tmp_path, *jobs):
    keys = ("path", "phase", "method", "holdout", "seed")
    listed = [{"data": "toy", **dict(zip(keys, job, strict=True))} for job in jobs]
    (tmp_path / "runs" / "sweep.json").write_text(json.dumps({"format_version": 1, "jobs": listed}))


IMAGES = np.arange(600)


LABELS = (IMAGES >= 450).astype(int)


def wrong_on(folder, images, groups=IMAGES // 3, domains=IMAGES // 3 % 2, **more):
    """Bursts of 3 frames in 2 domains; a quarter are of the rarer class."""
    return give_answers(folder, [[300, 9]] * 2, domains, LABELS, LABELS ^ np.isin(IMAGES, images), groups, **more)
