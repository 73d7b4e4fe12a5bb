"""Finding recipe files and merging them into one mapping."""

import os
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml

from mdlt_timm.config import plugins
from mdlt_timm.config.parts import PARTS, SLOTS
from mdlt_timm.errors import UserError, unknown

Tree = dict[str, Any]

_PACKAGE = Path(__file__).parents[1]
FOLDER = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "recipes"
KINDS = ("methods", "benchmarks", "backbones")

# Written at the top level, these are short for the same key of this stage.
MAIN_STAGE = "representation"
_OF_A_METHOD = ("penalties", "sampler", *SLOTS)
SHORTHANDS = ("steps", "epochs", "optimizer", "schedule", "validate_every", "select", "dropout", *_OF_A_METHOD)
# Where a bare value is short for a mapping with this one key.
_MAIN_KEYS = {"model": "name", "data": "location", "init": "run"}


def shipped(kinds: Sequence[str] = KINDS) -> dict[str, Path]:
    return {file.stem: file for kind in kinds for file in sorted((FOLDER / kind).glob("*.yaml"))}


def find(recipe: str, beside: Path = Path()) -> Path:
    if recipe.casefold() in shipped():
        return shipped()[recipe.casefold()]
    file = beside / os.path.expanduser(recipe)
    if file.is_file():
        return file.resolve()
    if (file / "config.yaml").is_file():
        raise UserError(f"{file} is a folder. To repeat that run, give {file / 'config.yaml'}.")
    if recipe.endswith((".yaml", ".yml")):
        raise UserError(f"the recipe file {file} does not exist. `mdlt recipes` lists the shipped ones.")
    raise unknown("recipe", recipe, shipped())


