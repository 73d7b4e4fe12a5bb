"""The run folder: the record of a run, from which every report is made. docs/runs.md describes its files."""

import json
from pathlib import Path
from typing import Any

import yaml

from mdlt_timm.errors import UserError
from mdlt_timm.runtime.files import parsing, versioned

FORMAT_VERSION = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = Path(path)
        self.config_file = path / "config.yaml"
        self.record_file = path / "run.json"  # the data's fingerprint, versions, hardware, time spent
        self.metrics_file = path / "metrics.jsonl"
        self.throughput_file = path / "throughput.jsonl"  # apart, so that metrics.jsonl repeats to the bit
        self.results_file = path / "results.json"  # written last: a run that has it is finished
        self.predictions_file = path / "predictions.csv"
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
        return self._read(self.config_file, yaml.safe_load)

    def record(self) -> dict[str, Any]:
        return self._read(self.record_file, json.loads)

    def results(self) -> dict[str, Any]:
        return self._read(self.results_file, json.loads)

    def metrics(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.existing(self.metrics_file).read_bytes().splitlines()]

    def _read(self, file: Path, parse: Any) -> dict[str, Any]:
        damaged = UserError(f"{file} is damaged, or was not written by mdlt. Restore it, or use another folder.")
        with parsing(damaged, yaml.YAMLError):
            return versioned(file, parse(self.existing(file).read_bytes()), FORMAT_VERSION)
