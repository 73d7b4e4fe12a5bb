"""Copies of a real run's files, with the settings and scores changed, and `mdlt report` on them."""

import csv
import json
import shutil

import pytest
import yaml

from mdlt_timm.runs.folder import RunFolder


def put(tree, changes):
    for key, value in (changes or {}).items():
        *parents, last = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch[int(parent)] if isinstance(branch, list) else branch.setdefault(parent, {})
        branch[last] = value
    return tree


@pytest.fixture
def make(tiny_run, tmp_path):
    real = RunFolder(tiny_run)
    originals = json.dumps([real.config(), real.results(), real.record()])

    def run(place, name="erm", seed=0, mean=50.0, config=None, results=None, record=None):
        folder, files = RunFolder(tmp_path / "runs" / place), json.loads(originals)
        folder.path.mkdir(parents=True)
        folder.config_file.write_text(
            yaml.safe_dump(put(files[0], {"name": name, "seed": seed, **(config or {})}), sort_keys=False)
        )
        folder.results_file.write_text(json.dumps(put(files[1], {"test.mean": mean, **(results or {})})))
        folder.record_file.write_text(json.dumps(put(files[2], record)))
        shutil.copy(real.metrics_file, folder.metrics_file)
        return folder

    return run


@pytest.fixture
def report(mdlt, tmp_path):
    def run(*more):
        status, _, err = mdlt("report", tmp_path / "runs", *more, "--out", tmp_path / "out")
        assert status == 0, err
        with (tmp_path / "out" / "tables.csv").open() as file:
            return list(csv.DictReader(file))

    return run


@pytest.fixture
def rendered():
    pass