class _Repeated(yaml.MarkedYAMLError):
    pass


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and leaves `007`, `no` and dates, which may be names, for the schema to read by type."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for number, (key, _) in enumerate(node.value):
            if key.value in keys[:number]:
                raise _Repeated(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes the names that `_Loader` would take for numbers."""


def _plain(loader: yaml.SafeLoader, node: Any) -> Any:
    text = loader.construct_scalar(node)
    if re.fullmatch(r"0|-?[1-9][0-9]*", text):
        return int(text)
    return {"true": True, "false": False}.get(text.lower(), text)


for _tag in ("int", "bool", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _plain)
# PyYAML takes `1e-4` for text, and no schema would mend that in `model.args`.
for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?\d+(\.\d*)?[eE][-+]?\d+$"), "-0123456789")


def dump(tree: Any, **style: Any) -> str:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, **style)


def parse(text: str | bytes, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or getattr(error, "reason", error)
        if isinstance(error, yaml.reader.ReaderError):
            mend = "Save it as UTF-8."
        else:
            mend = "Keep one." if isinstance(error, _Repeated) else "Check brackets and quotes, and indent with spaces."
        raise UserError(f"{where} is not valid YAML: {problem}. {mend}") from None


def read(file: Path) -> Tree:
    return mapping(parse(file.read_bytes(), file), str(file))


def mapping(value: Any, what: str) -> Tree:
    if not isinstance(value, Mapping):
        got = "empty" if value is None else reprlib.repr(value)
        raise UserError(f"{what} must be a mapping of `key: value` lines, not {got}.")
    return {str(key): item for key, item in value.items()}


def nest(flat: Mapping[str, Any]) -> list[Tree]:
    """One layer for each `a.b.c: value`."""
    layers = []
    for path, value in flat.items():
        for key in reversed(path.split(".")):
            value = {key: value}
        layers.append(value)
    return layers


def flatten(tree: Any, prefix: str = "") -> Tree:
    if not isinstance(tree, dict) or not tree:
        return {prefix.rstrip("."): tree}
    return {path: leaf for key, value in tree.items() for path, leaf in flatten(value, f"{prefix}{key}.").items()}


def merge(under: Any, over: Any, path: tuple[str, ...] = ()) -> Any:
    """Key by key, except that a part of another name starts afresh."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    merged = dict(under)
    for key, value in over.items():
        old, here = under.get(key), (*path, key)
        old_name = _name(old) or (key if key in PARTS["penalties"] else None)
        is_part = here[0] == "stages" and (path[2:] == ("penalties",) or (len(here) == 3 and key in SLOTS))
        renamed = is_part and _name(value) and old_name and _name(value) != old_name
        merged[key] = value if renamed else merge(old, value, here)
    return merged


def _name(part: Any) -> Any:
    return part.get("name") if isinstance(part, dict) else None


def _spelled_out(layer: Tree, folder: Path) -> Tree:
    """Expand shorthands, and anchor the paths of own parts at the file that names them."""
    layer = dict(layer)
    short = {key: layer.pop(key) for key in SHORTHANDS if key in layer}
    layer |= {key: {main: layer[key]} for key, main in _MAIN_KEYS.items() if isinstance(layer.get(key), str)}
    if isinstance(data := layer.get("data"), dict) and isinstance(data.get("holdout"), str | int):
        layer["data"] = {**data, "holdout": [data["holdout"]]}
    if "stages" in layer:
        stages = mapping(layer["stages"], "stages").items()
        layer["stages"] = {name: stage if stage is None else _stage(stage, name, folder) for name, stage in stages}
    return merge({"stages": {MAIN_STAGE: _stage(short, MAIN_STAGE, folder)}}, layer) if short else layer


def _stage(given: Any, name: str, folder: Path) -> Tree:
    def part(value: Any) -> Any:
        value = {"name": value} if isinstance(value, str) else value
        if plugins.is_own(_name(value)):
            return {**value, "name": str(folder / os.path.expanduser(value["name"]))}
        return value

    stage = mapping(given, f"stages.{name}")
    stage |= {key: part(stage[key]) for key in (*SLOTS, "optimizer", "schedule") if key in stage}
    if stage.get("epochs") is not None:
        stage.setdefault("steps", None)  # or the steps of an earlier layer would beat these epochs
    if stage.get("penalties") is not None:
        penalties = mapping(stage["penalties"], f"stages.{name}.penalties")
        stage["penalties"] = {key: part(value) for key, value in penalties.items()}
    return stage


class Layer(NamedTuple):
    rank: Literal["defaults", "protocol", "pinned"]
    tree: Tree
    is_method: bool = False  # rather than a backbone, or a few settings for whichever method


def layers_of(file: Path, above: tuple[Path, ...] = ()) -> Iterator[Layer]:
    """Those of the files that `file` extends, then its own."""
    if file in above:
        raise UserError(f"{file} extends itself. Remove the loop from `extends`.")
    layer = read(file)
    parents = layer.pop("extends", None) or []
    for parent in parents if isinstance(parents, list) else [parents]:
        yield from layers_of(find(str(parent), file.parent), (*above, file))
    for rank in ("defaults", "protocol"):
        if rank in layer:
            yield Layer(rank, _spelled_out(mapping(layer.pop(rank), f"{rank} in {file}"), file.parent))
    is_method = any(key in layer for key in ("name", "stages", *_OF_A_METHOD))
    yield Layer("pinned", _spelled_out(layer, file.parent), is_method)


def _applicable(soft: Tree, pinned: Tree) -> Tree:
    """Defaults fill in stages and penalties, and never add one."""
    stages = {}
    for name, stage in pinned["stages"].items():
        given = dict(soft.get("stages", {}).get(name) or {})
        wanted = (stage or {}).get("penalties") or {}
        given["penalties"] = {key: (given.get("penalties") or {}).get(key) or {} for key in wanted}
        stages[name] = given
    return {**soft, "stages": stages}


def _refuse_idle_nulls(layer: Tree, pinned: Tree) -> None:
    """In YAML a bare `coral:` is null, which removes; whoever wrote it with nothing to remove meant to add."""
    for name, stage in layer.get("stages", {}).items():
        before = pinned["stages"].get(name) or {}
        idle = [name] if stage is None and name not in pinned["stages"] else []
        penalties = ((stage or {}).get("penalties") or {}).items()
        idle += [key for key, value in penalties if value is None and key not in (before.get("penalties") or {})]
        if idle:
            raise UserError(
                f"`{idle[0]}: null` removes nothing here. To add it with defaults, write `{idle[0]}: {{}}`."
            )


def _refuse_replaced(methods: dict[str, Tree], pinned: Tree) -> None:
    """A method of which later ones leave nothing would still be in the run's name."""
    kept = flatten(pinned)
    for name, tree in methods.items():
        own_keys = flatten(tree)
        slots = {path.split(".")[2] if re.match(r"stages\.[^.]+\.", path) else path for path in own_keys}
        if slots <= set(SLOTS) and all(kept.get(path) != value for path, value in own_keys.items()):
            raise UserError(f"a later recipe replaces {name}'s {min(slots)}, and a stage has only one. Drop either.")


def _names_a_part(key: str, value: Any) -> bool:
    return isinstance(value, str) and key.removesuffix(".name").rpartition(".")[2] in SLOTS


def _pruned(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    return {key: _pruned(value) for key, value in tree.items() if value is not None}


def combine(recipes: Sequence[str], overrides: Mapping[str, Any], inherited: Tree | None = None) -> Tree:
    """Merge recipes and dotted overrides. Lowest first: defaults, `inherited`, protocols, pins, overrides."""
    ranked: dict[str, list[Tree]] = {"defaults": [], "inherited": [inherited or {}], "protocol": [], "pinned": []}
    methods: dict[str, Tree] = {}
    fallback = None
    for recipe in recipes:
        file = find(recipe)
        layers = list(layers_of(file))
        for rank, layer, _ in layers:
            ranked[rank].append(layer)
            fallback = layer.pop("method_if_none", fallback)
        if any(layer.is_method for layer in layers):
            name = str(layers[-1].tree.pop("name", None) or file.stem)
            methods[name] = reduce(merge, (layer.tree for layer in layers if layer.rank == "pinned"))
    if not methods and fallback and str(fallback) not in recipes:
        return combine([str(fallback), *recipes], overrides, inherited)
    if not methods:
        raise UserError(f"{' '.join(recipes)} names no method. Add one, as in `mdlt train boda {' '.join(recipes)}`.")

    pinned: Tree = {"stages": {}}
    # A part that is named starts afresh, which would wipe the settings that were given for it before its name.
    ordered = dict(sorted(overrides.items(), key=lambda item: not _names_a_part(*item)))
    flags = [_spelled_out(layer, Path.cwd()) for layer in nest(ordered)]
    for layer in [*ranked.pop("pinned"), {"name": "+".join(methods)}]:
        _refuse_idle_nulls(layer, pinned)
        pinned = merge(pinned, layer)
    _refuse_replaced(methods, pinned)
    for layer in flags:
        _refuse_idle_nulls(layer, pinned)
        for name, stage in layer.get("stages", {}).items():
            if name not in pinned["stages"] and stage:  # a mistyped name would otherwise add a whole stage
                raise unknown("stage", name, pinned["stages"])
        pinned = merge(pinned, layer)
    soft: Tree = {}
    for layer in chain(*ranked.values()):
        soft = merge(soft, layer)
    return _pruned(merge(_applicable(soft, pinned), pinned))
