"""One recipe's content: its short forms spelled out, and how it lies over another's."""

import os
from pathlib import Path
from typing import Any

from mdlt_timm.config import plugins
from mdlt_timm.config.recipes import Tree, mapping
from mdlt_timm.config.schema import MAIN_STAGE, SLOTS

PART_KEYS = ("fit", *SLOTS)
OF_A_METHOD = ("penalties", *PART_KEYS)
# Written at the top level, these are short for the same key of the main stage.
SHORTHANDS = ("steps", "epochs", "optimizer", "schedule", "validate_every", "select", "dropout", *OF_A_METHOD)
# Where a bare value is short for a mapping with this one key.
_MAIN_KEYS = {"model": "name", "data": "location", "init": "run"}


def spelled_out(tree: Tree, folder: Path) -> Tree:
    """Expand shorthands, and anchor the paths of own parts at the folder of the file that names them."""
    short = {key: value for key, value in tree.items() if key in SHORTHANDS}
    tree = {key: value for key, value in tree.items() if key not in SHORTHANDS}
    tree |= {key: {main: tree[key]} for key, main in _MAIN_KEYS.items() if isinstance(tree.get(key), str)}
    if isinstance(data := tree.get("data"), dict) and isinstance(data.get("holdout"), str | int):
        tree["data"] = {**data, "holdout": [data["holdout"]]}
    if short or "stages" in tree:
        given = mapping(tree.get("stages", {}), "stages").items()
        stages = {name: stage if stage is None else _stage(stage, name, folder) for name, stage in given}
        tree["stages"] = merge({MAIN_STAGE: _stage(short, MAIN_STAGE, folder)} if short else {}, stages, ("stages",))
    return tree


def _stage(given: Any, name: str, folder: Path) -> Tree:
    def part(value: Any) -> Any:
        value = {"name": value} if isinstance(value, str) else value
        if isinstance(value, dict) and plugins.is_own(value.get("name")):
            return {**value, "name": str(folder / os.path.expanduser(value["name"]))}
        return value

    stage = mapping(given, f"stages.{name}")
    stage |= {key: part(stage[key]) for key in (*PART_KEYS, "optimizer", "schedule") if key in stage}
    if stage.get("epochs") is not None:
        stage.setdefault("steps", None)  # or the steps of an earlier layer would beat these epochs
    if isinstance(stage.get("optimizer"), dict) and "lr" in stage["optimizer"]:
        stage["optimizer"] = {"highest_lr": None, **stage["optimizer"]}  # a rate that is given is not planned
    if stage.get("penalties") is not None:
        penalties = mapping(stage["penalties"], f"stages.{name}.penalties")
        stage["penalties"] = {key: part(value) for key, value in penalties.items()}
    return stage


def merge(under: Any, over: Any, path: tuple[str, ...] = ()) -> Any:
    """Key by key, except that a part of another name starts afresh."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    if over.get("name") and plugins.short(over["name"]) != plugins.short(_part_name(under, path) or over["name"]):
        return over
    return under | {key: merge(under.get(key), value, (*path, key)) for key, value in over.items()}


def _part_name(value: Tree, path: tuple[str, ...]) -> Any:
    match path:
        case ("stages", _, "penalties", key):
            return value.get("name") or (key in plugins.shipped_parts()["penalties"] and key)
        case ("stages", _, key) if key in PART_KEYS:
            return value.get("name")
