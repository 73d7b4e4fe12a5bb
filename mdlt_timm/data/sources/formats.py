"""Files of rows as tables of text: delimited text, `path label` lists, Excel workbooks, JSON and Parquet."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import PurePath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from charset_normalizer import from_bytes

from mdlt_timm.data.images import SUFFIXES, is_image
from mdlt_timm.data.sources.base import name_key
from mdlt_timm.data.sources.column_names import is_known
from mdlt_timm.data.sources.split_names import SplitNames
from mdlt_timm.data.sources.table import NUMBER, Table, is_plain, text
from mdlt_timm.errors import UserError
from mdlt_timm.runtime.progress import say

HEADER_WITHIN = 30  # lines
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
DELIMITERS = ",;\t|"
LIST_LINE = re.compile(rf'"?(.+?(?:{"|".join(map(re.escape, SUFFIXES))}))"?(?:\s+(\S.*))?', re.IGNORECASE)
ID_LINE = re.compile(r"([^\s#]\S*) +(\S.*)")  # a list of images without their extensions
NO_ROW = re.compile(r"((grand |sub)?totals?|sum):?|```\w*", re.IGNORECASE)  # as a row's first cell
UNIT = re.compile(r"-?|\(.*\)|\[.*\]|[^\W\d]{1,3}|%")  # as every cell of the row under the header

Lines = Iterable[tuple[int, list[str]]]  # each one's number and cells


def decoded(name: str, data: bytes) -> str:
    """UTF-8, UTF-16 with its byte-order mark, or the Windows-1252 of Excel's plain CSV."""
    # Paths don't look like prose, so next to nothing is sampled: the first of the encodings that fits is taken.
    read = from_bytes(data, steps=1, chunk_size=4, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
    if read is None or "\0" in str(read)[:1000]:
        raise UserError(
            f"{name} is no table that can be read, or holds NUL bytes. Save it as CSV in UTF-8, or as .xlsx."
        )
    if read.encoding == "cp1252":
        say(f"{name} is not UTF-8, and was read as Windows-1252. If names look wrong, save it as UTF-8.")
    return str(read)


def parsed_json(name: str, data: bytes) -> Any:
    """A JSON document, or the list of those in JSON Lines."""
    content, decoder, values = decoded(name, data), json.JSONDecoder(), []
    start = re.compile(r"\S")
    try:
        at = 0
        while found := start.search(content, at):
            value, at = decoder.raw_decode(content, found.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} is not valid JSON: {error}. Correct it, or export it again.") from None
    return values[0] if len(values) == 1 and name.lower().endswith(".json") else values


def from_json(name: str, content: Any, named: Mapping[str, str]) -> list[Table]:
    """A list of objects or of rows; such lists by name, as sheets are; columns by name; or cells by path."""
    if isinstance(content, dict) and content:
        content = _as_records(content, named) or content
    tables = []
    for sheet, items in content.items() if isinstance(content, dict) else [("", content)]:
        if not isinstance(items, list):
            continue
        items = [row for item in items for row in item] if _holds_objects(items) else items
        if all(isinstance(item, dict) for item in items):
            tables.append(Table.of_records(name, items, sheet))
        else:
            rows = [list(map(text, item if isinstance(item, list) else [item])) for item in items]
            tables.append(_table(name, enumerate(rows, 1), named, sheet))
    return _with_images(name, tables, named)


def _as_records(content: dict[str, Any], named: Mapping[str, str]) -> list[dict[str, Any]] | None:
    if all(map(is_image, content)) or not any(isinstance(value, list | dict) for value in content.values()):
        return [
            {**cells, "path": path} if isinstance(cells, dict) else {"path": path, "label": cells}
            for path, cells in content.items()
        ]
    # pandas writes each column as an object, by the row's number.
    columns = {key: dict(enumerate(cells)) if isinstance(cells, list) else cells for key, cells in content.items()}
    columns = {key: cells for key, cells in columns.items() if isinstance(cells, dict)}
    rows = next((cells for key, cells in columns.items() if is_known(key, named, "path")), {})
    if not rows or any(isinstance(cell, list | dict) for cell in rows.values()):
        return None
    columns = {key: cells for key, cells in columns.items() if cells.keys() == rows.keys()}
    return [{key: cells[row] for key, cells in columns.items()} for row in rows]


def _holds_objects(items: list[Any]) -> bool:
    """Whether a file of JSON Lines is one list of objects."""
    return len(items) == 1 and isinstance(items[0], list) and all(isinstance(item, dict) for item in items[0])


def from_parquet(name: str, data: bytes) -> Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        content = file.read([field.name for field in file.schema_arrow if is_plain(field.type)], use_threads=False)
    except (pa.ArrowException, OSError):
        raise UserError(f"{name} is not a whole Parquet file. Export or copy it again.") from None
    return Table(name, content.column_names, [list(map(text, column.to_pylist())) for column in content.columns])


def from_workbook(name: str, data: bytes, named: Mapping[str, str]) -> list[Table]:
    """Every visible sheet that names images. Formulas give the values that Excel last computed.

    A cell that is merged with those below it holds for each of their rows.
    """
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which don't matter here
            parts = zipfile.ZipFile(io.BytesIO(data))
            merges = any(b"mergeCell " in parts.read(part) for part in parts.namelist() if "worksheets/" in part)
            # Read-only is far leaner, but knows nothing of merged cells.
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=not merges, data_only=True)
            sheets = {}
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                if not merges:
                    sheet.reset_dimensions()  # some programs record wrong ones
                rows = sheets[sheet.title] = [list(map(text, row)) for row in sheet.iter_rows(values_only=True)]
                for span in sheet.merged_cells.ranges if merges else ():
                    for row in rows[span.min_row : span.max_row]:
                        row[span.min_col - 1] = rows[span.min_row - 1][span.min_col - 1]
    except Exception as error:  # zip, XML and openpyxl each raise their own
        raise UserError(f"{name} is not a whole Excel workbook ({error}). Save it again, as .xlsx or CSV.") from None
    tables = [_table(name, enumerate(rows, 1), named, title, ragged=True) for title, rows in sheets.items()]
    return _with_images(name, tables, named)


