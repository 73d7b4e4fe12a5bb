"""The benchmarks still run, and the baseline computes BoDA. How long they take is no test's business."""

import argparse
import importlib

import pytest
import torch

from mdlt_timm.methods.boda import BoDALoss
from mdlt_timm.runtime.files import cores
from tools import baseline, benchmark
from tools.cases.job import extended

SMALL = ["--model", "test_resnet", "--image-size", "16"]


def ratio(case, seconds):
    """The baseline's time over ours, from the phases that the case must have timed."""
    if case == "pacs-lt-cpu":
        assert {"representation", "refresh", "classifier"} <= seconds["mdlt"].keys() & seconds["baseline"].keys()
        assert seconds["timed apart"]["prepare"] > 0 and "prepare" not in seconds["mdlt"]
        return sum(seconds["baseline"].values()) / sum(seconds["mdlt"].values())
    if case == "inference":  # seconds an image: 20 batches of 16, and 80 training, 24 validation and 36 test images
        limit = max(seconds["bare backbone"] / 320, seconds["bare decoding"] / 36 / cores())
        images = {"refresh": 80, "validation": 24, "evaluate": 36, "predict": 36}
        return limit / max(seconds[name] / count for name, count in images.items())
    if case == "penalties":
        return seconds["step"] / (seconds["step"] + max(seconds[name] for name in ("boda", "boda-m", "smdg", "coral")))
    return seconds[{"training": "plain loop", "loader": "baseline"}[case]] / seconds["mdlt"]


@pytest.mark.parametrize(
    ("case", "arguments"),
    [
        (
            "pacs-lt-cpu",
            [*SMALL, "--steps=61", "--no-pretrained", "--set", "runtime.report=false", "runtime.track=false"],
        ),
        ("training", [*SMALL, "--steps=1", "--batch-size=2"]),
        ("inference", [*SMALL, "--rounds=1"]),
        ("penalties", [*SMALL, "--rounds=1", "--batch-size=2"]),
        ("loader", ["--image-size=16"]),
    ],
)
def test_a_case_gives_a_ratio_with_its_baseline_and_phases(case, arguments, tiny_shards, monkeypatch):
    monkeypatch.setattr("mdlt_timm.models.extractor.LARGEST_BATCH", 16)
    module, parser = importlib.import_module(f"tools.cases.{benchmark.CASES[case]}"), argparse.ArgumentParser()
    module.add_arguments(parser)
    source = [f"--source={tiny_shards.parent}/images", f"--split-file={tiny_shards.parent}/split.csv"]
    result = module.run(parser.parse_args(arguments + source * (case != "penalties"), argparse.Namespace(case=case)))
    assert 0 < result["speedup"] < float("inf")
    assert result["baseline"]
    assert len(result["phases"]) >= 2
    assert result["speedup"] == pytest.approx(ratio(case, result["phases"]))


def test_the_baseline_and_the_product_agree_on_the_boda_term(tiny_shards):
    torch.manual_seed(0)
    data = {"source": tiny_shards.parent / "images", "split_file": tiny_shards.parent / "split.csv", "workers": 0}
    job = baseline.Job(argparse.Namespace(**data, model="test_resnet", pretrained=False, image_size=16))
    device = baseline.DEVICE
    job.centroids = torch.randn(len(job.pairs), 8, device=device)
    ours = BoDALoss(job.counts, 8).to(device)
    ours.refresh([(job.centroids, *job.pairs.T)])
    batch = torch.randn(len(job.pairs), 8, device=device), *job.pairs.T
    torch.testing.assert_close(ours(*batch), job.boda(*batch))


def test_a_short_baseline_is_extended_without_its_warm_up():
    assert extended([30, 4, 1, 3], 4) == 38
    assert extended([30, 4, 1, 3], 104) == 238
