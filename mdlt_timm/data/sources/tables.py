"""CSV, TSV and Parquet tables and `path label` lists, joined to the files that they name."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import accumulate, islice
from os.path import commonprefix
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mdlt_timm.data.images import SUFFIXES, is_image
from mdlt_timm.data.sources.base import MISSING, Files, Source, inside, name_key, split_in_name
from mdlt_timm.data.sources.folders import left_out
from mdlt_timm.data.sources.rows import (
    USUAL,
    SourceRow,
    find_column,
    find_columns,
    from_rows,
    text,
    with_folder_names,
)
from mdlt_timm.errors import UserError

HEADER_WITHIN = 30  # lines
LIST_LINE = re.compile(rf"(.+(?:{'|'.join(map(re.escape, SUFFIXES))}))[ \t]+(\S.*)", re.IGNORECASE)

Lines = Iterator[tuple[int, list[str]]]  # each one's number and cells


def read_table(table: Path, named: Mapping[str, str], root: Path | None) -> list[SourceRow]:
    """The rows, not yet joined to files. An absolute path is taken if it lies under `root`."""
    header, lines = _parquet(table, named) if table.suffix.lower() == ".parquet" else _text(table, named)
    columns = find_columns(header, named, str(table), needed="path")
    # Lines are padded, so a role without a column reads the empty last cell.
    positions = [header.index(columns[role]) if role in columns else -1 for role in USUAL]
    padding = [""] * (len(header) + 1)
    named_split = "" if "split" in columns else split_in_name(table.stem) or ""
    roots = [f"{folder}/" for folder in (root.absolute(), root.resolve())] if root else []
    rows = []
    for line, cells in lines:
        if len(cells) > len(header) and any(cell.strip() for cell in cells[len(header) :]):
            raise UserError(f"{table}, line {line} has more cells than the header. Put quotes round such a value.")
        cells = cells + padding
        path, label, domain, split, group = [cells[position].strip() for position in positions]
        if not path:
            if label:
                raise UserError(f"{table}, line {line} has a label but no path. Fill it in, or delete the row.")
            continue
        if path == columns["path"]:  # the header again, where tables were joined
            continue
        if path.startswith("/"):
            path = next((path.removeprefix(folder) for folder in roots if path.startswith(folder)), path)
        path = inside(path, f"{table}, line {line}", "Make it relative, or pass a --root that holds every image.")
        rows.append(SourceRow(path, label, domain, split or named_split, group, MISSING))
    if not rows:
        raise UserError(f"{table} names no images. Give it a row for each.")
    return rows


def read_metadata(folder: Path, files: list[str], named: Mapping[str, str]) -> list[SourceRow]:
    """The rows of a Hugging Face image folder's `metadata.csv` files. `datasets` would read `007` as 7."""
    rows = []
    for file in files:
        parent, slash, name = file.rpartition("/")
        if name == "metadata.csv":
            with (folder / file).open("rb") as table:
                if b"file_name" not in table.readline():  # other tables bear this name too
                    continue
            split = split_in_name(parent) or ""
            for row in read_table(folder / file, named, None):
                rows.append(row._replace(path=parent + slash + row.path, split=row.split or split))
    return rows


def _parquet(table: Path, named: Mapping[str, str]) -> tuple[list[str], Lines]:
    try:
        header = list(find_columns(pq.read_schema(table).names, named, str(table), needed="path").values())
        columns = pq.read_table(table, columns=list(dict.fromkeys(header))).to_pydict()
    except pa.ArrowInvalid:
        raise UserError(f"{table} is not a whole Parquet file. Export or copy it again.") from None
    return list(columns), enumerate(([text(cell) for cell in row] for row in zip(*columns.values(), strict=True)), 1)


def _text(table: Path, named: Mapping[str, str]) -> tuple[list[str], Lines]:
    try:
        content = table.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{table} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    top = [line.strip() for line in islice(io.StringIO(content), HEADER_WITHIN)]
    headers = []
    for number, line in enumerate(top):
        for delimiter in ",;\t|":
            with suppress(csv.Error):
                cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
                # The header is the first of the lines with the most known names, which passes over titles.
                known = sum(find_column(role, cells, named) is not None for role in USUAL)
                headers.append((known, -number, len(cells), delimiter))
    known, above, _, delimiter = max(headers, default=(0, 0, 0, ","))
    if not known and any(map(LIST_LINE.fullmatch, top)):
        return ["path", "label"], _list_lines(table, content)
    lines = _delimited(table, content, delimiter, -above)
    return [cell.strip() for cell in next(lines, (0, ["(nothing)"]))[1]], lines


def _delimited(table: Path, content: str, delimiter: str, skip: int) -> Lines:
    body = islice(io.StringIO(content), skip, None)
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield skip + reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{table}, line {skip + reader.line_num}: {error}. Check its quotes.") from None


def _list_lines(table: Path, content: str) -> Lines:
    for number, line in enumerate(map(str.strip, io.StringIO(content)), 1):
        if match := LIST_LINE.fullmatch(line):
            yield number, list(match.groups())
        elif line and not line.startswith("#"):
            raise UserError(f"{table}, line {number} is not `path label`: {line[:80]!r}. Correct or delete it.")


@lru_cache(maxsize=4096)
def _folder_key(folder: str) -> str:
    return "/".join(map(name_key, folder.split("/")))


def _path_key(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{_folder_key(folder)}/{name_key(name)}"


class Finder:
    """Finds a listed path among files: as it is, inside folders that wrap all images, or spelled another way.

    An image may be listed without its extension, as in a table of ids.
    """

    def __init__(self, files: Files) -> None:
        self.files = files
        images = [path for path in files if is_image(path) and "/" in path]
        first, last = min(images, default="").split("/")[:-1], max(images, default="").split("/")[:-1]
        wrapping = commonprefix([first, last])  # noqa: RUF071 (lists are compared folder by folder)
        self.prefixes = list(accumulate((f"{name}/" for name in wrapping), initial=""))

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        by_key = defaultdict(list)
        for path in self.files:
            by_key[_path_key(path)].append(path)
            if is_image(path):
                by_key[_path_key(path.rpartition(".")[0])].append(path)
        return by_key

    def __call__(self, path: str) -> str | None:
        for prefix in self.prefixes:
            if prefix + path in self.files:
                return prefix + path
        for prefix in self.prefixes:
            if len(found := self._by_key.get(_path_key(prefix + path), [])) == 1:
                return found[0]
        return None


def from_tables(name: str, rows: list[SourceRow], files: Files) -> Source:
    """Images that the rows don't name are left out and counted; rows whose file is absent are missing images."""
    rows, classes = with_folder_names(rows)
    find = Finder(files)
    for number, (path, label, domain, split, group, _) in enumerate(rows):
        if found := find(path):
            rows[number] = SourceRow(found, label, domain, split, group, files[found])
    if all(row.location is MISSING for row in rows):
        example = next(filter(is_image, files), None)
        there = f": paths there look like {example}" if example else ""
        raise UserError(
            f"none of the listed images, such as {rows[0].path}, is in {name}{there}. "
            "Give the folder that the paths start from as the source, and the table as its --split-file."
        )
    source = from_rows(name, rows, classes)
    unlisted = files.keys() - {row.path for row in rows}
    left_out(source, "unlisted", "images that are not listed", list(filter(is_image, unlisted)))
    return source