def _with_images(name: str, tables: list[Table], named: Mapping[str, str]) -> list[Table]:
    """Without notes and summaries. If nothing else is there, the first table and its like stay: they may hold ids."""

    def names_images(table: Table) -> bool:
        has_column = any(is_known(column, named, "path") for column in table.header)
        return len(table) > 0 and (has_column or any(is_image(cell) for cells in table.cells for cell in cells[:20]))

    alike = [table for table in tables if (table.header, len(table.cells)) == (tables[0].header, len(tables[0].cells))]
    return list(filter(names_images, tables)) or alike or [Table(name, [], [])]


def from_text(name: str, data: bytes, named: Mapping[str, str]) -> Table:
    content = decoded(name, data)
    top = [line.strip() for line in islice(io.StringIO(content, newline=None), HEADER_WITHIN)]
    scores: list[tuple[int, int, int, int, str]] = []
    for delimiter in DELIMITERS:
        rows = [_cells(line, delimiter) for line in top]
        known = max((_known(cells, named) for cells in rows), default=0)
        images = sum(len(cells) > 1 and any(map(is_image, cells)) for cells in rows)
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        scores.append((known, images, max(widths.values(), default=0), -len(scores), delimiter))
    known, images, _, _, delimiter = max(scores)
    listed = sum(bool(LIST_LINE.fullmatch(line)) for line in top)
    if not known and listed > 2 * images:
        return _list(name, content, named, LIST_LINE)
    body = [line for line in top if line and not line.startswith("#")]
    if not known and body and all(ID_LINE.fullmatch(line) for line in body) and not set(DELIMITERS) & set(body[0]):
        return _list(name, content, named, ID_LINE)
    # A title may have a stray quote, so reading starts at the header.
    skip = (
        next(number for number, line in enumerate(top) if _known(_cells(line, delimiter), named) == known)
        if known
        else 0
    )
    return _table(name, _delimited(name, content, delimiter, skip), named)


