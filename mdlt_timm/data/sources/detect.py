"""Works out what kind of source the user gave, and reads it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from braceexpand import braceexpand

from mdlt_timm.data.images import is_image, is_junk
from mdlt_timm.data.sources.archives import ARCHIVE, archive_files, is_archive
from mdlt_timm.data.sources.base import SPLIT_WORDS, Files, Location, Source, name_key
from mdlt_timm.data.sources.folders import folder_files, from_folders
from mdlt_timm.data.sources.huggingface import SAVED, embeds_images, from_huggingface, is_dataset
from mdlt_timm.data.sources.rows import USUAL, SourceRow
from mdlt_timm.data.sources.tables import from_tables, read_metadata, read_table
from mdlt_timm.data.sources.wds import from_webdataset, is_webdataset
from mdlt_timm.errors import UserError, unknown

HUB_ID = re.compile(r"(hf-hub:|hf://datasets/)?(?P<id>(?P<user>\w[\w.-]*)/[\w.-]+)")


def read_source(
    sources: list[str],
    split_files: list[Path],
    root: Path | None,
    subset: str | None,
    columns: Mapping[str, str],
    scratch: Path,
) -> Source:
    """`scratch` takes what has to be unpacked, and must last until the images have been read."""
    for role in columns.keys() - USUAL.keys():
        raise unknown("column role", role, USUAL)
    tables = [_existing(str(file)) for file in split_files]

    def dataset(name: str, files: list[str]) -> Source:
        # With a split file, the columns named are that file's.
        source = from_huggingface(name, files, subset, {} if tables else columns, scratch)
        if not tables:
            return source
        return from_tables(name, _rows(tables, columns, None), {image.path: image.location for image in source.images})

    if hub_id := _hub_id(sources):
        return dataset(hub_id.partition("/")[2], [hub_id])
    paths = [_existing(name) for given in sources for name in _expanded(given)]
    if not paths:
        raise UserError("no source was given. Name a folder, an archive, a table or a dataset.")
    name = _name(paths)
    if all(map(embeds_images, paths)) or any((paths[0] / marker).is_file() for marker in SAVED):
        return dataset(name, list(map(str, paths)))
    if listed := [path for path in paths if path.is_file() and not is_archive(path.name)]:
        if tables or len(listed) < len(paths) or is_image(listed[0].name):
            raise UserError(
                f"{listed[0]} is no folder or archive. Give those as the source, and a table as their --split-file."
            )
        root = _existing(str(root or listed[0].absolute().parent))
        rows = _rows(listed, columns, root)
        files = _listed_files(root, rows) if root.is_dir() else archive_files(root, scratch)
        return from_tables(_name([root]), rows, files)
    if root:
        raise UserError("--root says where a table's paths start, and the source is no table. Leave it out.")

    rows = _rows(tables, columns, paths[0])
    trees = {path: folder_files(path) if path.is_dir() else archive_files(path, scratch) for path in paths}
    if len(paths) == 1 and (folder := paths[0]).is_dir():
        others = sorted(file for file in trees[folder] if not is_image(file))
        if is_dataset(folder, others) and not (tables and len(others) < len(trees[folder])):
            return dataset(name, [str(folder)])
        if not tables and (described := read_metadata(folder, others, columns)):
            return from_tables(name, described, trees[folder])
        out = scratch.parent.resolve()  # may lie in the source, and its tars are none of it
        archives = [folder / file for file in others if is_archive(file) and (folder / file).resolve().parent != out]
        # A folder of shards may have a picture for its README, and a folder of images the archive they came in.
        if archives and len(archives) >= len(trees[folder]) - len(others):
            trees = {archive: archive_files(archive, scratch) for archive in archives}
    first, files = next(iter(trees.items()))
    if not tables and first.is_file() and is_webdataset(files, columns):
        return from_webdataset(name, trees, columns)
    if tables:
        return from_tables(name, rows, _merged(trees))
    if any(columns.values()):
        raise UserError(f"{name} has folders and no columns. For columns or --group, add a table as --split-file.")
    return from_folders(name, _merged(trees))


def _hub_id(sources: list[str]) -> str | None:
    """`user/repo`, unless it looks more like a mistyped path: those are not sent to the Hub."""
    match = HUB_ID.fullmatch(sources[0]) if len(sources) == 1 else None
    looks_local = match and (
        Path(match["user"]).exists() or re.search(r"\.(csv|tsv|txt|parquet|zip|tar|t?gz)$", match[0])
    )
    return match["id"] if match and (match[1] or not looks_local) else None


def _expanded(given: str) -> list[str]:
    """webdataset's `train-{000..099}.tar`."""
    return list(braceexpand(given)) if re.search(r"\{[^{}]*\}", given) and not Path(given).exists() else [given]


def _existing(name: str) -> Path:
    path = Path(name).expanduser()
    if "://" in name:
        raise UserError("`prepare` reads local files and Hugging Face datasets, not URLs. Download the source first.")
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    return path


def _stem(path: Path) -> str:
    name = os.path.basename(os.path.abspath(path))
    return os.fsencode(ARCHIVE.sub("", name).removesuffix(".parquet")).decode(errors="replace") or "images"


def _name(paths: list[Path]) -> str:
    return _stem(paths[0] if len(paths) == 1 else Path(os.path.commonpath(list(map(os.path.abspath, paths)))))


def _rows(tables: list[Path], columns: Mapping[str, str], root: Path | None) -> list[SourceRow]:
    return [row for table in tables for row in read_table(table, columns, root)]


def _listed_files(root: Path, rows: list[SourceRow]) -> Files:
    """The files under those entries of `root` that the rows mention: a table may lie in a huge home folder."""
    mentioned = {name_key(top) for top in {row.path.partition("/")[0] for row in rows}}
    files = {}
    for entry in root.resolve().iterdir():
        if not entry.is_dir():
            files[entry.name] = Location(str(entry))
        elif name_key(entry.name) in mentioned:
            files |= {f"{entry.name}/{path}": where for path, where in folder_files(entry).items()}
    return {path: where for path, where in files.items() if "/" in path or not is_junk(path)}


def _merged(trees: dict[Path, Files]) -> Files:
    """Several folders or archives as one. Each goes under its own name, unless it is an archive that needs none."""
    if len(trees) == 1:
        return next(iter(trees.values()))
    merged: Files = {}
    for path, files in trees.items():
        stem, example = _stem(path), next(filter(is_image, files), "")
        lacks_level = example.count("/") < 2 or stem.lower() in SPLIT_WORDS
        if path.is_dir() or (lacks_level and not example.startswith(f"{stem}/")):
            files = {f"{stem}/{name}": where for name, where in files.items()}
        if twice := next(filter(is_image, sorted(merged.keys() & files.keys())), None):
            raise UserError(f"{twice} is in {path} and in another source. Rename one, or prepare them apart.")
        merged |= files
    return merged
