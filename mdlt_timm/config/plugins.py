"""Parts from a user's own file, named `FILE.py:Class`. Importing one runs it, so only `train` and `sweep` do."""

import importlib.util
import inspect
import sys
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from mdlt_timm.config.base import PartSettings, PenaltySettings
from mdlt_timm.errors import UserError, unknown
from mdlt_timm.runtime.files import sha256


def is_own(name: object) -> bool:
    return isinstance(name, str) and ".py:" in name


def split(name: str) -> tuple[Path, str]:
    file, _, attribute = name.rpartition(":")
    return Path(file), attribute


def own_class(name: str) -> Any:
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
