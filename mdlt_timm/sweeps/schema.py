"""The sweep file. docs/sweeps.md describes its keys."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from mdlt_timm.config import plugins, recipes
from mdlt_timm.config.base import Schema
from mdlt_timm.config.load import checked
from mdlt_timm.config.schema import MAIN_STAGE
from mdlt_timm.config.shorthands import SHORTHANDS
from mdlt_timm.data.shards.streaming.address import is_url, shown
from mdlt_timm.errors import UserError, unknown
from mdlt_timm.runtime.files import check_format

FORMAT_VERSION = 1


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def full(key: str) -> str:
    """`optimizer.lr` and `stages.representation.optimizer.lr` are one key."""
    return f"stages.{MAIN_STAGE}.{key}" if key.partition(".")[0] in SHORTHANDS else key


def leaves(settings: Mapping[str, Any]) -> dict[str, Any]:
    """By full key, so that `optimizer: {lr: 1}` and `optimizer.lr: 1` are one setting."""
    return {full(key): value for key, value in recipes.flatten(dict(settings)).items()} if settings else {}


Names = Annotated[list[str], BeforeValidator(_listed)]
Exponent = Annotated[float, Field(ge=-30, le=30)]


class Range(Schema):
    log10: tuple[Exponent, Exponent] | None = None
    uniform: tuple[float, float] | None = None
    choice: list[Any] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.log10, self.uniform, self.choice)) != 1:
            raise ValueError("give one of log10, uniform and choice")
        return self

    def holds(self, value: Any) -> bool:
        if self.choice:
            return value in self.choice
        low, high = self.uniform or (10**exponent for exponent in self.log10 or ())
        return value is not None and low <= value <= high


class Search(Schema):
    trials: int = Field(default=1, ge=1, le=10_000)  # the first is the recipe as it stands
    ranges: dict[str, Range | None] = Field(default_factory=dict)


class Additions(Schema):
    """What the whole sweep, a data set or a method adds to its jobs."""

    recipes: Names = Field(default_factory=list)
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)


class SweepData(Additions):
    shards: str | None = None  # the name by which --data finds them; by default the data set's own
    location: str | None = None
    holdout: Literal["each"] | Annotated[list[Names], BeforeValidator(_listed)] = Field(
        default_factory=list, union_mode="left_to_right"
    )
    methods: Names | None = None  # only these


class Sweep(Additions):
    format_version: int = FORMAT_VERSION
    methods: dict[str, Additions] = Field(min_length=1)
    data: dict[str, SweepData] = Field(default_factory=lambda: {"data": SweepData()}, min_length=1)
    seeds: list[Annotated[int, Field(ge=0)]] = Field([0], min_length=1)
    search: Search = Field(default_factory=Search)

    @field_validator("methods", mode="before")
    @classmethod
    def _named_methods(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {name: entry or {} for name, entry in given.items()}
        words = [item if isinstance(item, list) else str(item).split() for item in _listed(given)]
        return _by_name([("+".join(Path(str(word)).stem for word in each), {"recipes": each}) for each in words])

    @field_validator("data", mode="before")
    @classmethod
    def _named_data(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {name: {"location": x} if isinstance(x, str) else x or {} for name, x in given.items()}
        return _by_name([(Path(shown(str(place))).name, {"location": place}) for place in _listed(given)])

    @field_validator("seeds", mode="before")
    @classmethod
    def _counted(cls, given: Any) -> Any:
        return list(range(given)) if isinstance(given, int) else given


def _by_name(entries: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(entries)) < len(entries):
        raise ValueError("two entries would have the same name; write a mapping that names each")
    return dict(entries)


def load_sweep(name: str, *, seeds: int | None = None, trials: int | None = None) -> Sweep:
    """With every key spelled in full, and every path anchored at the file."""
    file = recipes.find(name, kinds=["sweeps"])
    tree = recipes.read(file)
    check_format(str(file), tree.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    sweep = checked(Sweep, tree if seeds is None else {**tree, "seeds": seeds})
    sweep.seeds = list(dict.fromkeys(sweep.seeds))
    if trials is not None:
        sweep.search = checked(Search, {"trials": trials, "ranges": sweep.search.ranges})
    sweep.search.ranges = {full(key): value for key, value in sweep.search.ranges.items()}
    for name, method in sweep.methods.items():
        method.recipes = method.recipes or [name]
    for entry in (sweep, *sweep.methods.values(), *sweep.data.values()):
        _anchor(entry, file.parent)
    for data in sweep.data.values():
        if data.location and not is_url(data.location):
            data.location = str(file.parent / Path(data.location).expanduser())
        for name in set(data.methods or ()) - sweep.methods.keys():
            raise unknown("method of this sweep", name, sweep.methods)
    return sweep


def _anchor(entry: Additions, folder: Path) -> None:
    def anchored(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: anchored(item) for key, item in value.items()}
        return str(folder / value) if plugins.is_own(value) else value

    shipped = recipes.shipped()
    entry.recipes = [x if x.casefold() in shipped else str(recipes.find(x, folder)) for x in entry.recipes]
    entry.set = leaves(anchored(entry.set))
    entry.grid = {full(key): [anchored(value) for value in values] for key, values in entry.grid.items()}


def narrow(sweep: Sweep, only: Sequence[str]) -> None:
    """Keep the methods named, if any is, and likewise the data sets."""
    for name in set(only) - sweep.methods.keys() - sweep.data.keys():
        raise unknown("method or data set of this sweep", name, [*sweep.methods, *sweep.data])
    sweep.methods = {name: x for name, x in sweep.methods.items() if name in only} or sweep.methods
    sweep.data = {name: x for name, x in sweep.data.items() if name in only} or sweep.data
    sweep.data = {name: x for name, x in sweep.data.items() if x.methods is None or sweep.methods.keys() & x.methods}
    if not sweep.data:
        raise UserError(f"this sweep has no job for {' and '.join(only)} together. Change --only.")
