"""Finding recipe files and merging them into one mapping."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from mdlt_timm.config import own
from mdlt_timm.config.parts import SLOTS
from mdlt_timm.errors import UserError, unknown

Tree = dict[str, Any]

_PACKAGE = Path(__file__).parents[1]
FOLDER = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "recipes"
KINDS = ("methods", "benchmarks", "backbones")

# Written at the top level, these are short for the same key of this stage.
MAIN_STAGE = "representation"
SHORTHANDS = ("steps", "optimizer", "schedule", "validate_every", "penalties", "sampler", "dropout", *SLOTS)


def shipped(kinds: Sequence[str] = KINDS) -> dict[str, Path]:
    return {file.stem: file for kind in kinds for file in sorted((FOLDER / kind).glob("*.yaml"))}


def find(recipe: str, beside: Path = Path()) -> Path:
    if recipe.casefold() in shipped():
        return shipped()[recipe.casefold()]
    if (beside / recipe).is_file():
        return (beside / recipe).resolve()
    if recipe.endswith((".yaml", ".yml")):
        raise UserError(f"the recipe file {beside / recipe} does not exist. `mdlt recipes` lists the shipped ones.")
    raise unknown("recipe", recipe, shipped())


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and leaves `007` and `no`, which may be names, for the schema to read by type."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key, _ in node.value:
            if keys.count(key.value) > 1:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _if_canonical(loader: yaml.SafeLoader, node: Any) -> Any:
    value = yaml.SafeLoader.yaml_constructors[node.tag](loader, node)
    return value if str(value).lower() == node.value.lower() else node.value


for _tag in ("int", "bool", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _if_canonical)


def parse(text: str | bytes, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or getattr(error, "reason", error)
        raise UserError(f"{where} is not valid YAML: {problem}. Save it as UTF-8, indented with spaces.") from None


def read(file: Path) -> Tree:
    return mapping(parse(file.read_bytes(), file), str(file))


def mapping(value: Any, what: str) -> Tree:
    if not isinstance(value, Mapping):
        raise UserError(f"{what} must be a mapping of `key: value` lines, not {value!r}.")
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


def merge(under: Any, over: Any) -> Any:
    """Key by key, except that a part of another name starts afresh."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    merged = dict(under)
    for key, value in over.items():
        old = under.get(key)
        renamed = key in SLOTS and _name(value) and _name(old) and _name(value) != _name(old)
        merged[key] = value if renamed else merge(old, value)
    return merged


def _name(part: Any) -> Any:
    return part.get("name") if isinstance(part, dict) else None


def _spelled_out(layer: Tree, folder: Path) -> Tree:
    """Expand shorthands, and anchor the paths of own parts at the file that names them."""
    layer = dict(layer)
    short = {key: layer.pop(key) for key in SHORTHANDS if key in layer}
    if isinstance(layer.get("model"), str):
        layer["model"] = {"name": layer["model"]}
    if short:
        layer = merge({"stages": {MAIN_STAGE: short}}, layer)
    if "stages" in layer:
        stages = mapping(layer["stages"], "stages").items()
        layer["stages"] = {name: stage if stage is None else _stage(stage, name, folder) for name, stage in stages}
    return layer


def _stage(given: Any, name: str, folder: Path) -> Tree:
    def part(value: Any) -> Any:
        value = {"name": value} if isinstance(value, str) else value
        return {**value, "name": str(folder / value["name"])} if own.is_own(_name(value)) else value

    stage = mapping(given, f"stages.{name}")
    stage |= {key: part(stage[key]) for key in (*SLOTS, "optimizer", "schedule") if key in stage}
    if stage.get("penalties") is not None:
        penalties = mapping(stage["penalties"], f"stages.{name}.penalties")
        stage["penalties"] = {key: part(value) for key, value in penalties.items()}
    return stage


def _layers(file: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[int, Tree]]:
    """(rank, layer) of a file and of those it extends. Rank 0: a method's defaults; 1: a protocol; 2: pinned."""
    if file in above:
        raise UserError(f"{file} extends itself. Remove the loop from `extends`.")
    layer = read(file)
    parents = layer.pop("extends", [])
    for parent in parents if isinstance(parents, list) else [parents]:
        yield from _layers(find(str(parent), file.parent), (*above, file))
    for rank, key in enumerate(("defaults", "protocol")):
        if key in layer:
            yield rank, _spelled_out(mapping(layer.pop(key), f"{key} in {file}"), file.parent)
    yield 2, _spelled_out(layer, file.parent)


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


def _pruned(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    return {key: _pruned(value) for key, value in tree.items() if value is not None}


def combine(recipes: Sequence[str], overrides: Mapping[str, Any], inherited: Tree | None = None) -> Tree:
    """Merge recipes and dotted overrides. Lowest first: defaults, `inherited`, protocols, pins, overrides."""
    ranked: list[tuple[int, Tree]] = []
    names, fallback = [], None
    for recipe in recipes:
        file = find(recipe)
        layers = list(_layers(file))
        ranked += layers
        for _, layer in layers:
            fallback = layer.pop("method_if_none", fallback)
        if any(rank == 2 and layer.get("stages") for rank, layer in layers) or "name" in layers[-1][1]:
            names.append(str(layers[-1][1].pop("name", file.stem)))
    if not names and fallback:
        return combine([str(fallback), *recipes], overrides, inherited)
    if not names:
        raise UserError(f"{' '.join(recipes)} names no method. Add one, as in `mdlt train boda {' '.join(recipes)}`.")

    pinned: Tree = {"stages": {}}
    flags = [_spelled_out(layer, Path.cwd()) for layer in nest(overrides)]
    for layer in [*(layer for rank, layer in ranked if rank == 2), {"name": "+".join(dict.fromkeys(names))}]:
        _refuse_idle_nulls(layer, pinned)
        pinned = merge(pinned, layer)
    for layer in flags:
        _refuse_idle_nulls(layer, pinned)
        for name, stage in layer.get("stages", {}).items():
            if name not in pinned["stages"] and stage:  # a mistyped name would otherwise add a whole stage
                raise unknown("stage", name, pinned["stages"])
        pinned = merge(pinned, layer)
    soft: Tree = {}
    for layer in [*(x for rank, x in ranked if rank == 0), inherited or {}, *(x for rank, x in ranked if rank == 1)]:
        soft = merge(soft, layer)
    return _pruned(merge(_applicable(soft, pinned), pinned))
