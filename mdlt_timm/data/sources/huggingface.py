"""Hugging Face datasets, from the Hub or a disk, through `datasets`."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mdlt_timm.data.sources.base import MISSING, SPLIT_WORDS, Location, Source, split_in_name
from mdlt_timm.data.sources.rows import USUAL, SourceRow, find_columns, from_rows, text
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime import rng
from mdlt_timm.runtime.files import atomic
from mdlt_timm.runtime.progress import Progress

SAVED = ("dataset_dict.json", "state.json")  # what `save_to_disk` leaves


def embeds_images(path: Path) -> bool:
    """Whether a file is a Parquet table that holds images, and not just their paths."""
    try:
        return path.suffix.lower() == ".parquet" and any(map(_is_image, pq.read_schema(path).types))
    except pa.ArrowInvalid:
        return False


def is_dataset(folder: Path, files: list[str]) -> bool:
    """Whether a folder with these files is laid out as a dataset repository on the Hub is."""
    return any(
        embeds_images(folder / file) if file.endswith(".parquet") else os.path.basename(file) == "metadata.jsonl"
        for file in files
    )


def _is_image(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _load(sources: list[str], subset: str | None, scratch: Path) -> dict[str, Any]:
    """The dataset's splits, by name."""
    import datasets

    given, cache = sources[0], str(scratch / "datasets")
    try:
        if any(Path(given, name).is_file() for name in SAVED):
            loaded = datasets.load_from_disk(given)
        elif Path(given).is_file():
            files: dict[str, list[str]] = {}
            for file in sources:
                files.setdefault(split_in_name(Path(file).name) or "train", []).append(file)
            loaded = datasets.load_dataset("parquet", data_files=files, cache_dir=cache)
        else:
            loaded = datasets.load_dataset(given, subset, cache_dir=cache if Path(given).exists() else None)
    except Exception as error:  # the Hub, the network and each file format raise their own
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        if Path(given).exists():
            raise UserError(f"cannot load the dataset in {given}: {reason}. Check its files and --subset.") from None
        raise UserError(
            f"{given} is no file or folder here, and cannot be loaded from the Hugging Face Hub: {reason}. "
            "Check the name, --subset and the connection; a private dataset needs `hf auth login`."
        ) from None
    return dict(loaded) if isinstance(loaded, dict) else {"train": loaded}


def from_huggingface(
    name: str, sources: list[str], subset: str | None, named: Mapping[str, str], scratch: Path
) -> Source:
    splits = _load(sources, subset, scratch)
    others = [split_name for split_name in splits if split_name.lower() not in SPLIT_WORDS]
    rows = []
    classes: list[str] = []
    for split_name, dataset in splits.items():
        images = [field.name for field in dataset.data.schema if _is_image(field.type)]
        if not images:
            raise UserError(f"{name} has no column of images among {listing(dataset.column_names, 12)}.")
        image = named["path"] if named.get("path") in images else "image" if "image" in images else images[0]
        rest = [column for column in dataset.column_names if column not in images]
        columns = find_columns(rest, {role: named[role] for role in named if named[role] != image}, name, "label")
        cells = {role: _texts(dataset, column) for role, column in columns.items()}
        classes += getattr(dataset.features[columns["label"]], "names", [])
        if others and "domain" not in columns:  # such data sets have a split for each domain
            cells["domain"] = [split_name] * len(dataset)
        elif len(splits) > 1 and "split" not in {**named, **columns}:
            cells["split"] = [split_name] * len(dataset)
        by_role = zip(*(cells.get(role, [""] * len(dataset)) for role in USUAL), strict=True)
        found = _unpack(dataset, image, scratch / f"{rng.key(dataset._fingerprint, split_name, image):016x}.unpacked")
        for number, ((path, label, domain, split, group), (file, where)) in enumerate(zip(by_role, found, strict=True)):
            rows.append((f"{split_name}/{number:09d}", SourceRow(path or file, label, domain, split, group, where)))
    # File names are often absent, or repeated from class to class; then the row's number tells images apart.
    uses = Counter(row.path for _, row in rows)
    unique = [
        row if row.path and uses[row.path] == 1 else row._replace(path=f"{number}/{row.path}".rstrip("/"))
        for number, row in rows
    ]
    return from_rows(name, unique, classes)


def _texts(dataset: Any, column: str) -> list[str]:
    values = dataset.with_format("arrow")[column].to_pylist()
    if names := getattr(dataset.features[column], "names", None):
        return ["" if value is None or value < 0 else names[value] for value in values]  # −1 is a hidden label
    if any(isinstance(value, list | dict) for value in values[:1]):
        raise UserError(f"the column {column!r} holds several values per image. Name a column that holds one.")
    return [text(value) for value in values]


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
                name = os.path.basename(path) if os.path.isabs(path) or "://" in path else path
                if data is None:
                    yield name, Location(os.path.abspath(path)) if path else MISSING
                else:
                    yield name, Location(target, offset, len(data))
                    offset += file.write(data)
            progress.advance(len(batch))
