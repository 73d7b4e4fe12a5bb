"""From recipes and overrides to a checked `Config`."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from mdlt_timm.config import plugins
from mdlt_timm.config.base import PartSettings
from mdlt_timm.config.compatibility import check_combinations
from mdlt_timm.config.merge import Layer, Rank, combine, command_digest, gather, refuse_clashes
from mdlt_timm.config.recipes import Tree, flatten, mapping, read
from mdlt_timm.config.schema import FORMAT_VERSION, SLOTS, Config, Init, Stage
from mdlt_timm.config.shorthands import SHORTHANDS, spelled_out
from mdlt_timm.errors import UserError, unknown
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import check_format


def load_config(recipes: Sequence[str], overrides: Mapping[str, Any] | None = None) -> Config:
    """`overrides` maps dotted keys to values, and beats every recipe."""
    return load(gather(recipes, overrides or {}))


def load(layers: list[Layer], run: RunFolder | None = None) -> Config:
    """Where the same command began `run`, what the run recorded stands in for the shipped recipes."""
    recorded = run and as_recorded(layers, run)
    if not recorded:
        refuse_clashes(layers)
    layers = recorded or layers
    tree = combine(layers, strict=not recorded)
    if "init" in tree:
        tree = _after_other_run(layers, checked(Init, tree["init"], "init."))
    check_format("the recipe", tree.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    stages = {name: _stage(stage, f"stages.{name}.") for name, stage in tree["stages"].items()}
    config = checked(Config, {**tree, "stages": dict(sorted(stages.items(), key=lambda item: item[1].position))})
    check_combinations(config)
    return config


def as_recorded(layers: list[Layer], run: RunFolder) -> list[Layer] | None:
    """The run's config.yaml under all that the user says, so that a change of theirs is still seen as one."""
    if not (run.config_file.is_file() and run.record_file.is_file()):
        return None
    named = next(layer for layer in layers if layer.rank == Rank.pinned and not layer.file.name)
    own = [layer for layer in layers if layer.rank >= Rank.pinned and not layer.shipped and layer is not named]
    recorded, config, said = _config_of(run), run.config(), combine([named, *own], strict=False)
    if "command" in run.record():
        same = run.record()["command"] == command_digest(layers)
    else:  # 0.1.0 recorded none. Its methods show in the run's name, its protocol and backbone outside the stages
        same = config["name"] == said["name"] or ("init" in said and config["name"].endswith(f"+{said['name']}"))
        stated = [layer for layer in layers if layer.shipped and layer.rank > Rank.defaults]
        own.insert(0, Layer(Rank.pinned, {**combine(stated), "stages": {}}))
    # A folder may come from anyone, so it gets no code run that the command does not name.
    theirs, ours = ({plugins.short(x) for x in flatten(tree).values() if plugins.is_own(x)} for tree in (config, said))
    # A rate that was planned stays. Another highest_lr makes another command.
    planned = {name: {"optimizer": {"highest_lr": None}} for name in config["stages"] if name in said["stages"]}
    own.append(Layer(Rank.flags, {"stages": planned}))
    if not same or (theirs - ours and "init" not in said):
        return None
    return [
        recorded._replace(tree=recorded.tree | {"init": config["init"] if "init" in said else None, "runtime": {}}),
        *own,
    ]


def _config_of(run: RunFolder) -> Layer:
    file = run.existing(run.config_file).resolve()
    return Layer(Rank.pinned, spelled_out(read(file), file.parent), file)


def _after_other_run(layers: list[Layer], init: Init) -> Tree:
    """The borrowed stages are described as the other run trained them, so that config.yaml stays true."""
    source = _config_of(RunFolder(Path(init.run)))
    theirs = combine([source])
    if init.stage not in theirs["stages"]:
        raise unknown(f"stage of {init.run}", init.stage, theirs["stages"])
    if theirs["stages"][init.stage].get("skip"):
        raise UserError(f"{init.run} skipped its stage {init.stage}, so it has none to lend. Leave out --init.")
    names = list(theirs["stages"])
    borrowed = {name: theirs["stages"][name] for name in names[: names.index(init.stage) + 1]}
    shared = {key: value for key, value in theirs.items() if key not in ("name", "init", "stages", "runtime")}
    tree, later = combine([*layers, Layer(Rank.defaults, shared, source.file)], strict=False), {}
    for name, stage in tree["stages"].items():
        ours = _stage(stage, f"stages.{name}.")
        if name in borrowed:
            # A part that was asked for and never trained would still be in the run's name.
            if missing := _part_names(ours) - _part_names(_stage(borrowed[name], f"stages.{name}.")):
                raise UserError(
                    f"stage {name} is taken from {init.run}, which trained it without {min(missing)}. "
                    "Give only the recipe of the later stages, or leave out --init."
                )
        elif ours.position >= borrowed[init.stage]["position"]:
            later[name] = stage
    # The config.yaml of such a run has its whole name already.
    named = any(layer.tree.get("name" if layer.rank == Rank.flags else "init") for layer in layers)
    if not named and tree["name"] != theirs["name"]:
        tree["name"] = f"{theirs['name']}+{tree['name']}"
    return {**tree, "stages": {**borrowed, **later}, "init": {"run": str(source.file.parent), "stage": init.stage}}


def _part_names(stage: Stage) -> set[str]:
    return {plugins.short(part.name) for part in stage.chosen().values()}


def _stage(stage: Tree, where: str) -> Stage:
    parts = {slot: _part(slot, name, stage.get(slot, {}), where + slot) for slot, name in SLOTS.items()}
    if "fit" in stage:
        parts["fit"] = _part("fit", "", stage["fit"], f"{where}fit")
        stage = {**stage, "trains": "head"}
    penalties = {}
    for name, given in stage.get("penalties", {}).items():
        if name in ("loss", "objective") or not re.fullmatch(r"[\w-]+", name):  # it names a term in the logs
            raise UserError(
                f"{where}penalties: {name!r} cannot be a penalty's key. Write `KEY: NAME`, with a plain KEY."
            )
        penalties[name] = _part("penalties", name, given, f"{where}penalties.{name}")
    return checked(Stage, {**stage, **parts, "penalties": penalties}, where)


def _part(slot: str, default: str, given: Any, where: str) -> PartSettings:
    given = {"name": default, **mapping(given, where)}
    code = plugins.part_class(slot, str(given["name"]), where)
    settings = checked(code.Settings, given, f"{where}.")
    settings._code = code
    return settings


def checked[Checked: BaseModel](schema: type[Checked], given: Any, where: str = "") -> Checked:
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
