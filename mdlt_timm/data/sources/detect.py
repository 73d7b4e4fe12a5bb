"""Works out what kind of source the user gave, and reads it."""

import gc
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from braceexpand import braceexpand

from mdlt_timm.data.images import is_image, is_junk
from mdlt_timm.data.sources.archives import ARCHIVE, archive_files, is_archive
from mdlt_timm.data.sources.base import Files, Location, Source, name_key
from mdlt_timm.data.sources.column_names import USUAL
from mdlt_timm.data.sources.crops import crop, names_classes
from mdlt_timm.data.sources.folders import folder_files, from_folders
from mdlt_timm.data.sources.hub import CARD, configurations, hub_id, snapshot
from mdlt_timm.data.sources.huggingface import SAVED, dataset_rows, embeds_images, from_huggingface
from mdlt_timm.data.sources.prepared import is_prepared, prepared_rows
from mdlt_timm.data.sources.reading import Reading
from mdlt_timm.data.sources.rows import from_rows, keep_single_labels, share_no_class
from mdlt_timm.data.sources.split_names import announced
from mdlt_timm.data.sources.tables import Listing
from mdlt_timm.data.sources.wds import from_webdataset, is_webdataset
from mdlt_timm.errors import UserError, unknown
from mdlt_timm.runtime.progress import say


