"""A source that is folders of images and nothing else."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

from mdlt_timm.data.images import is_image, say_locked, walk
from mdlt_timm.data.sources.base import Files, Location, Source, folder_of, name_key
from mdlt_timm.data.sources.levels import CONTAINER, Meaning, meanings
from mdlt_timm.data.sources.reading import Reading
from mdlt_timm.data.sources.rows import SourceRow, from_rows, share_no_class
from mdlt_timm.data.sources.split_names import VAGUE, announced
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime.progress import say

BESIDE_IMAGES = re.compile(r"masks?|labels?|annotations?|segmentations?|ground[_ -]?truth|thumb(nail)?s", re.IGNORECASE)
# The parts of a download, and a camera's own folders.
NO_CLASS = re.compile(r"(?i:dcim|(.*[_ -])?part[_ -]?\d+)|[1-9]\d\d[A-Z_][A-Z\d_]{4}")
TABLE = re.compile(r"\.([ct]sv|xlsx|jsonl?|parquet)$", re.IGNORECASE)
DATE = re.compile(r"(19|20)\d\d([_.-]?\d\d){0,2}")


def folder_files(folder: Path, locked: Callable[[str], None] = say_locked) -> Files:
    base = str(folder.resolve())
    return {path: Location(f"{base}/{path}") for path in walk(base, locked)}


def from_folders(name: str, files: Files, reading: Reading) -> Source:
    paths = list(filter(is_image, files))
    counts = Counter(map(folder_of, paths))
    meaning = meanings(counts, reading.splits, reading.layout)
    if not any(known.label for known in meaning.values()):
        found = "its images lie in no class folders" if paths else "it holds no images"
        tables = sorted(path for path in files if TABLE.search(path) and path.count("/") < 2)
        raise UserError(
            f"cannot read {name}: {found}. Arrange them as <domain>/<class>/<image>, name the levels with --layout, "
            f"or list the images in a --split-file{f' (it holds {listing(tables, 3)})' if tables else ''}."
        )
    check_guess(name, meaning, counts, reading)
    rows, strays = [], []
    for path in paths:
        domain, label, split, group = meaning[folder_of(path)]
        if label:
            rows.append(SourceRow(path, label, domain, split, group, files[path]))
        else:
            strays.append(path)
    source = from_rows(name, rows, reading)
    source.left_out("outside_class_folders", "images that lie in no class folder", strays)
    source.left_out("not_images", "files without an image's extension", files.keys() - paths)
    return source


def check_guess(name: str, meaning: dict[str, Meaning], counts: Counter[str], reading: Reading) -> None:
    """Refuse a guess at the class folders that is as likely wrong as right. Show one that stands."""
    labelled = {folder: known for folder, known in sorted(meaning.items()) if known.label}
    example = max(labelled, key=counts.__getitem__)
    if not reading.layout and (doubt := _doubt(labelled, counts, reading)):
        raise UserError(f"cannot tell what the folders of {name}, such as {example}, stand for: {doubt}")
    if "/" in example:
        roles = zip(("domain", "class", "split", "group"), labelled[example], strict=True)
        read = ", ".join(f"{role} {value}" for role, value in roles if value)
        say(f"Read the folder {example} as {read}{'' if reading.layout else ' (--layout changes that)'}.")
        if not reading.layout and all(DATE.fullmatch(known.label) for known in labelled.values()):
            say("Warning: the classes are dates. If the level above them is the class, pass --layout 'class/*'.")


def _doubt(labelled: dict[str, Meaning], counts: Counter[str], reading: Reading) -> str | None:
    classes = sorted({known.label for known in labelled.values()})
    if all(any(kind.fullmatch(label) for kind in (CONTAINER, BESIDE_IMAGES, NO_CLASS)) for label in classes):
        return (
            f"the classes would be {listing(classes, 3)}. Give the labels as a --split-file, or name the levels, "
            f"as in --layout class/{classes[0]}."
        )
    if reading.columns.get("domain") != "" and share_no_class(known[:2] for known in labelled.values()):
        return (
            "as <domain>/<class>, no class is in two domains. Pass --layout class/group (or 'class/*') if the upper "
            "level is the class, '*/class' if the lower is, or domain/class if that is right."
        )
    domains = sorted({known.domain for known in labelled.values()})
    if len(domains) > 1 and (aside := next(filter(BESIDE_IMAGES.fullmatch, domains), None)):
        other = next(domain for domain in domains if domain != aside)
        return f"{aside} would be a domain. Pass --layout {other}/class to read {other} alone, or else domain/class."
    by_split: dict[str, set[str]] = defaultdict(set)
    for known in labelled.values():
        by_split[known.split].add(name_key(known.label))
    trained = {label for split, some in by_split.items() if reading.splits.loosely(split) == "train" for label in some}
    for split, some in by_split.items():
        if trained and reading.splits.loosely(split) == "test" and not some & trained:
            return (
                f"the folders in {split}, such as {min(some)}, are none of the training classes. "
                f"Pass --splits {shlex.quote(split)}=drop if they are no labels, or else --layout."
            )
    vague = len(domains) > 1 and all(map(VAGUE.fullmatch, domains))
    if by_split.keys() != {""} and vague:
        return f"{listing(domains, 3)} may split the same images in several ways. Give one of them, or pass --layout."
    if by_split.keys() == {""} and (vague or domains == ["0", "1", "2"]):
        return (
            f"{listing(domains, 3)} may be domains or splits. Pass --layout domain/class, "
            f"or --splits {domains[0]}=USE {domains[-1]}=USE with train, val, test or drop as USE."
        )
    for known in labelled.values():
        if known.split == known.label and reading.splits.plainly(known.label) == "test" and announced(known.label):
            return (
                f"{known.label} may be a class or a split. Pass --layout class or so, or --splits {known.label}=drop."
            )
    known_classes = set(map(name_key, classes))
    for folder, known in labelled.items():
        below = folder.rpartition("/")[2]
        if name_key(below) in known_classes - {name_key(known.label), name_key(known.split)} and not known.domain:
            return f"{below} is a class, and also a folder in the class {known.label}. Even them out, or pass --layout."
    if len({known.domain for known in labelled.values()}) == 1:
        tops = {folder_of(folder_of(folder)) for folder in labelled if "/" in folder}
        beside = [folder for folder in counts.keys() - labelled.keys() if folder and folder_of(folder) in tops]
        splitless = [folder for folder in beside if not reading.splits.loosely(folder)]
        if 5 * sum(counts[folder] for folder in splitless) > counts.total():
            return (
                f"{min(splitless)} has no subfolders, and the folder beside it has. Pass --layout, such as 'class/*'."
            )
    return None
