"""Hugging Face datasets, from the Hub or a disk, through `datasets`."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mdlt_timm.data.sources.base import MISSING, Location, Source
from mdlt_timm.data.sources.columns import Columns
from mdlt_timm.data.sources.completion import completed
from mdlt_timm.data.sources.reading import Reading
from mdlt_timm.data.sources.rows import SourceRow, from_rows
from mdlt_timm.data.sources.table import SEVERAL, Table, is_plain, text
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime import rng
from mdlt_timm.runtime.files import atomic
from mdlt_timm.runtime.progress import Progress

SAVED = ("dataset_dict.json", "state.json")  # what `save_to_disk` leaves
SPLIT = "split"  # as a column, the name of the dataset's split
CACHED = re.compile(r".*/snapshots/\w+/")  # what the Hub's cache puts before a file's path in its repository


def embeds_images(path: Path) -> bool:
    """Whether a file is a Parquet table that holds images, and not just their paths."""
    try:
        return path.suffix.lower() == ".parquet" and any(map(_is_image, pq.read_schema(path).types))
    except pa.ArrowInvalid:
        return False


def _is_image(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _load(sources: list[str], reading: Reading, scratch: Path) -> dict[str, Any]:
    """The dataset's splits, by name."""
    import datasets

    given, cache = sources[0], str(scratch / "datasets")
    try:
        if any(Path(given, name).is_file() for name in SAVED):
            loaded = datasets.load_from_disk(given)
        elif Path(given).is_file():
            files: dict[str, list[str]] = {}
            folders = {Path(file).absolute().parent for file in sources}
            for file in sources:
                stem, folder = Path(file).stem, Path(file).absolute().parent.name
                own = re.sub(r"-\d+-of-\d+.*|[-_]\d+$", "", stem) if not stem.isdigit() else folder
                named = reading.splits.of_shard(Path(file), stem, len(folders) > 1)
                files.setdefault(own if reading.splits.plainly(own) else named or own, []).append(file)
            # `data/NAME-00000-of-00002.parquet` is how the Hub stores the split NAME.
            if not any(map(reading.splits.loosely, files)) and not re.search(r"-\d{5}-of-\d{5}", given):
                files = {"train": sources}
            return {
                split: datasets.load_dataset("parquet", data_files=some, split="train", cache_dir=cache)
                for split, some in files.items()
            }
        else:
            loaded = datasets.load_dataset(given, reading.subset, cache_dir=cache if Path(given).exists() else None)
    except Exception as error:  # the Hub, the network and each file format raise their own
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        if Path(given).exists():
            raise UserError(f"cannot load the dataset in {given}: {reason}. Check its files and --subset.") from None
        raise UserError(
            f"{given} is no file or folder here, and cannot be loaded from the Hugging Face Hub: {reason}. "
            "Check the name, --subset and the connection; a private dataset needs `hf auth login`."
        ) from None
    return dict(loaded) if isinstance(loaded, dict) else {"train": loaded}


def from_huggingface(name: str, sources: list[str], reading: Reading, scratch: Path) -> Source:
    rows, classes = dataset_rows(name, sources, reading, scratch, needed="label")
    # The label of an image folder is its last folder alone.
    if any(row.location.size < 0 and row.path.count("/") > 1 for row in rows[:100]):
        rows, _ = completed(name, rows, reading)
    return from_rows(name, rows, reading, classes, f"If the splits are domains, pass --domain-column {SPLIT}.")


