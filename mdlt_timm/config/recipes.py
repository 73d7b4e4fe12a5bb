"""Recipe files: finding them, and reading and writing their YAML."""

import json
import os
import re
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from mdlt_timm.errors import UserError, unknown
from mdlt_timm.runs.folder import upgraded

Tree = dict[str, Any]

_PACKAGE = Path(__file__).resolve().parents[1]
FOLDER = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "recipes"
KINDS = ("methods", "benchmarks", "backbones")


def shipped(kinds: Sequence[str] = KINDS) -> dict[str, Path]:
    return {file.stem: file for kind in kinds for file in sorted((FOLDER / kind).glob("*.yaml"))}


def find(name: str, beside: Path = Path(), kinds: Sequence[str] = KINDS) -> Path:
    """A shipped name beats a file of that name."""
    what = "recipe" if kinds == KINDS else "sweep"
    if found := shipped(kinds).get(name.casefold()):
        return found
    file = beside / os.path.expanduser(name)
    if file.is_file():
        return file.resolve()
    if (file / "config.yaml").is_file():
        raise UserError(f"{file} is a folder. To repeat that run, give {file / 'config.yaml'}.")
    if name.endswith((".yaml", ".yml")):
        raise UserError(f"the {what} file {file} does not exist. `mdlt recipes` lists the shipped ones.")
    raise unknown(what, name, shipped(kinds))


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
    return upgraded(mapping(parse(file.read_bytes(), file), str(file)))


def mapping(value: Any, what: str) -> Tree:
    if not isinstance(value, Mapping):
        got = "empty" if value is None else reprlib.repr(value)
        raise UserError(f"{what} must be a mapping of `key: value` lines, not {got}.")
    return {str(key): item for key, item in value.items()}


def flatten(tree: Any, prefix: str = "") -> Tree:
    if not isinstance(tree, dict) or not tree:
        return {prefix.rstrip("."): tree}
    return {path: leaf for key, value in tree.items() for path, leaf in flatten(value, f"{prefix}{key}.").items()}


def inline(value: Any) -> str:
    """As `parse` reads it back, on one line."""
    text = dump([value], default_flow_style=True, width=float("inf")).strip()[1:-1]
    return json.dumps(value, ensure_ascii=False) if "\n" in text else text