@contextmanager
def _without_collector() -> Iterator[None]:
    """Reading makes millions of tuples and no cycles, and Python would search them for cycles again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_collector()
def read_source(
    sources: list[str], split_files: list[Path], root: Path | None, reading: Reading, scratch: Path
) -> Source:
    """`scratch` takes what has to be unpacked, and must last until the images have been read."""
    for role in reading.columns.keys() - USUAL.keys():
        raise unknown("column role", role, USUAL)
    tables = [_existing(str(file)) for file in split_files]
    boxes = reading.boxes and _existing(str(reading.boxes))
    if repo := hub_id(sources):
        name, folder = repo.partition("/")[2], snapshot(repo, reading.subset)
        source = (
            _local(name, [folder], tables, root, reading, scratch)
            if folder
            else _dataset(name, [repo], _listing(tables, reading, None), scratch)
        )
    elif paths := [_existing(name) for given in sources for name in _expanded(given)]:
        source = _local(_name(paths), paths, tables, root, reading, scratch)
    else:
        raise UserError("no source was given. Name a folder, an archive, a table or a dataset.")
    reading.splits.check_used()
    if boxes:
        crop(source, boxes, reading.box_confidence)
    else:
        keep_single_labels(source)
    if share_no_class((image.domain, image.label) for image in source.images):
        say(
            "Warning: no class is in two domains, so a model can tell the classes by their domain. "
            "If the domains are none, pass --domain-column none."
        )
    return source


def _local(
    name: str, paths: list[Path], tables: list[Path], root: Path | None, reading: Reading, scratch: Path
) -> Source:
    if all(map(embeds_images, paths)) or any((paths[0] / marker).is_file() for marker in SAVED):
        return _dataset(name, list(map(str, paths)), _listing(tables, reading, None), scratch)
    if listed := [path for path in paths if path.is_file() and not is_archive(path.name)]:
        if len(listed) < len(paths) or is_image(listed[0].name):
            raise UserError(
                f"{listed[0]} is no folder or archive. Give those as the source, and a table as their --split-file."
            )
        return _tables(listed, tables, root, reading, scratch)
    if root:
        raise UserError("--root says where a table's paths start, and the source is no table. Leave it out.")
    listing = _listing(tables, reading, paths[0])
    if len(paths) == 1 and is_prepared(paths[0]):
        rows, made = prepared_rows(paths[0])
        source = (
            listing.over(made.name, rows, made.classes) if tables else from_rows(made.name, rows, reading, made.classes)
        )
        return replace(source, crops=made.crops, value_range=made.value_range)

    locked: list[str] = []
    trees = {path: folder_files(path, locked.append) for path in paths if path.is_dir()}
    # The images that a table lists are missed one by one. Without a table, nobody knows what such a folder holds.
    if locked and not (tables or reading.skip_unreadable):
        raise UserError(
            f"you have no permission to read the folder {min(locked)} of {name}. Allow it, or add --skip-unreadable."
        )
    source = _from_trees(name, paths, trees, listing, scratch)
    source.left_out("unreadable_folders", "folders that you have no permission to read", locked)
    return source


def _from_trees(name: str, paths: list[Path], trees: dict[Path, Files], listing: Listing, scratch: Path) -> Source:
    """Folders and archives. `trees` has the files of the folders, and `listing` the split files."""
    reading, tables = listing.reading, bool(listing.tables)
    beside: Files = {}
    if len(paths) == 1 and (folder := paths[0]).is_dir():
        others = sorted(file for file in trees[folder] if not is_image(file))
        images = len(trees[folder]) - len(others)
        embedded = [folder / file for file in others if embeds_images(folder / file)]
        if embedded and not (tables and images):
            # Without a card that names the files, `datasets` would pass over those of a split that it doesn't know.
            given = [folder] if reading.subset or configurations(folder / CARD) else embedded
            return _dataset(name, list(map(str, given)), listing, scratch)
        out = scratch.parent.resolve()  # may lie in the source, and its tars are none of it
        archives = [folder / file for file in others if is_archive(file) and (folder / file).resolve().parent != out]
        # A folder of shards may have a picture for its README, and a folder of images the archive they came in.
        if archives and len(archives) >= images:
            paths, beside = archives, {file: trees[folder][file] for file in others if not is_archive(file)}
    for path in paths:
        if not path.is_dir():
            trees[path] = archive_files(path, scratch)
            if not (tables or paths[0].is_dir()) and is_webdataset(trees[path], reading.columns):
                return from_webdataset(name, paths, reading, scratch)
    files = _merged({path: trees[path] for path in paths})
    if not tables:
        listing.add_described(beside | files)
    if not listing.tables and reading.boxes and not reading.layout and names_classes(reading.boxes, files):
        listing.add_file(reading.boxes, paths[0])
    if listing.tables:
        return listing.joined(name, files)
    if any(reading.columns.values()):
        raise UserError(
            f"{name} has folders and no columns. Name the levels with --layout, as in class/group, "
            "or add a table as --split-file."
        )
    return from_folders(name, files, reading)


def _dataset(name: str, files: list[str], listing: Listing, scratch: Path) -> Source:
    reading = listing.reading
    if not listing.tables:
        return from_huggingface(name, files, reading, scratch)
    # With a split file, the columns named are that file's.
    rows, classes = dataset_rows(name, files, Reading(splits=reading.splits, subset=reading.subset), scratch)
    return listing.over(name, rows, classes)


def _tables(tables: list[Path], further: list[Path], root: Path | None, reading: Reading, scratch: Path) -> Source:
    """Without a root, paths start from the folder that holds all the tables."""
    given, root = root, _existing(str(root or os.path.commonpath([table.absolute().parent for table in tables])))
    listing = _listing(tables + further, reading, root)
    if not root.is_dir():
        return listing.joined(_name([root]), archive_files(root, scratch))
    return listing.joined(_name([root]), folder_files(root) if given else _listed_files(root, listing))


def _listing(tables: list[Path], reading: Reading, root: Path | None) -> Listing:
    listing = Listing(reading)
    names = Counter(table.name for table in tables)
    for table in tables:
        listing.add_file(table, root, by_folder=names[table.name] > 1)
    return listing


def _listed_files(root: Path, listing: Listing) -> Files:
    """Only those entries of `root` that the rows mention, if they are there: a table may lie in a huge home folder."""
    tops = [row.path.partition("/")[0] for row in listing.rows]
    mentioned, entries = {top: name_key(top) for top in set(tops)}, list(root.resolve().iterdir())
    present = {name_key(name) for entry in entries for name in (entry.name, entry.stem)}
    if 2 * sum(mentioned[top] in present for top in tops) <= len(tops):
        return folder_files(root)
    files, keys = {}, set(mentioned.values())
    for entry in entries:
        if not entry.is_dir():
            files[entry.name] = Location(str(entry))
        elif name_key(entry.name) in keys:
            files |= {f"{entry.name}/{path}": where for path, where in folder_files(entry).items()}
    return {path: where for path, where in files.items() if "/" in path or not is_junk(path)}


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


def _merged(trees: dict[Path, Files]) -> Files:
    """Several folders or archives as one. Each goes under its own name, unless it is an archive that needs none."""
    if len(trees) == 1:
        return next(iter(trees.values()))
    merged: Files = {}
    top = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in trees])
    for path, files in trees.items():
        stem, example = _stem(path), next(filter(is_image, files), "")
        lacks_level = example.count("/") < 2 or (announced(stem) and not any(map(announced, example.split("/")[:-1])))
        # `train/cats.zip` and `test/cats.zip` have their split in the folder that they lie in.
        above = [name for name in Path(os.path.abspath(path)).parent.relative_to(top).parts if announced(name)]
        above += [stem] if path.is_dir() or (lacks_level and not example.startswith(f"{stem}/")) else []
        files = {"/".join([*above, name]): where for name, where in files.items()}
        if twice := next(filter(is_image, sorted(merged.keys() & files.keys())), None):
            raise UserError(f"{twice} is in {path} and in another source. Rename one, or prepare them apart.")
        merged |= files
    return merged
