"""Taking a run folder: only an empty one, or the same run. And the record of what it takes to repeat that run."""

import platform
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from mdlt_timm.config import plugins
from mdlt_timm.config.merge import is_setting
from mdlt_timm.config.recipes import dump
from mdlt_timm.config.resolve import Resolved
from mdlt_timm.config.schema import DEMO_DATA, Config
from mdlt_timm.data.shards.manifest import MANIFEST
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runs.folder import FORMAT_VERSION, RunFolder
from mdlt_timm.runtime.distributed import Distributed
from mdlt_timm.runtime.files import LOCK, PARTIAL, atomic, claim, sha256, write_json, write_text
from mdlt_timm.training.checkpoints import checksum

PACKAGES = ("mdlt-timm", "torch", "timm", "accelerate", "numpy", "pillow")


def take(stack: ExitStack, folder: RunFolder, config: Config, shards: Shards) -> None:
    """Lock the folder until the run ends, if it is empty or holds the same run."""

    def foreign(present: set[str]) -> set[str]:
        if {folder.record_file.name, folder.config_file.name} <= present:
            return set()
        # All that a launch can leave which was killed before it had written config.yaml.
        early = (folder.record_file, folder.parts, *([folder.shards] if config.data.location == DEMO_DATA else []))
        ours = {LOCK, *(path.name for path in early), *(name for name in present if name.endswith(PARTIAL))}
        return present - ours if LOCK in present else present

    stack.enter_context(claim(folder.path, foreign, "is not a run, and holds {}. Choose a new or empty --out."))
    check_same_run(folder, config, shards.manifest.fingerprint)
    if config.data.location == DEMO_DATA and not (folder.shards / MANIFEST).is_file():  # for `evaluate`
        shutil.copytree(shards.store.location, folder.shards, dirs_exist_ok=True)


def own_files(config: Config) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for stage in config.stages.values():
        for file in (plugins.split(part.name)[0] for _, part in stage.parts() if plugins.is_own(part.name)):
            if sha256(files.setdefault(file.name, file)) != sha256(file):
                raise UserError(f"two different files of parts are called {file.name}. Rename one.")
    return files


def as_saved(config: Config, location: str | None = None) -> dict[str, Any]:
    """What config.yaml holds. Without `runtime`, repeating a run never sends anything anywhere unasked."""

    def copied(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: copied(item) for key, item in value.items()}
        return f"parts/{plugins.short(value)}" if plugins.is_own(value) else value

    saved = config.model_dump(mode="json", exclude={"runtime"})
    if config.data.location != DEMO_DATA:
        saved["data"]["location"] = location
    return saved | {"stages": copied(saved["stages"])}


def differences(folder: RunFolder, config: Config, keys: Iterable[str] | None = None) -> list[str]:
    """Where the configuration of the run in `folder` is not `config`, under these top-level keys or all."""
    there, here = _with_defaults(folder.config(), config), as_saved(config)
    open_is_any = not isinstance(config, Resolved)
    return [change for key in keys or here for change in _changes(key, there.get(key), here[key], open_is_any)]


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


def _changes(key: str, there: Any, here: Any, open_is_any: bool) -> Iterator[str]:
    if key == "stages" and list(there) != list(here):
        yield f"the stages are {listing(there)} there and {listing(here)} here"
    elif isinstance(there, dict) and isinstance(here, dict):
        for inner in there | here:
            yield from _changes(f"{key}.{inner}", there.get(inner), here.get(inner), open_is_any)
    elif there != here and is_setting(key) and not (open_is_any and here is None):
        there, here = ("unset" if x is None else "set" if isinstance(x, dict) else x for x in (there, here))
        yield f"{key} is {there} there and {here} here"


def identity(config: Config, fingerprint: str) -> dict[str, Any]:
    """The content behind the configuration's paths."""
    source = RunFolder(Path(config.init.run)).stage_model(config.init.stage) if config.init else None
    return {
        "data_fingerprint": fingerprint,
        "parts": {name: sha256(file) for name, file in own_files(config).items()},
        "init": checksum(source) if source and source.is_file() else None,
    }


def check_same_run(folder: RunFolder, config: Config, fingerprint: str) -> None:
    if not folder.config_file.is_file():
        return
    record, ours = folder.record(), identity(config, fingerprint)
    mend = "Choose another --out."
    if record["data_fingerprint"] != fingerprint != DEMO_DATA:  # a sweep knows the demo's data by its name alone
        prints = f"{record['data_fingerprint'][:12]}, not {ours['data_fingerprint'][:12]}"
        raise UserError(f"{folder.path} holds a run on other data (fingerprint {prints}). {mend}")
    if changed := differences(folder, config):
        raise UserError(
            f"{folder.path} holds a run with another configuration: {listing(changed, 3)}. "
            f"Choose another --out, or give {folder.config_file} as the recipe to go on with that run."
        )
    if edited := [name for name, digest in ours["parts"].items() if record["parts"].get(name) != digest]:
        raise UserError(f"{listing(edited)} has changed since the run in {folder.path} began. {mend}")
    if ours["init"] and ours["init"] != record["init"]:
        raise UserError(f"{folder.path} holds a run that started from another model than this --init. {mend}")


def begin(folder: RunFolder, config: Config, shards: Shards, distributed: Distributed, origin: dict[str, Any]) -> None:
    """Record one more launch of the run. config.yaml comes last: until it is there, nothing has begun."""
    started = folder.config_file.is_file()
    record: dict[str, Any] = {"format_version": FORMAT_VERSION, "seed": config.seed, **origin, "launches": []}
    record = folder.record() if started else record | identity(config, shards.manifest.fingerprint)
    launch = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version(), **{package: version(package) for package in PACKAGES}},
        "hardware": distributed.hardware,
        "seconds": {},
    }
    write_json(folder.record_file, {**record, "launches": [*record["launches"], launch]})
    if not started:
        for name, file in own_files(config).items():
            folder.parts.mkdir(exist_ok=True)
            with atomic(folder.parts / name) as scratch:
                shutil.copyfile(file, scratch)
    # The same configuration each time, but with today's paths and any key that the schema has gained.
    write_text(folder.config_file, dump(as_saved(config, shards.store.location)))
    for leftover in [*folder.checkpoints.glob("*"), *folder.model.rglob("*")]:
        if leftover.name.endswith(PARTIAL) or leftover.name.startswith(".tmp"):  # ours, and safetensors' own
            leftover.unlink()


def record_time(folder: RunFolder, seconds: dict[str, float]) -> None:
    record = folder.record()
    record["launches"][-1]["seconds"] = {phase: round(spent, 3) for phase, spent in seconds.items()}
    write_json(folder.record_file, record)
