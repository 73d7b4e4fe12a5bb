"""Domain, class and split as the folders that an image lies in."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mdlt_timm.data.images import is_image, walk
from mdlt_timm.data.shards.manifest import Split
from mdlt_timm.data.sources.base import SPLIT_WORDS, Files, Location, Source, SourceImage, split_in_name
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime.progress import say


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
    parts = {folder: folder.split("/") if folder else [] for folder in counts}
    depths: Counter[int] = Counter()
    for folder, count in counts.items():
        depths[len(parts[folder])] += count
    depth = max(depths, key=lambda depth: (depths[depth], depth), default=0)
    names = [{part[level] for part in parts.values() if len(part) >= depth} for level in range(depth)]
    splits = {level: found for level in range(depth) if (found := _splits(names[level], level == depth - 1))}
    split_level = min(splits, default=None)
    # An archive that was unpacked into a folder of its own name repeats the level: train/train/dog.
    levels = [level for level in range(depth) if level not in splits or splits[level] != splits[min(splits)]]
    while len(levels) > 2 and _wraps(levels[0], levels[1], names, parts.values()):
        del levels[0]
    if not levels:
        return {}
    known = [level for level in range(levels[0]) if level not in splits] + sorted(splits)[:1]
    deepest = max(*levels[:2], split_level or 0)
    return {
        folder: Meaning(
            part[levels[0]] if len(levels) > 1 else None,
            part[levels[:2][-1]],
            None if split_level is None else splits[split_level][part[split_level]],
        )
        for folder, part in parts.items()
        if len(part) > deepest and all(part[level] in names[level] for level in known)
    }


def _wraps(level: int, below: int, names: list[set[str]], parts: Iterable[list[str]]) -> bool:
    """Whether a level is one folder round everything, and not the one domain whose classes have subfolders."""
    beside = (part for part in parts if len(part) > below and part[level] not in names[level])
    return len(names[level]) == 1 and not any(part[below] in names[below] for part in beside)


def _splits(names: set[str], last: bool) -> dict[str, Split]:
    """The split of each of a level's folders, if they are splits. One of several classes may well be called `train`."""
    splits = {name: SPLIT_WORDS[name.lower()] for name in names if name.lower() in SPLIT_WORDS}
    others = sorted(names - splits.keys())
    if not others:
        return splits
    if last:
        return {}
    if len(set(splits.values())) > 1:
        raise UserError(f"{listing(others)} lies beside folders that name splits. Move it into one of them, or away.")
    # `training_set` and `test_set` differ in the split alone; `lab_train` and `field_test` are domains.
    splits = {name: split for name in names if (split := split_in_name(name))}
    rests = {tuple(word for word in re.findall(r"[^\W_]+", name.lower()) if word not in SPLIT_WORDS) for name in names}
    return splits if len(splits) == len(names) and len(set(splits.values())) > 1 and len(rests) == 1 else {}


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
