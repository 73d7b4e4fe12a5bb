"""Stopping runs at chosen places, and comparing what they leave."""

import signal
from itertools import count

import pytest
import torch
from safetensors.torch import load_file

from mdlt_timm import pipeline
from mdlt_timm.models import extractor
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.progress import Progress
from mdlt_timm.training import checkpoints, setup
from mdlt_timm.training.fitting import fit_stage
from mdlt_timm.training.loop import StageLoop
from tests import tiny

PASS_BATCH = 11  # 24 validation, 36 test and 80 training images: several batches, none evenly


def shrink_batches(monkeypatch):
    monkeypatch.setattr(extractor, "LARGEST_BATCH", PASS_BATCH)
    monkeypatch.setattr(setup, "STATISTICS_PIXELS", 24 * 16 * 16)


def command(shards, out, *recipes, **more):
    return ["train", *tiny.flags(*(recipes or ["boda"]), **more), "--data", str(shards), "--out", str(out)]


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def refusal(outcome):
    """The last line of a command that failed as it should."""
    status, _, stderr = outcome
    assert status == 1 and "Traceback" not in stderr, stderr
    assert stderr.splitlines()[-1].startswith("mdlt: ")
    return stderr.splitlines()[-1]


class Crash(Exception):
    """Ends a run with no chance to save."""


def on_progress(monkeypatch, act):
    """Call act(stage, title, done) after each step, whose title is its stage's, and after each batch of a pass."""
    advance, run, stages = Progress.advance, StageLoop.run, [None]

    def running(loop):
        stages.append(loop.name)
        return run(loop)

    def advancing(progress, *amount):
        advance(progress, *amount)
        act(stages[-1], progress.title, progress.done)

    def fitting(state, name):
        stages.append(name)
        return fit_stage(state, name)

    monkeypatch.setattr(StageLoop, "run", running)
    monkeypatch.setattr(pipeline, "fit_stage", fitting)
    monkeypatch.setattr(Progress, "advance", advancing)


def stop_at(stage, taken, *recipes, **more):
    """Train until a SIGTERM that comes after `taken` steps of `stage`."""

    def act(_, title, done):
        if (title, done) == (stage, taken):
            signal.raise_signal(signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        on_progress(patch, act)
        tiny.train(*recipes, **more)


def train_in_pieces(*recipes, workers=(0,), **more):
    """Finish a run that is stopped once at each of these places of every stage, and return the places.

    SIGTERM comes between two validations, and inside each kind of pass. A crash comes two steps after that stop.
    """
    met = set()

    def act(stage, title, done):
        place = {6: "step", 8: "crash"}.get(done) if title == stage else title
        early = place in ("val", "refresh") and (stage, "step") not in met  # wait until there is state to lose
        if place and not early and (stage, place) not in met:
            met.add((stage, place))
            if place == "crash":
                raise Crash
            signal.raise_signal(signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch:
        on_progress(patch, act)
        for launch in count():
            try:
                tiny.train(*recipes, runtime__workers=workers[launch % len(workers)], **more)
                return met
            except (KeyboardInterrupt, Crash):
                assert launch < len(met)


def saved(out, newest=-1):
    return checkpoints.load(checkpoints.Checkpoints(RunFolder(out).checkpoints).files()[newest])


def assert_identical(ours, theirs, where=""):
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys(), where
        for key in ours:
            assert_identical(ours[key], theirs[key], f"{where}.{key}")
    elif isinstance(ours, list | tuple):
        assert_identical(dict(enumerate(ours)), dict(enumerate(theirs)), where)
    elif isinstance(ours, torch.Tensor):
        assert ours.dtype == theirs.dtype and torch.equal(ours, theirs), where
    else:
        assert ours == theirs, where


def assert_same_run(out, reference):
    for name in ("metrics.jsonl", "results.json", "predictions.csv"):
        assert (out / name).read_text() == (reference / name).read_text(), name
    models = [
        {file.name: load_file(file) for file in (run / "model").rglob("*.safetensors")} for run in (out, reference)
    ]
    assert models[0]
    assert_identical(*models)
    # The selected model may be an early one. The last checkpoint but one has the live weights and the optimizers,
    # unless the last stage is a fit.
    if not RunFolder(out).config()["stages"]["representation"]["skip"]:
        ours, theirs = (
            [each["backbone"], each["stage"] and each["stage"]["engine"]]
            for each in (saved(out, -2), saved(reference, -2))
        )
        assert_identical(ours, theirs)
