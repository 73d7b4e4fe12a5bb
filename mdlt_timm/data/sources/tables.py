"""Tables of any format, as rows, joined to the files that they name."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path, PurePath
from typing import Any

from mdlt_timm.data.images import UnreadableImage, is_image
from mdlt_timm.data.sources import formats
from mdlt_timm.data.sources.base import MISSING, Files, Location, Source, inside, name_key
from mdlt_timm.data.sources.camtrap import from_package, is_package
from mdlt_timm.data.sources.cells import URL
from mdlt_timm.data.sources.coco import from_coco, is_coco
from mdlt_timm.data.sources.columns import Columns
from mdlt_timm.data.sources.completion import completed
from mdlt_timm.data.sources.finder import Finder, usual_prefix
from mdlt_timm.data.sources.reading import Reading
from mdlt_timm.data.sources.rows import TEXTS, SourceRow, from_rows
from mdlt_timm.data.sources.table import SEVERAL, Table
from mdlt_timm.errors import UserError

# Tables that describe the folder they lie in, and a word that tells them from others of that name.
SELF_DESCRIBING = {
    **dict.fromkeys(("metadata.csv", "metadata.jsonl", "metadata.parquet"), b"file_name"),  # Hugging Face's
    "_classes.csv": b"filename",  # Roboflow's
    "_annotations.coco.json": b"file_name",
    "datapackage.json": b'"observations"',
}
PASSED_OVER = {"corrupt": "images that are marked corrupt", "videos": "videos and other media that are no images"}


def content_of(name: str, where: Location) -> bytes:
    try:
        return where.read()
    except UnreadableImage as error:
        raise UserError(f"cannot read {name}: {error}. Check the path and its permissions.") from None


def load_tables(name: str, locate: Callable[[str], Location], named: Mapping[str, str]) -> list[Table]:
    """The tables in the file `name`. `locate` says where a file of a given name is."""
    data, kind = content_of(name, locate(name)), PurePath(name).suffix.lower()
    if kind == ".parquet":
        return [formats.from_parquet(name, data)]
    if kind in (".xlsx", ".xlsm"):
        return formats.from_workbook(name, data, named)
    if kind not in (".json", ".jsonl", ".ndjson"):
        return [formats.from_text(name, data, named)]
    return json_tables(name, formats.parsed_json(name, data), locate, named)


def json_tables(name: str, content: Any, locate: Callable[[str], Location], named: Mapping[str, str]) -> list[Table]:
    if is_coco(content):
        return [from_coco(name, content)]
    if is_package(content):
        return [from_package(name, content, partial(_resource, name, locate))]
    if isinstance(content, dict) and "detection_categories" in content:
        raise UserError(f"{name} holds a detector's boxes, and no labels. Give it as --boxes, beside labelled images.")
    return formats.from_json(name, content, named)


def _resource(package: str, locate: Callable[[str], Location], path: str) -> Table:
    if URL.match(path):
        raise UserError(f"{package} has a table at {path}. Download it, and put its file name there instead.")
    name = posixpath.join(posixpath.dirname(package), inside(path, package, "Move that table into the package."))
    return load_tables(name, locate, {"path": "deploymentID"})[0]


class Listing:
    """The rows of some tables, not yet joined to files."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.tables: list[list[SourceRow]] = []
        self.classes: list[str] = []
        self.passed_over: dict[str, list[str]] = defaultdict(list)
        self._announced: list[dict[str, str]] = []
        self._absent: dict[str, UserError] = {}  # by role, where a table lacks the column that the user named
        self._present: set[str] = set()  # the roles that some table has a column for

    @property
    def rows(self) -> list[SourceRow]:
        return [row for rows in self.tables for row in rows]

    def add_file(self, file: Path, root: Path | None = None, *, by_folder: bool = False) -> None:
        """An absolute path in the file is taken if it lies under `root`. Its folder may name its split, `by_folder`."""
        folder = file.absolute().parent.name
        split = folder if by_folder and self.reading.splits.plainly(folder) else ""
        roots = [f"{each}/".replace("//", "/") for each in (root.absolute(), root.resolve())] if root else []
        for table in load_tables(str(file), Location, self.reading.columns):
            self.add(table, roots=roots, named_split=split)

    def add_described(self, files: Files) -> None:
        """Add those of `files` that describe their own folder."""
        for name in sorted(path for path in files if not is_image(path)):
            folder, slash, base = name.rpartition("/")
            if (word := SELF_DESCRIBING.get(base)) and word in content_of(name, files[name]).replace(b"\0", b""):
                for table in load_tables(name, lambda path: files.get(path, MISSING), self.reading.columns):
                    self.add(table, prefix=folder + slash)

    def add(self, table: Table, *, roots: list[str] | None = None, prefix: str = "", named_split: str = "") -> None:
        if table.header and not len(table):
            raise UserError(f"{table.name} names no images. Give it a row for each.")
        columns = Columns(table, self.reading, needed="path", alone=False)
        self._absent = columns.absent | self._absent
        self._present |= columns.cells.keys() - columns.absent.keys()
        if columns.titles not in self._announced:
            self._announced.append(columns.titles)
            columns.announce()
        splits = self.reading.splits
        in_name = splits.in_file(table.sheet) or splits.in_file(PurePath(table.name).stem) or named_split
        in_name = "" if "split" in columns.cells else in_name
        rows = []
        cells = zip(*map(columns.of, ("path", "label", "domain", "split", "group", "alias")), strict=True)
        for number, (path, labels, domain, split, group, alias) in enumerate(cells):
            if not path:
                if labels:
                    raise UserError(f"{table.place(number)} has a label but no path. Fill it in, or delete the row.")
                continue
            if not URL.match(path):
                if path.startswith("/"):
                    path = next((path.removeprefix(root) for root in roots or () if path.startswith(root)), path)
                mend = "Make it relative, or pass a --root that holds every image."
                path = prefix + inside(path, table.place(number), mend)
            for label in labels.split(SEVERAL):
                rows.append(SourceRow(path, label, domain, split or in_name, group, MISSING, table.name, alias))
        if not rows:
            raise UserError(f"{table.name} names no images. Give it a row for each.")
        # Two animals of one kind are two annotations, and no mistake.
        self.tables.append(list(dict.fromkeys(rows)) if table.roles else rows)
        earlier = set(map(name_key, self.classes))
        self.classes += [label for label in columns.classes if name_key(label) not in earlier]
        for note, paths in table.passed_over.items():
            self.passed_over[note] += [prefix + path for path in paths]

    def over(self, name: str, own: list[SourceRow], classes: list[str]) -> Source:
        """Joined to a source that has rows of its own, which supply whatever no table has."""
        self.classes = self.classes or classes
        return self.joined(name, {row.path: row.location for row in own}, own)

    def joined(self, name: str, files: Files, own: Sequence[SourceRow] = ()) -> Source:
        """Images that no row names are left out and counted; rows whose file is absent are missing images."""
        for role in sorted(self._absent.keys() - self._present):
            raise self._absent[role]
        finder, rows, remote = Finder(files), [], []
        for listed in self.tables:
            found = finder(listed)
            prefix = usual_prefix(listed, found) if None in found else ""
            for row, file in zip(listed, found, strict=True):
                if file:
                    rows.append(SourceRow(file, *row[1:5], files[file], row.table))
                elif URL.match(row.path):
                    remote.append(row.path)
                else:
                    rows.append(row._replace(path=prefix + row.path))
        if all(row.location is MISSING for row in rows):
            example = next(filter(is_image, files), None)
            there = f": paths there look like {example}" if example else ""
            raise UserError(
                f"none of the listed images, such as {self.tables[0][0].path}, is in {name}{there}. "
                + ("Download them first. " if remote else "")
                + "Give the folder that the paths start from as the source, and the table as its --split-file."
            )
        rows = _merged(rows) if len(self.tables) > 1 else rows
        by_name = "split" not in self._present and {row.split for row in rows} == {"train"}
        if own:
            rows = _filled(rows, own, split=by_name and any(row.split for row in own))
        rows, order = completed(name, rows, self.reading, only_train_by_name=by_name and not own)
        source = from_rows(name, rows, self.reading, order or self.classes)
        source.left_out("remote", "images that are listed by URL and have no copy here", remote)
        listed_files = {row.path for row in rows}
        for note, paths in self.passed_over.items():
            source.left_out(note, PASSED_OVER[note], paths)
            listed_files.update(filter(None, finder([SourceRow(path, "", "", "", "") for path in paths])))
        source.left_out("unlisted", "images that are not listed", filter(is_image, files.keys() - listed_files))
        return source


