"""A run folder in W&B's terms, and the session in which W&B is spoken to."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from mdlt_timm.config.recipes import flatten
from mdlt_timm.errors import UserError
from mdlt_timm.integrations.wandb import tables
from mdlt_timm.reporting.portable import portable_config
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import write_json
from mdlt_timm.runtime.progress import say

STEP = "run_step"  # W&B drops what is logged to an earlier step of its own, as a run that continues would
START_SECONDS, FINISH_SECONDS = 30, 20


@contextmanager
def session(folder: Path | None = None, mode: str | None = None) -> Iterator[Any]:
    """The wandb module: silent, reporting no errors home, with its files under `folder`. Ends its own process."""
    environment = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true", "WANDB_CONSOLE": "off"}
    if mode:
        environment["WANDB_MODE"] = mode
    if folder:
        environment |= {f"WANDB_{kind}_DIR": str(folder.resolve() / kind.lower()) for kind in ("CACHE", "DATA")}
    borrowed = "WANDB_SERVICE" in os.environ  # a program that calls us has a session of its own, which must live on
    before = {name: os.environ[name] for name in environment.keys() & os.environ.keys()}
    os.environ.update(environment)
    try:
        import wandb

        with ExitStack() as stack:
            stack.callback(setattr, logging, "raiseExceptions", logging.raiseExceptions)
            logging.raiseExceptions = False  # on a full disk, each line of its debug log would print a traceback
            if not borrowed:
                stack.callback(wandb.teardown)
            yield wandb
    finally:
        for name in environment:
            del os.environ[name]
        os.environ.update(before)


def log_in(wandb: Any) -> None:
    """Look for a key, without prompting and without the network."""
    try:
        found = wandb.run is not None or wandb.login(prompt=False, verify=False)
    except wandb.Error as error:
        raise UserError(f"the W&B key cannot be used ({reason(error)}). Run `wandb login --relogin`.") from None
    if not found:
        raise UserError("--wandb needs a W&B key, and none was found. Run `wandb login`, or set WANDB_API_KEY.")


def reason(error: BaseException) -> str:
    """One short line."""
    first = (str(error).strip().splitlines() or [""])[0]
    return f"{type(error).__name__}: {first[:200]}".rstrip(".: ")


def run_id(folder: RunFolder) -> str:
    """The same at every launch, wherever the folder has been moved or pushed to."""
    record = folder.record()
    identity = [record["launches"][0]["time"], record["data_fingerprint"], portable_config(folder)]
    return record.get("wandb_id") or hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def keep_run_id(folder: RunFolder) -> None:
    """Before a run continues: its config.yaml is about to get any key that the schema has gained."""
    if folder.config_file.is_file():
        write_json(folder.record_file, {**folder.record(), "wandb_id": run_id(folder)})


def init_arguments(folder: RunFolder, root: Path, entity: str | None, mode: str) -> dict[str, Any]:
    """For `wandb.init`, which writes under `root`/wandb."""
    config = portable_config(folder)
    title = " ".join([config["name"], *(f"−{name}" for name in config["data"]["holdout"]), f"seed {config['seed']}"])
    settings = {
        "init_timeout": START_SECONDS,
        "finish_timeout": FINISH_SECONDS,
        "use_dot_wandb": False,
        "symlink": False,
        # The record mirrors the run folder. Probing the machine, its packages and git is slow, and tells more.
        **dict.fromkeys(("disable_git", "x_disable_meta", "x_disable_stats", "x_disable_machine_info"), True),
        **dict.fromkeys(("save_code", "x_save_requirements"), False),
    }
    return {
        "id": run_id(folder),
        "name": title,
        "group": config["name"][:128],
        "entity": entity,
        "config": config,
        "dir": str(root.resolve()),
        "mode": mode,
        "resume": "allow",
        "reinit": "create_new",
        "settings": settings,
    }


def row(record: dict[str, Any]) -> dict[str, Any]:
    """A line of metrics.jsonl or throughput.jsonl."""
    values = {key: record[key] for key in (STEP, "stage", "lr", "images_per_second") if key in record}
    values |= {f"train/{term}": value for term, value in record.get("train", {}).items()}
    if "val" in record:
        values |= {**_accuracies("val", record["val"]), "val/loss": record["val_loss"]}
    return values


def _numbers(prefix: str, values: dict[str, Any]) -> dict[str, float]:
    return {f"{prefix}/{key}": value for key, value in values.items() if isinstance(value, int | float)}


def _accuracies(prefix: str, metrics: dict[str, Any]) -> dict[str, float]:
    """The classes get no keys, as they may be thousands: they go into a table."""
    return _numbers(prefix, metrics) | {f"{prefix}_domain/{name}": value for name, value in metrics["domains"].items()}


def begin(run: Any, folder: RunFolder, *, known: bool) -> None:
    """A W&B run that is not `known` from an earlier launch first gets the curves that the folder already holds."""
    run.define_metric("*", step_metric=STEP)
    files = [] if known else [file for file in (folder.metrics_file, folder.throughput_file) if file.is_file()]
    records = [json.loads(line) for file in files for line in file.read_bytes().split(b"\n")[:-1]]  # whole lines
    for record in sorted(records, key=lambda record: record[STEP]):
        run.log(row(record))


def summary(results: dict[str, Any]) -> dict[str, float]:
    values = _accuracies("test", results["test"]) | _accuracies("selected_val", results["val"])
    values |= {f"stage/{stage['name']}": stage["test"]["mean"] for stage in results["stages"]}
    for key in ("baseline", "overlap"):
        values |= _numbers(f"test_{key}", results["test"].get(key) or {})
    analyses = {key.replace(".", "/"): value for key, value in flatten(results.get("analysis", {})).items()}
    return values | _numbers("analysis", analyses)


def summarise(run: Any, folder: RunFolder) -> None:
    import wandb

    results = folder.results()
    run.summary.update(summary(results))
    logged = {f"figures/{file.stem}": wandb.Image(str(file)) for file in sorted(folder.analysis.glob("*.png"))}
    for name, table in tables.of(results).items():
        logged[name] = wandb.Table(columns=table.columns, data=table.rows)
        if table.left_out:
            run.summary[f"rows_left_out/{name}"] = table.left_out
            say(
                f"W&B's table of {name} has the {len(table.rows):,} with the most test images. "
                f"The other {table.left_out:,} are in {folder.results_file}."
            )
    run.log(logged)
