"""Merging recipes. Lowest first: every `defaults`, every `protocol`, what files pin, flags.

Within a rank, the user's files beat shipped ones, and each other in order. Shipped recipes have no order: where two
disagree, they are refused.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from mdlt_timm.config import plugins
from mdlt_timm.config.recipes import FOLDER, Tree, find, flatten, mapping, read
from mdlt_timm.config.schema import MAIN_STAGE
from mdlt_timm.config.shorthands import OF_A_METHOD, PART_KEYS, merge, spelled_out
from mdlt_timm.errors import UserError, unknown

ANY_PROTOCOL = FOLDER / "any-protocol.yaml"


class Rank(IntEnum):
    defaults, protocol, pinned, flags = range(4)


class Layer(NamedTuple):
    rank: Rank
    tree: Tree
    file: Path = Path()
    recipe: Path = Path()  # the named one that `file` is, or is a parent of. A user's file names its shipped parents

    @property
    def shipped(self) -> bool:
        return self.file.is_relative_to(FOLDER)

    @property
    def precedence(self) -> tuple[int, bool]:
        return self.rank, not self.shipped

    @property
    def source(self) -> str:
        if self.rank == Rank.flags or not self.file.name:
            return "the command"
        return str(self.file.relative_to(FOLDER) if self.shipped else self.file)


def gather(recipes: Sequence[str], overrides: Mapping[str, Any]) -> list[Layer]:
    """All that a command says. `overrides` maps dotted keys to values."""
    layers, methods, fallback = [], {}, None
    for file in map(find, recipes):
        for source, recipe, tree in _lineage(file, file):
            fallback = tree.pop("method_if_none", fallback)
            for rank in (Rank.defaults, Rank.protocol):
                if rank.name in tree:
                    section = mapping(tree.pop(rank.name), f"{rank.name} in {source}")
                    layers.append(Layer(rank, spelled_out(section, source.parent), source, recipe))
            if file in methods or tree.keys() & {"name", "stages", *OF_A_METHOD}:
                methods[file] = str(tree.pop("name", None) or source.stem)
            layers.append(Layer(Rank.pinned, spelled_out(tree, source.parent), source, recipe))
    if not methods and fallback and str(fallback) not in recipes:
        return gather([str(fallback), *recipes], overrides)
    if not methods:
        raise UserError(f"{' '.join(recipes)} names no method. Add one, as in `mdlt train boda {' '.join(recipes)}`.")
    if any(layer.rank == Rank.protocol for layer in layers) and str(ANY_PROTOCOL) not in recipes:
        return gather([str(ANY_PROTOCOL), *recipes], overrides)
    layers.append(Layer(Rank.pinned, {"name": "+".join(dict.fromkeys(methods.values()))}))
    # A part that is named starts afresh, which would wipe the settings that were given for it before its name.
    for path, value in sorted(overrides.items(), key=lambda item: not _names_a_part(*item)):
        for key in reversed(path.split(".")):
            value = {key: value}
        layers.append(Layer(Rank.flags, spelled_out(value, Path.cwd())))
    return layers


def _lineage(file: Path, recipe: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, Path, Tree]]:
    """The files that `file` extends, then itself, each with its `Layer.recipe` and its content."""
    if file in above:
        raise UserError(f"{file} extends itself. Remove the loop from `extends`.")
    tree = read(file)
    names = tree.pop("extends", None) or []
    for parent in (find(str(name), file.parent) for name in (names if isinstance(names, list) else [names])):
        named = parent.is_relative_to(FOLDER) and not file.is_relative_to(FOLDER)
        yield from _lineage(parent, parent if named else recipe, (*above, file))
    yield file, recipe, tree


def _names_a_part(key: str, value: Any) -> bool:
    return isinstance(value, str) and key.removesuffix(".name").rpartition(".")[2] in PART_KEYS


def in_order(layers: Sequence[Layer]) -> list[Layer]:
    """Lowest first, and each file once, however many recipes extend it."""
    once = {(layer.rank, layer.file) if layer.file.name else n: layer for n, layer in enumerate(layers)}
    return sorted(once.values(), key=lambda layer: layer.precedence)


def refuse_clashes(layers: Sequence[Layer]) -> None:
    """Each named recipe must get what it would get alone, unless something that beats both settles the key."""
    recipes: dict[Path, dict[tuple[Rank, str], tuple[Any, Layer]]] = {}
    for layer in layers:
        wishes = recipes.setdefault(layer.recipe, {})
        leaves = flatten(layer.tree)
        # A user's later file wins, unless that leaves nothing of one which only names parts.
        if layer.shipped or (layer.file.name and all(set(key.split(".")) & {*PART_KEYS} for key in leaves)):
            wishes |= {(layer.rank, key): (value, layer) for key, value in leaves.items()}
        for name in layer.tree.get("stages", ()) if layer.shipped and layer.rank == Rank.pinned else ():
            if name != MAIN_STAGE:  # the one stage that methods share
                wishes.setdefault((layer.rank, f"stages.{name}"), (f"the stage of {layer.file.stem}", layer))
    lineages = {(layer.recipe, layer.file) for layer in layers}
    for ours, theirs in combinations(recipes.values(), 2):
        for rank, key in sorted(ours.keys() & theirs.keys(), key=lambda wish: (-wish[0], wish[1].count("."), wish[1])):
            (value, one), (other_value, other) = ours[rank, key], theirs[rank, key]
            # A default or a protocol's value that both inherit is there for either to replace.
            refined = rank < Rank.pinned and lineages & {(one.recipe, other.file), (other.recipe, one.file)}
            rivals = one.shipped == other.shipped and (one.shipped or key.endswith(".name"))
            if value == other_value or refined or not rivals:
                continue
            if not any(key in flatten(layer.tree) for layer in layers if layer.precedence > one.precedence):
                raise UserError(
                    f"{one.recipe.stem} and {other.recipe.stem} clash at {key}: "
                    f"{value} against {other_value}. Drop either, or settle that key with --set."
                )


def combine(layers: Sequence[Layer], *, strict: bool = True) -> Tree:
    """Defaults and protocols fill in stages and penalties, and never add one."""
    soft: Tree = {}
    pinned: Tree = {"stages": {}}
    for layer in in_order(layers):
        if layer.rank < Rank.pinned:
            soft = merge(soft, layer.tree)
            continue
        if strict:
            _refuse_slips(layer, pinned["stages"])
        pinned = merge(pinned, layer.tree)
    stages = {}
    for name, stage in pinned["stages"].items():
        given = soft.get("stages", {}).get(name) or {}
        wanted = (stage or {}).get("penalties") or {}
        stages[name] = {**given, "penalties": {key: (given.get("penalties") or {}).get(key) or {} for key in wanted}}
    return _pruned(merge({**soft, "stages": stages}, pinned))


def _refuse_slips(layer: Layer, stages: Tree) -> None:
    """In YAML a bare `coral:` is null, which removes; whoever wrote it with nothing to remove meant to add."""
    for name, stage in layer.tree.get("stages", {}).items():
        if stage and layer.rank == Rank.flags and name not in stages:  # a mistyped name would add a whole stage
            raise unknown("stage", name, stages)
        before = (stages.get(name) or {}).get("penalties") or {}
        idle = [
            key for key, value in ((stage or {}).get("penalties") or {}).items() if value is None and key not in before
        ]
        for key in [name] if stage is None and name not in stages else idle:
            raise UserError(f"`{key}: null` removes nothing here. To add it with defaults, write `{key}: {{}}`.")


def _pruned(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    return {key: _pruned(value) for key, value in tree.items() if value is not None}


def command_digest(layers: Sequence[Layer]) -> str:
    """Identifies what the user asked for, whatever the shipped recipes hold today and wherever things lie."""
    asked: dict[str, Any] = {}
    for layer in in_order(layers):
        leaves = {layer.file.stem: None} if layer.shipped else flatten(layer.tree)
        asked |= {
            f"{layer.shipped or layer.rank} {key}": plugins.short(x) for key, x in leaves.items() if is_setting(key)
        }
    return hashlib.sha256(json.dumps(asked, sort_keys=True, default=str).encode()).hexdigest()[:16]


def is_setting(key: str) -> bool:
    """Where things lie and how a run is carried out may change between its launches."""
    return key not in ("", "format_version", "data.location", "init.run") and key.split(".")[0] != "runtime"