def dataset_rows(
    name: str, sources: list[str], reading: Reading, scratch: Path, needed: str | None = None
) -> tuple[list[SourceRow], list[str]]:
    """The rows of all of a dataset's splits, and its classes' order. It must have a column of the role `needed`."""
    splits, named = _load(sources, reading, scratch), reading.columns
    rows: list[tuple[str, SourceRow]] = []
    classes: list[str] = []
    for split_name, dataset in splits.items():
        images = [field.name for field in dataset.data.schema if _is_image(field.type)]
        if not images:
            raise UserError(f"{name} has no column of images among {listing(dataset.column_names, 12)}.")
        image = named["path"] if named.get("path") in images else "image" if "image" in images else images[0]
        table = _table(name, dataset)
        # Some data sets have a split for each domain, or for each class.
        if repurposed := SPLIT in (named.get("domain"), named.get("label")) and SPLIT not in table.header:
            table.header.append(SPLIT)
            table.cells.append([split_name] * len(dataset))
        own = replace(reading, columns={role: column for role, column in named.items() if column != image})
        # A test split may have no labels.
        columns = Columns(table, own, needed if reading.splits.loosely(split_name) != "test" else None, images=True)
        if not rows:
            columns.announce()
        cells = {role: columns.of(role) for role in ("path", "label", "domain", "split", "group")}
        classes += _names(dataset.features.get(columns.titles.get("label"))) or columns.classes
        is_split = len(splits) > 1 or reading.splits.loosely(split_name) not in (None, "train")
        if is_split and not repurposed and "split" not in columns.cells:
            cells["split"] = [split_name] * len(dataset)
        found = _unpack(dataset, image, scratch / f"{rng.key(dataset._fingerprint, split_name, image):016x}.unpacked")
        for number, (path, labels, domain, split, group, (file, where)) in enumerate(
            zip(*cells.values(), found, strict=True)
        ):
            rows.append((f"{split_name}/{number:09d}", SourceRow(path or file, labels, domain, split, group, where)))
    # File names are often absent, or repeated from class to class; then the row's number tells images apart.
    uses = Counter(row.path for _, row in rows)
    unique = [
        row if row.path and uses[row.path] == 1 else row._replace(path=f"{number}/{row.path}".rstrip("/"))
        for number, row in rows
    ]
    return [row._replace(label=label) for row in unique for label in row.label.split(SEVERAL)], classes


def _names(feature: Any) -> list[str]:
    """The names of a ClassLabel, or of a list of them."""
    return list(getattr(getattr(feature, "feature", feature), "names", []))


def _table(name: str, dataset: Any) -> Table:
    """The plain columns. The keys of a webdataset's JSON are columns too."""
    columns: dict[str, list[str]] = {}
    for field in dataset.data.schema:
        if is_plain(field.type):
            values, names = dataset.with_format("arrow")[field.name].to_pylist(), _names(dataset.features[field.name])
            columns[field.name] = [text(_named(value, names) if names else value) for value in values]
    if "json" in dataset.column_names:
        records = [value if isinstance(value, dict) else {} for value in dataset.select_columns("json")["json"]]
        inner = Table.of_records(name, records)
        columns |= dict(zip(inner.header, inner.cells, strict=True))
    return Table(name, list(columns) or ["(nothing)"], list(columns.values()) or [[""] * len(dataset)])


def _named(value: Any, names: list[str]) -> Any:
    if isinstance(value, list):
        return [_named(each, names) for each in value]
    return None if value is None or value < 0 else names[value]  # −1 is a hidden label


def _unpack(dataset: Any, column: str, spool: Path) -> Iterator[tuple[str, Location]]:
    """Yield (file name, location) of each image. Embedded ones are copied to `spool`, where workers can reach them."""
    offset, target = 0, str(spool.resolve())
    with ExitStack() as stack:
        progress = stack.enter_context(Progress("unpacking", len(dataset), "images"))
        # An earlier attempt's copy is left as it is, so that the work done from it still counts.
        file = stack.enter_context(open(os.devnull if spool.exists() else stack.enter_context(atomic(spool)), "wb"))
        for batch in dataset.select_columns(column).with_format("arrow").iter(256):
            for cell in batch[column].to_pylist():
                data, path = (cell["bytes"], cell.get("path") or "") if isinstance(cell, dict) else (cell, "")
                name = CACHED.sub("", path)
                name = os.path.basename(name) if os.path.isabs(name) or "://" in name else name
                if data is None:
                    yield name, Location(os.path.abspath(path)) if path else MISSING
                else:
                    yield name, Location(target, offset, len(data))
                    offset += file.write(data)
            progress.advance(len(batch))
