"""From recipes and overrides to a checked `Config`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from mdlt_timm.config import own
from mdlt_timm.config.parts import PARTS, SLOTS
from mdlt_timm.config.recipes import SHORTHANDS, Tree, combine, mapping
from mdlt_timm.config.rules import check_combinations
from mdlt_timm.config.schema import FORMAT_VERSION, Config, Init
from mdlt_timm.errors import UserError, unknown
from mdlt_timm.runs import RunFolder
from mdlt_timm.system import check_format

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
    last = borrowed[init.stage]["position"]
    later = {
        name: {**stage, "position": max(last, int(stage.get("position", 0)))}
        for name, stage in tree["stages"].items()
        if name not in borrowed and int(stage.get("position", 0)) >= last
    }
    if "name" not in overrides and tree["name"] != theirs["name"]:
        tree["name"] = f"{theirs['name']}+{tree['name']}"
    return {**tree, "stages": {**borrowed, **later}, "init": {"run": str(source.path.resolve()), "stage": init.stage}}


def _with_parts(stage: Tree, where: str) -> Tree:
    parts = {slot: _part(slot, next(iter(PARTS[slot])), stage.get(slot, {}), where + slot) for slot in SLOTS}
    penalties = {
        name: _part("penalties", name, given, f"{where}penalties.{name}")
        for name, given in stage.get("penalties", {}).items()
    }
    return {**stage, **parts, "penalties": penalties}


def _part(slot: str, default: str, given: Any, where: str) -> BaseModel:
    given = {"name": default, **mapping(given, where)}
    name = str(given["name"])
    if own.is_own(name):
        part = own.own_class(name)
        if part.slot != slot:
            raise UserError(f"{where}: {part.__name__} belongs under `{part.slot}`. Move it there.")
        return checked(part.Settings, given, f"{where}.")
    if name not in PARTS[slot]:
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
        known = [*_fields(schema, path[:-1]), *(SHORTHANDS if schema is Config and not inside else ())]
        message = str(unknown("key", path[-1], known))
        raise UserError(f"in {inside.rstrip('.')}: {message}" if inside else message)
    got = "" if fault["type"] == "missing" else f", not {fault['input']!r}"
    raise UserError(f"{where}{'.'.join(path)}: {fault['msg'].removeprefix('Value error, ')}{got}.")


def _fields(schema: type[BaseModel], path: Sequence[str]) -> list[str]:
    for key in path:
        if key in schema.model_fields:  # else it is the name of a stage
            annotation = schema.model_fields[key].annotation
            options = (annotation, *get_args(annotation))
            schema = next(x for x in options if isinstance(x, type) and issubclass(x, BaseModel))
    return list(schema.model_fields)