def _cells(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    return []


def _known(cells: Sequence[str], named: Mapping[str, str]) -> int:
    """How many of a line's cells are names of columns. A line that names an image is no header."""
    return 0 if any(map(is_image, cells)) else sum(is_known(cell, named) for cell in cells)


def _delimited(name: str, content: str, delimiter: str, skip: int) -> Iterator[tuple[int, list[str]]]:
    body = islice(io.StringIO(content, newline=None), skip, None)
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield skip + reader.line_num, list(map(str.strip, cells))
    except csv.Error as error:
        raise UserError(f"{name}, line {skip + reader.line_num}: {error}. Check its quotes.") from None


def _table(name: str, lines: Lines, named: Mapping[str, str], sheet: str = "", *, ragged: bool = False) -> Table:
    """The header is the first of the lines with the most known names, or else the line before the first image."""
    rows = [(line, cells) for line, cells in lines if any(cells)]
    top = [cells for _, cells in rows[:HEADER_WITHIN]]
    first_image = next((at for at, cells in enumerate(top) if any(map(is_image, cells))), None)
    known = [_known(cells, named) for cells in top[:first_image]]
    if any(known):
        start = known.index(max(known)) + 1
    elif first_image is None:
        start = int(bool(top) and not _is_like_the_rest(top))
    else:
        start = first_image
        if start and sum(map(bool, top[start - 1])) < sum(map(bool, top[start])) - 1 + (len(top[start]) < 3):
            rows, start = rows[start:], 0  # a title
    header, rows = rows[start - 1][1] if start else [], rows[start:]
    rows = [(line, cells) for line, cells in rows if cells != header]  # the header again, where tables were joined
    rows = [(line, cells) for line, cells in rows if not NO_ROW.fullmatch(cells[0]) or any(map(is_image, cells))]
    if header and rows and all(UNIT.fullmatch(cell) for cell in rows[0][1]):
        del rows[0]
    width = len(header) or Counter(len(cells) for _, cells in rows).most_common(1)[0][0] if rows else len(header)
    for line, cells in () if ragged else rows:
        if len(cells) > width and any(cells[width:]):
            raise UserError(f"{name}, line {line} has more cells than the header. Put quotes round such a value.")
    columns = [list(cells) for cells in islice(zip_longest(*(cells for _, cells in rows), fillvalue=""), width)]
    columns += [[""] * len(rows) for _ in range(width - len(columns))]
    return Table(name, header, columns, [line for line, _ in rows], sheet)


def _is_like_the_rest(rows: list[list[str]]) -> bool:
    """Whether the first row is data: it starts with a path, or with an id that differs from a later one in digits."""
    first, *others = (re.sub(r"\d+", "0", cells[0]) for cells in rows)
    recurs = any(cell and cell == other for cells in rows[1:] for cell, other in zip(rows[0], cells, strict=False))
    return "/" in first or ("0" in first and (first in others or recurs))


def _list(name: str, content: str, named: Mapping[str, str], form: re.Pattern[str]) -> Table:
    """Lines of a path, and then perhaps a label and more, with spaces between them."""
    header: list[str] = []
    lines: list[int] = []
    paths, rests = [], []
    for number, line in enumerate(map(str.strip, io.StringIO(content, newline=None)), 1):
        if not lines and _known(line.split(), named) and not line.startswith("#"):
            header = line.split()
        elif match := form.fullmatch(line):
            lines.append(number)
            paths.append(match[1])
            rests.append(match[2] or "")
        elif line and not line.startswith("#"):
            raise UserError(f"{name}, line {number} is not `path label`: {line[:80]!r}. Correct or delete it.")
    if any(rests) and not all(rests):
        at = rests.index("")
        raise UserError(f"{name}, line {lines[at]} is not `path label`: {paths[at][:80]!r}. Correct or delete it.")
    if header and all(len(rest.split()) == len(header) - 1 for rest in set(rests)):
        return Table(name, header, [paths, *map(list, zip(*map(str.split, rests), strict=True))], lines)
    return Table(name, [], [paths, *_words_as_columns(rests, paths)] if any(rests) else [paths], lines, is_list=True)


def _words_as_columns(rests: list[str], paths: list[str]) -> list[list[str]]:
    """`3 1` and `cat site1` are two columns, and `red fox` is one."""
    folders = {name_key(PurePath(path).parent.name) for path in paths[:: len(paths) // 1000 + 1]}
    words = {rest: rest.split() for rest in set(rests)}
    columns: list[dict[str, str]] = []
    while not folders <= set(map(name_key, words)) and _ends_in_column({tuple(each) for each in words.values()}):
        columns.insert(0, {rest: each.pop() for rest, each in words.items()})
    columns.insert(0, {rest: " ".join(each) for rest, each in words.items()})
    return [[column[rest] for rest in rests] for column in columns]


def _ends_in_column(names: set[tuple[str, ...]]) -> bool:
    """Whether the last word is no part of a name: it follows a number, is a split, or varies apart from the others."""
    if min(map(len, names)) < 2:
        return False
    heads, ends = {name[:-1] for name in names}, {name[-1] for name in names}
    numbered = all(NUMBER.fullmatch(head[0]) for head in heads)
    if numbered and all(map(NUMBER.fullmatch, ends)):
        return True
    if all(map(SplitNames().plainly, ends)):
        return True
    if len(ends) == 1:  # `B cell` and `T cell`
        return numbered or all(map(NUMBER.fullmatch, ends))
    return len(heads) > 1 and (all(map(NUMBER.fullmatch, ends)) or 2 * len(names) >= 3 * max(len(heads), len(ends)))
