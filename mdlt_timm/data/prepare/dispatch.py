"""`mdlt prepare`: from its arguments to the reader of their source, which may be a benchmark's name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from mdlt_timm.data.benchmarks.digits import DIGITS_MLT, DIGITS_TAIL, read_digits
from mdlt_timm.data.benchmarks.official import BENCHMARKS, benchmark_of, read_benchmark
from mdlt_timm.data.prepare.build import StrPath, make_shards
from mdlt_timm.data.prepare.settings import PrepareSettings
from mdlt_timm.data.shards.manifest import Manifest
from mdlt_timm.data.sources.base import Source
from mdlt_timm.data.sources.detect import read_source
from mdlt_timm.data.sources.reading import Reading
from mdlt_timm.data.sources.split_names import SplitNames
from mdlt_timm.errors import UserError, unknown

NAMES = (*BENCHMARKS, DIGITS_MLT)
NONE = "none"  # as a column: the role has none
COLUMN_FLAGS = {f"{role}_column": role for role in ("path", "label", "domain", "split")}
COLUMN_FLAGS |= {"image_column": "path", "group": "group"}


def prepare(
    source: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    split_file: StrPath | Sequence[StrPath] | None = None,
    root: StrPath | None = None,
    subset: str | None = None,
    columns: Mapping[str, str] | None = None,
    layout: str | None = None,
    splits: Mapping[str, str] | Sequence[str] | None = None,
    boxes: StrPath | None = None,
    box_confidence: float | None = None,
    digits: str | Sequence[str] | None = None,
    workers: int | None = None,
    **settings: Any,
) -> Manifest:
    """`mdlt prepare`: every flag is a keyword, as `--label-column` is `label_column`.

    `columns` names several at once, by role: `{"path": …, "label": …, "domain": …, "split": …, "group": …}`.
    `splits` is a mapping such as `{"extra": "train"}`.
    A benchmark's name beats a folder's: give that one as `./name`, or as a `Path`.
    """
    sources, tables = _several(source), [Path(table).expanduser() for table in _several(split_file)]
    named = {role: column for flag, role in COLUMN_FLAGS.items() if (column := settings.pop(flag, None)) is not None}
    named = {
        role: "" if str(column).lower() == NONE else str(column)
        for role, column in {**(columns or {}), **named}.items()
    }
    if box_confidence is not None and not boxes:
        raise UserError("--box-confidence does nothing without --boxes. Add that, or leave it out.")
    read_otherwise = bool(named or layout or splits or boxes)
    folder = Path(root).expanduser() if root else None
    name = _benchmark_named(sources[0]) if sources else None
    if digits and name != DIGITS_MLT:
        mend = f"Leave it out for {name}." if name else "Name that as the source."
        raise UserError(f"--digits chooses the domains of {DIGITS_MLT}. {mend}")

    if name is None:
        # A published split makes any source that benchmark, unless it is to be read in some other way.
        benchmark = benchmark_of(tables[0]) if len(tables) == 1 and not (folder or read_otherwise) else None
        uses = SplitNames(
            splits if isinstance(splits, Mapping) else _several(splits), resplit=bool(settings.get("resplit"))
        )
        box_file = Path(boxes).expanduser() if boxes else None
        reading = Reading(named, uses, layout, subset, box_file, box_confidence, bool(settings.get("skip_unreadable")))

        def read(scratch: Path) -> Source:
            found = read_source(list(map(str, sources)), tables, folder, reading, scratch)
            return replace(found, name=benchmark, official_split=True) if benchmark else found

        return make_shards(read, out, workers=workers, **settings)

    if subset or read_otherwise or len(tables) > 1:
        raise UserError(
            f"{name} takes one `env,label,path,split` file at most, and no --subset, --layout, --splits, --boxes "
            "or column flags."
        )
    copies = [Path(copy).expanduser() for copy in (*sources[1:], folder) if copy]
    if name == DIGITS_MLT:
        if tables:
            raise UserError(f"{name} has no split file: its split is drawn from --seed. Leave out --split-file.")
        settings = DIGITS_TAIL | settings
        checked = PrepareSettings.checked(settings)
        reader = partial(read_digits, _several(digits), copies, head=checked.head, seed=checked.seed)
    else:
        reader = partial(read_benchmark, name, copies, tables[0] if tables else None)
    return make_shards(reader, out, workers=workers, **settings)


def _benchmark_named(source: StrPath) -> str | None:
    if not isinstance(source, str):
        return None
    if source not in NAMES and source.lower().endswith("-mlt") and "/" not in source and not Path(source).exists():
        raise unknown("benchmark", source, NAMES)
    return source if source in NAMES else None


def _several(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | PathLike) else list(values or ())
