"""From recipes and overrides to a checked `Config`."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from mdlt_timm.config import plugins
from mdlt_timm.config.compatibility import check_combinations
from mdlt_timm.config.parts import PARTS, SLOTS
from mdlt_timm.config.recipes import SHORTHANDS, Tree, combine, mapping
from mdlt_timm.config.schema import FORMAT_VERSION, Config, Init, Stage
from mdlt_timm.errors import UserError, unknown
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import check_format

Checked = TypeVar("Checked", bound=BaseModel)


def load_config(recipes: Sequence[str], overrides: Mapping[str, Any] | None = None) -> Config:
    """`overrides` maps dotted keys to values, and beats every recipe."""
    tree = combine(recipes, overrides or {})
    if "init" in tree:
        tree = _after_other_run(recipes, overrides or {}, checked(Init, tree["init"], "init."))
    check_format("the recipe", tree.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    stages = {name: _with_parts(stage, f"stages.{name}.") for name, stage in tree["stages"].items()}
    config = checked(Config, {**tree, "stages": stages})
    config.stages = dict(sorted(config.stages.items(), key=lambda item: item[1].position))
    check_combinations(config)
    return config


def _after_other_run(recipes: Sequence[str], overrides: Mapping[str, Any], init: Init) -> Tree:
    """The borrowed stages are described as the other run trained them, so that config.yaml stays true."""
    source = RunFolder(Path(init.run))
    theirs = combine([str(source.existing(source.config_file))], {})
    if init.stage not in theirs["stages"]:
        raise unknown(f"stage of {init.run}", init.stage, theirs["stages"])
    names = list(theirs["stages"])
    borrowed = {name: theirs["stages"][name] for name in names[: names.index(init.stage) + 1]}
    shared = {key: value for key, value in theirs.items() if key not in ("name", "init", "stages", "runtime")}
    tree = combine(recipes, overrides, shared)
    later = {}
    for name, stage in tree["stages"].items():
        ours = checked(Stage, _with_parts(stage, f"stages.{name}."), f"stages.{name}.")
        if name in borrowed:
            _refuse_other_method(name, stage, borrowed[name], init.run)
        elif ours.position >= borrowed[init.stage]["position"]:
            later[name] = stage
    named = "name" in overrides or "init" in combine(recipes, {})  # as is the config.yaml of such a run
    if not named and tree["name"] != theirs["name"]:
        tree["name"] = f"{theirs['name']}+{tree['name']}"
    return {**tree, "stages": {**borrowed, **later}, "init": {"run": str(source.path.resolve()), "stage": init.stage}}


def _refuse_other_method(name: str, ours: Tree, theirs: Tree, run: str) -> None:
    """A part that was asked for and never trained would still be in the run's name."""

    def parts(stage: Tree) -> set[str]:
        names = [stage[slot]["name"] for slot in SLOTS if "name" in stage.get(slot, {})]
        names += [part.get("name", key) for key, part in stage.get("penalties", {}).items()]
        return {Path(name).name for name in [*names, *([stage["sampler"]] if "sampler" in stage else [])]}

    if missing := parts(ours) - parts(theirs):
        raise UserError(
            f"stage {name} is taken from {run}, which trained it without {min(missing)}. "
            "Give only the recipe of the later stages, or leave out --init."
        )


def _with_parts(stage: Tree, where: str) -> Tree:
    parts = {slot: _part(slot, next(iter(PARTS[slot])), stage.get(slot, {}), where + slot) for slot in SLOTS}
    for name in stage.get("penalties", {}):
        if name in ("loss", "objective") or not re.fullmatch(r"[\w-]+", name):  # it names a term in the logs
            raise UserError(
                f"{where}penalties: {name!r} cannot be a penalty's key. Write `KEY: NAME`, with a plain KEY."
            )
    penalties = {
        name: _part("penalties", name, given, f"{where}penalties.{name}")
        for name, given in stage.get("penalties", {}).items()
    }
    return {**stage, **parts, "penalties": penalties}


def _part(slot: str, default: str, given: Any, where: str) -> BaseModel:
    given = {"name": default, **mapping(given, where)}
    name = str(given["name"])
    if plugins.is_own(name):
        part = plugins.own_class(name)
        if part.slot != slot:
            raise UserError(f"{where}: {part.__name__} belongs under `{part.slot}`. Move it there.")
        return checked(part.Settings, given, f"{where}.")
    if name.endswith(".py"):
        raise UserError(f"{where}: {name} names no class. Write {name}:CLASS.")
    if name not in PARTS[slot]:
        if home := next((other for other in PARTS if name in PARTS[other]), None):
            raise UserError(f"{where}: {name} belongs under `{home}`. Move it there.")
        raise unknown("penalty" if slot == "penalties" else slot, name, PARTS[slot])
    return checked(PARTS[slot][name], given, f"{where}.")


def checked(schema: type[Checked], given: Any, where: str = "") -> Checked:
    """Validate, and turn the first fault into one line."""
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    path = [str(key) for key in fault["loc"]]
    if fault["type"] == "extra_forbidden":
        inside = where + "".join(f"{key}." for key in path[:-1])
        top = (*SHORTHANDS, "extends", "defaults", "protocol") if schema is Config and not inside else ()
        known = [*_fields(schema, path[:-1]), *(key for key in top if key != path[-1])]
        message = str(unknown("key", path[-1], known))
        raise UserError(f"in {inside.rstrip('.')}: {message}" if inside else message)
    key = f"{where}{'.'.join(path)}".removesuffix(".[key]").rstrip(".")
    if fault["type"] in ("model_type", "dict_type"):
        mapping(fault["input"], key)
    got = "" if fault["type"] == "missing" else f", not {reprlib.repr(fault['input'])}"
    raise UserError(f"{key}: {fault['msg'].removeprefix('Value error, ')}{got}.")


def _fields(kind: Any, path: Sequence[str]) -> list[str]:
    """The keys that are allowed at `path` inside a value of this type."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return _fields(kind.model_fields[path[0]].annotation, path[1:]) if path else list(kind.model_fields)
    inner = path[1:] if get_origin(kind) in (dict, list) else path  # past a stage's name, or an item's number
    return [key for option in get_args(kind) for key in _fields(option, inner)]
