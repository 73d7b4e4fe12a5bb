"""Rows with named columns, from any kind of source, as labelled images."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from mdlt_timm.data.shards.manifest import Split
from mdlt_timm.data.sources.base import SPLIT_WORDS, Location, Source, SourceImage, name_key
from mdlt_timm.data.sources.folders import folder_of, left_out, meanings
from mdlt_timm.errors import UserError, listing, unknown
from mdlt_timm.runtime.progress import say

# The usual names of each role's column, the most telling first.
USUAL = {
    "path": (
        *("path", "image_path", "img_path", "file_path", "filepath", "file_name", "filename"),
        *("file", "image", "img"),
    ),
    "label": ("class_name", "label_name", "label", "class", "category", "target", "labels", "cls"),
    "domain": ("domain", "env", "environment", "domain_name"),
    "split": ("split", "set", "subset", "partition"),
    "group": (),
}


class SourceRow(NamedTuple):
    """A row's cells as text; a missing cell is empty."""

    path: str
    label: str
    domain: str
    split: str
    group: str
    location: Location


def find_column(role: str, names: Iterable[str], named: Mapping[str, str]) -> str | None:
    """The column among `names` that the user named for `role`, or else the one with a usual name. "" names none."""
    by_key = {name_key(name): name for name in names if name}
    wanted = [named[role]] if role in named else USUAL[role]
    return next((by_key[name_key(name)] for name in wanted if name_key(name) in by_key), None)


def find_columns(names: list[str], named: Mapping[str, str], where: str, needed: str) -> dict[str, str]:
    """The column of each role that has one."""
    found = {}
    for role in USUAL:
        if (column := find_column(role, names, named)) is not None:
            if sum(name_key(name) == name_key(column) for name in names) > 1:
                raise UserError(f"{where} has two columns called {column!r}. Rename one.")
            found[role] = column
        elif named.get(role):
            raise UserError(f"{where}: {unknown('column', named[role], names)}")
        elif role == needed:
            raise UserError(f"{where} has no {role} column among {listing(names, 12)}. Name it with --{role}-column.")
    return found


def text(cell: object) -> str:
    """A typed cell as text. A column of whole numbers with a gap in it is often stored as floats."""
    if isinstance(cell, float) and (cell != cell or cell.is_integer()):
        return "" if cell != cell else str(int(cell))
    return "" if cell is None else str(cell).strip()


def from_rows(name: str, rows: list[SourceRow], classes: Iterable[str] = ()) -> Source:
    """Rows without a label are left out and counted."""
    source = Source(name, [], list(classes))
    left_out(source, "unlabelled", "images without a label", [row.path for row in rows if not row.label])
    labelled = [row for row in rows if row.label]
    has_domains = any(row.domain for row in labelled)
    for path, label, domain, split, group, location in labelled:
        if has_domains and not domain:
            raise UserError(f"{path} has no domain, though other images have. Fill it in.")
        source.images.append(SourceImage(path, domain or name, label, location, _split(split, path), group or None))
    return source


def _split(word: str, path: str) -> Split | None:
    if word and word.lower() not in SPLIT_WORDS:
        raise UserError(f"{path} has the split {word!r}. Use train, val or test, another --split-column, or --resplit.")
    return SPLIT_WORDS.get(word.lower())


def with_folder_names(rows: list[SourceRow]) -> tuple[list[SourceRow], list[str]]:
    """Where images lie in class folders, let the folders say what the rows don't. Also returns the classes' order.

    That is so when the rows have no labels, or the folders' names as labels, or numbers that stand for the folders.
    """
    meaning = meanings(row.path for row in rows) if not all(row.domain and row.label for row in rows) else {}
    folders = [folder_of(row.path) for row in rows]
    names = [folder.rpartition("/")[2] for folder in folders]
    order: list[str] = []
    if not any(row.label for row in rows):
        if len({known.label for known in meaning.values()}) < 2:
            raise UserError("the rows have no labels, and the paths no class folders. Pass --label-column.")
        say("The rows have no labels, so the folders name the classes. If a column does, pass --label-column.")
        labels = [meaning[folder].label if folder in meaning else "" for folder in folders]
    elif order := _numbered(rows, folders, names):
        labels = [row.label and name for row, name in zip(rows, names, strict=True)]
    else:
        labels = [row.label for row in rows]
        if any(label and name_key(label) != name_key(name) for label, name in set(zip(labels, names, strict=True))):
            return rows, []
    has_domains, has_splits = any(row.domain for row in rows), any(row.split for row in rows)
    filled = []
    for (path, _, domain, split, group, location), folder, label in zip(rows, folders, labels, strict=True):
        if known := meaning.get(folder):
            domain = domain if has_domains else known.domain or ""
            split = split if has_splits else known.split or ""
        filled.append(SourceRow(path, label, domain, split, group, location))
    return filled, order


def _number(label: str) -> int | str:
    """The class number that a cell holds, as in `3` or a spreadsheet's `3.0`; else its text. `007` is no number."""
    with suppress(ValueError):
        if float(label).is_integer() and not re.match(r"0\d", label):
            return int(float(label))
    return label


def _numbered(rows: list[SourceRow], folders: list[str], names: list[str]) -> list[str]:
    """The class folders' names in the order of their numbers, if nearly all labels are such numbers."""
    # Numbers are compared within a domain only: copies of one data set number their classes differently.
    places = [(row.domain or folder_of(at), name) for row, at, name in zip(rows, folders, names, strict=True)]
    cells = Counter((place, row.label) for place, row in zip(places, rows, strict=True) if row.label)
    votes: dict[tuple[str, str], Counter[int | str]] = defaultdict(Counter)
    for (place, label), count in cells.items():
        votes[place][_number(label)] += count
    number = {place: labels.most_common(1)[0][0] for place, labels in votes.items()}
    if not all(name and isinstance(label, int) for (_, name), label in number.items()):
        return []
    one_to_one = len({(domain, label) for (domain, _), label in number.items()}) == len(number)
    several = len(number) > len({domain for domain, _ in number})
    agreeing = sum(votes[place][label] for place, label in number.items())
    if not one_to_one or not several or agreeing < 0.9 * cells.total():
        return []
    for row, place in zip(rows, places, strict=True) if agreeing < cells.total() else ():
        if row.label and _number(row.label) != number[place]:
            raise UserError(
                f"{row.path} has two labels: {row.label!r} in its row, and {number[place]} as the others in its folder "
                "have. Correct the row or move the image."
            )
    return [name for _, name in sorted(number, key=lambda place: (number[place], place))]
