"""Domain, class and split as the folders that an image lies in."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mdlt_timm.data.images import is_image, walk
from mdlt_timm.data.manifest import Split
from mdlt_timm.data.sources.base import SPLIT_WORDS, Files, Location, Source, SourceImage
from mdlt_timm.errors import UserError, listing
from mdlt_timm.progress import say


class Meaning(NamedTuple):
    domain: str | None
    label: str
    split: Split | None


def folder_files(folder: Path) -> Files:
    base = str(folder.resolve())
    return {path: Location(f"{base}/{path}") for path in walk(base)}


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def meanings(paths: Iterable[str]) -> dict[str, Meaning]:
    """What each folder of these images stands for; folders above the class level are absent.

    Most images decide whether the levels are `<class>` or `<domain>/<class>`. One more level, anywhere, may name the
    split. Folders that wrap everything are passed over, and folders below the class are part of it.
    """
    counts = Counter(map(folder_of, paths))
    depths: Counter[int] = Counter()
    for folder, count in counts.items():
        depths[folder.count("/") + 1 if folder else 0] += count
    depth = max(depths, key=lambda depth: (depths[depth], depth), default=0)
    parts = {folder: folder.split("/") for folder in counts if folder and folder.count("/") + 1 >= depth}
    names = [{part[level] for part in parts.values()} for level in range(depth)]
    split_level = next((level for level in range(depth) if _names_splits(names[level], level == depth - 1)), None)
    levels = [level for level in range(depth) if level != split_level]
    while len(levels) > 2 and len(names[levels[0]]) == 1:
        del levels[0]
    if not levels:
        return {}
    return {
        folder: Meaning(
            part[levels[0]] if len(levels) > 1 else None,
            part[levels[:2][-1]],
            None if split_level is None else SPLIT_WORDS[part[split_level].lower()],
        )
        for folder, part in parts.items()
    }


def _names_splits(names: set[str], last: bool) -> bool:
    """Whether a level's folders are splits. One of several classes may well be called `train`."""
    splits = {SPLIT_WORDS[name.lower()] for name in names if name.lower() in SPLIT_WORDS}
    others = sorted(name for name in names if name.lower() not in SPLIT_WORDS)
    if others and len(splits) > 1 and not last:
        raise UserError(f"{listing(others)} lies beside folders that name splits. Move it into one of them, or away.")
    return not others


def from_folders(name: str, files: Files) -> Source:
    paths = list(filter(is_image, files))
    meaning = meanings(paths)
    if not meaning:
        found = "its images lie in no class folders" if paths else "it holds no images"
        raise UserError(
            f"cannot read {name}: {found}. Arrange them as <domain>/<class>/<image>, or list them in a --split-file."
        )
    images, strays = [], []
    for path in paths:
        if known := meaning.get(folder_of(path)):
            images.append(SourceImage(path, known.domain or name, known.label, files[path], known.split))
        else:
            strays.append(path)
    source = Source(name, images)
    left_out(source, "outside_class_folders", "images that lie in no class folder", strays)
    left_out(source, "not_images", "files without an image's extension", [path for path in files if not is_image(path)])
    return source


def left_out(source: Source, note: str, what: str, paths: list[str]) -> None:
    if paths:
        source.notes[note] = len(paths)
        say(f"Left out {len(paths):,} {what}: {listing(sorted(paths), 3)}.")
