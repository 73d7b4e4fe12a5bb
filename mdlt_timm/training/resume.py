"""Taking a run folder: only an empty one, or the same run. And the record of what it takes to repeat that run."""

import platform
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from mdlt_timm.config import plugins
from mdlt_timm.config.recipes import dump
from mdlt_timm.config.schema import DEMO_DATA, Config
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runs.folder import FORMAT_VERSION, RunFolder
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.runtime.files import LOCK, PARTIAL, atomic, claim, flush, sha256, write_json, write_text
from mdlt_timm.training.checkpoints import checksum

PACKAGES = ("mdlt-timm", "torch", "timm", "accelerate", "numpy", "pillow")
IGNORED = ("format_version", "data.location", "init.run")  # where things lie is not configuration


def hold(folder: RunFolder, config: Config) -> AbstractContextManager[None]:
    def foreign(present: set[str]) -> set[str]:
        if {folder.record_file.name, folder.config_file.name} <= present:
            folder.record()
            if config.data.location == DEMO_DATA != folder.config()["data"]["location"]:
                raise UserError(f"{folder.path} holds a run on other data. Choose another --out.")
            return set()
        # All that a launch can leave which was killed before it had written config.yaml.
        early = (folder.record_file, folder.parts, *([folder.shards] if config.data.location == DEMO_DATA else []))
        ours = {LOCK, *(path.name for path in early), *(name for name in present if name.endswith(PARTIAL))}
        return present - ours if LOCK in present else present

    return claim(folder.path, foreign, "is not a run, and holds {}. Choose a new or empty --out.")


def own_files(config: Config) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for stage in config.stages.values():
        for file in (plugins.split(part.name)[0] for _, part in stage.parts() if plugins.is_own(part.name)):
            if sha256(files.setdefault(file.name, file)) != sha256(file):
                raise UserError(f"two different files of parts are called {file.name}. Rename one.")
    return files


def as_saved(config: Config, shards: Shards) -> dict[str, Any]:
    """What config.yaml holds. Without `runtime`, repeating a run never sends anything anywhere unasked."""
    saved = config.model_dump(mode="json", exclude={"runtime"})
    if config.data.location != DEMO_DATA:
        saved["data"]["location"] = shards.store.location
    for stage in saved["stages"].values():
        for part in (*stage.values(), *stage["penalties"].values()):
            if isinstance(part, dict) and plugins.is_own(part.get("name")):
                file, name = plugins.split(part["name"])
                part["name"] = f"parts/{file.name}:{name}"
    return saved


def differences(folder: RunFolder, config: Config, shards: Shards, keys: Iterable[str] | None = None) -> list[str]:
    """Where the configuration of the run in `folder` is not `config`, under these top-level keys or all."""
    there, here = _with_defaults(folder.config(), config), as_saved(config, shards)
    return [change for key in keys or here for change in _changes(key, there.get(key), here[key])]


def _with_defaults(saved: Any, settings: Any) -> Any:
    """`saved`, with the defaults of the keys that the schema of `settings` has gained since it was written."""
    if not (isinstance(saved, dict) and isinstance(settings, dict | BaseModel)):
        return saved
    fields = type(settings).model_fields if isinstance(settings, BaseModel) else {}
    defaults = {
        key: to_jsonable_python(field.get_default(call_default_factory=True))
        for key, field in fields.items()
        if key not in saved and not field.is_required()
    }
    return defaults | {key: _with_defaults(value, dict(settings).get(key)) for key, value in saved.items()}


def _changes(key: str, there: Any, here: Any) -> Iterator[str]:
    if key == "stages" and list(there) != list(here):
        yield f"the stages are {listing(there)} there and {listing(here)} here"
    elif isinstance(there, dict) and isinstance(here, dict):
        for inner in there | here:
            yield from _changes(f"{key}.{inner}", there.get(inner), here.get(inner))
    elif there != here and key not in IGNORED:
        there, here = ("unset" if x is None else "set" if isinstance(x, dict) else x for x in (there, here))
        yield f"{key} is {there} there and {here} here"


def identity(config: Config, shards: Shards) -> dict[str, Any]:
    """The content behind the configuration's paths."""
    source = RunFolder(Path(config.init.run)).stage_model(config.init.stage) if config.init else None
    return {
        "data_fingerprint": shards.manifest.fingerprint,
        "parts": {name: sha256(file) for name, file in own_files(config).items()},
        "init": checksum(source) if source and source.is_file() else None,
    }


def check_same_run(folder: RunFolder, config: Config, shards: Shards) -> None:
    if not folder.config_file.is_file():
        return
    record, ours = folder.record(), identity(config, shards)
    mend = "Choose another --out."
    if record["data_fingerprint"] != ours["data_fingerprint"]:
        prints = f"{record['data_fingerprint'][:12]}, not {ours['data_fingerprint'][:12]}"
        raise UserError(f"{folder.path} holds a run on other data (fingerprint {prints}). {mend}")
    if changed := differences(folder, config, shards):
        raise UserError(f"{folder.path} holds a run with another configuration: {listing(changed, 3)}. {mend}")
    if edited := [name for name, digest in ours["parts"].items() if record["parts"].get(name) != digest]:
        raise UserError(f"{listing(edited)} has changed since the run in {folder.path} began. {mend}")
    if ours["init"] and ours["init"] != record["init"]:
        raise UserError(f"{folder.path} holds a run that started from another model than this --init. {mend}")


def begin(folder: RunFolder, config: Config, shards: Shards, distributed: Distributed) -> None:
    """Record one more launch of the run. config.yaml comes last: until it is there, nothing has begun."""
    started = folder.config_file.is_file()
    record = {"format_version": FORMAT_VERSION, "seed": config.seed, **identity(config, shards), "launches": []}
    record = folder.record() if started else record
    gpu = distributed.device.type == "cuda"
    launch = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version(), **{package: version(package) for package in PACKAGES}},
        "hardware": {
            "device": torch.cuda.get_device_name() if gpu else torch.cpu.get_capabilities().get("cpu_name", "CPU"),
            "machine": platform.machine(),
            "processes": distributed.count,
            "cores_per_process": distributed.cores,
            "threads": torch.get_num_threads(),
        },
        "seconds": {},
    }
    write_json(folder.record_file, {**record, "launches": [*record["launches"], launch]})
    if not started:
        for name, file in own_files(config).items():
            folder.parts.mkdir(exist_ok=True)
            with atomic(folder.parts / name) as scratch:
                shutil.copyfile(file, scratch)
    # The same configuration each time, but with today's paths and any key that the schema has gained.
    write_text(folder.config_file, dump(as_saved(config, shards)))
    for leftover in [*folder.checkpoints.glob("*"), *folder.model.rglob("*")]:
        if leftover.name.endswith(PARTIAL) or leftover.name.startswith(".tmp"):  # ours, and safetensors' own
            leftover.unlink()


def record_time(folder: RunFolder, seconds: dict[str, float]) -> None:
    record = folder.record()
    record["launches"][-1]["seconds"] = {phase: round(spent, 3) for phase, spent in seconds.items()}
    write_json(folder.record_file, record)


def finish(folder: RunFolder, results: dict[str, Any]) -> None:
    """results.json marks the run as finished, so it may reach the disk only after all that it vouches for."""
    written = (folder.checkpoints, folder.model, folder.analysis)
    for file in (folder.metrics_file, *(file for inside in written for file in inside.rglob("*"))):
        if file.is_file():
            flush(file)
            if file.suffix == ".safetensors":  # written for their owner alone, whatever the umask
                shutil.copymode(folder.config_file, file)
    write_json(folder.results_file, results)
