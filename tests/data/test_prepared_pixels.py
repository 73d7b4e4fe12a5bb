"""A model reads later images as `prepare` read its own: in one range of values, or as crops."""

import json

import numpy as np
import pytest
from PIL import Image

from mdlt_timm import evaluate, predict, prepare
from mdlt_timm.errors import UserError
from tests import tiny
from tests.data.pictures import encoded, put
from tests.data.reading import here, write  # noqa: F401


@pytest.fixture
def scans(tmp_path):
    """12-bit images whose classes differ in brightness alone, so their own ranges would make them alike."""
    noise = np.random.default_rng(0).integers(0, 800, (2, 10, 20, 20))
    return [
        put(tmp_path / "scans", f"{label}/{n}.png", encoded(Image.fromarray((level + each).astype("uint16")), "PNG"))
        for label, level, some in zip(("dim", "bright"), (600, 2400), noise, strict=True)
        for n, each in enumerate(some)
    ]


def test_the_range_of_the_training_images_holds_for_later_ones(scans):
    prepare("scans", "shards", workers=1)
    tiny.train("quick", data="shards", out="run")
    assert evaluate("run/model", "shards")["mean"] == 100
    assert [top[0][0] for _, top in predict("run/model", "scans", workers=0)] == ["bright"] * 10 + ["dim"] * 10
    for out, value_range in (("each", "each"), ("wide", (0, 65535))):
        prepare("scans", out, value_range=value_range, workers=1)
        with pytest.raises(UserError, match=r"--value-range 0\.0 4095\.0"):
            evaluate("run/model", out)


def test_a_model_of_crops_scores_crops_and_refuses_frames(scans):
    detections = [{"conf": 0.9, "bbox": [left, 0.1, 0.8, 0.8]} for left in (0, 0.2)]
    boxes = write("boxes.json", json.dumps({"images": [{"file": path, "detections": detections} for path in scans]}))
    prepare("scans", "crops", boxes=boxes, workers=1)
    results = tiny.train("quick", data="crops", out="run")
    assert evaluate("run/model", "crops")["mean"] == results["test"]["mean"]
    prepare("scans", "frames", workers=1)
    with pytest.raises(UserError, match="--boxes"):
        evaluate("run/model", "frames")
