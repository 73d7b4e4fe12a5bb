"""The files of a finished run: predictions, the model, the analyses and results.json."""

import shutil
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mdlt_timm.evaluation import analysis
from mdlt_timm.evaluation.scoring import Scored
from mdlt_timm.runs.folder import FORMAT_VERSION, RunFolder
from mdlt_timm.runtime.files import atomic, flush, write_csv, write_json
from mdlt_timm.training.exporting import write_model
from mdlt_timm.training.resume import record_time
from mdlt_timm.training.setup import learnt_from
from mdlt_timm.training.state import TrainState


def write(state: TrainState, folder: RunFolder) -> None:
    subset, timed, report = state.subset, state.logger.timed, state.config.runtime.report
    test = state.score("test", state.head)
    results = _results(state, test)
    if report:
        with timed("analysis"):
            rows = analysis.sample_rows(subset, state.features["train"][0] if "train" in state.features else None)
            sample = state.features_of("train", rows).cpu().numpy()
    if not state.distributed.is_main:
        return
    with timed("export"):
        _write_predictions(state, folder, test)
        write_model(folder, state.config, subset, state.extractor.network.backbone, state.head, state.finished)
        _write_table(learnt_from(state.config, subset), folder.trained_on_file)
    if report:
        with timed("analysis"):
            tested = state.features_of("test", subset.test).cpu().numpy()
            results["analysis"] = analysis.write_analysis(folder, subset, rows, sample, test, tested)
    state.checkpoints.wait()
    record_time(folder, state.logger.seconds)
    _finish(folder, results)


def _results(state: TrainState, test: Scored) -> dict[str, Any]:
    config, manifest = state.config, state.subset.shards.manifest
    stages = [stage for stage in state.finished if stage["val"]]  # a pretext stage has no accuracy
    return {
        "format_version": FORMAT_VERSION,
        "name": config.name,
        "seed": config.seed,
        "selected_on": config.select_on,
        "test": test.metrics,
        "val": stages[-1]["val"],
        "stages": stages,
        "data": {
            "name": manifest.name,
            "fingerprint": manifest.fingerprint,
            "official_split": manifest.official_split and not (config.data.holdout or config.data.thin.ratio),
            "domains": manifest.domains,
            "classes": manifest.classes,
            "holdout": config.data.holdout,
            "shots": config.data.shots.model_dump(),
        },
        "pairs": {
            "train": state.subset.counts.tolist(),
            "test": test.table[1].tolist(),
            "correct": test.table[0].tolist(),
        },
    }


def _write_predictions(state: TrainState, folder: RunFolder, test: Scored) -> None:
    shards = state.subset.shards
    domains, classes = shards.manifest.domains, shards.manifest.classes
    columns = shards.paths(test.rows), test.domains, test.labels, test.predictions, test.confidences.tolist()
    rows = [(path, domains[d], classes[c], classes[p], round(q, 6)) for path, d, c, p, q in zip(*columns, strict=True)]
    with atomic(folder.predictions_file) as scratch, scratch.open("w", encoding="utf-8") as file:
        write_csv(file, [("path", "domain", "label", "prediction", "confidence"), *sorted(rows)])
    if shards.group is not None:
        _write_table(pa.table({"path": columns[0], "group": shards.group[test.rows]}), folder.test_groups_file)


def _write_table(table: pa.Table, file: Path) -> None:
    with atomic(file) as scratch:
        pq.write_table(table, scratch, compression="zstd")


def _finish(folder: RunFolder, results: dict[str, Any]) -> None:
    """results.json marks the run as finished, so it may reach the disk only after all that it vouches for."""
    written = (folder.checkpoints, folder.model, folder.analysis)
    for file in (folder.metrics_file, *(file for inside in written for file in inside.rglob("*"))):
        if file.is_file():
            flush(file)
    for file in folder.checkpoints.glob("*.safetensors"):  # written for their owner alone, whatever the umask
        shutil.copymode(folder.config_file, file)
    write_json(folder.results_file, results)
