"""The run folder: the record of a run, from which every report is made. docs/runs.md describes its files."""

import json
from pathlib import Path
from typing import Any

import yaml

from mdlt_timm.errors import UserError
from mdlt_timm.runtime.files import parsing, versioned

FORMAT_VERSION = 1


def upgraded(config: dict[str, Any]) -> dict[str, Any]:
    """A config.yaml, or any other recipe, in today's terms. Only the first has a format version."""
    if "format_version" not in config or "select_on" in config:
        return config
    data = {"data": {"keep_overlap": True, **config["data"]}} if isinstance(config.get("data"), dict) else {}
    return {**config, **data, "select_on": "mean"}  # 0.1.0 had no other rules


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = Path(path)
        self.config_file = path / "config.yaml"
        self.record_file = path / "run.json"  # the data's fingerprint, versions, hardware, time spent
        self.metrics_file = path / "metrics.jsonl"
        self.throughput_file = path / "throughput.jsonl"  # apart, so that metrics.jsonl repeats to the bit
        self.results_file = path / "results.json"  # written last: a run that has it is finished
        self.predictions_file = path / "predictions.csv"
        self.test_groups_file = path / "test_groups.parquet"  # which rows of predictions.csv are not independent
        self.trained_on_file = path / "trained_on.parquet"  # the images that the model learnt from, by content
        self.report_file = path / "report.html"
        self.checkpoints = path / "checkpoints"
        self.analysis = path / "analysis"
        self.model = path / "model"
        self.parts = path / "parts"  # copies of the user's own parts
        self.wandb = path / "wandb"
        self.shards = path / "shards"  # only the demo brings its own

    @property
    def finished(self) -> bool:
        return self.results_file.is_file()

    def stage_model(self, stage: str) -> Path:
        """The model selected in a finished stage."""
        return self.checkpoints / f"{stage}.selected.safetensors"

    def existing(self, file: Path) -> Path:
        if not file.exists() and not self.config_file.is_file():
            raise UserError(f"{self.path} is not a run folder: it has no config.yaml. Give the --out of `mdlt train`.")
        if not file.exists():
            raise UserError(f"{self.path} has no {file.name} yet. Run its `mdlt train` command again to finish it.")
        return file

    def config(self) -> dict[str, Any]:
        """As plain data: reading a run never imports the user's own parts."""
        return upgraded(self._read(self.config_file, yaml.safe_load))

    def record(self) -> dict[str, Any]:
        return self._read(self.record_file, json.loads)

    def results(self) -> dict[str, Any]:
        return self._read(self.results_file, json.loads)

    def val_accuracy(self) -> float:
        """Of the kind that the run selected on."""
        results = self.results()
        return results["val"][results.get("selected_on", "mean")]

    def metrics(self) -> list[dict[str, Any]]:
        """The whole lines: a full disk or a broken copy can leave half of the last."""
        with parsing(self.damaged(self.metrics_file)):
            return [json.loads(line) for line in self.existing(self.metrics_file).read_bytes().split(b"\n")[:-1]]

    def test_groups(self) -> dict[str, int] | None:
        """By path, a number that test images of one burst or group share. None if the shards knew of none."""
        import pyarrow.parquet as pq  # too slow for `mdlt --help`

        if not self.test_groups_file.is_file():
            return None
        with parsing(self.damaged(self.test_groups_file), OSError):
            columns = pq.read_table(self.test_groups_file).to_pydict()
            return dict(zip(columns["path"], columns["group"], strict=True))

    def damaged(self, file: Path) -> UserError:
        return UserError(f"{file} is damaged, or was not written by mdlt. Restore it, or use another folder.")

    def _read(self, file: Path, parse: Any) -> dict[str, Any]:
        with parsing(self.damaged(file), yaml.YAMLError):
            return versioned(file, parse(self.existing(file).read_bytes()), FORMAT_VERSION)
