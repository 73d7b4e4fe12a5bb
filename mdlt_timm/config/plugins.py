"""The classes that fill a stage's slots: ours by name, and a user's as `FILE.py:Class`.

Both are imported only when a recipe is checked. That runs a user's file, so only `train` and `sweep` do it.
"""

import importlib.util
import inspect
import pkgutil
import sys
import traceback
from collections import defaultdict
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from mdlt_timm.config.base import PartSettings, PenaltySettings
from mdlt_timm.errors import UserError, unknown
from mdlt_timm.runtime.files import sha256

# By slot and name. A shipped part enters itself as it is defined.
REGISTRY: defaultdict[str, dict[str, Any]] = defaultdict(dict)


@cache
def shipped_parts() -> dict[str, dict[str, Any]]:
    package = importlib.import_module("mdlt_timm.methods")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return REGISTRY


def part_class(slot: str, name: str, where: str) -> Any:
    parts = shipped_parts()
    if name.endswith(".py"):
        raise UserError(f"{where}: {name} names no class. Write {name}:CLASS.")
    part = (
        _own_class(name)
        if is_own(name)
        else next((of[name] for of in (parts[slot], *parts.values()) if name in of), None)
    )
    if part is None:
        raise unknown("penalty" if slot == "penalties" else slot, name, parts[slot])
    if part.slot != slot:
        raise UserError(f"{where}: {name.rpartition(':')[2]} belongs under `{part.slot}`. Move it there.")
    return part


def is_own(name: object) -> bool:
    return isinstance(name, str) and ".py:" in name


def short(value: Any) -> Any:
    """An own part's name without its folder, which is not configuration. Anything else as it is."""
    return Path(value).name if is_own(value) else value


def split(name: str) -> tuple[Path, str]:
    file, _, attribute = name.rpartition(":")
    return Path(file), attribute


def _own_class(name: str) -> Any:
    file, attribute = split(name)
    if not file.is_file():
        raise UserError(f"the part {attribute} is said to be in {file}, which does not exist. Mend the path.")
    module = _module(file, sha256(file))
    classes = {key: value for key, value in vars(module).items() if isinstance(value, type)}
    if attribute not in classes:
        raise unknown(f"class in {file.name}", attribute, classes)
    part: Any = classes[attribute]
    if not (hasattr(part, "slot") and hasattr(part, "Settings")):
        raise UserError(
            f"{attribute} in {file.name} is not a part. Derive it from Loss, Penalty or another class in "
            "mdlt_timm.methods."
        )
    if not issubclass(part.Settings, PenaltySettings if part.slot == "penalties" else PartSettings):
        raise UserError(
            f"the settings of {attribute} in {file.name} lack what its slot needs. "
            f"Begin them with `class Settings({part.__base__.__name__}.Settings):`."
        )
    if getattr(part.forward, "__isabstractmethod__", False):
        raise UserError(f"{attribute} in {file.name} has no `forward`. Write one, as docs/extending.md shows.")
    try:
        inspect.signature(part).bind("settings", "task")
    except TypeError:
        raise UserError(
            f"{attribute} in {file.name} has an `__init__` of its own. Make its state in `setup(self, task)`, and put "
            "its arguments in its `Settings`."
        ) from None
    return part


@cache
def _module(file: Path, digest: str) -> ModuleType:
    spec = importlib.util.spec_from_loader(f"mdlt_own_{digest[:16]}", None)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(file)
    try:
        # Straight from the source: cached bytecode goes by timestamps, and can miss a quick edit.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        where = f" at line {lines[-1]}" if lines else ""  # a SyntaxError names its line itself
        reason = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(".")
        raise UserError(f"importing {file} failed{where} with {reason}. Mend that file.") from error
    return module