def _filled(rows: list[SourceRow], own: Sequence[SourceRow], *, split: bool) -> list[SourceRow]:
    """The rows, with the roles that none of them has taken from `own`; with `split`, that role too."""
    roles = [role for role in TEXTS if not any(map(attrgetter(role), rows)) or (split and role == "split")]
    by_path = defaultdict(list)
    for row in own:
        by_path[row.path].append({role: getattr(row, role) for role in roles})
    return [row._replace(**cells) for row in rows for cells in by_path.get(row.path, [{}])]


def _merged(rows: list[SourceRow]) -> list[SourceRow]:
    """One table may have an image's label and another its split: each row takes what it lacks from the others."""
    uses = Counter(row.path for row in rows)
    by_path = defaultdict(list)
    for row in rows:
        if uses[row.path] > 1:
            by_path[row.path].append(row)
    merged = [row for row in rows if uses[row.path] == 1]
    for same in by_path.values():
        first = [next(filter(None, cells), "") for cells in zip(*(row[1:5] for row in same), strict=True)]
        filled = {
            tuple(cell or other for cell, other in zip(row[1:5], first, strict=True)): row for row in reversed(same)
        }
        merged += [row._replace(label=c[0], domain=c[1], split=c[2], group=c[3]) for c, row in filled.items()]
    return merged
