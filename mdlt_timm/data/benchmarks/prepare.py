"""`mdlt prepare` for a benchmark: one that is named, or one whose published split is given with any source."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mdlt_timm.data.benchmarks import digits as digits_mlt
from mdlt_timm.data.benchmarks.official import BENCHMARKS, benchmark_of, read_benchmark
from mdlt_timm.data.prepare.build import Place, make_shards, prepare
from mdlt_timm.data.prepare.settings import Settings
from mdlt_timm.data.shards.manifest import Manifest
from mdlt_timm.data.sources.base import Source
from mdlt_timm.data.sources.detect import read_source
from mdlt_timm.errors import UserError, unknown

NAMES = (*BENCHMARKS, digits_mlt.NAME)


def prepare_benchmark(
    name: str,
    out: Place,
    *,
    copies: Sequence[Place] = (),
    split_file: Place | None = None,
    digits: Sequence[str] | None = None,
    workers: int | None = None,
    **settings: Any,
) -> Manifest:
    """`copies` are folders or archives to use in place of a download; `digits` are the domains of Digits-MLT."""
    if name not in NAMES:
        raise unknown("benchmark", name, NAMES)
    paths = [Path(copy).expanduser() for copy in copies]
    table = None if split_file is None else Path(split_file).expanduser()
    if name in BENCHMARKS:
        if digits:
            raise UserError(f"--digits chooses the domains of {digits_mlt.NAME}. Leave it out for {name}.")
        return make_shards(lambda work: read_benchmark(name, paths, table, work), out, workers=workers, **settings)
    if table:
        raise UserError(f"{name} has no split file: its split is drawn from --seed. Leave out --split-file.")
    settings = digits_mlt.SETTINGS | settings
    checked = Settings.checked(settings)

    def read(work: Path) -> Source:
        return digits_mlt.read_digits(digits or digits_mlt.DOMAINS, paths, work, head=checked.head, seed=checked.seed)

    return make_shards(read, out, workers=workers, **settings)


def prepare_any(source: Sequence[str], out: str, *, split_file: Sequence[str] = (), **options: Any) -> Manifest:
    """What the command line's arguments ask for. A benchmark's name beats a folder's: write that one as `./name`."""
    name, *copies = source
    if name.lower().endswith("-mlt") and name not in NAMES and "/" not in name and not Path(name).exists():
        raise unknown("benchmark", name, NAMES)
    if name not in NAMES and "digits" in options:
        raise UserError(f"--digits chooses the domains of {digits_mlt.NAME}. Name that as the source.")
    table_options = {key: value for key in ("root", "subset", "columns") if (value := options.pop(key, None))}
    if name in NAMES:
        copies += [table_options.pop("root")] if "root" in table_options else []
        if table_options or len(split_file) > 1:
            raise UserError(f"{name} takes one `env,label,path,split` file at most, and no --subset or column flags.")
        return prepare_benchmark(name, out, copies=copies, split_file=next(iter(split_file), None), **options)

    owner = benchmark_of(Path(split_file[0]).expanduser()) if len(split_file) == 1 else None
    if owner is None or table_options.keys() & {"root", "columns"}:
        return prepare(source, out, split_file=split_file, **table_options, **options)

    def read(work: Path) -> Source:
        found = read_source(list(source), list(split_file), None, table_options.get("subset"), {}, work)
        return replace(found, name=owner, official_split=True)

    return make_shards(read, out, **options)
